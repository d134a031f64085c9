/* Runs a statically linked program inside this process, since nothing can be preloaded into one.
 *
 * It maps the program as the kernel would, and writes a jump to our clock over the program's own
 * clock_gettime. The process then has two C libraries, which must be kept apart: each has its own
 * thread pointer, and ours may not allocate once the program runs, as both would move the break. */
#include <elf.h>
#include <sys/syscall.h>

typedef int clock_function(clockid_t, struct timespec *);

/* What loops.c knows of a thread. */
struct thread {
    int running; /* The role that has started its clock, if that runs. */
    int has_finished, is_busy, is_paused;
    clockid_t last_clock;
    int64_t true_time; /* of the reading that was looked at last */
};

static struct {
    uintptr_t base, entry, headers, header_count; /* `entry` is 0 if there is no such program. */
    uintptr_t our_thread_pointer;
    clock_function *our_clock;
    struct thread *our_thread;
} guest;

#ifdef __x86_64__
enum { PAGE = 4096, SET_THREAD_POINTER = 0x1002, MOST_THREADS = 4096 };

void __register_frame(const void *frames);
const void *_Unwind_Find_FDE(void *address, void *bases);

static uintptr_t thread_pointer(void)
{
    uintptr_t pointer;
    __asm__ volatile("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
}

static void set_thread_pointer(uintptr_t pointer)
{
    long number = SYS_arch_prctl;
    __asm__ volatile("syscall" : "+a"(number) : "D"(SET_THREAD_POINTER), "S"(pointer) : "rcx", "r11", "memory");
}

/* All the program's threads take turns as our only one, and each brings its own state. */
static int guest_clock(clockid_t clock, struct timespec *time)
{
    static struct {
        uintptr_t pointer;
        struct thread state;
    } threads[MOST_THREADS];
    static uintptr_t holder;
    uintptr_t pointer = thread_pointer();
    if (pointer == holder || pointer == guest.our_thread_pointer) /* A signal has interrupted this. */
        return true_clock(clock, time);
    while (!__sync_bool_compare_and_swap(&holder, 0, pointer))
        continue;
    int i = 0;
    while (threads[i].pointer && threads[i].pointer != pointer)
        if (++i == MOST_THREADS)
            __builtin_trap();
    threads[i].pointer = pointer;

    *guest.our_thread = threads[i].state;
    set_thread_pointer(guest.our_thread_pointer);
    int result = guest.our_clock(clock, time);
    set_thread_pointer(pointer);
    threads[i].state = *guest.our_thread;
    __atomic_store_n(&holder, 0, __ATOMIC_RELEASE);
    return result;
}

static void check_loading(int holds)
{
    if (holds)
        return;
    perror("instrbench: loading the static program");
    _exit(125);
}

static void map_segment(int file, const Elf64_Phdr *segment)
{
    size_t slack = segment->p_vaddr % PAGE, size = slack + segment->p_filesz;
    char *start = (char *)guest.base + segment->p_vaddr - slack;
    int access = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) | (segment->p_flags & PF_X ? PROT_EXEC : 0);
    check_loading(!size || mmap(start, size, access, MAP_PRIVATE | MAP_FIXED, file, segment->p_offset - slack) == start);
    if (segment->p_memsz > segment->p_filesz)
        memset(start + size, 0, -size % PAGE);
}

static void map_program(const char *path)
{
    static Elf64_Phdr segments[64];
    Elf64_Ehdr header;
    int file = open(path, O_RDONLY);
    check_loading(read(file, &header, sizeof header) == sizeof header && header.e_phnum <= 64);
    check_loading(pread(file, segments, sizeof segments, header.e_phoff) > 0);
    uintptr_t low = UINTPTR_MAX, high = 0;
    for (Elf64_Phdr *each = segments; each < segments + header.e_phnum; each++)
        if (each->p_type == PT_LOAD) { /* They are in the order of their addresses. */
            low = high ? low : each->p_vaddr / PAGE * PAGE;
            high = each->p_vaddr + each->p_memsz;
        }
    char *start = mmap((void *)low, high - low, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    guest.base = (uintptr_t)start - low;
    check_loading(start != MAP_FAILED && (header.e_type == ET_DYN || !guest.base));
    for (Elf64_Phdr *each = segments; each < segments + header.e_phnum; each++)
        if (each->p_type == PT_LOAD)
            map_segment(file, each);
    close(file);
    guest.entry = guest.base + header.e_entry;
    guest.headers = (uintptr_t)start + header.e_phoff;
    guest.header_count = header.e_phnum;
}

/* `clock` and `frames` are the addresses of its clock_gettime and .eh_frame, as in its file. */
static void load_guest(const char *path, uintptr_t clock, uintptr_t frames)
{
    guest.our_thread_pointer = thread_pointer();
    map_program(path);

    struct __attribute__((packed)) {
        char code[6]; /* jmp *0(%rip) */
        clock_function *target;
    } jump = {"\xff\x25", guest_clock};
    char *at = (char *)guest.base + clock, *page = at - clock % PAGE;
    check_loading(mprotect(page, at + sizeof jump - page, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    memcpy(at, &jump, sizeof jump);
    mprotect(page, at + sizeof jump - page, PROT_READ | PROT_EXEC);

    void *bases[3];
    __register_frame((char *)guest.base + frames);
    _Unwind_Find_FDE(at, bases); /* The first search allocates an index. */
}

/* Jumps to its entry, with the stack that a new process has: the number of arguments, the
 * arguments, the variables, and the kernel's description of the program. */
static void start_guest(int argc, char **argv, char **variables)
{
    char **end = variables;
    while (*end++)
        continue;
    Elf64_auxv_t *fact = (Elf64_auxv_t *)end;
    for (; fact->a_type != AT_NULL; fact++)
        switch (fact->a_type) {
        case AT_PHDR: fact->a_un.a_val = guest.headers; break;
        case AT_PHNUM: fact->a_un.a_val = guest.header_count; break;
        case AT_ENTRY: fact->a_un.a_val = guest.entry; break;
        case AT_BASE: fact->a_un.a_val = 0; break;
        }
    size_t size = (char *)(fact + 1) - (char *)variables;
    uintptr_t *stack = __builtin_alloca((argc + 2) * sizeof *stack + size);
    stack[0] = argc;
    memcpy(stack + 1, argv, (argc + 1) * sizeof *argv);
    memcpy(stack + argc + 2, variables, size);
    __asm__ volatile("mov %0, %%rsp\n jmp *%1" : : "r"(stack), "r"(guest.entry), "d"(0L) : "memory");
}
#else /* frameworks/compiled/finding.py refuses a static program here. */
static void load_guest(const char *path, uintptr_t clock, uintptr_t frames) {}
static void start_guest(int argc, char **argv, char **variables) {}
#endif
