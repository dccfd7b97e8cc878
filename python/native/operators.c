// The CPU kernels of torch.ops.tutti, over PyTorch's stable C shim. _torch/operators.py declares the operators.
//
// A graph names a communicator by a handle, which is its number of ranks times SLOTS plus its place in a table here.
// Threads: any, without the GIL. Those that share a communicator take turns.
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>

#include "symbols.h"

typedef struct tensor *tensor_t;
typedef void kernel(uint64_t *stack, uint64_t arguments, uint64_t results);

#define SHIM_FUNCTIONS(X)                                                                                     \
  X(int32_t, get_data_ptr, tensor_t, void **)                                                                 \
  X(int32_t, get_numel, tensor_t, int64_t *)                                                                  \
  X(int32_t, get_dim, tensor_t, int64_t *)                                                                    \
  X(int32_t, get_sizes, tensor_t, int64_t **)                                                                 \
  X(int32_t, get_dtype, tensor_t, int32_t *)                                                                  \
  X(int32_t, is_contiguous, tensor_t, bool *)                                                                 \
  X(int32_t, empty_strided, int64_t, const int64_t *, const int64_t *, int32_t, int32_t, int32_t, tensor_t *) \
  X(int32_t, copy_, tensor_t, tensor_t, int32_t)                                                              \
  X(int32_t, delete_tensor_object, tensor_t)                                                                  \
  X(int32_t, device_type_cpu, void)                                                                           \
  X(int32_t, library_init_impl, const char *, const char *, const char *, uint32_t, void **)                  \
  X(int32_t, library_impl, void *, const char *, kernel *)                                                    \
  X(void, check, bool, const char *, const char *, uint32_t, const char *)

static struct { SHIM_FUNCTIONS(DECLARE_POINTER) } shim;

// Types that NCCL lacks can only be gathered, as bytes.
static struct dtype {
  const char *name;
  ncclDataType_t type;
  uint16_t bytes;
  int16_t code;  // PyTorch's
} dtypes[] = {
    {"bfloat16", ncclBfloat16, 2, 0},
    {"float32", ncclFloat32, 4, 0},
    {"float16", ncclFloat16, 2, 0},
    {"float64", ncclFloat64, 8, 0},
    {"int32", ncclInt32, 4, 0},
    {"int64", ncclInt64, 8, 0},
    {"int8", ncclInt8, 1, 0},
    {"uint8", ncclUint8, 1, 0},
    {"uint32", ncclUint32, 4, 0},
    {"uint64", ncclUint64, 8, 0},
    {"float8_e4m3fn", ncclFloat8e4m3, 1, 0},
    {"float8_e5m2", ncclFloat8e5m2, 1, 0},
    {"bool", ncclNumTypes, 1, 0},
    {"int16", ncclNumTypes, 2, 0},
    {"uint16", ncclNumTypes, 2, 0},
    {"float8_e4m3fnuz", ncclNumTypes, 1, 0},
    {"float8_e5m2fnuz", ncclNumTypes, 1, 0},
    {"complex32", ncclNumTypes, 4, 0},
    {"complex64", ncclNumTypes, 8, 0},
    {"complex128", ncclNumTypes, 16, 0},
};
enum { DTYPES = sizeof dtypes / sizeof *dtypes, SLOTS = 1024, MOST_DIMENSIONS = 64, MESSAGE_BYTES = 1200 };

static struct slot {
  pthread_mutex_t turn;
  int64_t handle;  // 0 if it has never been used
  _Atomic(ncclComm_t) comm;
} slots[SLOTS];

enum kind { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER };

struct operation {
  enum kind kind;
  int64_t handle, ranks;
  const struct dtype *dtype;
  tensor_t input, output;            // owned; the same for an AllReduce in place
  tensor_t flat_input, flat_output;  // owned: contiguous stand-ins, or NULL
  char message[MESSAGE_BYTES];
};

#define REFUSE(operation, ...) (snprintf((operation)->message, MESSAGE_BYTES, "Tutti: " __VA_ARGS__), false)

static bool find_dtype(struct operation *operation, tensor_t tensor, const struct dtype **out) {
  int32_t code;
  shim.get_dtype(tensor, &code);
  for (*out = dtypes; *out < dtypes + DTYPES; ++*out) {
    if ((*out)->code != code) continue;
    return (*out)->type != ncclNumTypes || operation->kind == ALL_GATHER ||
           REFUSE(operation, "the operators cannot sum torch.%s; use torch.distributed's function", (*out)->name);
  }
  return REFUSE(operation, "the operators do not know PyTorch's scalar type %d; view the tensor as torch.uint8", code);
}

