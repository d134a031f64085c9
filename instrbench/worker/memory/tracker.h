/* The tracker: a library that is preloaded into a native run, and counts its heap.
 *
 * It does nothing until it is started: by the harness of a statement, or for a whole program by the
 * variable INSTRBENCH_MEMORY, which names a folder. Each process then keeps a record in that folder,
 * which measure/memory/ reads. Unless it says otherwise, a function needs the lock. */
#ifndef INSTRBENCH_TRACKER_H
#define INSTRBENCH_TRACKER_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

/* The function of this name that the program would have called. It takes the loader's lock, whose
 * holder may be waiting for ours: use it before entering. */
#define NEXT(name)                                                                                \
    ({                                                                                            \
        static __typeof__(name) *next;                                                            \
        next ? next : (next = dlsym(RTLD_NEXT, #name));                                           \
    })

/* record.c: a file in shared memory, so that it is whole however the process ends. */
typedef uint32_t entry_id; /* Where an entry's value lies in the record. 0 is none. */

enum kind {
    PROGRAM = 1, OBJECT, FRAME, PYTHON_FRAME, STACK, SCOPE, TALLY,
    PLACE, STEP, LOADED, CODE, /* These are only for the tracker itself. */
};
enum flag { OWN_MALLOC = 1, RACED = 2, FULL = 4 };

struct record {
    uint32_t used, flags, pid, unused;
};
extern struct record *record;
#define VALUE(type, id) ((type *)((char *)record + (id)))

/* Starts a record in `folder`. With NULL, a forked child goes on in a copy of its parent's. */
int open_record(const char *folder);
/* The entry of this kind and key. A new one has a value of zeros. */
EXPORTED entry_id instrbench_intern(enum kind, size_t value_size, const void *key, size_t key_size);
EXPORTED void *instrbench_value(entry_id);
int record_is_crowded(void);
void clear_values(enum kind);

/* stacks.c */
entry_id current_stack(void);
extern const char *wanted_symbols; /* NULL unless only one function is counted */
int has_wanted_frame(entry_id stack);
struct instrbench_python {
    void *evaluate; /* The interpreter's loop, where native stacks end. */
    entry_id (*current_frame)(void);
    void (*collect)(int generation); /* It is called without the lock. */
};
EXPORTED extern struct instrbench_python instrbench_python;

/* scopes.c: a scope is what gets figures of its own: a program, a region or a statement's runs. */
enum phase {
    WARMING_UP,
    COUNTING,
    FREEING,  /* The runs are over, and their garbage goes. */
    EMPTYING, /* Python gives back the objects that it keeps for reuse. */
};
void open_scope(const char *name, enum phase);
void set_phase(enum phase); /* of the innermost scope */
void close_scope(void);
int in_scope(void);
int is_counting(void);
void restart_scopes(void);
void note_mapping(size_t size);
void instrbench_allocated(void *address, size_t size);
EXPORTED void instrbench_freed(void *address);

/* turns.c */
int lock(void); /* Returns 0, and does nothing, if this thread holds it already. */
void unlock(void);
void take_turn(void);
void let_others_finish(void);
void forget_threads(void);

/* start.c. Entering takes the lock. It returns 0 if this call is not to be counted: the tracker
 * has not started, or one allocator has called another. */
EXPORTED int instrbench_enter(void);
EXPORTED void instrbench_leave(void);

/* allocator.c. If the thread has entered, this counts the block and leaves. It returns the block. */
EXPORTED void *instrbench_noted(int entered, void *block, size_t size);

#endif
