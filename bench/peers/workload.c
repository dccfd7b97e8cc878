#include "workload.h"

#include <stdlib.h>
#include <string.h>

#include "job.h"
#include "library.h"
#include "wire.h"

// What an output holds.
enum result { SUM, OWN_PART_OF_SUM, FIRST_PARTS, OWN_PARTS, LAST_OTHER_INPUT, OWN_INPUT, FIRST_INPUT, SUM_AT_FIRST };

enum trait {
  IN_PLACE = 1,
  FROM_LIBRARY = 2,  // buffers from the library's allocator
  // One-way work goes from each rank in turn. A sender that merely buffers gains nothing, as it must then receive.
  IN_TURN = 4,
  ON_WIRE = 8,
};

struct work {
  const char *name;
  bool (*run)(const struct workload *workload, int transfer);
  enum result result;
  unsigned traits;
};

static bool all_reduce(const struct workload *workload, int transfer) {
  (void)transfer;
  return library_all_reduce(workload->in, workload->out, workload->count);
}

static bool reduce_scatter(const struct workload *workload, int transfer) {
  (void)transfer;
  return library_reduce_scatter(workload->in, workload->out, workload->part);
}

static bool all_gather(const struct workload *workload, int transfer) {
  (void)transfer;
  return library_all_gather(workload->in, workload->out, workload->part);
}

static bool all_to_all(const struct workload *workload, int transfer) {
  (void)transfer;
  return library_all_to_all(workload->in, workload->out, workload->part);
}

static bool reduce(const struct workload *workload, int root) {
  return library_reduce(workload->in, workload->out, workload->count, root);
}

static bool broadcast(const struct workload *workload, int root) {
  return library_broadcast(job.rank == root ? workload->in : workload->out, workload->count, root);
}

static bool send_receive(const struct workload *workload, int sender) {
  return job.rank == sender ? library_send(workload->in, workload->count, 1 - sender)
                            : library_receive(workload->out, workload->count, sender);
}

static bool copy(const struct workload *workload, int transfer) {
  (void)transfer;
  memcpy(workload->out, workload->in, workload->count * sizeof(float));
  return true;
}

static bool wire_both_ways(const struct workload *workload, int transfer) {
  (void)transfer;
  return wire_exchange(workload->in, workload->count * sizeof(float), workload->out, workload->count * sizeof(float));
}

static bool wire_one_way(const struct workload *workload, int sender) {
  size_t bytes = workload->count * sizeof(float);
  return job.rank == sender ? wire_exchange(workload->in, bytes, NULL, 0)
                            : wire_exchange(NULL, 0, workload->out, bytes);
}

static const struct work works[] = {
    {"allreduce", all_reduce, SUM, 0},
    {"inplace", all_reduce, SUM, IN_PLACE},
    {"memalloc", all_reduce, SUM, FROM_LIBRARY},
    {"reducescatter", reduce_scatter, OWN_PART_OF_SUM, 0},
    {"allgather", all_gather, FIRST_PARTS, 0},
    {"alltoall", all_to_all, OWN_PARTS, 0},
    {"reduce", reduce, SUM, IN_TURN},
    {"broadcast", broadcast, LAST_OTHER_INPUT, IN_TURN},
    {"fixedreduce", reduce, SUM_AT_FIRST, 0},
    {"fixedbroadcast", broadcast, FIRST_INPUT, 0},
    {"sendrecv", send_receive, LAST_OTHER_INPUT, IN_TURN},
    {"memcpy", copy, OWN_INPUT, 0},
    {"wire-exchange", wire_both_ways, LAST_OTHER_INPUT, ON_WIRE},
    {"wire-one-way", wire_one_way, LAST_OTHER_INPUT, ON_WIRE | IN_TURN},
};

static int input_version;

// Small whole numbers, so that sums are exact in any order. The shifts keep a misplaced chunk from matching.
static float input_at(int rank, int index) {
  return (float)(((index + (index >> 10) + (index >> 20)) & 1023) + input_version + rank);
}

static void rewrite_input(const struct workload *workload) {
  input_version = (input_version + MOST_RANKS + 1) % 65536;
  int count = (int)(workload->work->result == FIRST_PARTS ? workload->part : workload->count);
  for (int i = 0; i < count; i++) workload->in[i] = input_at(job.rank, i);
}

