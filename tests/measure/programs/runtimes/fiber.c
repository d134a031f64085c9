/* `drive` runs a fiber for WORK turns, and main then does much more. With HEAP the fiber's stack lies
 * below drive's own, and otherwise above it. With TAIL_CALL the switch is the last thing in drive. */
#include <stdlib.h>
#include <ucontext.h>

#include "instrbench.h"

#define APART __attribute__((noipa))

enum { WORK = 1000 };
static ucontext_t back, fiber;

APART static void spin(int turns)
{
    for (volatile int i = 0; i < turns; i++)
        continue;
}

static void body(void)
{
    for (;;) {
        spin(WORK);
        swapcontext(&fiber, &back);
    }
}

APART void drive(void)
{
    swapcontext(&back, &fiber);
#ifndef TAIL_CALL
    __asm__ volatile("");
#endif
}

int main(void)
{
    char local[65536];
    getcontext(&fiber);
#ifdef HEAP
    fiber.uc_stack.ss_sp = malloc(sizeof local);
#else
    fiber.uc_stack.ss_sp = local;
#endif
    fiber.uc_stack.ss_size = sizeof local;
    makecontext(&fiber, body, 0);
    INSTRBENCH_BEGIN("drive");
    drive();
    INSTRBENCH_END();
    spin(50 * WORK);
}
