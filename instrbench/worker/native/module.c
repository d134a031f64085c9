/* The worker's way into the fork server and the counted region. _native.pyi describes it. */
#include "native.h"

#include "instrbench_requests.h"
#include "jobs.h"

static struct instrbench_job job;
static int must_go_on; /* after the count, as a test must */

static PyObject *open_server(PyObject *module, PyObject *folder)
{
    const char *path = PyBytes_AsString(folder);
    if (!path)
        return NULL;
    instrbench_open_server(path);
    Py_RETURN_NONE;
}

static PyObject *serve(PyObject *module, PyObject *may_fork)
{
    int forks = may_fork == Py_True;
    if (forks)
        PyOS_BeforeFork();
    job = *instrbench_serve(forks);
    if (forks)
        PyOS_AfterFork_Child();
    return PyBytes_FromString(instrbench_job_file(""));
}

struct count {
    PyObject *prepare, *awaiter, *callable, *args, *kwargs;
    int hooked, failed;
    PyTypeObject *returned; /* Only compared: it may be gone. */
};

/* One run, with the freeing of its result. Returns 0 if it raised. */
static inline __attribute__((always_inline)) intptr_t call_once(struct count *count)
{
    PyObject *result = PyObject_Call(count->callable, count->args, count->kwargs);
    if (result && Py_TYPE(result)->tp_as_async && Py_TYPE(result)->tp_as_async->am_await)
        Py_SETREF(result, PyObject_CallOneArg(count->awaiter, result));
    if (!result)
        return 0;
    count->returned = Py_TYPE(result);
    Py_DECREF(result);
    return 1;
}

static intptr_t instrbench_hooked_call(void *count)
{
    return call_once(count);
}

static inline __attribute__((always_inline)) int run_batches(struct count *count, int hooked)
{
    for (long runs; (runs = instrbench_next_batch());) {
        do {
            if (!(hooked ? instrbench_call_with_frames(instrbench_hooked_call, count)
                         : call_once(count)))
                return -1;
        } while (--runs);
    }
    return 0;
}

static void instrbench_loop(void *state)
{
    struct count *count = state;
    while (!count->failed && instrbench_wants_setup()) {
        PyObject *call = count->prepare ? PyObject_CallNoArgs(count->prepare) : NULL;
        if (count->prepare && (!call || !PyArg_ParseTuple(call, "OO!O!", &count->callable,
                                                          &PyTuple_Type, &count->args,
                                                          &PyDict_Type, &count->kwargs))) {
            count->failed = 1;
        } else {
            if (count->kwargs && PyDict_GET_SIZE(count->kwargs) == 0)
                count->kwargs = NULL;
            if (count->hooked) {
                instrbench_hook_frames(1);
                count->failed = run_batches(count, 1);
                instrbench_hook_frames(0);
            } else {
                count->failed = run_batches(count, 0);
            }
        }
        Py_XDECREF(call);
    }
}

/* What the hooks work on. */
static struct count *watched;
static PyObject *first_run_callback;

static void after_first_batch(void)
{
    PyTypeObject *type = watched->returned;
    int is_iterator = type->tp_iternext && PyObject_HasAttrString((PyObject *)type, "__next__");
    is_iterator |= type->tp_as_async && type->tp_as_async->am_anext;
    PyObject *result = PyObject_CallOneArg(first_run_callback, is_iterator ? Py_True : Py_False);
    if (!result)
        PyErr_WriteUnraisable(first_run_callback);
    Py_XDECREF(result);
}

static void await_host(const char *name)
{
    Py_BEGIN_ALLOW_THREADS
    instrbench_await_host(name);
    Py_END_ALLOW_THREADS
}

static int run(const char *label, struct count *count)
{
    instrbench_begin(&job, label);
    instrbench_on_aligned_stack(instrbench_loop, count);
    return count->failed;
}

/* What follows the statement's runs: a moment for its threads, and the empty loop. */
static int run_afterwards(struct count *empty)
{
    if (instrbench_has_threads()) {
        Py_BEGIN_ALLOW_THREADS
        instrbench_dump_afterwards();
        Py_END_ALLOW_THREADS
    }
    return run("empty", empty);
}

static Py_ssize_t total_size(PyObject *containers)
{
    Py_ssize_t total = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(containers); i++)
        total += PyObject_Size(PyTuple_GET_ITEM(containers, i));
    return total;
}

