/* Stops instrumentation before main(), so that start-up and imports run several times faster.
 *
 * --instr-atstart=no would do the same, but programs that a statement starts inherit Valgrind's
 * options, and would then count nothing. For the same reason they are told to follow their own
 * children, which this process does only inside a region. */
#include "instrbench_requests.h"

#ifndef INSTRBENCH_IN_PROGRAM
/* What Valgrind adds to the stack after a fork is a mapping of its own, and glibc then reports a
 * stack of a few pages. From 3.14 on CPython believes that, so a new interpreter overflows at once. */
__attribute__((noinline)) static void map_whole_stack(void)
{
    volatile char stack[8 << 20];
    stack[0] = 0;
    keep(&stack);
}
#endif

static void instrbench_pause(void)
{
#ifndef INSTRBENCH_IN_PROGRAM
    if (INSTRBENCH_IS_UNDER_VALGRIND())
        map_whole_stack();
#endif
    INSTRBENCH_STOP_INSTRUMENTATION();
    INSTRBENCH_CHANGE_OPTION("--trace-children=no");
    INSTRBENCH_CHANGE_OPTION("--child-silent-after-fork=yes");
}

/* A program can pause before its libraries' constructors run. */
#ifdef INSTRBENCH_IN_PROGRAM
__attribute__((section(".preinit_array"), used))
#else
__attribute__((section(".init_array"), used))
#endif
static void (*pause_at_start)(void) = instrbench_pause;
