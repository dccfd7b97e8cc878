// What the engine runs. A plan says how calls of one shape are carried out, a call adds buffers and an operator to a
// plan, and an op is a call in progress.
//
// A plan's bytes are shared among channels, and each share is cut into tiles. The program runs once for each tile.
// Threads: whoever drives the engine.
#pragma once
#include "plugin/profiler.h"
#include "reduce/reduction.h"
#include "sched/call_fields.h"
#include "transport/link.h"

// plan/cache.h makes and owns these. Their choices depend only on values that all ranks share.
struct plan {
  enum collective collective;
  enum datatype type;
  int root;  // or the peer; 0 if there is neither
  enum schedule schedule;
  enum protocol protocol;
  int channels;         // 0 if there is nothing to move
  size_t bytes;         // the call's count, in bytes
  size_t share_bytes;   // how much of that each channel takes
  size_t chunk_bytes;   // one block of a full tile
  const char *chooser;  // who decided, for the record
  float cost;           // the estimate, in microseconds
  struct signature signature;

  // This rank's program.
  struct footprint footprint;
  int stage_count, step_count;
  struct stage stages[MAX_STAGES];
  const struct step *steps;
  const int *ranks;       // from the program's numbering to the caller's; NULL if they are the same
  bool has_parts;         // a buffer has a part for each rank
  bool may_bypass_cache;  // the output is too large for the cache, and is not read again

  // The engine keeps these. Only one op at a time reduces, since only collectives do.
  struct reduction reduction;
  enum redop reduction_for;  // REDOPS if it serves no further call

  // A plan of one tile and few steps is resolved once, by the engine that first runs it.
  bool is_examined;
  struct resolved_step *resolved, *resolved_end;  // owned; or NULL
};

static inline const char *plan_algorithm_name(const struct plan *plan) {
  return plan->channels > 0 ? algorithm_names[schedule_algorithm(plan->schedule)] : "NONE";
}

static inline int plan_rank(const struct plan *plan, int numbered) {
  return plan->ranks != NULL ? plan->ranks[numbered] : numbered;
}

struct op;

// For buffers that are at hand only piece by piece. `show_tile` points the op's buffers at the tile that starts at
// `offset`, or returns false if that is not there yet. Tiles come in the order of their offsets.
struct tile_source {
  bool (*show_tile)(const struct tile_source *source, struct op *op, size_t offset);
};

struct call {
  struct plan *plan;
  const void *input;
  void *output;
  enum redop redop;                       // Sum if the call does not reduce
  bool is_announced;                      // to the profiler; false at first
  uint64_t factor;                        // PreMulSum's scalar,
  const void *late_factor;                // or where to read it when the op starts
  const struct tile_source *tile_source;  // NULL if the buffers are whole
  struct call *successor;                 // the next in its group and queue, which the profiler hears of with this one
  struct profiler_handles handles;
};

// How far one channel has got in one stage of the program: its tile, step and round.
struct cursor {
  const struct stage *stage;
  const struct step *step;  // NULL once it has ended
  int round, lane;
  int arrived;                   // how many of the step's inputs are known to be there
  size_t offset, end;            // of the tile and of the channel's share, within the plan's bytes
  size_t length, chunk, packed;  // the tile's extent there, one of its blocks, and all of them
  size_t scratch_offset;
  const struct resolved_step *resolved;  // for a resolved plan, this alone is the place
  const struct cursor *after;
  const char *refilled;  // a slot into which the last step has put the next one's frame, or NULL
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

struct op {
  struct call *call;
  const struct plan *plan;
  struct op *next;  // among those running, or those finished
  uint64_t number;  // among the communicator's collectives, or the sends to or receives from this peer
  struct signature signature;
  char *buffers[BUFFERS];
  size_t pitches[BUFFERS];                     // between the ranks' parts
  struct zcopy_source zcopy_sources[BUFFERS];  // of the buffers' starts; set only if `may_zcopy`
  struct link *outstanding;                    // links with its outstanding sends, for which it waits before it ends
  bool is_resolved, is_nontemporal, may_zcopy;
  unsigned framings;  // that this rank's links have used for it

  // Its stall clock. The engine sets `has_moved`, and exec/watchdog.h keeps the rest.
  bool has_moved, has_warned;
  int64_t moved_ns;

  uint64_t trace_ticket;
  int64_t start_ns;
  int cursor_count, cursors_left;
  struct cursor cursors[MAX_CHANNELS * MAX_STAGES];
};

// The call as its caller made it.
static inline struct call_fields op_fields(const struct op *op) {
  struct call_fields fields = signature_read(op->signature, op->number);
  fields.collective = op->plan->collective;
  fields.root = op->plan->root;
  return fields;
}
