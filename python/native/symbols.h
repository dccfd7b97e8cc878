// The functions of CPython and of Tutti that this module calls. They are found at run time, so one binary serves every
// Python from 3.8, and whichever libtutti.so the package has loaded. CPython's are all in its stable ABI.
// Threads: tuttiPythonLoad fills the tables once, and afterwards they are constant.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "tutti/tutti.h"

#define EXPORT __attribute__((visibility("default")))

typedef struct py_object py_object;

// Py_buffer and PyMethodDef.
struct py_buffer {
  void *address;
  py_object *owner;
  ssize_t bytes, item_bytes;
  int is_read_only, dimensions;
  const char *format;
  void *rest[4];
};
struct py_method {
  const char *name;
  py_object *(*function)(py_object *module, py_object *const *arguments, ssize_t count);
  int flags;
  const char *doc;
};
enum { PY_BUF_WRITABLE = 0x1, PY_BUF_FORMAT = 0x4, PY_BUF_C_CONTIGUOUS = 0x38, PY_METH_FASTCALL = 0x80 };

#define PYTHON_FUNCTIONS(X)                                           \
  X(int, PyModule_AddFunctions, py_object *, struct py_method *)      \
  X(void *, PyLong_AsVoidPtr, py_object *)                            \
  X(py_object *, PyLong_FromSsize_t, ssize_t)                         \
  X(ssize_t, PyList_Size, py_object *)                                \
  X(py_object *, PyList_GetItem, py_object *, ssize_t)                \
  X(py_object *, PyTuple_GetItem, py_object *, ssize_t)               \
  X(int, PyUnicode_CompareWithASCIIString, py_object *, const char *) \
  X(int, PyObject_GetBuffer, py_object *, struct py_buffer *, int)    \
  X(void, PyBuffer_Release, struct py_buffer *)                       \
  X(py_object *, PyErr_Occurred, void)                                \
  X(void, PyErr_Clear, void)                                          \
  X(int, PyErr_BadArgument, void)                                     \
  X(py_object *, PyErr_NoMemory, void)                                \
  X(void *, PyEval_SaveThread, void)                                  \
  X(void, PyEval_RestoreThread, void *)

#define TUTTI_FUNCTIONS(X) \
  X(ncclAllReduce)         \
  X(ncclReduce)            \
  X(ncclReduceScatter)     \
  X(ncclAllGather)         \
  X(ncclAlltoAll)          \
  X(ncclBroadcast)         \
  X(ncclGather)            \
  X(ncclScatter)           \
  X(ncclSend)              \
  X(ncclRecv)              \
  X(ncclGroupStart)        \
  X(ncclGroupEnd)          \
  X(ncclGetLastError)      \
  X(ncclCommGetAsyncError) \
  X(tuttiEventRecord)      \
  X(tuttiEventWait)        \
  X(tuttiEventDestroy)

#define DECLARE_POINTER(type, name, ...) type (*name)(__VA_ARGS__);
#define DECLARE_TUTTI_POINTER(name) __typeof__(name) *name;  // NOLINT(bugprone-macro-parentheses)

extern struct python_functions {
  PYTHON_FUNCTIONS(DECLARE_POINTER)
  py_object *none;
} python;
extern struct tutti_functions { TUTTI_FUNCTIONS(DECLARE_TUTTI_POINTER) } tutti;

// Stores the address of a symbol in *pointer, or its name in *missing.
void symbol_find(void *library, const char *name, void *pointer, const char **missing);

// Returns the name of a symbol that is missing, or NULL.
const char *symbols_load(void *library);
