/* Runs one worker for each CPU that it may use, pinned to that CPU. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>

static void *worker(void *cpus)
{
    return sched_setaffinity(0, sizeof(cpu_set_t), cpus) ? cpus : 0;
}

int main(void)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int i = 0; i < CPU_COUNT(&allowed); i++) {
        pthread_t thread;
        void *failed;
        pthread_create(&thread, 0, worker, &allowed);
        pthread_join(thread, &failed);
        if (failed)
            return 1;
    }
}
