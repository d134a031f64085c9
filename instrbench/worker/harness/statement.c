/* Wraps a Timer's code, as C or as C++. Each piece is a file of its own, so that the compiler's
 * messages quote the user's lines. */
#ifdef INSTRBENCH_PRELUDE
#include "prelude.h"
#endif
#define INSTRBENCH_NO_REGIONS
#include "driver.h"
#include "instrbench.h"

#include "<global_setup>"

#define INSTRBENCH_BARRIER __asm__ __volatile__("" : : : "memory")

/* The statement is a function of its own, so that the optimiser cannot move it out of the loop or
 * fold the set-up's variables into it. */
#if defined(__cplusplus)
template <class Body> __attribute__((noinline)) static void instrbench_statement(Body &body)
{
    keep(&body);
    body();
}
#define INSTRBENCH_OPEN auto instrbench_body = [&]() __attribute__((always_inline)) -> void {
#define INSTRBENCH_CLOSE INSTRBENCH_BARRIER; };
#define INSTRBENCH_CALL instrbench_statement(instrbench_body)
#elif !defined(__clang__)
#define INSTRBENCH_OPEN __extension__ __attribute__((noipa)) void instrbench_statement(void) {
#define INSTRBENCH_CLOSE INSTRBENCH_BARRIER; }
#define INSTRBENCH_CALL instrbench_statement()
#endif

#ifdef INSTRBENCH_CALL
#define INSTRBENCH_LOOP_OPEN INSTRBENCH_OPEN
#define INSTRBENCH_LOOP_CLOSE                                                                     \
    INSTRBENCH_CLOSE                                                                              \
    for (long instrbench_runs; (instrbench_runs = instrbench_driver->next_batch());)              \
        do                                                                                        \
            INSTRBENCH_CALL;                                                                      \
        while (--instrbench_runs);
#else
/* Clang's C has no nested functions. It does leave calls behind a call that may not return. */
static void instrbench_nothing(void) {}
static void (*volatile instrbench_opaque)(void) = instrbench_nothing;
#define INSTRBENCH_LOOP_OPEN                                                                      \
    for (long instrbench_runs; (instrbench_runs = instrbench_driver->next_batch());)              \
        do {                                                                                      \
            instrbench_opaque();                                                                  \
            do {
#define INSTRBENCH_LOOP_CLOSE } while (0); INSTRBENCH_BARRIER; } while (--instrbench_runs);
#endif

void instrbench_loop(const struct instrbench_driver *instrbench_driver)
{
    while (instrbench_driver->wants_setup()) {
#include "<setup>"
#ifndef INSTRBENCH_CALL
#include "<variables>" /* Their addresses escape, so that their values are not folded in. */
#endif
        INSTRBENCH_LOOP_OPEN
#include "<stmt>"
        INSTRBENCH_LOOP_CLOSE
    }
}

void instrbench_empty_loop(const struct instrbench_driver *instrbench_driver)
{
    while (instrbench_driver->wants_setup()) {
        INSTRBENCH_LOOP_OPEN
        INSTRBENCH_LOOP_CLOSE
    }
}
