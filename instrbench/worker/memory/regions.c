/* Opens and closes a scope at each INSTRBENCH_BEGIN and INSTRBENCH_END of a program. */
#include "tracker.h"

#ifdef __x86_64__
#include "../preload/requests.h"
#include "instrbench.h"

#define BEGIN "instrbench:begin "

__attribute__((noinline)) static void mark(const char *label)
{
    if (!instrbench_enter())
        return;
    let_others_finish();
    if (strncmp(label, BEGIN, strlen(BEGIN)) == 0)
        open_scope(label + strlen(BEGIN "0000abcd "), COUNTING);
    else if (strcmp(label, "instrbench:end") == 0)
        close_scope();
    instrbench_leave();
}

/* The program expects its vector registers to last through a request. */
enum { VECTOR_STATE = 0xe7, VECTOR_WORDS = 2688 / 8, HEADER_WORD = 512 / 8 };

__attribute__((target("general-regs-only"))) unsigned long
instrbench_answer(const unsigned long *words, unsigned long otherwise)
{
    /* Only instrbench.h asks this with an argument. Other code must not act as under Valgrind. */
    if (words[0] == INSTRBENCH_ON_VALGRIND && words[1])
        return 1;
    if (words[0] != INSTRBENCH_DUMP_AT || !words[1])
        return otherwise;
    volatile uint64_t saved[VECTOR_WORDS] __attribute__((aligned(64)));
    for (int i = HEADER_WORD; i < HEADER_WORD + 8; i++)
        saved[i] = 0;
    __asm__ __volatile__("xsave64 (%0)" : : "r"(saved), "a"(VECTOR_STATE), "d"(0) : "memory");
    mark((const char *)words[1]);
    __asm__ __volatile__("xrstor64 (%0)" : : "r"(saved), "a"(VECTOR_STATE), "d"(0) : "memory");
    return otherwise;
}

void follow_regions(void)
{
    instrbench_take_requests();
}
#else
void follow_regions(void) {}
#endif
