// One rank's place in a communicator's control network: who its peers are, which of them have gone, and data between
// them. Ranks form a tree, over which a failure reaches everyone; when a rank leaves, its children attach elsewhere.
// Threads: any. Functions here take the service lock, which guards every field that can change.
#pragma once
#include "base/call_history.h"
#include "base/error_slot.h"
#include "base/log.h"
#include "bootstrap/service.h"
#include "transport/link_table.h"

struct peer {
  struct contact contact;
  char host[HOST_NAME_BYTES];
  int pid;
  enum absence absence;
  int error;             // errno, for ABSENT_UNREACHABLE
  bool has_closed_data;  // a data socket has ended
  bool has_had_goodbye;  // from this rank
};

struct inbox_message {
  struct inbox_message *next;
  int sender;  // a rank, or from_root(shard)
  size_t bytes;
  char data[];
};

// The body of a MESSAGE_REPORT.
struct answer {
  struct report report;
  uint64_t lanes_in_transit;  // a bit for each lane on which the network has yet to deliver data to the asker
};
_Static_assert(LANES <= 64, "a bit for each lane");

// What a rank has said about its calls.
struct peer_status {
  struct peer_status *next;
  int rank;
  int64_t asked_ns;  // 0 unless a question is open
  bool is_answered;
  struct answer answer;
  struct goodbye goodbye;  // zeroed while the rank is there
};

// What a stuck rank waits for.
struct wait_state {
  int awaited;  // -1 if the rank is not stuck
  enum collective collective;
  uint64_t number;
  struct signature signature;
  bool is_exclusive;  // see bootstrap/wait_chain.h
  bool is_only_op;    // that its engine is running
  int64_t polled_ns;  // it has polled its links since then
};

struct bootstrap_timeouts {
  int64_t init_ns, host_ns, warning_ns;
};

// See bootstrap/leave.h.
struct leaving {
  int64_t start_ns, progress_ns;
  size_t undelivered_bytes;
  int64_t flush_start_ns;  // 0 until then
};

struct bootstrap {
  struct endpoint endpoint;
  int rank, ranks;
  struct bootstrap_timeouts timeouts;
  int64_t deadline_ns, warning_ns;  // for the init or split under way
  struct peer *peers;               // owned; by rank
  uint64_t *ancestors;  // owned; by rank, the tokens of the communicator that this one came from, during init

  struct error_slot first_error;          // the communicator's. A revoke stops the engine, but not this network
  const struct error_slot *parent_error;  // may be NULL; also ends the waits of init. Used by the thread in init alone
  unsigned parent_reasons;                // those of its reasons that count
  struct call_history call_history;
  struct wait_state waiting;
  struct wait_probe chain;        // the fullest answer to its latest probe
  _Atomic uint64_t thread;        // the program's thread that made it or last made a call; needs no lock
  struct link_table *link_table;  // borrowed; NULL until attached
  bool has_spread_error;          // its first error is one that the other ranks are told of
  bool has_left;
  struct leaving leaving;
  struct contact children[MOST_CHILDREN];  // in the control tree, as the root has given them; during init
  int child_count;
  bool has_lost_root;  // after it had answered, and before init was over

  int uplink;                                 // a lower rank, or -1
  struct connection **connections[PURPOSES];  // owned; by rank. Check-ins are by 0 and 1
  struct inbox_message *inbox;                // owned; MESSAGE_DATA that has yet to be read
  struct peer_status *peer_statuses;
  pthread_cond_t changed;
};

#define GROUPED_INIT_HINT "; a thread that makes several ranks must do so in one group"

static inline int from_root(int index) { return -1 - index; }

static inline void bootstrap_note_thread(struct bootstrap *bootstrap) {
  atomic_store_explicit(&bootstrap->thread, (uint64_t)pthread_self(), memory_order_relaxed);
}

