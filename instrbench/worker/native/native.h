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
int instrbench_prepare_frames(void);
intptr_t instrbench_call_with_frames(intptr_t (*function)(void *), void *argument);
void instrbench_hook_frames(int on);
PyObject *instrbench_frame_edges(PyObject *module, PyObject *unused);

#endif
