/* Shows Python's lines to a stock Callgrind, in the pass of frames.c.
 *
 * Python's own tracing would turn off the specialised opcodes, and so measure another program.
 * Instead, the table by which the interpreter jumps from one opcode to the next is pointed at a
 * detour. The detour runs each opcode, unchanged, as a call into a stub that stands for its line.
 * Callgrind ends a call when the stack pointer rises above where it began, so the next detour
 * ends it by raising the pointer for a moment.
 *
 * A line's second stub goes around the Python calls that it makes, and that of a context around the
 * search for the line. measure/python/functions.py subtracts both, and the detour's fixed cost. */
#include "native.h"

#include <link.h>
#include <sys/mman.h>

enum { OPCODES = 256, MOST_LINES = 1 << 17, MOST_UNITS = 1 << 24, ENTRY_SIZE = 32, LINE_STUB = 12 };

INSTRBENCH_PER_THREAD int instrbench_line;
__attribute__((used)) char *instrbench_line_stubs;

/* Lines and contexts share the stubs' numbers: the contexts come first, and stand for no line. */
static struct {
    struct line { int context, number, next; } lines[MOST_LINES];
    /* A hash table. Contexts share their code's lines: Callgrind slows down with every stub. */
    struct function {
        PyCodeObject *code;
        int context;  /* the first that ran it, where the list of its lines starts */
        int *line_at; /* by unit of its bytecode; 0 is not yet known */
    } functions[SLOTS];
    int units[MOST_UNITS];
    void *handlers[OPCODES];
} *state;
static int line_count = MOST_EDGES;
static void **table;

#ifdef __x86_64__
static const uint8_t STUBS[STUB_SIZE] = {
    0x48, 0x83, 0xec, 0x08, 0x41, 0xff, 0xd0, /* sub $8, %rsp; call *%r8 */
    0x48, 0x83, 0xc4, 0x08, 0xc3,             /* add $8, %rsp; ret */
    0x41, 0xff, 0xe0,                         /* LINE_STUB: jmp *%r8 */
};

/* The numbers count the instructions that _DETOUR and _DETOUR_IN_LINE in functions.py stand for. */
__asm__(".pushsection .text\n.balign 32\ninstrbench_detours:\n"
        ".set .Lopcode, 0\n.rept 256\n.balign 32\n"
        "  movq $.Lopcode, -8(%rsp); lea 8(%rsp), %rsp; jmp 1f\n" /* 3, in the line before */
        ".set .Lopcode, .Lopcode + 1\n.endr\n"
        /* The call below overwrites the interpreter's top word, which is therefore saved too. */
        "1:lea -16(%rsp), %rsp; pushq 8(%rsp); push %rax; push %r8\n"                    /* 4 */
        "  mov instrbench_context@gottpoff(%rip), %rax; movslq %fs:(%rax), %rax\n"       /* 2 */
        "  shl $4, %rax; add instrbench_line_stubs(%rip), %rax\n"                        /* 2 */
        "  lea 3f(%rip), %r8; call *%rax\n"                                              /* 2 */
        "  lea 2f(%rip), %r8; lea 40(%rsp), %rsp; call *%rax\n"                          /* 3 */
        "2:mov -16(%rsp), %rax; mov %rax, (%rsp); mov -24(%rsp), %rax\n" /* 1 + 3, in the line */
        "  mov -32(%rsp), %r8; jmp *-8(%rsp)\n"                          /* 2, in the line */
        "3:\n.irp r, rbx,rcx,rdx,rsi,rdi,rbp,r9,r10,r11,r12,r13,r14,r15\n push %\\r\n.endr\n"
        "  mov %rsp, %rbp; sub $256, %rsp; and $-16, %rsp\n"
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n movaps %xmm\\n, 16*\\n(%rsp)\n.endr\n"
        "  mov %rbp, %rdi; call instrbench_choose_stub\n"
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n movaps 16*\\n(%rsp), %xmm\\n\n.endr\n"
        "  mov %rbp, %rsp\n"
        ".irp r, r15,r14,r13,r12,r11,r10,r9,rbp,rdi,rsi,rdx,rcx,rbx\n pop %\\r\n.endr\n"
        "  ret\n.popsection");
extern __attribute__((visibility("hidden"))) char instrbench_detours[];

/* The words that a detour has saved: the registers, the opcode, and then the interpreter's stack. */
enum { SAVED_OPCODE = 19, SAVED_WORDS = 64 };
enum { NO_NUMBER = -2 };

static struct function *find_function(PyCodeObject *code)
{
    static int unit_count;
    size_t slot = ((uintptr_t)code * 0x9E3779B97F4A7C15ull >> 40) % SLOTS;
    while (state->functions[slot].code && state->functions[slot].code != code)
        slot = (slot + 1) % SLOTS;
    struct function *found = &state->functions[slot];
    if (!found->code && unit_count + Py_SIZE(code) <= MOST_UNITS) {
        *found = (struct function){code, instrbench_context, state->units + unit_count};
        unit_count += Py_SIZE(code);
    }
    return found->code ? found : NULL;
}

/* The stub of a line, or -1 when there is no room for another. */
static int find_line(int context, int number)
{
    int line = context;
    while ((line = state->lines[line].next))
        if (state->lines[line].number == number)
            return line;
    if (line_count == MOST_LINES)
        return -1;
    state->lines[line_count] = (struct line){context, number, state->lines[context].next};
    return state->lines[context].next = line_count++;
}

