/* Does what argv[1] names: things that work on a real machine, and not under Valgrind. */
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((noipa)) static int recurse(int depth)
{
    volatile char page[4096];
    page[0] = 0;
    return depth ? recurse(depth - 1) + page[0] : 0;
}

/* For as many events as asked, though none will come. */
static int wait_on_ring(int events)
{
    char parameters[120] = {0};
    int ring = syscall(SYS_io_uring_setup, 4, parameters);
    return ring < 0 || syscall(SYS_io_uring_enter, ring, 0, events, 1, 0, 0);
}

int main(int argc, char **argv)
{
    int unbacked = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (!strcmp(argv[1], "recurse"))
        return recurse(30000);
    if (!strcmp(argv[1], "reserve"))
        return mmap(0, 1024L << 30, PROT_NONE, unbacked, -1, 0) == MAP_FAILED;
    if (!strcmp(argv[1], "ring"))
        return wait_on_ring(argc - 2);
    return 3;
}
