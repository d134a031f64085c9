/* Stops instrumentation before main(), so that start-up and imports run several times faster.
 *
 * --instr-atstart=no would do the same, but programs that a statement starts inherit Valgrind's
 * options, and would then count nothing. For the same reason they are told to follow their own
 * children, which this process does only inside a region. */
#include "instrbench_requests.h"

static void instrbench_pause(void)
{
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
