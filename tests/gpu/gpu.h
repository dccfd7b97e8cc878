// What the tests of CUDA need in a rank. They run on the simulated driver, unless gpu_is_real is set first.
#pragma once
#include "cuda/driver_api.h"
#include "support/trial.h"

extern bool gpu_is_real;
extern struct cuda_program_functions cuda;

// The simulation's controls; see fake_gpus/driver/simulated.h.
extern struct simulation {
  int (*fail_call)(int calls);
  void (*crash)(void);
  int (*live_objects)(void);
} simulation;

#define CHECK_CUDA(call) gpu_check(__FILE__, __LINE__, #call, call)
void gpu_check(const char *file, int line, const char *call, unsigned error);

// Only loads the driver.
void gpu_load(void);

// Also makes the device's context current.
void gpu_use(int device);

enum memory { PAGEABLE, PINNED, MANAGED, DEVICE, MEMORIES };

// A stream, and memory of each kind. Allocating or freeing later could wait for another rank in the process.
struct gpu_buffers {
  CUstream stream;
  size_t bytes;
  char *memory[MEMORIES];
  char *before, *after;  // pinned
};

// In the current context. With `bytes` of memory of each kind.
void gpu_buffers_open(struct gpu_buffers *out, size_t bytes);
void gpu_buffers_close(struct gpu_buffers *buffers);

// These are enqueued, and copy between `before` or `after` and the memory of one kind, at the same offset.
void gpu_buffers_upload(const struct gpu_buffers *buffers, enum memory kind, size_t offset, size_t bytes);
void gpu_buffers_download(const struct gpu_buffers *buffers, enum memory kind, size_t offset, size_t bytes);

// A collective whose input is written by earlier work on the stream, and whose output is read by later work. That then
// overwrites both. The steps are apart so that one thread can take each for all ranks.
struct gpu_trial {
  struct trial trial;
  enum memory input, output, factor;  // in place, the output's counts for both
  struct gpu_buffers *buffers;
  ncclComm_t comm;

  struct pattern pattern;
  struct layout layout;
  size_t input_at, output_at, end;
};
void gpu_trial_prepare(struct gpu_trial *trial);
void gpu_trial_call(const struct gpu_trial *trial);
void gpu_trial_follow(const struct gpu_trial *trial);
void gpu_trial_check(const struct gpu_trial *trial);
void gpu_trial_run(struct gpu_trial trial);

// How many bytes gpu_buffers_open needs for any trial with parts of up to this size.
size_t gpu_trial_room(size_t part_bytes, int ranks);
