// The calls that Python makes often, for which ctypes would cost more than a small collective does. Each returns an
// ncclResult_t unless it says otherwise, and releases the GIL while the library may wait.
#include <stdlib.h>
#include <string.h>

#include "symbols.h"

enum kind { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, BROADCAST, SEND, RECV, REDUCE, ALL_TO_ALL, GATHER, SCATTER, KINDS };

// Which parameters a function has, besides one buffer, the count and the datatype.
static const struct {
  const char *name;
  bool has_two_buffers, has_op, has_root;
} functions[KINDS] = {
    [ALL_REDUCE] = {"ncclAllReduce", true, true, false},
    [ALL_GATHER] = {"ncclAllGather", true, false, false},
    [REDUCE_SCATTER] = {"ncclReduceScatter", true, true, false},
    [BROADCAST] = {"ncclBroadcast", true, false, true},
    [SEND] = {"ncclSend", false, false, true},
    [RECV] = {"ncclRecv", false, false, true},
    [REDUCE] = {"ncclReduce", true, true, true},
    [ALL_TO_ALL] = {"ncclAlltoAll", true, false, false},
    [GATHER] = {"ncclGather", true, false, true},
    [SCATTER] = {"ncclScatter", true, false, true},
};

struct call {
  enum kind kind;
  void *input, *output;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;
  int root;
};

// None is NULL. Anything but None or an integer sets a Python error, as in the two functions after this.
static void *pointer_of(py_object *value) {
  return value == NULL || value == python.none ? NULL : python.PyLong_AsVoidPtr(value);
}

static ssize_t integer_of(py_object *value) { return (ssize_t)pointer_of(value); }

static enum kind kind_of(py_object *name) {
  for (enum kind kind = 0; name != NULL && kind < KINDS; kind++) {
    if (python.PyUnicode_CompareWithASCIIString(name, functions[kind].name) == 0) return kind;
  }
  python.PyErr_BadArgument();
  return ALL_REDUCE;
}

static bool read_call(py_object *pair, struct call *out) {
  py_object *values = python.PyTuple_GetItem(pair, 1);
  if (values == NULL) return false;
  ssize_t next = 0;
  out->kind = kind_of(python.PyTuple_GetItem(pair, 0));
  out->input = out->output = pointer_of(python.PyTuple_GetItem(values, next++));
  if (functions[out->kind].has_two_buffers) out->output = pointer_of(python.PyTuple_GetItem(values, next++));
  out->count = (size_t)integer_of(python.PyTuple_GetItem(values, next++));
  out->type = (ncclDataType_t)integer_of(python.PyTuple_GetItem(values, next++));
  out->op = functions[out->kind].has_op ? (ncclRedOp_t)integer_of(python.PyTuple_GetItem(values, next++)) : ncclSum;
  out->root = functions[out->kind].has_root ? (int)integer_of(python.PyTuple_GetItem(values, next)) : 0;
  return python.PyErr_Occurred() == NULL;
}

static ncclResult_t make_call(const struct call *c, ncclComm_t comm, cudaStream_t stream) {
  switch (c->kind) {
    case ALL_REDUCE: return tutti.ncclAllReduce(c->input, c->output, c->count, c->type, c->op, comm, stream);
    case ALL_GATHER: return tutti.ncclAllGather(c->input, c->output, c->count, c->type, comm, stream);
    case REDUCE_SCATTER: return tutti.ncclReduceScatter(c->input, c->output, c->count, c->type, c->op, comm, stream);
    case BROADCAST: return tutti.ncclBroadcast(c->input, c->output, c->count, c->type, c->root, comm, stream);
    case SEND: return tutti.ncclSend(c->input, c->count, c->type, c->root, comm, stream);
    case RECV: return tutti.ncclRecv(c->output, c->count, c->type, c->root, comm, stream);
    case REDUCE: return tutti.ncclReduce(c->input, c->output, c->count, c->type, c->op, c->root, comm, stream);
    case ALL_TO_ALL: return tutti.ncclAlltoAll(c->input, c->output, c->count, c->type, comm, stream);
    case GATHER: return tutti.ncclGather(c->input, c->output, c->count, c->type, c->root, comm, stream);
    default: return tutti.ncclScatter(c->input, c->output, c->count, c->type, c->root, comm, stream);
  }
}

