// What travels on control connections. All hosts are little-endian, and no struct here has padding.
//
// A connection opens with challenge (server), hello (client) and verdict (server), in which each side proves the job's
// secret. These three layouts never change, so that any two versions can tell each other that they differ.
#pragma once
#include <string.h>

#include "base/address.h"
#include "base/hash.h"
#include "sched/call_fields.h"

#define WIRE_MAGIC UINT32_C(0x49545554)
enum { WIRE_VERSION = 2 };  // covers shared memory, schedules and the cost model too

// Where to find an endpoint.
struct contact {
  union address address;
  uint32_t reserved;
  uint64_t locality, local_name;  // the local socket, for those with the same locality
  uint64_t token;                 // names the endpoint within its process; 0 if the contact is unknown
};
_Static_assert(sizeof(struct contact) == 56, "wire format");

// What a connection is for. The numbers below LANES are the data lanes.
enum purpose { PURPOSE_CONTROL = LANES, PURPOSE_ARENA, PURPOSE_CHECK_IN, PURPOSES };

struct challenge {
  uint32_t magic, version;
  uint64_t nonce[2];
};

struct hello {
  uint32_t magic, version;
  uint32_t purpose, rank;
  uint64_t token;
  uint64_t ancestor;  // while this endpoint exists, the one wanted may yet appear
  uint64_t nonce[2];
  uint64_t proof;
};
_Static_assert(sizeof(struct hello) == 56, "wire format");

enum verdict_code { VERDICT_WELCOME, VERDICT_LATER, VERDICT_GONE, VERDICT_WRONG_SECRET, VERDICT_WRONG_VERSION };

struct verdict {
  uint64_t code, proof;
};

enum message_kind {
  MESSAGE_GREETING,      // from here on, an end without a goodbye is a death
  MESSAGE_GOODBYE,       // struct goodbye
  MESSAGE_ERROR,         // struct error_report, cut after its text
  MESSAGE_DATA,          // bytes for bootstrap_receive
  MESSAGE_PEER_QUERY,    // the number of a collective
  MESSAGE_REPORT,        // struct report
  MESSAGE_CHECK_IN,      // struct check_in; the root answers with data that holds the parent's contact
  MESSAGE_PROBE,         // struct wait_probe
  MESSAGE_PROBE_ANSWER,  // the same, on its way back
  MESSAGE_CHILD,         // the contact of a child in the control tree; the root sends them before its answer
  MESSAGE_KINDS,
};

struct message_header {
  uint32_t kind, bytes;
};
enum { MAX_MESSAGE_BYTES = 1 << 30 };

enum absence { PRESENT, ABSENT_DESTROYED, ABSENT_ABORTED, ABSENT_EXITED, ABSENT_DEAD, ABSENT_UNREACHABLE, ABSENCES };

enum { GOODBYE_CALLS = 16 };

struct goodbye {
  uint64_t absence;
  uint64_t latest;                        // the number of the rank's last collective
  struct signature calls[GOODBYE_CALLS];  // that one, and backwards from it
};

struct error_report {
  uint32_t status;
  int32_t rank, errnum;
  char text[MESSAGE_BYTES];
};

// One process that a probe has passed. The tokens are those of ranks there.
struct probe_hop {
  uint64_t entry;   // at which it arrived
  uint64_t waiter;  // whose wait it followed, or 0
  int32_t sender;   // the rank, in the entry's communicator, from which it came
  uint32_t reserved;
};
enum { PROBE_PATH_HOPS = 8 };

// See bootstrap/wait_chain.h.
struct wait_probe {
  uint64_t origin;           // the token of the bootstrap that sent it,
  int64_t sent_ns;           // and when, by that bootstrap's clock
  uint64_t process, thread;  // of the last rank on its way,
  uint32_t collective;       // and what that rank has called
  int32_t origin_rank;
  uint32_t hops, path_length;
  int32_t relay;  // once cut short: the rank at which the path ends, or -1 if that is in another communicator
  uint16_t has_ending, reserved;
  uint16_t seeks_proof;
  uint16_t has_crossed;   // from one communicator to another
  uint16_t is_cut_short;  // the text and the path have stopped growing
  uint16_t is_complete;
  struct probe_hop path[PROBE_PATH_HOPS];
  char text[MESSAGE_BYTES - 128];
};
_Static_assert(sizeof(struct wait_probe) == 1152, "wire format");

struct report {
  uint64_t number;  // as asked
  uint64_t latest;
  uint64_t is_known, is_revoked;
  struct signature signature;  // of that call, if known
};

struct check_in {
  int32_t ranks, rank, shards, shard;
  int64_t timeout_ns;
  struct contact contact;
  int32_t pid;
  char host[68];
};
_Static_assert(sizeof(struct check_in) == 152, "wire format");

// The control network is a binomial tree, in which every subtree is a range of ranks.
enum { MOST_CHILDREN = 20 };
_Static_assert(MAX_RANKS <= 1 << MOST_CHILDREN, "rank 0 has the most");

static inline int tree_parent(int rank) { return rank & (rank - 1); }

static inline int tree_end(int rank, int ranks) {
  return rank == 0 || rank + (rank & -rank) > ranks ? ranks : rank + (rank & -rank);
}

// With several roots, each takes a range of ranks.
static inline int shard_of(int rank, int ranks, int shards) { return (int)((int64_t)rank * shards / ranks); }

// A rank checks in with the root that it belongs to, and with its parent's, which knows where the parent is.
static inline bool checks_in_with(int shard, int rank, int ranks, int shards) {
  return shard_of(rank, ranks, shards) == shard || shard_of(tree_parent(rank), ranks, shards) == shard;
}

// Returns how many bytes of the report to send.
static inline size_t error_report_write(const struct error *error, struct error_report *out) {
  *out = (struct error_report){error->status, error->rank, .errnum = error->errnum};
  memcpy(out->text, error->message, sizeof out->text);
  return offsetof(struct error_report, text) + strlen(out->text);
}

// Makes a peer's report this thread's error.
static inline enum status error_report_read(const void *data, size_t bytes) {
  struct error_report in = {0};
  if (bytes >= offsetof(struct error_report, text) && bytes < sizeof in) memcpy(&in, data, bytes);
  if (in.status == STATUS_OK || in.status > STATUS_TIMEOUT || in.status == STATUS_IN_PROGRESS)
    return FAIL(STATUS_INTERNAL, "a peer sent a malformed report of a failure");
  struct error error = {in.status, in.rank, in.errnum, .site = HERE};
  memcpy(error.message, in.text, sizeof error.message - 1);
  return error_restore(&error);
}
