/* Runs a program's main() in this process, and then puts the process back as it was.
 *
 * Most of a small benchmark's time goes into Valgrind's translating the framework's start. The
 * translations are not part of the program's memory, so they stay, and every fork inherits them. */
#include <setjmp.h>

enum { MOST_MAPPINGS = 1024, MOST_SAVED = 64 << 20, DESCRIPTORS = 1024, MOST_SECONDS = 20 };

struct range {
    char *start, *end;
};

static size_t size_of(struct range range) { return range.end - range.start; }

static int holds(struct range range, const char *address) { return range.start <= address && address < range.end; }

/* Lists the private, writable memory, and returns its size. `stack` is where the part of the stack
 * begins that outlasts main(). `heap` is the break: its mapping grows, but never shrinks. */
static size_t list_memory(struct range *ranges, char *stack, char *heap)
{
    char text[1 << 18], access[5];
    size_t size = 0, total = 0;
    int file = open("/proc/self/maps", O_RDONLY), count = 0;
    for (ssize_t more; (more = read(file, text + size, sizeof text - 1 - size)) > 0;)
        size += more;
    close(file);
    text[size] = 0;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        struct range range;
        if (sscanf(line, "%p-%p %4s", &range.start, &range.end, access) < 3 || access[1] != 'w' || access[3] != 'p')
            continue;
        /* This changes nothing, but Valgrind refuses it for its own memory. */
        if (mprotect(range.start, size_of(range), PROT_READ | PROT_WRITE | (access[2] == 'x' ? PROT_EXEC : 0)))
            continue;
        range.start = holds(range, stack) ? stack : range.start;
        range.end = holds(range, heap - 1) || range.start == heap ? heap : range.end;
        total += size_of(ranges[count] = range);
        if (++count == MOST_MAPPINGS)
            return SIZE_MAX;
    }
    return size == sizeof text - 1 ? SIZE_MAX : total;
}

static sigjmp_buf before_main;
static pid_t rewinding_pid;

static void leave_main(void)
{
    if (getpid() == rewinding_pid)
        siglongjmp(before_main, 1);
}

/* `run` must end in exit(). Where it leaves something that cannot be undone, such as a thread or a
 * mapping, this process ends, and instrbench starts another that does without. */
static void run_and_rewind(void (*run)(void *), void *argument, char *stack)
{
    struct range before[MOST_MAPPINGS] = {{0}}, after[MOST_MAPPINGS] = {{0}};
    struct sigaction actions[NSIG] = {{{0}}};
    char was_open[DESCRIPTORS], *heap = sbrk(0);
    size_t size = list_memory(before, stack, heap);
    if (size > MOST_SAVED || instrbench_has_threads())
        return;
    for (int fd = 0; fd < DESCRIPTORS; fd++)
        was_open[fd] = fcntl(fd, F_GETFD) >= 0;
    for (int signal = 1; signal < NSIG; signal++)
        sigaction(signal, NULL, &actions[signal]);
    int folder = open(".", O_PATH | O_CLOEXEC);
    char *saved = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), *at = saved;
    for (struct range *each = before; each->start; each++)
        at = mempcpy(at, each->start, size_of(*each));

    if (!sigsetjmp(before_main, 1)) {
        rewinding_pid = getpid();
        atexit(leave_main);
        alarm(MOST_SECONDS);
        run(argument);
    }
    alarm(0);
    list_memory(after, stack, heap);
    int is_changed = memcmp(before, after, sizeof before) || instrbench_has_threads() || instrbench_has_children();
    if (is_changed || fchdir(folder) || brk(heap))
        _exit(1);
    for (int fd = 0; fd < DESCRIPTORS; fd++)
        if (!was_open[fd])
            close(fd);
    for (int signal = 1; signal < NSIG; signal++)
        sigaction(signal, &actions[signal], NULL);
    at = saved;
    for (struct range *each = before; each->start; at += size_of(*each++))
        memcpy(each->start, at, size_of(*each));
    munmap(saved, size);
}
