// A communicator's standing with CUDA.
// Threads: whoever drives the communicator, unless it says otherwise.
#pragma once
#include "cuda/station.h"

struct crossing;

struct dock {
  CUcontext home;  // that was current at init, or NULL
  int queues;
  size_t staging_bytes;
  _Atomic(struct station *) station;  // NULL until needed. Any thread may check the one that it finds here

  // While a convoy is planned:
  struct crossing **tails;  // owned; by queue
  struct crossing *lead;
};

// On the thread that calls init. *device is left alone if that has no context.
void dock_init(struct dock *dock, int *device);

// Makes a station for the home context at once, since that can stall behind other ranks' calls. If it fails, the first
// call that needs one will try again, and report that.
void dock_open(struct dock *dock, int queues, size_t staging_bytes);

// Makes sure of a station in the current context, with at least this much staging.
MUST_USE enum status dock_fit(struct dock *dock, CUcontext context, size_t staging_bytes);

void dock_close(struct dock *dock);

static inline struct station *dock_station(const struct dock *dock) {
  return atomic_load_explicit(&dock->station, memory_order_acquire);
}
