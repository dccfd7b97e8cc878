// One call on its way through the engine.
#pragma once
#include "base/signature.h"
#include "plugin/profiler.h"
#include "reduce/reduction.h"
#include "sched/schedule.h"
#include "transport/frame.h"
#include "transport/shm/heap.h"

// How a call is carried out. It depends only on values that all ranks share.
struct plan {
  enum schedule schedule;
  enum protocol protocol;
  int channels;        // 0 if there is nothing to move
  size_t bytes;        // the call's count, in bytes
  size_t share_bytes;  // how much of that each channel takes
  size_t chunk_bytes;  // one block of a full tile
  struct signature signature;
  const char *chooser;  // who decided, for the record
};

static inline const char *plan_algorithm_name(const struct plan *plan) {
  return plan->channels > 0 ? algorithm_names[schedule_algorithm(plan->schedule)] : "NONE";
}

// The place of one stage of one channel.
struct cursor {
  const struct stage *stage;
  const struct step *step;
  int round, lane;
  int arrived;                   // how many of the step's inputs are known to be there
  size_t offset, end;            // of the tile and of the channel's share, within the plan's bytes
  size_t length, chunk, packed;  // the tile's extent there, one of its blocks, and all of them
  size_t scratch_offset;
  const struct resolved_step *resolved_step;  // under a bound plan, this alone is the place
  const struct cursor *after;
  struct link *blocker;  // as of the last attempt
  bool blocked_sending, peer_closed;
};

static inline void cursor_pass_round(struct cursor *cursor) {
  if (++cursor->round < cursor->step->rounds) return;
  cursor->round = 0;
  cursor->step++;
}

static inline bool cursor_is_blocked(struct cursor *cursor, struct link *link, enum readiness readiness, bool sending) {
  if (readiness == LINK_READY) return false;
  cursor->blocker = link;
  cursor->blocked_sending = sending;
  cursor->peer_closed = readiness == LINK_PEER_CLOSED;
  return true;
}

// See engine/observer.h.
struct observation {
  bool is_announced;  // the caller clears it
  uint64_t ticket;
  int64_t start_ns;
  struct profiler_handles handles;
};

struct op;

// For buffers that are at hand only piece by piece. `show_tile` points the op's buffers at the tile that starts at
// `offset`, or returns false if that is not there yet. Tiles come in the order of their offsets.
struct tile_source {
  bool (*show_tile)(const struct tile_source *tile_source, struct op *op, size_t offset);
};

struct op {
  // Set by the caller:
  struct plan plan;
  enum collective collective;
  enum redop redop;
  int root;  // or the peer; 0 if there is neither
  const void *input;
  void *output;
  struct reduction reduction;
  const void *late_factor;                // PreMulSum's scalar, if it is to be read when the op starts
  const struct tile_source *tile_source;  // NULL if the buffers are whole
  struct op *successor;                   // starts when this one is done

  // Set by the engine:
  uint64_t number;  // among the communicator's collectives, or the transfers to or from this peer
  struct signature signature;
  struct bound_plan *bound_plan;  // or NULL
  const struct program *program;
  const int *ranks;  // from the program's numbering to the caller's; NULL if they are the same
  char *buffers[BUFFERS];
  size_t pitches[BUFFERS];                     // between the ranks' parts
  struct zcopy_source zcopy_sources[BUFFERS];  // of the buffers' starts; set only if it may lend
  struct link *zcopy_links;                    // links with its zero-copy sends out
  bool has_parts, streaming, may_zcopy, is_done;
  unsigned framings;  // that this rank's links have used for it
  struct op *next;    // among those running
  struct observation observed;
  int cursor_count, cursors_left;
  struct cursor cursors[MAX_CHANNELS * MAX_STAGES];
};

static inline int op_rank(const struct op *op, int numbered) {
  return op->ranks != NULL ? op->ranks[numbered] : numbered;
}

// Ops of one queue run in order: the collectives, the sends to one peer, and the receives from one.
static inline int queue_count(int ranks) { return 1 + 2 * ranks; }
static inline int op_queue(const struct op *op, int ranks) {
  if (!collective_is_p2p(op->collective)) return 0;
  return 1 + (op->collective == COLLECTIVE_RECV ? ranks : 0) + op->root;
}

// The call as its caller made it.
static inline struct call_fields op_fields(const struct op *op) {
  struct call_fields terms = signature_read(op->signature, op->number);
  terms.collective = op->collective;
  terms.root = op->root;
  return terms;
}
