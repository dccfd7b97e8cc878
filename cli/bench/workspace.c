#include "cli/bench/workspace.h"

#include <limits.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/launcher.h"
#include "base/settings.h"
#include "cli/command.h"
#include "cuda/driver_api.h"

static struct cuda_program_functions driver;

static bool check(const char *function, unsigned error) {
  if (error == CUDA_SUCCESS) return true;
  const char *text = NULL;
  driver.cuGetErrorString(error, &text);
  command_warn("%s failed with CUDA error %u: %s", function, error,
               error == CUDA_ERROR_STUB_LIBRARY ? CUDA_LIBRARY " is a stub and no driver"
               : text != NULL                   ? text
                                                : "the driver has no text for it");
  return false;
}

#define DRIVER(function, ...) check(#function, driver.function(__VA_ARGS__))

bool workspace_load_cuda(const char *advice) {
  void *library = dlopen(CUDA_LIBRARY, RTLD_NOW);
  if (library == NULL) {
    command_warn("cannot load CUDA's driver: %s%s", dlerror(), advice);
    return false;
  }
  const char *missing = cuda_bind_for_program(library, &driver);
  if (missing != NULL) command_warn("CUDA's driver is too old: it lacks %s%s", missing, advice);
  return missing == NULL;
}

static bool read_rank(const char *variable, int *out) {
  const char *text = getenv(variable);
  long long rank;
  if (text == NULL || !parse_integer(text, 10, &rank) || rank < 0 || rank > INT_MAX) return false;
  *out = (int)rank;
  return true;
}

// Asks the innermost launcher. People who set RANK themselves often set no LOCAL_RANK, and both may be those of a
// `tutti run` around the real launcher.
static int local_rank(void) {
  int rank = 0;
  bool is_found =
      !launch_is_sole_rank() && (read_rank(launchers->local_rank, &rank) || read_rank(launchers->rank, &rank));
  for (int i = 1; i < LAUNCHERS && !is_found; i++) is_found = read_rank(launchers[i].local_rank, &rank);
  return rank;
}

static bool open_gpu(struct workspace *out) {
  int count = 0, device = 0;
  CUcontext context = NULL;
  CUstream stream = NULL;
  if (!DRIVER(cuInit, 0) || !DRIVER(cuDeviceGetCount, &count)) return false;
  out->device = local_rank() % max_int(count, 1);
  bool is_open = DRIVER(cuDeviceGet, &device, out->device) &&
                 DRIVER(cuDeviceGetName, out->device_name, sizeof out->device_name, device) &&
                 DRIVER(cuDevicePrimaryCtxRetain, &context, device) && DRIVER(cuCtxSetCurrent, context) &&
                 DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  out->stream = stream;
  return is_open;
}

static bool allocate(bool is_on_gpu, size_t bytes, struct buffer *out) {
  CUdeviceptr memory = 0;
  out->host = malloc(bytes);
  if (out->host == NULL || (is_on_gpu && !DRIVER(cuMemAlloc, &memory, bytes))) return false;
  out->passed = is_on_gpu ? (char *)(uintptr_t)memory : out->host;  // NOLINT(performance-no-int-to-ptr)
  return true;
}

bool workspace_open(bool is_on_gpu, size_t bytes, struct workspace *out) {
  *out = (struct workspace){.device_name = "CPU"};
  if (is_on_gpu && !open_gpu(out)) return false;
  if (allocate(is_on_gpu, bytes + 1, &out->input) && allocate(is_on_gpu, bytes + 1, &out->output)) return true;
  command_warn("cannot allocate two buffers of %zu bytes; choose a smaller -e", bytes);
  return false;
}

static void release(struct buffer buffer) {
  if (buffer.passed != NULL && buffer.passed != buffer.host) driver.cuMemFree((uintptr_t)buffer.passed);
  free(buffer.host);
}

void workspace_close(struct workspace *workspace) {
  release(workspace->input);
  release(workspace->output);
  if (workspace->stream != NULL) driver.cuStreamDestroy(workspace->stream);
}

bool workspace_synchronize(const struct workspace *workspace) {
  return workspace->stream == NULL || DRIVER(cuStreamSynchronize, workspace->stream);
}

bool workspace_upload(const struct workspace *workspace, struct buffer part, size_t bytes) {
  if (workspace->stream == NULL || bytes == 0) return true;
  return DRIVER(cuMemcpyHtoDAsync, (uintptr_t)part.passed, part.host, bytes, workspace->stream) &&
         workspace_synchronize(workspace);
}

bool workspace_download(const struct workspace *workspace, struct buffer part, size_t bytes) {
  if (workspace->stream == NULL || bytes == 0) return true;
  return DRIVER(cuMemcpyDtoHAsync, part.host, (uintptr_t)part.passed, bytes, workspace->stream) &&
         workspace_synchronize(workspace);
}
