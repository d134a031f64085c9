/* Shows Python's call tree to a stock Callgrind.
 *
 * A frame hook (PEP 523) evaluates each frame through a few bytes of machine code, a stub. There is
 * one stub per edge from a calling context to a called one. Callgrind names a stub by its address and
 * records what the calls into it cost, so a context's own cost is that of the edges into it minus that
 * of the edges out. A recursive call is an edge back to the context that is already open. */
#include "native.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#if PY_VERSION_HEX < 0x030C0000
#include "internal/pycore_frame.h"
#define PyUnstable_InterpreterFrame_GetCode(frame) Py_NewRef((frame)->f_code)
#endif
/* Exported by every version, but no longer declared in the public headers of all. */
PyAPI_FUNC(PyObject *) _PyEval_EvalFrameDefault(PyThreadState *, struct _PyInterpreterFrame *, int);
PyAPI_FUNC(void) _PyInterpreterState_SetEvalFrameFunc(PyInterpreterState *, _PyFrameEvalFunction);

/* A stub calls its fourth argument with the first three. */
#if defined(__x86_64__)
static const uint8_t STUB[STUB_SIZE] = {
    0x55,             /* push %rbp */
    0x48, 0x89, 0xe5, /* mov %rsp, %rbp */
    0xff, 0xd1,       /* call *%rcx */
    0x5d,             /* pop %rbp */
    0xc3,             /* ret */
};
#elif defined(__aarch64__)
static const uint32_t STUB[STUB_SIZE / 4] = {
    0xa9bf7bfd, /* stp x29, x30, [sp, #-16]! */
    0xd63f0060, /* blr x3 */
    0xa8c17bfd, /* ldp x29, x30, [sp], #16 */
    0xd65f03c0, /* ret */
};
#else
#error "instrbench counts on x86-64 and aarch64 only"
#endif
typedef PyObject *(*stub_function)(void *, void *, intptr_t, void *, void *);

/* A context is named by the index of the edge that first led to it. Edge 0 is the statement. */
static struct edge {
    PyObject *code;
    int from, to;
} edges[MOST_EDGES] = {{NULL, NO_CONTEXT, 0}};
static int slots[SLOTS]; /* A hash table of edges, by (from, code); 0 is free. */
static int edge_count = 1, overflowed;
static char *stubs;
INSTRBENCH_PER_THREAD int instrbench_context = NO_CONTEXT;

char *instrbench_make_stubs(const void *stub, size_t count)
{
    size_t size = count * STUB_SIZE;
    char *code = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED)
        return NULL;
    for (size_t at = 0; at < size; at += STUB_SIZE)
        memcpy(code + at, stub, STUB_SIZE);
    __builtin___clear_cache(code, code + size);
    return mprotect(code, size, PROT_READ | PROT_EXEC) < 0 ? NULL : code;
}

int instrbench_prepare_frames(void)
{
    if (stubs)
        return 0;
    if (!(stubs = instrbench_make_stubs(STUB, MOST_EDGES))) {
        PyErr_SetFromErrno(PyExc_OSError);
        return -1;
    }
    instrbench_prepare_lines((void *)_PyEval_EvalFrameDefault);
    return 0;
}

PyCodeObject *instrbench_current_code(void)
{
    return instrbench_context > 0 ? (PyCodeObject *)edges[instrbench_context].code : NULL;
}

/* The edge from the current context into `code`, or 0 when there is no room for another. */
static int find_edge(PyObject *code)
{
    int current = instrbench_context;
    uint64_t key = ((uintptr_t)code >> 4) + ((uint64_t)(current + 1) << 40);
    size_t slot = (key * 0x9E3779B97F4A7C15ull >> 40) % SLOTS;
    for (int index; (index = slots[slot]); slot = (slot + 1) % SLOTS)
        if (edges[index].code == code && edges[index].from == current)
            return index;
    if (edge_count == MOST_EDGES) {
        overflowed = 1;
        return 0;
    }
    int open = current;
    while (open != NO_CONTEXT && edges[open].code != code)
        open = edges[open].from;
    edges[edge_count] = (struct edge){Py_NewRef(code), current, open < 0 ? edge_count : open};
    return slots[slot] = edge_count++;
}

/* Calls `target` in `context`, through `stub`, and through the calling line's if there is one. */
static inline PyObject *through(char *stub, int context, void *first, void *second, intptr_t third,
                                void *target)
{
    int caller = instrbench_context, line = instrbench_line;
    char *outer = line >= MOST_EDGES ? instrbench_line_stubs + line * STUB_SIZE : stub;
    instrbench_context = context;
    instrbench_line = 0;
    PyObject *result = ((stub_function)outer)(first, second, third, target, stub);
    instrbench_context = caller;
    instrbench_line = line;
    return result;
}

static PyObject *instrbench_frame_hook(PyThreadState *thread, struct _PyInterpreterFrame *frame,
                                       int throwing)
{
    PyObject *code = PyUnstable_InterpreterFrame_GetCode(frame);
    int edge = find_edge(code);
    Py_DECREF(code);
    void *evaluate = (void *)_PyEval_EvalFrameDefault;
    return through(edge ? stubs + edge * STUB_SIZE : evaluate,
                   edge ? edges[edge].to : instrbench_context, thread, frame, throwing, evaluate);
}

void instrbench_hook_frames(int on)
{
    _PyInterpreterState_SetEvalFrameFunc(PyInterpreterState_Get(),
                                         on ? instrbench_frame_hook : _PyEval_EvalFrameDefault);
    instrbench_hook_lines(on);
}

intptr_t instrbench_call_with_frames(intptr_t (*function)(void *), void *argument)
{
    return (intptr_t)through(stubs, 0, argument, NULL, 0, (void *)function);
}

/* Returns ([(stub's address, from, to, code or None), ...], whether edges were left out, the
 * stubs of lines). */
PyObject *instrbench_frame_edges(PyObject *module, PyObject *unused)
{
    PyObject *list = PyList_New(edge_count);
    for (int i = 0; list && i < edge_count; i++) {
        PyObject *row = Py_BuildValue("(kiiO)", (unsigned long)(stubs + i * STUB_SIZE),
                                      edges[i].from, edges[i].to, i ? edges[i].code : Py_None);
        if (row)
            PyList_SET_ITEM(list, i, row);
        else
            Py_CLEAR(list);
    }
    return list ? Py_BuildValue("(NON)", list, overflowed ? Py_True : Py_False,
                                instrbench_line_rows(edge_count))
                : NULL;
}
