// Exactly 2 * turns + 1 instructions.
static inline __attribute__((always_inline)) void spin(long turns)
{
    asm volatile("mov %0, %%rcx\n1: dec %%rcx\n jnz 1b" : : "r"(turns) : "rcx", "cc");
}
