// The CUDA runtime's documented behaviour, with no NCCL. It needs two devices.
#include <pthread.h>

#include "program.h"

enum { BYTES = 1 << 20 };

static void *allocate(size_t bytes) {
  void *memory;
  OK(cudaMalloc(&memory, bytes));
  return memory;
}

static char first_byte(const void *device, cudaStream_t stream) {
  char byte;
  OK(cudaMemcpyAsync(&byte, device, 1, cudaMemcpyDeviceToHost, stream));
  OK(cudaStreamSynchronize(stream));
  return byte;
}

static void *check_new_thread(void *unused) {
  int device;
  OK(cudaGetDevice(&device));
  CHECK(device == 0 && cudaGetLastError() == cudaSuccess);
  return unused;
}

static void devices_and_errors(void) {
  int count, device, major;
  OK(cudaGetDeviceCount(&count));
  OK(cudaSetDevice(1));
  CHECK(count == 2 && cudaSetDevice(2) == cudaErrorInvalidDevice);
  OK(cudaGetDevice(&device));
  OK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 1));
  CHECK(device == 1 && major == 9);
  pthread_t thread;
  OK(pthread_create(&thread, NULL, check_new_thread, NULL));
  OK(pthread_join(thread, NULL));
  CHECK(cudaPeekAtLastError() == cudaErrorInvalidDevice && cudaGetLastError() == cudaErrorInvalidDevice);
  CHECK(cudaGetLastError() == cudaSuccess);
  OK(strcmp(cudaGetErrorName(cudaErrorNotReady), "cudaErrorNotReady"));
  OK(strcmp(cudaGetErrorString(cudaErrorMemoryAllocation), "out of memory"));
}

static void expect_memory(const char *pointer, unsigned type, int device) {
  struct cudaPointerAttributes attributes;
  OK(cudaPointerGetAttributes(&attributes, pointer + 5));
  CHECK(attributes.type == type && (type == cudaMemoryTypeUnregistered || attributes.device == device));
}

static void memory(void) {
  static char pageable[BYTES];
  char *pinned, *managed;
  size_t before, after, total;
  OK(cudaSetDevice(1));
  OK(cudaMemGetInfo(&before, &total));
  char *device = allocate(BYTES);
  OK(cudaMemGetInfo(&after, &total));
  CHECK(before - after == BYTES && cudaMalloc(&(void *){NULL}, total + 1) == cudaErrorMemoryAllocation);
  OK(cudaMallocHost((void **)&pinned, BYTES));
  OK(cudaMallocManaged((void **)&managed, BYTES, cudaMemAttachGlobal));
  expect_memory(device, cudaMemoryTypeDevice, 1);
  expect_memory(pinned, cudaMemoryTypeHost, 1);
  expect_memory(managed, cudaMemoryTypeManaged, 1);
  expect_memory(pageable, cudaMemoryTypeUnregistered, 0);
  OK(cudaHostRegister(pageable, BYTES, 0));
  CHECK(cudaHostRegister(pageable + 9, 1, 0) == cudaErrorHostMemoryAlreadyRegistered);
  expect_memory(pageable, cudaMemoryTypeHost, 1);
  OK(cudaHostUnregister(pageable));

  for (int i = 0; i < BYTES; i++) managed[i] = (char)(i % 101);
  OK(cudaMemcpy(device, managed, BYTES, cudaMemcpyDefault));
  OK(cudaSetDevice(0));
  char *peer = allocate(BYTES);
  OK(cudaMemcpyPeer(peer, 0, device, 1, BYTES));
  OK(cudaMemset(peer + 10, 0x1ff, 3));
  OK(cudaMemcpy(pinned, peer, BYTES, cudaMemcpyDeviceToHost));
  for (int i = 0; i < BYTES; i++) CHECK(pinned[i] == (char)(i >= 10 && i < 13 ? 0xff : i % 101));

  CHECK(cudaMemcpy(pageable, peer + 1, BYTES, cudaMemcpyDeviceToHost) == cudaErrorInvalidValue);
  CHECK(cudaMemcpy(pageable, pinned, 1, cudaMemcpyHostToDevice) == cudaErrorInvalidValue);
  CHECK(cudaMemcpy(pageable, peer, 1, (enum cudaMemcpyKind)7) == cudaErrorInvalidMemcpyDirection);
  CHECK(cudaMemset(pageable, 0, 1) == cudaErrorInvalidValue && cudaFree(peer + 1) == cudaErrorInvalidValue);
  CHECK(cudaFree(pinned) == cudaErrorInvalidValue);
  OK(cudaFree(peer));
  CHECK(cudaFree(peer) == cudaErrorInvalidValue);
  OK(cudaFree(NULL) || cudaFreeHost(pinned) || cudaFree(managed));
  OK(cudaSetDevice(1) || cudaDeviceReset() || cudaMemGetInfo(&after, &total));
  CHECK(after == before);
}

static void rows(void) {
  char *device, host[3][4] = {"abc", "def", "ghi"};
  size_t pitch;
  OK(cudaMallocPitch((void **)&device, &pitch, 3, 3));
  OK(cudaMemcpy2D(device, pitch, host, 4, 3, 3, cudaMemcpyHostToDevice));
  OK(cudaMemset2D(device + pitch + 1, pitch, '-', 1, 2));
  memset(host, 0, sizeof host);
  OK(cudaMemcpy2D(host, 4, device, pitch, 3, 3, cudaMemcpyDeviceToHost));
  CHECK(pitch > 3 && memcmp(host, "abc\0d-f\0g-i", sizeof host) == 0);
}