// The bootstrap is not reachable until bootstrap_enroll.
MUST_USE enum status bootstrap_create(struct bootstrap_timeouts timeouts, struct bootstrap **out);
MUST_USE enum status bootstrap_enroll(struct bootstrap *bootstrap, int rank, int ranks, uint64_t token,
                                      const struct secret *secret, const union address *interface);

// Leaves, as bootstrap/leave.h describes. Accepts NULL. The link table must outlive this call.
void bootstrap_destroy(struct bootstrap *bootstrap, enum absence why);

// From here on the bootstrap wakes the link table and connects its sockets.
void bootstrap_attach(struct bootstrap *bootstrap, struct link_table *link_table);

// Makes this thread's failure the fault of every rank, unless there is one already.
void bootstrap_fail(struct bootstrap *bootstrap, enum status status);

// Stop this rank's work, and tell nobody yet.
void bootstrap_abort(struct bootstrap *bootstrap);
void bootstrap_revoke(struct bootstrap *bootstrap);

// After a revoke, once the engine has stopped: peers that need data from this rank will fail.
void bootstrap_stop_data(struct bootstrap *bootstrap);

struct rank_text {
  char text[128];
};

// As in `rank 2 (host a, pid 7)`.
struct rank_text bootstrap_name(struct bootstrap *bootstrap, int rank);

// Sets this thread's message to why the rank moves no more data, as far as that is known.
MUST_USE enum status bootstrap_explain_absence(struct bootstrap *bootstrap, int rank);

// Connects to a rank, so that its death is seen even while the tree between the two is being repaired or is stopped.
void bootstrap_watch(struct bootstrap *bootstrap, int rank);

// Whether the rank is known to have gone of its own accord. One that goes because of a failure may be seen to go before
// its report has come.
bool bootstrap_is_absence_explained(struct bootstrap *bootstrap, int rank);

// The rest is for src/bootstrap, under the service lock.

struct rank_text bootstrap_name_locked(const struct bootstrap *bootstrap, int rank);
void bootstrap_blame_self(const struct bootstrap *bootstrap);  // names this rank in this thread's error
void bootstrap_fail_locked(struct bootstrap *bootstrap, enum status status);
MUST_USE enum status bootstrap_explain_absence_locked(const struct bootstrap *bootstrap, int rank);

// As bootstrap_fail_locked, for a failure that another process has reported.
void bootstrap_spread_error(struct bootstrap *bootstrap, enum status status);

// Sends the error that it has spread, if any, over a control connection that has missed it.
MUST_USE enum status bootstrap_report_error(const struct bootstrap *bootstrap, struct connection *connection);

// Wakes whoever waits for the bootstrap, in init or in a call.
void bootstrap_announce(struct bootstrap *bootstrap);

void bootstrap_tell_all(struct bootstrap *bootstrap, enum purpose purpose, enum message_kind kind, const void *data,
                        size_t bytes);

// NULL if there is none.
struct connection *bootstrap_connection(const struct bootstrap *bootstrap, int peer, enum purpose purpose);

// Finds or dials a connection. *out is NULL if the peer has gone or its contact is not known.
MUST_USE enum status bootstrap_reach(struct bootstrap *bootstrap, int peer, enum purpose purpose,
                                     struct connection **out);

// The same for a control connection, when the caller only needs it to exist.
MUST_USE enum status bootstrap_contact(struct bootstrap *bootstrap, int peer);

// Fails if init must stop, because of an error or an abort here or in the parent.
MUST_USE enum status bootstrap_check(const struct bootstrap *bootstrap);

// Waits for any news of the bootstrap. Fails if it is broken or its deadline has passed, or if `peer` has gone.
MUST_USE enum status bootstrap_await(struct bootstrap *bootstrap, int peer);

MUST_USE enum status bootstrap_make_table(struct bootstrap *bootstrap, enum purpose purpose);
void bootstrap_hang_up(struct bootstrap *bootstrap, int peer, enum purpose purpose);
