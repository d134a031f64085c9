/* Makes as many rounds of everyday system calls as its argument says, beside a busy thread. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <instrbench.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static char bytes[10000];

__attribute__((noinline)) void files(void)
{
    struct stat found;
    int file = open("data", O_CREAT | O_RDWR, 0600);
    write(file, bytes, 10), pwrite(file, bytes, 10, 5), writev(file, &(struct iovec){bytes, 3}, 1);
    fsync(file), fdatasync(file), lseek(file, 0, SEEK_SET), read(file, bytes, 4);
    pread(file, bytes, 4, 0), ftruncate(file, 0), fstat(file, &found), stat("data", &found);
    fcntl(file, F_GETFL), isatty(file), close(dup(file)), close(file);
    access("data", R_OK), rename("data", "moved"), remove("moved"), mkdir("d", 0700), rmdir("d");
    DIR *folder = opendir(".");
    while (readdir(folder)) {}
    closedir(folder);
    getcwd(bytes, sizeof bytes);
}

__attribute__((noinline)) void buffered(void)
{
    FILE *file = fopen("log", "w");
    for (int i = 0; i < 1000; i++)
        fprintf(file, "line %d of the log\n", i);
    fclose(file);
    unlink("log");
}

__attribute__((noinline)) void others(void)
{
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends), send(ends[0], bytes, 5, 0);
    poll(&(struct pollfd){ends[1], POLLIN}, 1, -1), recv(ends[1], bytes, 5, 0);
    close(ends[0]), close(ends[1]), pipe(ends), close(ends[0]), close(ends[1]);
    getppid(), getrandom(bytes, 4, 0), getrlimit(RLIMIT_CORE, &(struct rlimit){0}), usleep(1);
    signal(SIGUSR1, SIG_IGN), munmap(mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANON, -1, 0), 4096);
}

static void *spin(void *unused)
{
    for (;;) {}
}

int main(int argc, char **argv)
{
    pthread_t thread;
    if (argc > 2)
        pthread_create(&thread, 0, spin, 0);
    files(), buffered(), others();
    INSTRBENCH_BEGIN("rounds");
    for (int i = 0; i < atoi(argv[1]); i++)
        files(), buffered(), others();
    INSTRBENCH_END();
    return 0;
}