// A contiguous tensor like this one, but with the first dimension that the result of `kind` has.
static bool allocate(struct operation *operation, tensor_t like, enum kind kind, tensor_t *out) {
  int64_t dimensions, *given, sizes[MOST_DIMENSIONS], strides[MOST_DIMENSIONS], stride = 1;
  shim.get_dim(like, &dimensions);
  shim.get_sizes(like, &given);
  if (dimensions > MOST_DIMENSIONS) return REFUSE(operation, "a tensor has over %d dimensions", MOST_DIMENSIONS);
  int64_t rows = dimensions > 0 ? given[0] : 1;
  if (kind == REDUCE_SCATTER && rows % operation->ranks != 0)
    return REFUSE(operation, "the input has %ld rows, which do not divide among %ld ranks", rows, operation->ranks);
  if (kind != ALL_REDUCE) rows = kind == ALL_GATHER ? rows * operation->ranks : rows / operation->ranks;
  if (kind != ALL_REDUCE && dimensions == 0) dimensions = 1;
  for (int64_t i = dimensions; i-- > 0; stride *= sizes[i] > 0 ? sizes[i] : 1) {
    sizes[i] = i == 0 ? rows : given[i];
    strides[i] = stride;
  }
  return shim.empty_strided(dimensions, sizes, strides, operation->dtype->code, shim.device_type_cpu(), 0, out) == 0 ||
         REFUSE(operation, "cannot allocate a tensor");
}

// The address of the tensor's elements in order, or else of a stand-in's.
static bool find_address(struct operation *operation, tensor_t tensor, bool is_read, tensor_t *flat, void **out) {
  bool is_contiguous;
  shim.is_contiguous(tensor, &is_contiguous);
  if (!is_contiguous && !allocate(operation, tensor, ALL_REDUCE, flat)) return false;
  if (!is_contiguous && is_read && shim.copy_(*flat, tensor, 0) != 0) return REFUSE(operation, "cannot copy the input");
  return shim.get_data_ptr(is_contiguous ? tensor : *flat, out) == 0 || REFUSE(operation, "a tensor has no memory");
}

static bool check_output(struct operation *operation, int64_t input_count) {
  const struct dtype *dtype;
  int64_t count;
  shim.get_numel(operation->output, &count);
  if (!find_dtype(operation, operation->output, &dtype)) return false;
  if (dtype != operation->dtype)
    return REFUSE(operation, "the output holds torch.%s, but the input torch.%s", dtype->name, operation->dtype->name);
  if (operation->kind == ALL_GATHER && count != operation->ranks * input_count)
    return REFUSE(operation, "the output has %ld elements, and needs %ld", count, operation->ranks * input_count);
  if (operation->kind == REDUCE_SCATTER && input_count != operation->ranks * count)
    return REFUSE(operation, "the input has %ld elements, and needs %ld", input_count, operation->ranks * count);
  return true;
}

static ncclResult_t communicate(const struct operation *operation, const void *input, void *output, size_t count,
                                ncclComm_t comm) {
  ncclDataType_t type = operation->dtype->type;
  ncclResult_t result;
  if (operation->kind == ALL_REDUCE) {
    result = tutti.ncclAllReduce(input, output, count, type, ncclSum, comm, TUTTI_NO_STREAM);
  } else if (operation->kind == REDUCE_SCATTER) {
    result =
        tutti.ncclReduceScatter(input, output, count / (size_t)operation->ranks, type, ncclSum, comm, TUTTI_NO_STREAM);
  } else if (type != ncclNumTypes) {
    result = tutti.ncclAllGather(input, output, count, type, comm, TUTTI_NO_STREAM);
  } else {
    result = tutti.ncclAllGather(input, output, count * operation->dtype->bytes, ncclUint8, comm, TUTTI_NO_STREAM);
  }
  // NCCL_COMM_BLOCKING=0 makes any communicator non-blocking.
  for (ncclResult_t asked; result == ncclInProgress; sched_yield()) {
    if ((asked = tutti.ncclCommGetAsyncError(comm, &result)) != ncclSuccess) return asked;
  }
  return result;
}

static bool refuse_handle(struct operation *operation) {
  return REFUSE(operation, "%ld is not from tutti.torch.handle, or its group has been destroyed", operation->handle);
}