// A stream that is held keeps back its own work, and that of the streams that must wait for it, and no other.
static void stream_order(void) {
  cudaStream_t blocking, second, non_blocking, follower;
  cudaEvent_t event;
  OK(cudaStreamCreate(&blocking) || cudaStreamCreate(&second) || cudaEventCreate(&event));
  OK(cudaStreamCreateWithFlags(&non_blocking, cudaStreamNonBlocking));
  OK(cudaStreamCreateWithFlags(&follower, cudaStreamNonBlocking));
  char *data = allocate(BYTES), *copy = allocate(BYTES);
  OK(cudaSetDevice(1));
  char *elsewhere = allocate(1);
  OK(cudaSetDevice(0));
  const cudaStream_t pairs[][2] = {{blocking, NULL}, {NULL, blocking}, {NULL, cudaStreamPerThread}, {second, follower}};
  for (int i = 0; i < 4; i++) {
    cudaStream_t held = pairs[i][0], behind = pairs[i][1];
    atomic_bool is_released = false;
    OK(cudaLaunchHostFunc(held, await_flag, &is_released));
    OK(cudaMemsetAsync(data, i + 1, BYTES, held));
    OK(cudaEventRecord(event, held));
    if (behind == follower) OK(cudaStreamWaitEvent(follower, event, 0));
    OK(cudaMemcpyAsync(copy, data, BYTES, cudaMemcpyDeviceToDevice, behind));
    CHECK(first_byte(data, non_blocking) == i);
    if (held == second) CHECK(first_byte(data, blocking) == i);
    OK(cudaSetDevice(1) || cudaMemset(elsewhere, 1, 1) || cudaDeviceSynchronize() || cudaSetDevice(0));
    CHECK(cudaStreamQuery(held) == cudaErrorNotReady && cudaStreamQuery(behind) == cudaErrorNotReady);
    CHECK(cudaEventQuery(event) == cudaErrorNotReady && cudaGetLastError() == cudaSuccess);
    is_released = true;
    CHECK(first_byte(copy, behind) == i + 1);
    OK(cudaEventQuery(event) || cudaStreamQuery(held));
  }
}

static void add_digit(void *number) { *(int *)number = *(int *)number * 10 + 1; }

static void call_cuda(cudaStream_t stream, cudaError_t status, void *number) {
  CHECK(status == cudaSuccess && cudaStreamSynchronize(stream) == cudaErrorNotPermitted);
  *(int *)number = *(int *)number * 10 + 2;
}

static void nap(void *unused) {
  (void)unused;
  usleep(30000);
}

// A stream's work outlives the stream and its events, and a program may make any number of them.
static void host_functions_and_events(void) {
  cudaStream_t stream;
  cudaEvent_t start, end, untimed;
  atomic_bool is_released = false;
  int number = 0;
  float milliseconds;
  void *temporary;
  for (int i = 0; i < 3000; i++) OK(cudaStreamCreate(&stream) || cudaStreamDestroy(stream));
  OK(cudaStreamCreate(&stream) || cudaEventCreate(&start) || cudaEventCreate(&end));
  OK(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
  CHECK(cudaEventElapsedTime(&milliseconds, start, end) == cudaErrorInvalidResourceHandle);
  OK(cudaLaunchHostFunc(stream, await_flag, &is_released) || cudaEventRecord(start, stream));
  OK(cudaLaunchHostFunc(stream, add_digit, &number) || cudaStreamAddCallback(stream, call_cuda, &number, 0));
  OK(cudaMallocAsync(&temporary, BYTES, stream) || cudaMemsetAsync(temporary, 0, BYTES, stream));
  OK(cudaFreeAsync(temporary, stream) || cudaLaunchHostFunc(stream, nap, NULL));
  OK(cudaEventRecord(untimed, stream) || cudaEventRecord(end, stream) || cudaStreamDestroy(stream));
  CHECK(cudaEventElapsedTime(&milliseconds, start, end) == cudaErrorNotReady && number == 0);
  is_released = true;
  OK(cudaEventSynchronize(end) || cudaEventElapsedTime(&milliseconds, start, end));
  CHECK(number == 12 && milliseconds >= 30 && milliseconds < 30000);
  CHECK(cudaEventElapsedTime(&milliseconds, start, untimed) == cudaErrorInvalidResourceHandle);
  expect_memory(temporary, cudaMemoryTypeUnregistered, 0);
  OK(cudaLaunchHostFunc(NULL, nap, NULL) || cudaEventRecord(start, NULL) || cudaEventDestroy(start));
  OK(cudaDeviceSynchronize());
}

// Not on a strict driver, which blocks here.
static void pageable_source(void) {
  atomic_bool is_released = false;
  char *device = allocate(1), source = 'a';
  OK(cudaLaunchHostFunc(NULL, await_flag, &is_released));
  OK(cudaMemcpyAsync(device, &source, 1, cudaMemcpyHostToDevice, NULL));
  source = 'b';
  is_released = true;
  CHECK(first_byte(device, NULL) == 'a');
}

static void touch_device_memory(void) { *(volatile char *)allocate(1) = 1; }

static void count_devices(void) {
  int count;
  const char *outcome = cudaGetErrorName(cudaGetDeviceCount(&count));
  printf("%d %s\n", count, outcome);
}

int main(int argc, char **argv) {
  static const struct scenario scenarios[] = {{"devices", devices_and_errors},
                                              {"memory", memory},
                                              {"rows", rows},
                                              {"streams", stream_order},
                                              {"events", host_functions_and_events},
                                              {"pageable", pageable_source},
                                              {"touch", touch_device_memory},
                                              {"count", count_devices},
                                              {0}};
  return run_scenario(scenarios, argc, argv);
}
