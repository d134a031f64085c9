/* Stops instrumentation before main(), so that start-up and imports run several times faster.
 *
 * --instr-atstart=no would do the same, but programs that a statement starts inherit Valgrind's
 * options, and would then count nothing. For the same reason they are told to follow their own
 * children, which this process does only inside a region. */
#include "instrbench_requests.h"

__attribute__((constructor)) static void instrbench_pause(void)
{
    INSTRBENCH_STOP_INSTRUMENTATION();
    INSTRBENCH_CHANGE_OPTION("--trace-children=no");
    INSTRBENCH_CHANGE_OPTION("--child-silent-after-fork=yes");
}