static bool perform(struct operation *operation) {
  int64_t count;
  void *input, *output;
  if (operation->ranks < 1) return refuse_handle(operation);
  shim.get_numel(operation->input, &count);
  if (!find_dtype(operation, operation->input, &operation->dtype) ||
      !find_address(operation, operation->input, true, &operation->flat_input, &input))
    return false;
  bool is_in_place = operation->output == operation->input;
  if (is_in_place) {
    output = input;
  } else if (!(operation->output != NULL
                   ? check_output(operation, count)
                   : allocate(operation, operation->input, operation->kind, &operation->output)) ||
             !find_address(operation, operation->output, false, &operation->flat_output, &output)) {
    return false;
  }
  struct slot *slot = &slots[operation->handle % SLOTS];
  pthread_mutex_lock(&slot->turn);
  ncclComm_t comm = slot->comm;
  bool is_live = slot->handle == operation->handle && comm != NULL;
  ncclResult_t result = is_live ? communicate(operation, input, output, (size_t)count, comm) : ncclSuccess;
  pthread_mutex_unlock(&slot->turn);
  if (!is_live) return refuse_handle(operation);
  if (result != ncclSuccess) return REFUSE(operation, "%s", tutti.ncclGetLastError(NULL));
  tensor_t flat = is_in_place ? operation->flat_input : operation->flat_output;
  return flat == NULL || shim.copy_(operation->output, flat, 0) == 0 ||
         REFUSE(operation, "cannot write the result to a tensor whose elements share memory");
}

// A kernel owns the tensors on its stack. With `output` 0, the result is a new tensor, and is returned there.
static void run(enum kind kind, uint64_t output, uint64_t input, uint64_t handle, uint64_t *stack) {
  struct operation operation;  // field by field, since clearing the message would take as long as the rest
  operation.kind = kind;
  operation.handle = (int64_t)handle;
  operation.ranks = operation.handle / SLOTS;
  operation.input = (tensor_t)input;    // NOLINT(performance-no-int-to-ptr)
  operation.output = (tensor_t)output;  // NOLINT(performance-no-int-to-ptr)
  operation.flat_input = operation.flat_output = NULL;
  bool has_succeeded = perform(&operation);
  if (has_succeeded && output == 0) {
    stack[0] = (uint64_t)operation.output;
  } else if (operation.output != NULL && output != input) {
    shim.delete_tensor_object(operation.output);
  }
  shim.delete_tensor_object(operation.input);
  if (operation.flat_input != NULL) shim.delete_tensor_object(operation.flat_input);
  if (operation.flat_output != NULL) shim.delete_tensor_object(operation.flat_output);
  if (!has_succeeded) shim.check(false, __func__, __FILE__, __LINE__, operation.message);  // throws
}

#define KERNEL(name, kind, output, input)                                   \
  static void name(uint64_t *stack, uint64_t arguments, uint64_t results) { \
    (void)results;                                                          \
    run(kind, output, input, stack[arguments - 1], stack);                  \
  }
#define KERNELS(X)                                       \
  X(all_reduce_, ALL_REDUCE, stack[0], stack[0])         \
  X(all_gather_, ALL_GATHER, stack[0], stack[1])         \
  X(reduce_scatter_, REDUCE_SCATTER, stack[0], stack[1]) \
  X(all_reduce, ALL_REDUCE, 0, stack[0])                 \
  X(all_gather, ALL_GATHER, 0, stack[0])                 \
  X(reduce_scatter, REDUCE_SCATTER, 0, stack[0])
KERNELS(KERNEL)

// Call once. `torch` is dlopen's handle of a library that has the shim. Returns the name of what is missing, or NULL.
EXPORT const char *tuttiTorchLoad(void *torch) {
  const char *missing = NULL;
#define FIND_IN_TORCH(type, name, ...) symbol_find(torch, "aoti_torch_" #name, &shim.name, &missing);
  SHIM_FUNCTIONS(FIND_IN_TORCH)
  for (struct dtype *dtype = dtypes; dtype < dtypes + DTYPES; dtype++) {
    char name[64];
    const char *unknown = NULL;
    int32_t (*get_code)(void);
    snprintf(name, sizeof name, "aoti_torch_dtype_%s", dtype->name);
    symbol_find(torch, name, &get_code, &unknown);
    dtype->code = (int16_t)(unknown == NULL ? get_code() : -1);
  }
  void *library;
  if (missing != NULL) return missing;
  if (shim.library_init_impl("tutti", "CPU", __FILE__, __LINE__, &library) != 0) return "a library for the kernels";
#define REGISTER(name, ...) \
  if (shim.library_impl(library, #name, name) != 0) missing = #name;
  KERNELS(REGISTER)
  return missing;
}

// Gives a handle its communicator. No kernel may be using its slot, so it also serves a forked child.
EXPORT void tuttiTorchSetHandle(int64_t handle, ncclComm_t comm) {
  slots[handle % SLOTS] = (struct slot){PTHREAD_MUTEX_INITIALIZER, handle, comm};
}

// A kernel that has read the communicator already gets an error from the library once that has ended.
EXPORT void tuttiTorchClearHandle(int64_t handle) { slots[handle % SLOTS].comm = NULL; }
