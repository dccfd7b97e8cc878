// What a signature holds. It is no hash: a rank that meets a wrong one can say what the other rank called.
// Threads: any.
#pragma once
#include "base/signature.h"
#include "sched/schedule.h"

#define MAX_COUNT ((UINT64_C(1) << 48) - 1)
enum { CHUNK_UNIT_BYTES = 8, MAX_CHUNK_BYTES = CHUNK_UNIT_BYTES << 16 };
enum { NUMBER_BITS = 20, EPOCH_BITS = 4, ROOT_SHIFT = NUMBER_BITS + EPOCH_BITS };

struct call_fields {
  enum collective collective;  // both sides of a transfer say Send
  size_t count;
  enum datatype type;
  enum redop op;
  int root;
  uint64_t number;  // counts from 1; only its last NUMBER_BITS travel
  enum schedule schedule;
  unsigned epoch;  // of the plan cache; only its last EPOCH_BITS travel
  enum protocol protocol;
  int channels;
  size_t chunk_bytes;
};

// Leaves out the operator, the root and the number, so that the result can be cached.
struct signature signature_begin(const struct call_fields *fields);

static inline struct signature signature_finish(struct signature begun, enum redop op, int root, uint64_t number) {
  return (struct signature){begun.what | (uint64_t)op << 56,
                            begun.how | (uint64_t)root << ROOT_SHIFT | (number & ((1U << NUMBER_BITS) - 1))};
}

// Any bits give fields that are in range. The number is the one nearest to `near`.
struct call_fields signature_read(struct signature signature, uint64_t near);

struct call_text {
  char text[128];
};

// As in `AllReduce(count 8, f32, Sum)`. For Send and Recv, `root` is the peer.
struct call_text call_describe(const struct call_fields *fields);

// Sets this thread's message to a report of both calls. `own` is Send or Recv as the rank really called it.
void describe_disagreement(int rank, const struct call_fields *own, int other_rank, struct signature other);
