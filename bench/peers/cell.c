#include "cell.h"

#include <stdlib.h>
#include <string.h>

#include "job.h"
#include "library.h"
#include "wire.h"

// What an output holds.
enum result { SUM, OWN_PART_OF_SUM, FIRST_PARTS, OWN_PARTS, LAST_OTHER_INPUT, OWN_INPUT };

enum trait {
  IN_PLACE = 1,
  FROM_LIBRARY = 2,  // buffers from the library's allocator
  // One-way work goes from each rank in turn. A sender that merely buffers gains nothing, as it must then receive.
  IN_TURN = 4,
  ON_WIRE = 8,
};

struct work {
  const char *name;
  bool (*run)(const struct cell *cell, int leg);
  enum result result;
  unsigned traits;
};

static bool all_reduce(const struct cell *cell, int leg) {
  (void)leg;
  return library_all_reduce(cell->in, cell->out, cell->count);
}

static bool reduce_scatter(const struct cell *cell, int leg) {
  (void)leg;
  return library_reduce_scatter(cell->in, cell->out, cell->part);
}

static bool all_gather(const struct cell *cell, int leg) {
  (void)leg;
  return library_all_gather(cell->in, cell->out, cell->part);
}

static bool all_to_all(const struct cell *cell, int leg) {
  (void)leg;
  return library_all_to_all(cell->in, cell->out, cell->part);
}

static bool reduce(const struct cell *cell, int root) { return library_reduce(cell->in, cell->out, cell->count, root); }

static bool broadcast(const struct cell *cell, int root) {
  return library_broadcast(job.rank == root ? cell->in : cell->out, cell->count, root);
}

static bool send_receive(const struct cell *cell, int sender) {
  return job.rank == sender ? library_send(cell->in, cell->count, 1 - sender)
                            : library_receive(cell->out, cell->count, sender);
}

static bool copy(const struct cell *cell, int leg) {
  (void)leg;
  memcpy(cell->out, cell->in, cell->count * sizeof(float));
  return true;
}

static bool wire_both_ways(const struct cell *cell, int leg) {
  (void)leg;
  return wire_exchange(cell->in, cell->count * sizeof(float), cell->out, cell->count * sizeof(float));
}

static bool wire_one_way(const struct cell *cell, int sender) {
  size_t bytes = cell->count * sizeof(float);
  return job.rank == sender ? wire_exchange(cell->in, bytes, NULL, 0) : wire_exchange(NULL, 0, cell->out, bytes);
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
    {"sendrecv", send_receive, LAST_OTHER_INPUT, IN_TURN},
    {"memcpy", copy, OWN_INPUT, 0},
    {"wire-exchange", wire_both_ways, LAST_OTHER_INPUT, ON_WIRE},
    {"wire-one-way", wire_one_way, LAST_OTHER_INPUT, ON_WIRE | IN_TURN},
};

static int edition;  // of the input

// Small whole numbers, so that sums are exact in any order. The shifts keep a misplaced chunk from matching.
static float input_at(int rank, int index) {
  return (float)(((index + (index >> 10) + (index >> 20)) & 1023) + edition + rank);
}

static void rewrite_input(const struct cell *cell) {
  edition = (edition + MOST_RANKS + 1) % 65536;
  int count = (int)(cell->work->result == FIRST_PARTS ? cell->part : cell->count);
  for (int i = 0; i < count; i++) cell->in[i] = input_at(job.rank, i);
}

// Whether `out` holds, from index `first`, the sum of the inputs of the ranks from `low` to `high`.
static bool holds(const float *out, size_t first, size_t count, int low, int high) {
  int wrong = 0, ranks = high - low + 1, above_low = ranks * (ranks - 1) / 2;
  for (int i = 0; i < (int)count; i++)
    wrong |= out[i] != input_at(low, (int)first + i) * (float)ranks + (float)above_low;
  return wrong == 0;
}

static bool is_right(const struct cell *cell) {
  enum result result = cell->work->result;
  int last = job.ranks - 1, other = job.rank == last ? last - 1 : last;
  size_t own_part = (size_t)job.rank * cell->part;
  if (result == SUM) return holds(cell->out, 0, cell->count, 0, last);
  if (result == OWN_PART_OF_SUM) return holds(cell->out, own_part, cell->part, 0, last);
  if (result == LAST_OTHER_INPUT) return holds(cell->out, 0, cell->count, other, other);
  if (result == OWN_INPUT) return holds(cell->out, 0, cell->count, job.rank, job.rank);
  for (int rank = 0; rank <= last; rank++) {
    if (!holds(cell->out + (size_t)rank * cell->part, result == OWN_PARTS ? own_part : 0, cell->part, rank, rank))
      return false;
  }
  return true;
}

void cell_check(const struct cell *cell) { require(is_right(cell), "the result is wrong"); }

struct cell cell_create(const char *name, size_t bytes) {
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
  return (struct cell){work, in, out, parts * part, part};
}

void cell_destroy(struct cell *cell) {
  void (*release)(void *) = cell->work->traits & FROM_LIBRARY ? library_free : free;
  if (cell->out != cell->in) release(cell->out);
  release(cell->in);
}

int cell_legs(const struct cell *cell) { return cell->work->traits & IN_TURN ? job.ranks : 1; }

static bool take_turn(const struct cell *cell) {
  for (int leg = 0, legs = cell_legs(cell); leg < legs; leg++) {
    if (!cell->work->run(cell, leg)) return false;
  }
  return true;
}

// With a core per rank, the input is rewritten before each turn, as real programs do, and only the turn is timed.
// Otherwise one rank's rewriting would count as another's waiting, so turns are timed back to back.
double cell_time(const struct cell *cell, int turns) {
  double total = 0;
  if (job.is_crowded) rewrite_input(cell);
  job_barrier();
  for (int done = 0; done < turns;) {
    if (!job.is_crowded) rewrite_input(cell);
    double start = now_us();
    do {
      require(take_turn(cell), "a call failed");
    } while (++done < turns && job.is_crowded);
    total += now_us() - start;
  }
  return job_largest(total / turns);
}
