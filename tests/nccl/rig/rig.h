// The rig runs the host code of NVIDIA's NCCL with no GPU. It replaces the CUDA runtime that is linked into that
// library, in this process's memory only, so neither that runtime nor any driver is ever called. No data moves: the rig
// shows what NCCL chooses and what it tells plugins. It is for x86-64 and the wheels for CUDA 12, and is never
// installed.
// Threads: one thread calls rig_open, and then each thread is a rank with a device of its own.
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum { RIG_DEVICES = 8, RIG_FIRST_BUS = 0x10, RIG_NOT_SUPPORTED = 801 };

typedef void rig_function(void);

// Loads NCCL and replaces its runtime. Returns the handle for dlsym, or ends the process.
void *rig_open(const char *path);

// The address of one of NCCL's internal symbols, or NULL.
void *rig_symbol(const char *name);

// The name of NCCL's internal symbol at this address.
const char *rig_symbol_name(const void *address);

// The stand-in for a function of CUDA's runtime or driver, or NULL.
rig_function *rig_find_mock(const char *name);

// Sets this thread's device.
int rig_set_device(int device);

// Whether NCCL was given pinned memory of just this size at this address.
bool rig_is_pinned(const void *start, size_t bytes);

// The two functions by which NCCL launches kernels. Each prints a line if `rig_prints_launches` is set.
int rig_driver_launch(const unsigned *config, void *function, void **parameters, void **extra);
int rig_runtime_launch(const unsigned *config, void *function, void **parameters);
extern _Thread_local bool rig_prints_launches;

// Once it is set, this thread's kernels start and never end.
extern _Thread_local bool rig_hangs;

_Noreturn void rig_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