/* The line of the opcode that is about to run. The frame does not have it yet, and the compiler
 * chose where the interpreter keeps it: in the word that points at such an opcode in this code. */
static int next_line(PyCodeObject *code, const uintptr_t *saved)
{
    static int word;
    struct function *function = find_function(code);
    for (int tries = function ? SAVED_WORDS : 0; tries--; word = (word + 1) % SAVED_WORDS) {
        uintptr_t offset = saved[word] - (uintptr_t)code->co_code_adaptive;
        if (offset >= 2 * (uintptr_t)Py_SIZE(code) || offset % 2 ||
            (uint8_t)code->co_code_adaptive[offset] != saved[SAVED_OPCODE])
            continue;
        int *line = function->line_at + offset / 2;
        if (!*line) {
            int number = PyCode_Addr2Line(code, offset);
            *line = number > 0 ? find_line(function->context, number) : NO_NUMBER;
        }
        if (*line != NO_NUMBER)
            return *line;
        /* What the compiler added belongs to the line before, or to the function's first. */
        if (instrbench_line < MOST_EDGES)
            return find_line(function->context, code->co_firstlineno);
        break;
    }
    return instrbench_line;
}

__attribute__((used)) char *instrbench_choose_stub(uintptr_t *saved)
{
    PyCodeObject *code = instrbench_current_code();
    instrbench_line = code ? next_line(code, saved) : 0;
    saved[SAVED_OPCODE] = (uintptr_t)state->handlers[saved[SAVED_OPCODE]];
    int stub = instrbench_line >= MOST_EDGES ? instrbench_line : instrbench_context;
    return instrbench_line_stubs + stub * STUB_SIZE + LINE_STUB;
}

static const ElfW(Phdr) *segment_of(const struct dl_phdr_info *file, uintptr_t at, size_t size)
{
    for (const ElfW(Phdr) *each = file->dlpi_phdr; each < file->dlpi_phdr + file->dlpi_phnum; each++)
        if (each->p_type == PT_LOAD && each->p_memsz >= size &&
            at - file->dlpi_addr - each->p_vaddr <= each->p_memsz - size)
            return each;
    return NULL;
}

/* Whether 256 addresses of code are here, most of them different. A `switch` has far fewer. */
static int is_table(const struct dl_phdr_info *file, uintptr_t at)
{
    if (at % sizeof(void *) || !segment_of(file, at, sizeof state->handlers))
        return 0;
    const uintptr_t *targets = (const uintptr_t *)at;
    int different = 0;
    for (int i = 0, first; i < OPCODES; i++) {
        const ElfW(Phdr) *segment = segment_of(file, targets[i], 1);
        if (!segment || !(segment->p_flags & PF_X))
            return 0;
        for (first = 0; targets[first] != targets[i];)
            first++;
        different += first == i;
    }
    return different > OPCODES / 2;
}

/* The table has no exported name, but the interpreter's code holds its address, relative or not.
 * That of a tail-calling interpreter may lie before its entry. */
static int find_table(struct dl_phdr_info *file, size_t size, void *interpreter)
{
    enum { REACH = 1 << 17, PAGE = 4096 };
    if (!segment_of(file, (uintptr_t)interpreter, 1))
        return 0;
    for (int step = 0; step < 2 * REACH; step++) {
        uintptr_t at = (uintptr_t)interpreter + (step < REACH ? step : REACH - step);
        int32_t operand;
        if (!segment_of(file, at, sizeof operand))
            continue;
        memcpy(&operand, (void *)at, sizeof operand);
        uintptr_t found = operand;
        if (!is_table(file, found) && !is_table(file, found += at + sizeof operand))
            continue;
        int as_before = segment_of(file, found, 1)->p_flags & PF_X ? PROT_EXEC : 0;
        if (!mprotect((void *)(found - found % PAGE), found % PAGE + sizeof state->handlers,
                      PROT_READ | PROT_WRITE | as_before))
            table = (void **)found;
        break;
    }
    return 1;
}

/* Where this fails, the pass gives functions without lines. */
void instrbench_prepare_lines(void *interpreter)
{
    char *stubs = instrbench_make_stubs(STUBS, 1 + MOST_LINES); /* The first is NO_CONTEXT's. */
    state = mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stubs && state != MAP_FAILED && dl_iterate_phdr(find_table, interpreter) && table) {
        instrbench_line_stubs = stubs + STUB_SIZE;
        memcpy(state->handlers, table, sizeof state->handlers);
    }
}

void instrbench_hook_lines(int on)
{
    for (int opcode = 0; table && opcode < OPCODES; opcode++)
        table[opcode] = on ? instrbench_detours + opcode * ENTRY_SIZE : state->handlers[opcode];
}
#else
void instrbench_prepare_lines(void *interpreter) {}
void instrbench_hook_lines(int on) {}
#endif

/* Returns [(outer stub's address, the line's stub's address, context, line or 0), ...]. */
PyObject *instrbench_line_rows(int contexts)
{
    PyObject *rows = PyList_New(0);
    for (int i = NO_CONTEXT; rows && table && i < line_count; i++) {
        if (i >= contexts && i < MOST_EDGES)
            continue;
        struct line line = i < MOST_EDGES ? (struct line){i} : state->lines[i];
        unsigned long stub = (unsigned long)(instrbench_line_stubs + i * STUB_SIZE);
        PyObject *row = Py_BuildValue("(kkii)", stub, stub + LINE_STUB, line.context, line.number);
        if (!row || PyList_Append(rows, row) < 0)
            Py_CLEAR(rows);
        Py_XDECREF(row);
    }
    return rows;
}
