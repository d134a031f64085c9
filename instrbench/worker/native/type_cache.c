/* Keeps collisions in CPython's type cache where they are when unrelated code is edited.
 *
 * The cache is indexed by the low bits of a type's version and of the address of an attribute's name.
 * Both follow from everything imported before, and one new collision can add a third to a small
 * statement. So a name gets an address whose low bits depend on its text alone, and the version
 * counter can be moved on to a round number. */
#include "native.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum { CACHE_ENTRIES = 4096, ROW = 8 * CACHE_ENTRIES, ROWS = 1 << 15, GRAIN = 16 };
enum { COLUMNS = ROW / GRAIN, LONGEST_BLOCK = 256 };

/* Above the fresh heap. Lower down it would push some of CPython's own arenas past 2^30, where an
 * id() has one more digit to hash. */
#define FAR_AWAY ((void *)((uintptr_t)40 << 30))

static char *rows;
static uint16_t free_row[COLUMNS]; /* For each column, the row from which on it is free. */
static PyMemAllocatorEx usual;
static int wanted_column = -1;

/* The first allocation after `wanted_column` is set goes there, and is never freed. */
static void *placing_malloc(void *context, size_t size)
{
    int column = wanted_column, row = 0, end = column + (int)((size + GRAIN - 1) / GRAIN);
    wanted_column = -1;
    if (column < 0 || size > LONGEST_BLOCK)
        return usual.malloc(usual.ctx, size);
    for (int at = column; at < end; at++)
        row = free_row[at] > row ? free_row[at] : row;
    if (row >= ROWS)
        return usual.malloc(usual.ctx, size);
    for (int at = column; at < end; at++)
        free_row[at] = (uint16_t)(row + 1);
    return rows + (size_t)row * ROW + (size_t)column * GRAIN;
}

static void placing_free(void *context, void *block)
{
    if ((uintptr_t)block - (uintptr_t)rows >= (size_t)ROWS * ROW)
        usual.free(usual.ctx, block);
}

static int column_of(const char *name, size_t length)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (unsigned char)name[i]) * 0x100000001b3;
    return (int)((hash ^ hash >> 32) % (COLUMNS - LONGEST_BLOCK / GRAIN));
}

PyObject *instrbench_place_names(PyObject *module, PyObject *names)
{
    const char *name = PyBytes_AsString(names);
    if (!name)
        return NULL;
#ifndef Py_GIL_DISABLED
    static PyObject *placed; /* The names seen so far. This set keeps them alive. */
    if (!rows) {
        char *at = mmap(FAR_AWAY, (size_t)(ROWS + 1) * ROW, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (at == MAP_FAILED || !(placed = PySet_New(NULL)))
            return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
        rows = at + (ROW - (uintptr_t)at % ROW);
    }
    for (size_t length; (length = strcspn(name, " ")); name += length + (name[length] != 0)) {
        PyObject *text = PyUnicode_FromStringAndSize(name, (Py_ssize_t)length);
        int known = text ? PySet_Contains(placed, text) : -1;
        Py_XDECREF(text);
        if (known < 0)
            return NULL;
        if (known)
            continue;
        PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &usual);
        PyMemAllocatorEx placing = usual;
        placing.malloc = placing_malloc;
        placing.free = placing_free;
        PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &placing);
        wanted_column = column_of(name, length);
        text = PyUnicode_FromStringAndSize(name, (Py_ssize_t)length);
        wanted_column = -1;
        if (text)
            PyUnicode_InternInPlace(&text);
        PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &usual);
        if (!text || PySet_Add(placed, text) < 0)
            return NULL;
        Py_DECREF(text);
    }
#endif
    Py_RETURN_NONE;
}

PyObject *instrbench_forget_type_version(PyObject *module, PyObject *type)
{
    if (PyType_Check(type) && PyType_HasFeature((PyTypeObject *)type, Py_TPFLAGS_HEAPTYPE))
        PyType_Modified((PyTypeObject *)type);
    Py_RETURN_NONE;
}

PyObject *instrbench_round_type_versions(PyObject *module, PyObject *unused)
{
    /* Each lookup in a modified type takes the next version, of which a type gets 1,000 at most. */
    enum { USES = 900 };
    PyObject *name = PyUnicode_InternFromString("__doc__");
    unsigned version = 1;
    for (int types = 0; name && version % CACHE_ENTRIES && types <= CACHE_ENTRIES / USES; types++) {
        PyTypeObject *type = (PyTypeObject *)PyObject_CallFunction(
            (PyObject *)&PyType_Type, "s(){}", "instrbench");
        if (!type)
            break;
        for (int use = 0; use < USES && version % CACHE_ENTRIES; use++) {
            PyType_Modified(type);
            _PyType_Lookup(type, name);
            version = type->tp_version_tag;
        }
        Py_DECREF(type);
    }
    Py_XDECREF(name);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
