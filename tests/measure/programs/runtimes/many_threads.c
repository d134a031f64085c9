/* Has argv[1] threads at once. */
#include <pthread.h>
#include <stdlib.h>

static pthread_barrier_t all_started;

static void *wait_for_all(void *unused)
{
    pthread_barrier_wait(&all_started);
    return unused;
}

int main(int argc, char **argv)
{
    int count = atoi(argv[1]);
    pthread_t threads[count];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    pthread_barrier_init(&all_started, 0, count + 1);
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], &small, wait_for_all, 0))
            return 2;
    pthread_barrier_wait(&all_started);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], 0);
}
