/* Who is allocating: the return addresses on the stack, and the Python function that is running.
 *
 * Unwinding by the program's tables takes microseconds, so it is done once. A step remembers where
 * on the stack its caller's return address lay, and from then on a look at that word is enough. */
#include "tracker.h"

#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unwind.h>

enum { DEEPEST = 64, CALL_BYTES = 5, CALL_OPCODE = 0xe8 };

struct instrbench_python instrbench_python;

/* A return address, which is the key. The other addresses are as in the object's file. */
struct frame {
    entry_id object; /* 0 for code that is left out of stacks */
    uint16_t is_known, is_wanted;
    uint64_t address;
    uint64_t callee; /* Where the call went, or 0. That function may have jumped on to malloc. */
    uint64_t last_stack;
};

struct position {
    uintptr_t address, stack_pointer;
};

/* A frame at a depth of the stack. Its position is the key. */
struct step {
    uintptr_t address, stack_pointer;
    entry_id frame, caller; /* The caller that was seen last. */
    uint32_t is_last;
};

struct walk {
    struct position first;
    struct step *previous;
    entry_id frames[DEEPEST + 1];
    int count;
};

/* Where a program is counted only inside one function, this has a line for each of that function's
 * symbols: "1140 11a2 /path/of/the/object". */
const char *wanted_symbols;

static int is_in_wanted_function(entry_id object, uint64_t address)
{
    for (const char *line = wanted_symbols, *next; line && (next = strchr(line, '\n')); line = next + 1) {
        char *rest;
        uint64_t start = strtoull(line, &rest, 16), end = strtoull(rest, &rest, 16);
        if (start <= address && address < end &&
            instrbench_intern(OBJECT, 0, rest + 1, next - rest - 1) == object)
            return 1;
    }
    return 0;
}

static const ElfW(Phdr) *segment_at(const struct dl_phdr_info *object, uintptr_t address)
{
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD &&
            address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return segment;
    }
    return NULL;
}

static entry_id object_of(const struct dl_phdr_info *object)
{
    const void *key[] = {object->dlpi_phdr, object->dlpi_name};
    entry_id *known = VALUE(entry_id, instrbench_intern(LOADED, sizeof *known, key, sizeof key));
    static char path[PATH_MAX];
    if (!*known && realpath(*object->dlpi_name ? object->dlpi_name : "/proc/self/exe", path))
        *known = instrbench_intern(OBJECT, 0, path, strlen(path));
    return *known;
}

static uintptr_t callee_of(const struct dl_phdr_info *object, uintptr_t returns_to)
{
#ifdef __x86_64__
    const ElfW(Phdr) *code = segment_at(object, returns_to - 1);
    int32_t distance;
    if (segment_at(object, returns_to - CALL_BYTES) != code || !(code->p_flags & PF_R) ||
        *(unsigned char *)(returns_to - CALL_BYTES) != CALL_OPCODE)
        return 0;
    memcpy(&distance, (void *)(returns_to - sizeof distance), sizeof distance);
    if (segment_at(object, returns_to + distance) == code)
        return returns_to + distance - object->dlpi_addr;
#endif
    return 0;
}

/* If the frame is this object's, turns its address into one in the object's file. */
static int locate(struct dl_phdr_info *object, size_t size, void *argument)
{
    struct frame *frame = argument;
    if (!segment_at(object, frame->address - 1))
        return 0;
    int is_python = instrbench_python.evaluate &&
                    (segment_at(object, (uintptr_t)instrbench_python.evaluate) ||
                     segment_at(object, (uintptr_t)instrbench_python.collect));
    if (!is_python && !segment_at(object, (uintptr_t)locate))
        frame->object = object_of(object);
    frame->callee = callee_of(object, frame->address);
    frame->address -= object->dlpi_addr;
    frame->is_wanted = is_in_wanted_function(frame->object, frame->address - 1) ||
                       is_in_wanted_function(frame->object, frame->callee);
    return 1;
}

static entry_id step_at(struct position at)
{
    entry_id id = instrbench_intern(STEP, sizeof(struct step), &at, sizeof at);
    struct step *step = VALUE(struct step, id);
    step->address = at.address;
    step->stack_pointer = at.stack_pointer;
    return id;
}

