/* The client requests that instrbench's own harnesses make. */
#ifndef INSTRBENCH_REQUESTS_H
#define INSTRBENCH_REQUESTS_H

#include "instrbench.h"

/* Callgrind's requests are numbered from the letters "CT". Counting is never toggled: that works
 * per thread, and would leave out the other threads' work. */
#define INSTRBENCH_ZERO() instrbench_request(0x43540001, 0)
#define INSTRBENCH_DUMP(label) instrbench_request(0x43540003, label)
#define INSTRBENCH_START_INSTRUMENTATION() instrbench_request(0x43540004, 0)
#define INSTRBENCH_STOP_INSTRUMENTATION() instrbench_request(0x43540005, 0)
#define INSTRBENCH_IS_UNDER_VALGRIND() instrbench_request(0x1001, 0)
#define INSTRBENCH_CHANGE_OPTION(option) instrbench_request(0x1203, option)
#define INSTRBENCH_MONITOR(command) instrbench_request(0x1202, command)

#endif
