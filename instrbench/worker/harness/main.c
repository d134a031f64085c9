/* The server of compiled benchmarks. One is linked in, or else each job brings a library. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "driver.h"

/* One translation unit compiles sooner than five. */
#define INSTRBENCH_IN_PROGRAM
#include "pause.c"
#include "region.c"
#include "server.c"
#include "survey.c"

#ifdef INSTRBENCH_LOADS_LIBRARIES
static void *find(const char *name)
{
    static void *library;
    if (!library)
        library = dlopen(instrbench_job_file("library"), RTLD_NOW);
    void *symbol = library ? dlsym(library, name) : NULL;
    if (!symbol) {
        fprintf(stderr, "%s\n", dlerror());
        _exit(125);
    }
    return symbol;
}
#define FIND(name) ((__typeof__(name) *)find(#name))
#else
#define FIND(name) name
#endif

static void run(void *job)
{
    static const struct instrbench_driver driver = {instrbench_wants_setup, instrbench_next_batch};
    __typeof__(instrbench_loop) *loop = FIND(instrbench_loop), *empty = FIND(instrbench_empty_loop);
    instrbench_begin(job, "statement");
    loop(&driver);
    if (instrbench_is_surveyor)
        instrbench_end_survey();
    if (instrbench_has_threads())
        instrbench_dump_afterwards();
    instrbench_begin(job, "empty");
    empty(&driver);
    instrbench_wake_copy(0);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    instrbench_open_server(argv[1]);
    instrbench_on_aligned_stack(run, (void *)instrbench_serve(argv[2][0] == '1'));
    _exit(0);
}
