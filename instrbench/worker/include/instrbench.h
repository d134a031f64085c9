/* instrbench.h: regions and keep() for C and C++. It needs no other header.
 *
 *     INSTRBENCH_BEGIN("sort");
 *     sort(xs, n);
 *     keep(xs);
 *     INSTRBENCH_END();
 *
 * `instrbench exec` counts each region as a benchmark. Outside Valgrind the macros do nothing, and
 * with INSTRBENCH_NO_REGIONS they are not compiled. INSTRBENCH_NO_KEEP leaves the name keep free. */
#ifndef INSTRBENCH_H
#define INSTRBENCH_H

#if defined(__GNUC__) && defined(__linux__) && defined(__LP64__) &&                               \
    (defined(__x86_64__) || defined(__aarch64__))
#define INSTRBENCH_HAS_REQUESTS
#endif

#ifdef __GNUC__
#define INSTRBENCH_INLINE static __inline__ __attribute__((always_inline, unused))

/* A Valgrind client request: an instruction sequence that does nothing on a real processor, where
 * the answer is 0. Valgrind recognises it, and reads the request and five arguments from `words`. */
INSTRBENCH_INLINE unsigned long instrbench_request(unsigned long request, const void *argument)
{
    unsigned long answer = 0;
#ifdef INSTRBENCH_HAS_REQUESTS
    volatile unsigned long words[6];
    words[0] = request;
#ifdef __cplusplus
    words[1] = reinterpret_cast<unsigned long>(argument);
#else
    words[1] = (unsigned long)argument;
#endif
    words[2] = 0;
    words[3] = 0;
    words[4] = 0;
    words[5] = 0;
#ifdef __x86_64__
    __asm__ __volatile__("rol{q $3, %%rdi| rdi, 3}\n\trol{q $13, %%rdi| rdi, 13}\n\t"
                         "rol{q $61, %%rdi| rdi, 61}\n\trol{q $51, %%rdi| rdi, 51}\n\t"
                         "xchg{q %%rbx, %%rbx| rbx, rbx}"
                         : "+d"(answer)
                         : "a"(words)
                         : "cc", "memory");
#else
    __asm__ __volatile__("mov x3, %0\n\tmov x4, %1\n\t"
                         "ror x12, x12, #3\n\tror x12, x12, #13\n\t"
                         "ror x12, x12, #51\n\tror x12, x12, #61\n\t"
                         "orr x10, x10, x10\n\tmov %0, x3"
                         : "+r"(answer)
                         : "r"(words)
                         : "cc", "memory", "x3", "x4");
#endif
#else
    (void)request;
    (void)argument;
#endif
    return answer;
}
#endif

#if defined(INSTRBENCH_HAS_REQUESTS) && !defined(INSTRBENCH_NO_REGIONS)
/* Both ends of a region make Callgrind write out its counts, under a label that says which. */
enum { INSTRBENCH_ON_VALGRIND = 0x1001, INSTRBENCH_DUMP_AT = 0x43540003 };

INSTRBENCH_INLINE unsigned long instrbench_gettid(void)
{
    unsigned long id;
#ifdef __x86_64__
    __asm__ __volatile__("syscall" : "=a"(id) : "0"(186UL) : "rcx", "r11", "memory");
#else
    __asm__ __volatile__("mov x8, #178\n\tsvc #0\n\tmov %0, x0" : "=r"(id) : : "x0", "x8");
#endif
    return id;
}

/* The label is "instrbench:begin THREAD NAME". It has room for one byte more than a name may have,
 * so that a longer one is refused and not cut. */
INSTRBENCH_INLINE void instrbench_open_region(const char *name)
{
    if (instrbench_request(INSTRBENCH_ON_VALGRIND, name)) {
        char label[26 + 201 + 1];
        unsigned long thread = instrbench_gettid();
        unsigned at;
        __builtin_memcpy(label, "instrbench:begin ________ ", 26);
        for (at = 17; at < 25; at++, thread >>= 4)
            label[at] = "0123456789abcdef"[thread & 15];
        for (at = 26; at < sizeof label - 1 && *name; at++, name++)
            label[at] = *name == '\n' ? ' ' : *name;
        label[at] = '\0';
        instrbench_request(INSTRBENCH_DUMP_AT, label);
    }
}

#define INSTRBENCH_BEGIN(name) instrbench_open_region(name)
#define INSTRBENCH_END() ((void)instrbench_request(INSTRBENCH_DUMP_AT, "instrbench:end"))
#else
#define INSTRBENCH_BEGIN(name) ((void)sizeof *(name))
#define INSTRBENCH_END() ((void)0)
#endif

/* keep(x) makes the optimiser compute x, and everything that x points to. */
#if defined(INSTRBENCH_NO_KEEP)
#elif !defined(__GNUC__)
#define keep(value) ((void)(value))
#elif defined(__cplusplus)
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
