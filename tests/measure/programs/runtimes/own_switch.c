/* `drive` calls a function on a stack above its own, by code that no library's name gives away.
 * `even` and `odd` call each other, which a lost stack looks like at first sight. */
#define APART __attribute__((noipa))

APART void nothing(void) {}

void hop(char *top, void (*function)(void));
__asm__(".text\n.globl hop\n.type hop, @function\nhop:\n"
        "push %rbp; mov %rsp, %rbp; mov %rdi, %rsp; call *%rsi; mov %rbp, %rsp; pop %rbp; ret\n"
        ".size hop, . - hop");

APART int drive(char *top)
{
    hop(top, nothing);
    return 0;
}

int odd(int n);
APART int even(int n) { return n ? 1 - odd(n - 1) : 1; }
APART int odd(int n) { return n ? 1 - even(n - 1) : 0; }

int main(void)
{
    _Alignas(16) char stack[65536];
    volatile int sum = drive(stack + sizeof stack);
    sum += even(100);
    return 0;
}
