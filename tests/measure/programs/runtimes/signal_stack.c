/* A thread handles a signal on another stack, as Go's threads do. */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

enum { SIZE = 1 << 16 };
static volatile int handled;

__attribute__((noinline)) static void note(void) { handled++; }

static void handle(int number) { note(); }

static void *signal_self(void *unused)
{
    void *memory = mmap(0, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = SIZE}, 0);
    raise(SIGUSR1);
    return unused;
}

int main(void)
{
    pthread_t thread;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_ONSTACK}, 0);
    pthread_create(&thread, 0, signal_self, 0);
    return pthread_join(thread, 0);
}