// Whether `out` holds, from index `first`, the sum of the inputs of the ranks from `low` to `high`.
static bool holds(const float *out, size_t first, size_t count, int low, int high) {
  int wrong = 0, ranks = high - low + 1, above_low = ranks * (ranks - 1) / 2;
  for (int i = 0; i < (int)count; i++)
    wrong |= out[i] != input_at(low, (int)first + i) * (float)ranks + (float)above_low;
  return wrong == 0;
}

static bool is_right(const struct workload *workload) {
  enum result result = workload->work->result;
  int last = job.ranks - 1, other = job.rank == last ? last - 1 : last;
  size_t own_part = (size_t)job.rank * workload->part;
  if (result == FIRST_INPUT) return holds(job.rank == 0 ? workload->in : workload->out, 0, workload->count, 0, 0);
  if (result == SUM_AT_FIRST && job.rank != 0) return true;
  if (result == SUM || result == SUM_AT_FIRST) return holds(workload->out, 0, workload->count, 0, last);
  if (result == OWN_PART_OF_SUM) return holds(workload->out, own_part, workload->part, 0, last);
  if (result == LAST_OTHER_INPUT) return holds(workload->out, 0, workload->count, other, other);
  if (result == OWN_INPUT) return holds(workload->out, 0, workload->count, job.rank, job.rank);
  for (int rank = 0; rank <= last; rank++) {
    if (!holds(workload->out + (size_t)rank * workload->part, result == OWN_PARTS ? own_part : 0, workload->part, rank,
               rank))
      return false;
  }
  return true;
}

void workload_check(const struct workload *workload) { require(is_right(workload), "the result is wrong"); }

struct workload workload_create(const char *name, size_t bytes) {
  const struct work *work = works, *end = works + sizeof works / sizeof *works;
  while (work < end && strcmp(work->name, name) != 0) work++;
  require(work < end && bytes > 0 && bytes <= 1U << 30, "no such work or size");
  bool has_parts = work->result == OWN_PART_OF_SUM || work->result == FIRST_PARTS || work->result == OWN_PARTS;
  size_t parts = has_parts ? (size_t)job.ranks : 1, part = (bytes - 1) / (parts * sizeof(float)) + 1;
  void *(*allocate)(size_t) = work->traits & FROM_LIBRARY ? library_allocate : malloc;
  // Without the gap, malloc puts the output 16 bytes past the input's place in a page. On Zen 3 that slows glibc's
  // memcpy 16 times, and with it every peer.
  const size_t gap_bytes = 1040;
  float *in = allocate((work->result == FIRST_PARTS ? 1 : parts) * part * sizeof(float) + gap_bytes);
  float *out =
      work->traits & IN_PLACE ? in : allocate((work->result == OWN_PART_OF_SUM ? 1 : parts) * part * sizeof(float));
  require(in != NULL && out != NULL, "out of memory");
  if (work->traits & ON_WIRE) wire_connect();
  return (struct workload){work, in, out, parts * part, part};
}

void workload_destroy(struct workload *workload) {
  void (*release)(void *) = workload->work->traits & FROM_LIBRARY ? library_free : free;
  if (workload->out != workload->in) release(workload->out);
  release(workload->in);
}

int workload_transfers(const struct workload *workload) { return workload->work->traits & IN_TURN ? job.ranks : 1; }

static bool run_iteration(const struct workload *workload) {
  for (int transfer = 0, transfers = workload_transfers(workload); transfer < transfers; transfer++) {
    if (!workload->work->run(workload, transfer)) return false;
  }
  return true;
}

// With a core per rank, the input is rewritten before each iteration, as real programs do, and only the iteration is
// timed. Otherwise one rank's rewriting would count as another's waiting, so iterations are timed back to back.
double workload_time(const struct workload *workload, int iterations) {
  double total = 0;
  if (job.is_crowded) rewrite_input(workload);
  job_barrier();
  for (int done = 0; done < iterations;) {
    if (!job.is_crowded) rewrite_input(workload);
    double start = now_us();
    do {
      require(run_iteration(workload), "a call failed");
    } while (++done < iterations && job.is_crowded);
    total += now_us() - start;
  }
  return job_largest(total / iterations);
}
