/* Finds cyclic garbage without freeing it, so that freeing it alone can be counted.
 *
 * CPython's collector pays for every object that it looks at, dead or alive, and runs when a
 * threshold is crossed. Here the garbage is found first, uncounted. It is then made the whole of the
 * young generation, so collecting that costs what the garbage costs, and nothing where there is none.
 * Objects from before the fork are frozen, and never looked at.
 *
 * A free-threaded collector has no young generation, and always walks the whole heap. There it only
 * hands over the garbage, uncounted, and what is counted is to finalise and clear those objects. */
#include "native.h"

#include <stdint.h>

static PyObject *gc, *get_objects, *collect, *youngest;

struct entry {
    PyObject *object;
    Py_ssize_t outside; /* References from elsewhere than the objects looked at. */
    struct entry *next_to_visit;
};

struct table {
    struct entry *entries, *to_visit;
    size_t mask;
};

static struct entry *entry_of(struct table *table, PyObject *object)
{
    size_t slot = ((uintptr_t)object >> 4) * 0x9E3779B97F4A7C15ull >> 32;
    for (;; slot++) {
        struct entry *entry = &table->entries[slot & table->mask];
        if (!entry->object || entry->object == object)
            return entry;
    }
}

static int discount(PyObject *object, void *table)
{
    struct entry *entry = entry_of(table, object);
    entry->outside -= entry->object != NULL;
    return 0;
}

static void visit_later(struct table *table, struct entry *entry)
{
    entry->next_to_visit = table->to_visit;
    table->to_visit = entry;
}

static int mark_alive(PyObject *object, void *table)
{
    struct entry *entry = entry_of(table, object);
    if (entry->object && entry->outside == 0) {
        entry->outside = 1;
        visit_later(table, entry);
    }
    return 0;
}

static void traverse(PyObject *object, visitproc visit, struct table *table)
{
    Py_TYPE(object)->tp_traverse(object, visit, table);
}

/* Leaves `outside` at 0 for the garbage alone, and returns how many objects that is. */
static Py_ssize_t find_unreachable(struct table *table, PyObject **objects, Py_ssize_t count)
{
    for (Py_ssize_t i = 0; i < count; i++) /* One reference is the list's. */
        *entry_of(table, objects[i]) = (struct entry){objects[i], Py_REFCNT(objects[i]) - 1, NULL};
    for (Py_ssize_t i = 0; i < count; i++)
        traverse(objects[i], discount, table);
    for (size_t i = 0; i <= table->mask; i++)
        if (table->entries[i].outside)
            visit_later(table, &table->entries[i]);
    for (struct entry *entry; (entry = table->to_visit); count--) {
        table->to_visit = entry->next_to_visit;
        traverse(entry->object, mark_alive, table);
    }
    return count;
}

int instrbench_prepare_garbage(void)
{
    if (!gc && (gc = PyImport_ImportModule("gc"))) {
        get_objects = PyObject_GetAttrString(gc, "get_objects");
        collect = PyObject_GetAttrString(gc, "collect");
        youngest = PyLong_FromLong(0);
    }
    return PyErr_Occurred() ? -1 : 0;
}

static void run_collector(void)
{
    PyObject *freed = PyObject_CallOneArg(collect, youngest);
    if (!freed)
        PyErr_WriteUnraisable(collect);
    Py_XDECREF(freed);
}

#ifndef Py_GIL_DISABLED

__attribute__((noinline)) void instrbench_free_garbage(void)
{
    run_collector();
}

static int set_aside(struct table *table, PyObject *all)
{
    /* The list keeps everything alive, so this only empties the young generation. */
    instrbench_free_garbage();
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(all); i++) {
        PyObject *object = PyList_GET_ITEM(all, i);
        if (!entry_of(table, object)->outside && PyObject_GC_IsTracked(object)) {
            PyObject_GC_UnTrack(object);
            PyObject_GC_Track(object);
        }
    }
    return 1;
}

#else

static PyObject *waiting; /* A list of what is to be finalised, or else cleared. */
static int is_to_finalise;

/* Has the collector confirm the garbage, which a finaliser or a thread may have revived. */
static PyObject *confirmed_garbage(void)
{
    enum { SAVE_ALL = 32 }; /* gc.DEBUG_SAVEALL */
    PyObject *saved = PyObject_GetAttrString(gc, "garbage"), *taken = NULL;
    PyObject *flags = saved ? PyObject_CallMethod(gc, "get_debug", NULL) : NULL;
    Py_ssize_t start = flags ? PyList_Size(saved) : -1;
    if (start >= 0) {
        Py_XDECREF(PyObject_CallMethod(gc, "set_debug", "i", SAVE_ALL));
        run_collector();
        Py_XDECREF(PyObject_CallMethod(gc, "set_debug", "O", flags));
        taken = PyList_GetSlice(saved, start, PY_SSIZE_T_MAX);
        PyList_SetSlice(saved, start, PY_SSIZE_T_MAX, NULL);
    }
    Py_XDECREF(saved);
    Py_XDECREF(flags);
    return taken;
}

static int set_aside(struct table *table, PyObject *all)
{
    waiting = PyList_New(0);
    for (Py_ssize_t i = 0; waiting && i < PyList_GET_SIZE(all); i++) {
        PyObject *object = PyList_GET_ITEM(all, i);
        if (!entry_of(table, object)->outside && Py_TYPE(object)->tp_finalize)
            PyList_Append(waiting, object);
    }
    if ((is_to_finalise = waiting && PyList_GET_SIZE(waiting)))
        return 2;
    PyList_SetSlice(all, 0, PY_SSIZE_T_MAX, NULL);
    Py_XSETREF(waiting, confirmed_garbage());
    return 1;
}

void instrbench_free_garbage(void)
{
    for (Py_ssize_t i = 0; waiting && i < PyList_GET_SIZE(waiting); i++) {
        PyObject *object = PyList_GET_ITEM(waiting, i);
        if (is_to_finalise)
            PyObject_CallFinalizer(object);
        else if (Py_TYPE(object)->tp_clear)
            Py_TYPE(object)->tp_clear(object);
    }
    Py_CLEAR(waiting);
    if (PyErr_Occurred())
        PyErr_WriteUnraisable(collect);
}

#endif

int instrbench_find_garbage(void)
{
#ifdef Py_GIL_DISABLED
    if (is_to_finalise) { /* That has been done, and this is the second step. */
        is_to_finalise = 0;
        waiting = confirmed_garbage();
        return 1;
    }
#endif
    PyObject *all = PyObject_CallNoArgs(get_objects);
    if (!all) {
        PyErr_WriteUnraisable(get_objects);
        return 0;
    }
    PyObject **objects = PySequence_Fast_ITEMS(all);
    Py_ssize_t count = PyList_GET_SIZE(all);
    struct table table = {.mask = 255};
    while (table.mask < 2 * (size_t)count)
        table.mask = 2 * table.mask + 1;
    table.entries = PyMem_RawCalloc(table.mask + 1, sizeof *table.entries);
    if (!table.entries)
        Py_FatalError("no memory to look for garbage");
    int steps = find_unreachable(&table, objects, count) > 0 ? set_aside(&table, all) : 0;
    PyMem_RawFree(table.entries);
    Py_DECREF(all);
    return steps;
}
