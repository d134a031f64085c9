#ifndef INSTRBENCH_NATIVE_H
#define INSTRBENCH_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* heap.c */
PyObject *instrbench_drain_heaps(PyObject *module, PyObject *unused);
PyObject *instrbench_use_fresh_heap(PyObject *module, PyObject *unused);

/* fresh_start.c */
void instrbench_drain_malloc(void);
PyObject *instrbench_reopen_files(PyObject *module, PyObject *unused);

/* garbage.c */
int instrbench_prepare_garbage(void);
int instrbench_find_garbage(void);
void instrbench_free_garbage(void);

/* keeping.c */
PyObject *instrbench_keeping(PyObject *module, PyObject *pair);

/* type_cache.c */
PyObject *instrbench_place_names(PyObject *module, PyObject *names);
PyObject *instrbench_forget_type_version(PyObject *module, PyObject *type);
PyObject *instrbench_round_type_versions(PyObject *module, PyObject *unused);

/* frames.c */
enum { MOST_EDGES = 1 << 16, SLOTS = 2 * MOST_EDGES, STUB_SIZE = 16, NO_CONTEXT = -1 };
#define INSTRBENCH_PER_THREAD __thread __attribute__((tls_model("initial-exec")))
extern INSTRBENCH_PER_THREAD int instrbench_context;
char *instrbench_make_stubs(const void *stub, size_t count);
PyCodeObject *instrbench_current_code(void);
int instrbench_prepare_frames(void);
intptr_t instrbench_call_with_frames(intptr_t (*function)(void *), void *argument);
void instrbench_hook_frames(int on);
PyObject *instrbench_frame_edges(PyObject *module, PyObject *unused);

/* lines.c */
extern INSTRBENCH_PER_THREAD int instrbench_line; /* Under MOST_EDGES, no line is known. */
extern char *instrbench_line_stubs;
void instrbench_prepare_lines(void *interpreter);
void instrbench_hook_lines(int on);
PyObject *instrbench_line_rows(int contexts);

#endif
