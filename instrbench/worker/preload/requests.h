/* Answers a program's client requests where there is no Valgrind, for a library that is preloaded.
 *
 * A request is 19 bytes that do nothing on a real processor. This finds them in the code that is
 * loaded at the start and writes a call in their place, so the program needs no other build. It is
 * for x86-64. A request promises to keep every register but the answer's, so the library must be
 * compiled with -mgeneral-regs-only -fno-builtin, bound at once, and call no string routine. */
#include <link.h>
#include <string.h>
#include <sys/mman.h>

/* The including file defines this. `words` holds the request and its arguments. */
__attribute__((visibility("hidden"), used)) unsigned long
instrbench_answer(const unsigned long *words, unsigned long otherwise);

/* Returns past the address that follows the call, and gives the red zone back. */
__attribute__((visibility("hidden"))) void instrbench_entry(void);
__asm__(".pushsection .text\n.hidden instrbench_entry\n.globl instrbench_entry\ninstrbench_entry:\n"
        "addq $8, (%rsp)\n"
        ".irp r, rax,rcx,rsi,rdi,r8,r9,r10,r11,rbp\n pushq %\\r\n.endr\n"
        "movq %rsp, %rbp\n andq $-16, %rsp\n"
        "movq %rax, %rdi\n movq %rdx, %rsi\n call instrbench_answer\n movq %rax, %rdx\n"
        "movq %rbp, %rsp\n"
        ".irp r, rbp,r11,r10,r9,r8,rdi,rsi,rcx,rax\n popq %\\r\n.endr\n"
        "ret $128\n.popsection");

enum { REQUEST_BYTES = 19, CALL_BYTES = 11, PAGE_BYTES = 4096 };

/* Four rotations of %rdi, and xchg %rbx, %rbx. It is not const, which could put it among the code. */
static char request_code[] = "\x48\xc1\xc7\x03\x48\xc1\xc7\x0d\x48\xc1\xc7\x3d\x48\xc1\xc7\x33"
                             "\x48\x87\xdb";
/* lea -128(%rsp), %rsp, which steps over the red zone, and call *0(%rip). The address follows. */
static const char call_code[] = "\x48\x8d\x64\x24\x80\xff\x15\0\0\0\0";

static void replace_request(char *at)
{
    void (*entry)(void) = instrbench_entry;
    char *page = at - (unsigned long)at % PAGE_BYTES;
    if (mprotect(page, at + REQUEST_BYTES - page, PROT_READ | PROT_WRITE | PROT_EXEC) != 0)
        return;
    memcpy(at, call_code, CALL_BYTES);
    memcpy(at + CALL_BYTES, &entry, sizeof entry);
    mprotect(page, at + REQUEST_BYTES - page, PROT_READ | PROT_EXEC);
}

static int replace_requests_of(struct dl_phdr_info *object, size_t size, void *unused)
{
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || segment->p_flags != (PF_R | PF_X))
            continue;
        char *at = (char *)(object->dlpi_addr + segment->p_vaddr), *end = at + segment->p_filesz;
        while ((at = memmem(at, end - at, request_code, REQUEST_BYTES))) {
            replace_request(at);
            at += REQUEST_BYTES;
        }
    }
    return 0;
}

static void instrbench_take_requests(void)
{
    dl_iterate_phdr(replace_requests_of, NULL);
}
