// One rank's place in a communicator's control network: who its peers are, which of them have gone, and mail between
// them. Ranks form a tree, over which a failure reaches everyone; when a rank leaves, its children attach elsewhere.
// Threads: any. Functions here take the service lock, which guards every field that can change.
#pragma once
#include "base/fault.h"
#include "base/journal.h"
#include "base/log.h"
#include "boot/service.h"
#include "link/fabric.h"

struct peer {
  struct contact contact;
  char host[HOST_NAME_BYTES];
  int pid;
  enum absence absence;
  int error;  // errno, for ABSENT_UNREACHABLE
};

struct mail {
  struct mail *next;
  int sender;  // a rank, or from_root(shard)
  size_t bytes;
  char data[];
};

// The body of a MESSAGE_REPORT.
struct answer {
  struct report report;
  uint64_t lanes_in_transit;  // a bit for each lane on which TCP has yet to deliver data to the asker
};
_Static_assert(LANES <= 64, "a bit for each lane");

// What a rank has said about its calls.
struct testimony {
  struct testimony *next;
  int rank;
  bool is_asked, is_answered;
  struct answer answer;
  struct goodbye goodbye;  // zeroed while the rank is there
};

// What a stuck rank waits for.
struct wait_state {
  int awaited;  // -1 if the rank is not stuck
  enum collective collective;
  uint64_t number;
  struct signature signature;
  bool is_exclusive;  // see boot/wait_chain.h
  bool is_only_op;    // that its engine is running
  int64_t polled_ns;  // it has polled its links since then
};

struct member_timeouts {
  int64_t init_ns, host_ns, warning_ns;
};

struct member {
  struct recipient recipient;
  int rank, ranks;
  struct member_timeouts timeouts;
  int64_t deadline_ns, warning_ns;  // for the init or split under way
  struct peer *peers;               // owned; by rank
  uint64_t *ancestors;  // owned; by rank, the tokens of the communicator that this one came from, during init

  struct fault broken;           // the control network has failed, or the communicator was aborted
  struct fault halted;           // that, or the communicator was revoked: the engine must stop
  const struct fault *guardian;  // may be NULL; also ends the waits of init. Used by the thread in init alone
  struct journal journal;
  struct wait_state waiting;
  struct wait_probe chain;                // the fullest answer to its latest probe
  _Atomic uint64_t thread;                // the program's thread that made it or last made a call; needs no lock
  struct fabric *fabric;                  // borrowed; NULL until attached
  bool is_revoked, is_aborted, has_left;  // aborting revokes too

  int uplink;                                 // a lower rank, or -1
  struct connection **connections[PURPOSES];  // owned; by rank. Check-ins are by 0 and 1
  struct mail *mail;
  struct testimony *testimonies;
  pthread_cond_t changed;
};

#define GROUPED_INIT_HINT "; a thread that makes several ranks must do so in one group"

static inline int from_root(int index) { return -1 - index; }

static inline void member_note_thread(struct member *member) {
  atomic_store_explicit(&member->thread, (uint64_t)pthread_self(), memory_order_relaxed);
}

// The member is not reachable until member_enroll.
MUST_USE enum status member_create(struct member_timeouts timeouts, struct member **out);
MUST_USE enum status member_enroll(struct member *member, int rank, int ranks, uint64_t token,
                                   const struct secret *secret, const union address *interface);

// Says goodbye. Accepts NULL. The fabric must outlive this call.
void member_destroy(struct member *member, enum absence why);

// From here on the member wakes the fabric and lends it sockets.
void member_attach(struct member *member, struct fabric *fabric);

// Makes this thread's failure the fault of every rank, unless there is one already.
void member_fail(struct member *member, enum status status);

// Stop this rank's work, and tell nobody yet. The message is this thread's.
void member_abort(struct member *member);
void member_revoke(struct member *member);

// After a revoke, once the engine has stopped: peers that need data from this rank will fail.
void member_stop_data(struct member *member);

struct rank_text {
  char text[128];
};

// As in `rank 2 (host a, pid 7)`.
struct rank_text member_name(struct member *member, int rank);

// Sets this thread's message to why the rank moves no more data, as far as that is known.
MUST_USE enum status member_explain_absence(struct member *member, int rank);

// Connects to a rank, so that its death is seen even while the tree between the two is being repaired or is stopped.
void member_watch(struct member *member, int rank);

// Whether the control network has found the rank gone.
bool member_knows_absence(struct member *member, int rank);

// The rest is for src/boot, under the service lock.

struct rank_text member_name_locked(const struct member *member, int rank);
void member_fail_locked(struct member *member, enum status status);
MUST_USE enum status member_explain_absence_locked(const struct member *member, int rank);

// As member_fail_locked, for a failure that another process has reported.
void member_spread_failure(struct member *member, enum status status);

// Wakes whoever waits for the member, in init or in a call.
void member_announce(struct member *member);

void member_tell_all(struct member *member, enum purpose purpose, enum message_kind kind, const void *data,
                     size_t bytes);

// NULL if there is none.
struct connection *member_connection(const struct member *member, int peer, enum purpose purpose);

// Finds or dials a connection. *out is NULL if the peer has gone or its contact is not known.
MUST_USE enum status member_reach(struct member *member, int peer, enum purpose purpose, struct connection **out);

// Waits for any news of the member. Fails if it is broken or its deadline has passed, or if `peer` has gone.
MUST_USE enum status member_await(struct member *member, int peer);

MUST_USE enum status member_make_table(struct member *member, enum purpose purpose);
void member_hang_up(struct member *member, int peer, enum purpose purpose);