static PyObject *watch(PyObject *module, PyObject *callback)
{
    Py_XSETREF(first_run_callback, Py_NewRef(callback));
    return instrbench_prepare_garbage() < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *set_runs(PyObject *module, PyObject *args)
{
    long long number, warmup;
    int rerun_setup;
    if (!PyArg_ParseTuple(args, "LLp", &number, &warmup, &rerun_setup))
        return NULL;
    job.number = number;
    job.warmup = warmup;
    job.rerun_setup = rerun_setup;
    job.may_shorten = job.in_a_row = job.survey = 0;
    Py_RETURN_NONE;
}

static PyObject *count(PyObject *module, PyObject *args)
{
    static const struct instrbench_hooks hooks = {instrbench_find_garbage, instrbench_free_garbage,
                                                  after_first_batch, await_host};
    struct count statement = {0}, empty = {0};
    PyObject *containers; /* If one of these grows, Python has more to report. */
    if (!PyArg_ParseTuple(args, "OOOpO", &statement.prepare, &empty.callable, &statement.awaiter,
                          &statement.hooked, &containers))
        return NULL;
    if (!job.id)
        return PyErr_Format(PyExc_RuntimeError, "count() needs a job from serve()");
    watched = &statement;
    instrbench_hooks = first_run_callback ? &hooks : NULL;
    if (statement.hooked && instrbench_prepare_frames() < 0)
        return NULL;
    empty.awaiter = statement.awaiter;
    empty.args = PyTuple_New(0);
    Py_ssize_t known = total_size(containers);
    int failed = run("statement", &statement);
    if (instrbench_is_surveyor) {
        PyErr_Clear(); /* A run that the count does not make may fail. The survey then ends. */
        instrbench_end_survey();
        Py_DECREF(empty.args);
        Py_RETURN_NONE;
    }
    failed = failed || run_afterwards(&empty);
    Py_DECREF(empty.args);
    /* Valgrind has to translate all code anew once counting has begun. Going back into Python would
     * take as long as a small benchmark does. */
    int has_no_news = !statement.hooked && total_size(containers) == known;
    if (!failed && (instrbench_wake_copy(has_no_news) || (has_no_news && !must_go_on)))
        _exit(0);
    instrbench_end();
    return failed ? NULL : Py_NewRef(Py_None);
}

static PyObject *expect_more_work(PyObject *module, PyObject *copy_may_do_it)
{
    must_go_on = 1;
    instrbench_copy_goes_on = copy_may_do_it == Py_True;
    Py_RETURN_NONE;
}

static PyObject *weigh_set_up(PyObject *module, PyObject *prepare)
{
    enum { LONG_SET_UP = 10 * 1000 * 1000, SHORT_WARMUP = 2 }; /* As for a long run: see region.c. */
    instrbench_start_weighing();
    PyObject *call = PyObject_CallNoArgs(prepare);
    int is_long = instrbench_weight() > LONG_SET_UP;
    if (is_long && job.may_shorten && job.warmup > SHORT_WARMUP)
        job.warmup = SHORT_WARMUP;
    return call;
}

static void do_nothing(void) {}

/* A block of a test is one run, whose statement is whatever Python does between these two calls. */
static PyObject *instrbench_enter_block(PyObject *args, PyObject *unused)
{
    static const struct instrbench_hooks hooks = {instrbench_find_garbage, instrbench_free_garbage,
                                                  do_nothing, await_host};
    int hooked;
    PyObject *value;
    if (!PyArg_ParseTuple(args, "pO", &hooked, &value) || instrbench_prepare_garbage() < 0 ||
        (hooked && instrbench_prepare_frames() < 0))
        return NULL;
    instrbench_hooks = &hooks;
    instrbench_begin(&job, "statement");
    instrbench_wants_setup();
    if (hooked)
        instrbench_hook_frames(1);
    instrbench_next_batch();
    return Py_NewRef(value);
}

/* The interpreter must call this directly. Callgrind has no stack yet, and would give the block's
 * cost to any function in between that ends in a tail call, as functools.partial does. */
static PyObject *block_starter(PyObject *module, PyObject *args)
{
    static PyMethodDef method = {"enter_block", instrbench_enter_block, METH_NOARGS, NULL};
    return PyCFunction_New(&method, args);
}

static PyObject *instrbench_leave_block(PyObject *module, PyObject *const *args, Py_ssize_t given)
{
    instrbench_next_batch();
    instrbench_hook_frames(0);
    instrbench_wants_setup();
    if (given < 2)
        return PyErr_Format(PyExc_TypeError, "leave_block() needs `then` and `empty`");
    struct count empty = {.callable = args[1], .args = PyTuple_New(0)};
    int failed = run_afterwards(&empty);
    Py_DECREF(empty.args);
    instrbench_end();
    return failed ? NULL : PyObject_Vectorcall(args[0], args + 2, (size_t)given - 2, NULL);
}

static PyMethodDef methods[] = {
    {"open_server", open_server, METH_O, NULL},
    {"serve", serve, METH_O, NULL},
    {"count", count, METH_VARARGS, NULL},
    {"block_starter", block_starter, METH_VARARGS, NULL},
    {"leave_block", (PyCFunction)(void (*)(void))instrbench_leave_block, METH_FASTCALL, NULL},
    {"expect_more_work", expect_more_work, METH_O, NULL},
    {"drain_heaps", instrbench_drain_heaps, METH_NOARGS, NULL},
    {"weigh_set_up", weigh_set_up, METH_O, NULL},
    {"keeping", instrbench_keeping, METH_VARARGS, NULL},
    {"use_fresh_heap", instrbench_use_fresh_heap, METH_NOARGS, NULL},
    {"reopen_files", instrbench_reopen_files, METH_NOARGS, NULL},
    {"watch", watch, METH_O, NULL},
    {"set_runs", set_runs, METH_VARARGS, NULL},
    {"place_names", instrbench_place_names, METH_O, NULL},
    {"forget_type_version", instrbench_forget_type_version, METH_O, NULL},
    {"round_type_versions", instrbench_round_type_versions, METH_NOARGS, NULL},
    {"frame_edges", instrbench_frame_edges, METH_NOARGS, NULL},
    {NULL},
};

#ifdef __clang__
#define COMPILER "clang " VERSION(__clang_major__, __clang_minor__, __clang_patchlevel__)
#else
#define COMPILER "gcc " VERSION(__GNUC__, __GNUC_MINOR__, __GNUC_PATCHLEVEL__)
#endif
#define VERSION(major, minor, patch) \
    Py_STRINGIFY(major) "." Py_STRINGIFY(minor) "." Py_STRINGIFY(patch)

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddStringConstant(module, "COMPILER", COMPILER) < 0)
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