static entry_id frame_at(uintptr_t address)
{
    entry_id id = instrbench_intern(FRAME, sizeof(struct frame), &address, sizeof address);
    struct frame *frame = VALUE(struct frame, id);
    if (!frame->is_known) {
        *frame = (struct frame){.is_known = 1, .address = address};
        dl_iterate_phdr(locate, frame);
    }
    return id;
}

/* On x86-64 a call leaves its return address just below the caller's stack pointer. */
static inline uintptr_t return_address_below(uintptr_t stack_pointer)
{
    return ((uintptr_t *)stack_pointer)[-1];
}

static _Unwind_Reason_Code learn_step(struct _Unwind_Context *context, void *argument)
{
    struct walk *walk = argument;
    struct position at = {_Unwind_GetIP(context), _Unwind_GetCFA(context)};
    if (!walk->previous && at.address != walk->first.address)
        return _URC_NO_REASON;
    if (!at.address)
        return _URC_END_OF_STACK;
    entry_id id = step_at(at);
    if (walk->previous) {
        walk->previous->caller = id;
        walk->previous->is_last = 0;
    }
    struct step *step = walk->previous = VALUE(struct step, id);
    walk->frames[walk->count++] = step->frame = step->frame ? step->frame : frame_at(at.address);
    if (walk->count == DEEPEST)
        return _URC_END_OF_STACK;
    step->is_last = 1; /* until its caller is seen */
    return _Unwind_GetRegionStart(context) == (uintptr_t)instrbench_python.evaluate
               ? _URC_END_OF_STACK
               : _URC_NO_REASON;
}

/* Returns 0 where the stack holds a call that has not been seen. */
static int follow_steps(struct walk *walk)
{
#ifdef __x86_64__
    for (struct step *step = VALUE(struct step, step_at(walk->first)); step->frame;) {
        walk->frames[walk->count++] = step->frame;
        if (step->is_last || walk->count == DEEPEST)
            return 1;
        if (!step->caller)
            break;
        struct step *caller = VALUE(struct step, step->caller);
        struct position at = {return_address_below(caller->stack_pointer), caller->stack_pointer};
        if (at.address != caller->address) {
            entry_id id = step_at(at);
            caller = VALUE(struct step, id);
            step->caller = caller->frame ? id : 0;
        }
        step = caller;
    }
#endif
    return 0;
}

/* Each frame once, so that a recursion does not make a new stack at every depth. */
static int without_repeats(entry_id *frames, int count)
{
    static uint64_t stacks;
    int kept = 0;
    stacks++;
    for (int i = 0; i < count; i++) {
        struct frame *frame = VALUE(struct frame, frames[i]);
        if (frame->object && frame->last_stack != stacks)
            frames[kept++] = frames[i];
        frame->last_stack = stacks;
    }
    return kept;
}

static entry_id stack_of(const entry_id *frames, unsigned count)
{
    static entry_id stack, last[DEEPEST + 1]; /* Most allocations repeat the one before. */
    static unsigned last_count = -1;
    unsigned same = 0;
    while (same < count && frames[same] == last[same])
        same++;
    if (same == count && count == last_count)
        return stack;
    memcpy(last, frames, count * sizeof *frames);
    last_count = count;
    stack = instrbench_intern(STACK, sizeof(uint64_t), frames, count * sizeof *frames);
    for (unsigned i = 0; wanted_symbols && i < count; i++)
        *VALUE(uint64_t, stack) |= VALUE(struct frame, frames[i])->is_wanted;
    return stack;
}

__attribute__((noinline)) entry_id current_stack(void)
{
    /* So that the figures still fit, however many ways the program finds to its allocator. */
    if (record_is_crowded())
        return 0;
    struct walk walk;
    walk.first.address = (uintptr_t)__builtin_return_address(0);
    walk.first.stack_pointer = (uintptr_t)__builtin_dwarf_cfa();
    walk.count = 0;
    if (!follow_steps(&walk)) {
        walk.count = 0;
        walk.previous = NULL;
        _Unwind_Backtrace(learn_step, &walk);
    }
    int count = without_repeats(walk.frames, walk.count);
    if (instrbench_python.current_frame && (walk.frames[count] = instrbench_python.current_frame()))
        count++;
    return stack_of(walk.frames, count);
}

int has_wanted_frame(entry_id stack)
{
    return stack && *VALUE(uint64_t, stack);
}
