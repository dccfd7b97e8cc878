// Does at a launch what NCCL's kernel would do for a profiler: it writes a counter and a time for the start and the end
// of each piece of work on each channel. Work number N of a channel takes 20 µs and N ns.
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#include "nccl/rig/rig.h"

enum { CHANNELS = 64, RING_SLOTS = 64, COMM_WORDS = 24, WORK_NS = 20000, BLOCKS = 0, THREADS = 3 };

// The layouts of NCCL's argument block, from 2.22 on.
struct batch {
  uint32_t next_jump : 14, other_flags : 18;
  uint32_t offset;
  uint64_t works;  // a bit for each
};

struct arguments {
  void **comm;
  uint64_t channels;  // a bit for each
  uint64_t storage[2];
  struct batch batches[];  // each channel's first, in order
};

struct ring {
  struct {
    _Atomic uint64_t counter, ns;
  } slots[RING_SLOTS];
};

_Thread_local bool rig_prints_launches, rig_hangs;

// A thread has one communicator.
static _Thread_local struct {
  struct ring *started, *completed;  // by channel
  uint64_t counters[CHANNELS], idle_ns;
  bool is_stuck;
} gpu;

// The two arrays are the first of their size that the communicator points to.
static bool find_rings(void **comm) {
  for (int word = 0; word < COMM_WORDS && gpu.started == NULL; word++) {
    if (!rig_is_pinned(comm[word], CHANNELS * sizeof(struct ring))) continue;
    gpu.started = comm[word];
    gpu.completed = comm[word + 1];
  }
  return gpu.started != NULL;
}

static void stamp(struct ring *ring, uint64_t counter, uint64_t ns) {
  ring->slots[counter % RING_SLOTS].ns = ns;
  ring->slots[counter % RING_SLOTS].counter = counter;
}

static void run_channel(int channel, const struct batch *batch, uint64_t ns) {
  for (;; batch += batch->next_jump) {
    for (int works = __builtin_popcountll(batch->works); works > 0; works--) {
      uint64_t counter = ++gpu.counters[channel];
      stamp(&gpu.started[channel], counter, ns);
      if (rig_hangs) return;
      stamp(&gpu.completed[channel], counter, ns += WORK_NS + counter);
    }
    if (ns > gpu.idle_ns) gpu.idle_ns = ns;
    if (batch->next_jump == 0) return;
  }
}

int rig_driver_launch(const unsigned *config, void *function, void **parameters, void **extra) {
  (void)parameters;
  if (rig_prints_launches)
    printf("rig: launch blocks %u threads %u kernel %s\n", config[BLOCKS], config[THREADS], rig_symbol_name(function));
  const struct arguments *arguments = extra[1];
  if (gpu.is_stuck || !find_rings(arguments->comm)) return 0;
  gpu.is_stuck = rig_hangs;
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  uint64_t start_ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
  if (start_ns < gpu.idle_ns) start_ns = gpu.idle_ns;
  const struct batch *first = arguments->batches;
  for (uint64_t rest = arguments->channels; rest != 0; rest &= rest - 1)
    run_channel(__builtin_ctzll(rest), first++, start_ns);
  return 0;
}

// Releases up to 2.21 do not log their choice, but the first work names its device function. The row of that in NCCL's
// table of them follows from the collective, the algorithm and the protocol.
int rig_runtime_launch(const unsigned *config, void *function, void **parameters) {
  if (!rig_prints_launches) return 0;
  const uint16_t *work = *(const uint16_t **)parameters[2];
  const int *function_of_row = rig_symbol("ncclDevFuncRowToId");
  int row = 0;
  while (function_of_row[row] != work[2]) row++;
  printf("rig: launch blocks %u threads %u row %d kernel %s\n", config[BLOCKS], config[THREADS], row,
         rig_symbol_name(function));
  return 0;
}
