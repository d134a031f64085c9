/* instrbench.h: regions and keep() for C and C++. It needs no other header. */
#ifndef INSTRBENCH_H
#define INSTRBENCH_H

/* A Valgrind client request: an instruction sequence that does nothing on a real processor.
 * Valgrind recognises it, and reads the request and its five arguments from `words`. */
static __inline__ __attribute__((always_inline, unused)) void
instrbench_request(unsigned long request, const void *argument)
{
    volatile unsigned long words[6];
    words[0] = request;
    words[1] = (unsigned long)argument;
    words[2] = words[3] = words[4] = words[5] = 0;
#if defined(__x86_64__) && defined(__linux__)
    {
        unsigned long answer = 0;
        __asm__ __volatile__("rolq $3, %%rdi\n\trolq $13, %%rdi\n\t"
                             "rolq $61, %%rdi\n\trolq $51, %%rdi\n\t"
                             "xchgq %%rbx, %%rbx"
                             : "+d"(answer)
                             : "a"(words)
                             : "cc", "memory");
    }
#elif defined(__aarch64__) && defined(__linux__)
    __asm__ __volatile__("mov x4, %0\n\t"
                         "ror x12, x12, #3\n\tror x12, x12, #13\n\t"
                         "ror x12, x12, #51\n\tror x12, x12, #61\n\t"
                         "orr x10, x10, x10"
                         :
                         : "r"(words)
                         : "cc", "memory", "x3", "x4");
#else
    (void)words;
#endif
}

/* keep(x) makes the optimiser compute x, and everything that x points to. */
#ifdef __cplusplus
extern "C++" {
template <class T> inline __attribute__((always_inline)) void keep(const T &value)
{
    __asm__ __volatile__("" : : "r,m"(value) : "memory");
}
}
#else
#define keep(value) __extension__({ __asm__ __volatile__("" : : "r,m"(value) : "memory"); })
#endif

#endif
