/* Shows the tracker Python's objects, and the Python function that allocates.
 *
 * This is a module of its own, which only a job of the memory pass imports. Python's raw domain needs
 * no hook: it is malloc. */
#define Py_BUILD_CORE_MODULE
#include <Python.h>

#if PY_VERSION_HEX < 0x030E0000
#include "internal/pycore_frame.h"
#else
#include "internal/pycore_interpframe.h"
#endif
#include "jobs.h"
#include "tracker.h"

#if PY_VERSION_HEX < 0x030D0000
#define INNERMOST_FRAME(thread) ((thread)->cframe->current_frame)
#define CODE_OF(frame) ((frame)->f_code)
#elif PY_VERSION_HEX < 0x030E0000
#define INNERMOST_FRAME(thread) ((thread)->current_frame)
#define CODE_OF(frame) ((PyCodeObject *)(frame)->f_executable)
#else
#define INNERMOST_FRAME(thread) ((thread)->current_frame)
#define CODE_OF(frame) ((PyCodeObject *)PyStackRef_AsPyObjectBorrow((frame)->f_executable))
#endif

enum { LONGEST_NAME = 1024 };

static PyMemAllocatorEx old_memory, old_objects;
static PyObject *installed; /* The folders whose code is not the user's. */
static PyObject *collect;

static void *tracked_malloc(void *context, size_t size)
{
    PyMemAllocatorEx *old = context;
    int entered = instrbench_enter();
    return instrbench_noted(entered, old->malloc(old->ctx, size), size);
}

static void *tracked_calloc(void *context, size_t count, size_t each)
{
    PyMemAllocatorEx *old = context;
    int entered = instrbench_enter();
    return instrbench_noted(entered, old->calloc(old->ctx, count, each), count * each);
}

static void *tracked_realloc(void *context, void *block, size_t size)
{
    PyMemAllocatorEx *old = context;
    int entered = instrbench_enter();
    void *moved = old->realloc(old->ctx, block, size);
    if (entered && moved)
        instrbench_freed(block);
    return instrbench_noted(entered, moved, size);
}

static void tracked_free(void *context, void *block)
{
    PyMemAllocatorEx *old = context;
    int entered = block && instrbench_enter();
    old->free(old->ctx, block);
    if (entered) {
        instrbench_freed(block);
        instrbench_leave();
    }
}

static void hook(PyMemAllocatorDomain domain, PyMemAllocatorEx *old)
{
    PyMem_GetAllocator(domain, old);
    PyMemAllocatorEx tracked = {old, tracked_malloc, tracked_calloc, tracked_realloc, tracked_free};
    PyMem_SetAllocator(domain, &tracked);
}

/* From here on the thread may not hold the interpreter's lock. So nothing is allocated and no
 * reference is taken: it only reads its own frames, and the strings that they keep alive. */
static int starts_with(PyObject *text, PyObject *prefix)
{
    Py_ssize_t length = PyUnicode_GET_LENGTH(prefix), same = 0;
    while (same < length && same < PyUnicode_GET_LENGTH(text) &&
           PyUnicode_READ_CHAR(text, same) == PyUnicode_READ_CHAR(prefix, same))
        same++;
    return same == length;
}

static int is_users(PyObject *file)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(installed); i++)
        if (starts_with(file, PyTuple_GET_ITEM(installed, i)))
            return 0;
    return 1;
}

static Py_UCS4 *append(Py_UCS4 *end, PyObject *text)
{
    for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text) && i < LONGEST_NAME; i++)
        *end++ = PyUnicode_READ_CHAR(text, i);
    *end++ = '\0';
    return end;
}

struct code {
    entry_id frame, is_users;
};

static const struct code *known_code(PyCodeObject *code)
{
    /* A code object may be freed, and another take its address. */
    const void *key[] = {code, code->co_filename, code->co_qualname};
    static const void *last_key[3];
    static struct code *known;
    if (memcmp(key, last_key, sizeof key) == 0)
        return known;
    memcpy(last_key, key, sizeof key);
    known = instrbench_value(instrbench_intern(CODE, sizeof *known, key, sizeof key));
    if (!known->frame) {
        static Py_UCS4 name[2 * (LONGEST_NAME + 1)];
        Py_UCS4 *end = append(append(name, code->co_filename), code->co_qualname);
        known->frame = instrbench_intern(PYTHON_FRAME, 0, name, (end - name) * sizeof *name);
        known->is_users = is_users(code->co_filename);
    }
    return known;
}

/* The innermost function of the user's, or else the innermost of all. */
static entry_id current_frame(void)
{
    PyThreadState *thread = PyGILState_GetThisThreadState();
    _PyInterpreterFrame *frame = thread ? INNERMOST_FRAME(thread) : NULL;
    entry_id innermost = 0;
    for (; frame; frame = frame->previous) {
        if (frame->owner > FRAME_OWNED_BY_FRAME_OBJECT)
            continue; /* The interpreter's own, between C and Python. */
        const struct code *code = known_code(CODE_OF(frame));
        if (code->is_users)
            return code->frame;
        innermost = innermost ? innermost : code->frame;
    }
    return innermost;
}

static void collect_garbage(int generation)
{
    PyType_ClearCache(); /* It holds on to the names of attributes that were looked up. */
    PyObject *found = PyObject_CallFunction(collect, "i", generation);
    if (!found)
        PyErr_WriteUnraisable(collect);
    Py_XDECREF(found);
}

static PyObject *start(PyObject *module, PyObject *args)
{
    const char *folder;
    if (!PyArg_ParseTuple(args, "yO!O", &folder, &PyTuple_Type, &installed, &collect))
        return NULL;
    Py_INCREF(installed);
    Py_INCREF(collect);
    instrbench_python =
        (struct instrbench_python){_PyEval_EvalFrameDefault, current_frame, collect_garbage};
    hook(PYMEM_DOMAIN_MEM, &old_memory);
    hook(PYMEM_DOMAIN_OBJ, &old_objects);
    instrbench_track(INSTRBENCH_BEFORE_SETUP, folder);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"start", start, METH_VARARGS, NULL}, {NULL}};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_python_tracker", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__python_tracker(void)
{
    return PyModule_Create(&definition);
}
