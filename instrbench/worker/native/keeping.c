/* A callable that keeps what another returns, for a test that goes on with its benchmark's result.
 * One written in Python would add hundreds of instructions to a count. */
#include "native.h"

static PyObject *instrbench_keep_result(PyObject *pair, PyObject *args, PyObject *kwargs)
{
    PyObject *result = PyObject_Call(PyTuple_GET_ITEM(pair, 0), args, kwargs);
    if (result && PyList_SetItem(PyTuple_GET_ITEM(pair, 1), 0, Py_NewRef(result)) < 0)
        Py_CLEAR(result);
    return result;
}

PyObject *instrbench_keeping(PyObject *module, PyObject *pair)
{
    static PyMethodDef method = {"keep_result", (PyCFunction)(void (*)(void))instrbench_keep_result,
                                 METH_VARARGS | METH_KEYWORDS, NULL};
    PyObject *function, *kept;
    if (!PyArg_ParseTuple(pair, "OO!", &function, &PyList_Type, &kept))
        return NULL;
    return PyCFunction_New(&method, pair);
}