// If a call of a group is refused, the group's end runs none and returns that failure.
static ncclResult_t make_calls(const struct call *calls, ssize_t count, ncclComm_t comm, cudaStream_t stream) {
  void *thread = python.PyEval_SaveThread();
  ncclResult_t result = count == 1 ? make_call(calls, comm, stream) : tutti.ncclGroupStart();
  if (count != 1) {
    for (ssize_t i = 0; i < count && result == ncclSuccess; i++) result = make_call(&calls[i], comm, stream);
    result = tutti.ncclGroupEnd();
  }
  python.PyEval_RestoreThread(thread);
  return result;
}

static bool has_arguments(ssize_t count, ssize_t needed) { return count == needed || python.PyErr_BadArgument(); }

// run(calls, comm, stream): `calls` is a list of (function's name, its arguments before the communicator).
static py_object *run(py_object *module, py_object *const *arguments, ssize_t count) {
  (void)module;
  if (!has_arguments(count, 3)) return NULL;
  ncclComm_t comm = pointer_of(arguments[1]);
  cudaStream_t stream = pointer_of(arguments[2]);
  ssize_t length = python.PyList_Size(arguments[0]);
  if (length < 0) return NULL;
  struct call only, *calls = length <= 1 ? &only : calloc((size_t)length, sizeof *calls);
  if (calls == NULL) return python.PyErr_NoMemory();
  bool is_valid = true;
  for (ssize_t i = 0; i < length && is_valid; i++)
    is_valid = read_call(python.PyList_GetItem(arguments[0], i), &calls[i]);
  py_object *result = is_valid ? python.PyLong_FromSsize_t(make_calls(calls, length, comm, stream)) : NULL;
  if (calls != &only) free(calls);
  return result;
}

// ncclNumTypes unless the buffer holds one of NCCL's types, in this machine's format.
static ncclDataType_t type_of(const struct py_buffer *buffer) {
  if (buffer->format == NULL || buffer->format[0] == '\0' || buffer->format[1] != '\0') return ncclNumTypes;
  switch (buffer->format[0]) {
    case 'b': return ncclInt8;
    case 'B': return ncclUint8;
    case 'i': return ncclInt32;
    case 'I': return ncclUint32;
    case 'l':
    case 'q': return buffer->item_bytes == 8 ? ncclInt64 : ncclNumTypes;
    case 'L':
    case 'Q': return buffer->item_bytes == 8 ? ncclUint64 : ncclNumTypes;
    case 'e': return ncclFloat16;
    case 'f': return ncclFloat32;
    case 'd': return ncclFloat64;
    default: return ncclNumTypes;
  }
}

enum { NOT_PLAIN = -1 };

static int run_on_views(struct call *call, const struct py_buffer *in, const struct py_buffer *out, ssize_t ranks,
                        ncclComm_t comm) {
  ssize_t bytes = call->kind == REDUCE_SCATTER ? out->bytes : in->bytes;
  call->type = type_of(in);
  if (call->type == ncclNumTypes || call->type != type_of(out) ||
      in->bytes != bytes * (call->kind == REDUCE_SCATTER ? ranks : 1) ||
      out->bytes != bytes * (call->kind == ALL_GATHER ? ranks : 1))
    return NOT_PLAIN;
  call->input = in->address;
  call->output = out->address;
  call->count = (size_t)(bytes / in->item_bytes);
  return (int)make_calls(call, 1, comm, TUTTI_NO_STREAM);
}

