/* A program whose allocations can be worked out by hand. Its argument chooses what it does. */
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "instrbench.h"

#ifndef BUFFER
#define BUFFER 1000
#endif

#define SEPARATE __attribute__((noinline))

/* It jumps to malloc, and so is not on the stack. */
SEPARATE void *make_buffer(void) { return malloc(BUFFER); }

SEPARATE static void *xmalloc(size_t size)
{
    void *block = malloc(size);
    if (!block)
        abort();
    return block;
}

static inline __attribute__((always_inline)) void remember(void) { keep(xmalloc(24)); }

/* 8 allocations of 7,848 bytes. 6,024 are live at the peak, and 24 at the end. */
SEPARATE static void every_way(void)
{
    void *buffer = make_buffer(), *zeros = calloc(10, 50), *aligned, *others[3];
    keep(buffer);
    keep(zeros);
    remember();
    zeros = realloc(zeros, 5000);
    keep(zeros);
    free(zeros);
    free(buffer);
    if (posix_memalign(&aligned, 64, 640) != 0)
        abort();
    others[0] = aligned_alloc(128, 256);
    others[1] = memalign(32, 417);
    others[2] = strdup("ten chars.");
    keep(aligned);
    keep(others);
    free(aligned);
    for (int i = 0; i < 3; i++)
        free(others[i]);
}

SEPARATE static void churn(long blocks, size_t size)
{
    while (blocks--) {
        void *block = malloc(size);
        keep(block);
        free(block);
    }
}

static void regions(void)
{
    void *input = xmalloc(10000);
    double sum = 0;
    INSTRBENCH_BEGIN("outer");
    free(input);
    for (int i = 1; i <= 3; i++) {
        sum += i / 8.0; /* It stays in a vector register through the marks. */
        INSTRBENCH_BEGIN("inner");
        churn(2, 100 * i);
        INSTRBENCH_END();
    }
    remember();
    INSTRBENCH_END();
    INSTRBENCH_BEGIN("idle");
    INSTRBENCH_END();
    if (sum != 0.75)
        abort();
}

static pthread_barrier_t barrier;

/* Left to the machine, any number of these blocks may be live at once. */
static void *work(void *together)
{
    void *block = xmalloc(1 << 20);
    churn(2000, 16);
    if (together)
        pthread_barrier_wait(&barrier);
    free(block);
    return NULL;
}

static void in_threads(void *together)
{
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, work, together);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

static void threads(void)
{
    pthread_barrier_init(&barrier, NULL, 4);
    in_threads(&barrier); /* From now on glibc has stacks to reuse. */
    INSTRBENCH_BEGIN("apart");
    in_threads(NULL);
    INSTRBENCH_END();
    INSTRBENCH_BEGIN("together");
    in_threads(&barrier);
    INSTRBENCH_END();
}

static volatile int has_allocated;

static void *allocate_and_tell(void *unused)
{
    churn(1, 10);
    has_allocated = 1;
    return NULL;
}

/* It never sleeps, so the other thread's turn never comes. */
static void spin(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, allocate_and_tell, NULL);
    while (!has_allocated)
        ;
    pthread_join(thread, NULL);
}

static void allocate_in_child(void) { churn(1, 7); }

static void children(char *program)
{
    pthread_atfork(NULL, NULL, allocate_in_child);
    churn(1, 50000);
    if (fork() == 0) {
        churn(3, 100);
        execl(program, program, "every way", NULL);
    }
    wait(NULL);
}

int main(int argc, char **argv)
{
    if (strcmp(argv[1], "every way") == 0)
        every_way();
    else if (strcmp(argv[1], "regions") == 0)
        regions();
    else if (strcmp(argv[1], "threads") == 0)
        threads();
    else if (strcmp(argv[1], "spin") == 0)
        spin();
    else if (strcmp(argv[1], "children") == 0)
        children(argv[0]);
    else if (strcmp(argv[1], "mapped") == 0)
        keep(mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    else
        churn(atol(argv[1]), 64);
    return 0;
}