static bool view(py_object *owner, int flags, struct py_buffer *out) {
  if (python.PyObject_GetBuffer(owner, out, flags | PY_BUF_FORMAT | PY_BUF_C_CONTIGUOUS) == 0) return true;
  python.PyErr_Clear();
  return false;
}

// run_on_buffers((name, data, out, op, ranks), comm, None): a blocking AllReduce, AllGather or ReduceScatter. Returns
// NOT_PLAIN, having done nothing, unless both are contiguous buffers of one of NCCL's types whose sizes fit.
static py_object *run_on_buffers(py_object *module, py_object *const *arguments, ssize_t count) {
  (void)module;
  if (!has_arguments(count, 3)) return NULL;
  py_object *data = python.PyTuple_GetItem(arguments[0], 1), *out = python.PyTuple_GetItem(arguments[0], 2);
  struct call call = {kind_of(python.PyTuple_GetItem(arguments[0], 0)),
                      .op = (ncclRedOp_t)integer_of(python.PyTuple_GetItem(arguments[0], 3))};
  ssize_t ranks = integer_of(python.PyTuple_GetItem(arguments[0], 4));
  ncclComm_t comm = pointer_of(arguments[1]);
  if (python.PyErr_Occurred() != NULL) return NULL;
  struct py_buffer source, target;
  int result = NOT_PLAIN;
  if (!view(out, PY_BUF_WRITABLE, &target)) return python.PyLong_FromSsize_t(result);
  if (data == out) {
    result = run_on_views(&call, &target, &target, ranks, comm);
  } else if (view(data, 0, &source)) {
    result = run_on_views(&call, &source, &target, ranks, comm);
    python.PyBuffer_Release(&source);
  }
  python.PyBuffer_Release(&target);
  return python.PyLong_FromSsize_t(result);
}

// record(stream): returns the event, or the failure's code negated.
static py_object *record(py_object *module, py_object *const *arguments, ssize_t count) {
  (void)module;
  if (!has_arguments(count, 1)) return NULL;
  tuttiEvent_t event;
  ncclResult_t result = tutti.tuttiEventRecord(pointer_of(arguments[0]), &event);
  return python.PyLong_FromSsize_t(result == ncclSuccess ? (ssize_t)event : -(ssize_t)result);
}

// wait(event, milliseconds)
static py_object *wait_for_event(py_object *module, py_object *const *arguments, ssize_t count) {
  (void)module;
  if (!has_arguments(count, 2)) return NULL;
  tuttiEvent_t event = pointer_of(arguments[0]);
  int timeout_ms = (int)integer_of(arguments[1]);
  void *thread = timeout_ms != 0 ? python.PyEval_SaveThread() : NULL;
  ncclResult_t result = tutti.tuttiEventWait(event, timeout_ms);
  if (thread != NULL) python.PyEval_RestoreThread(thread);
  return python.PyLong_FromSsize_t(result);
}

// destroy(event)
static py_object *destroy(py_object *module, py_object *const *arguments, ssize_t count) {
  (void)module;
  return has_arguments(count, 1) ? python.PyLong_FromSsize_t(tutti.tuttiEventDestroy(pointer_of(arguments[0]))) : NULL;
}

// Adds the functions above to a module. `library` is dlopen's handle of libtutti.so, and the caller holds the GIL.
// Returns the name of a symbol that is missing, or NULL.
EXPORT const char *tuttiPythonLoad(void *library, py_object *module) {
  static struct py_method methods[] = {
      {"run", run, PY_METH_FASTCALL, NULL},         {"run_on_buffers", run_on_buffers, PY_METH_FASTCALL, NULL},
      {"record", record, PY_METH_FASTCALL, NULL},   {"wait", wait_for_event, PY_METH_FASTCALL, NULL},
      {"destroy", destroy, PY_METH_FASTCALL, NULL}, {0},
  };
  const char *missing = symbols_load(library);
  if (missing == NULL) python.PyModule_AddFunctions(module, methods);
  return missing;
}
