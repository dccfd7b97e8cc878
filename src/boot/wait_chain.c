#include "boot/wait_chain.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "boot/connection.h"
#include "boot/control.h"

// A proof needs each rank to have polled after the rank that it waits for began its call. These two add up to less than
// WAIT_CHAIN_PROOF_NS, which makes sure of that without a common clock.
#define STALEST_POLL_NS (400 * MILLISECOND_NS)
#define SLOWEST_LAP_NS (500 * MILLISECOND_NS)

// A probe goes on past the hops that it describes, in case the cycle is long. The rest of the text is kept for the end.
enum { MOST_HOPS = 1 << 14, ENDING_BYTES = 320 };

#define APPEND(probe, ...) \
  snprintf((probe)->text + strlen((probe)->text), sizeof(probe)->text - strlen((probe)->text), __VA_ARGS__)

// Failures to send only cost a diagnosis.
static void send_to(struct member *member, int rank, enum message_kind kind, const struct wait_probe *probe) {
  struct connection *connection = NULL;
  if (rank >= 0 && rank < member->ranks && rank != member->rank && !member->has_left &&
      member_reach(member, rank, PURPOSE_CONTROL, &connection) == STATUS_OK && connection != NULL &&
      connection_send(connection, kind, probe, sizeof *probe) != STATUS_OK)
    INFO(LOG_BOOTSTRAP, "%s", status_message());
}

static struct member *as_member(struct recipient *recipient) {
  return recipient != NULL && recipient->ops == &control_ops ? CONTAINER_OF(recipient, struct member, recipient) : NULL;
}

// Takes one step back along the path, or stores the answer if this process is where the path began.
static void pass_back(struct wait_probe answer) {
  if (answer.path_length > 0) {
    struct probe_hop hop = answer.path[--answer.path_length];
    struct member *entry = as_member(service_find(hop.entry));
    if (entry != NULL) send_to(entry, hop.sender, MESSAGE_PROBE_ANSWER, &answer);
    return;
  }
  struct member *origin = as_member(service_find(answer.origin));
  if (origin != NULL && answer.sent_ns == origin->chain.sent_ns && answer.hops >= origin->chain.hops)
    origin->chain = answer;
}

// Adds the member's wait, and sends the probe to the rank that it waits for.
static void pass_on(struct member *member, struct wait_probe *probe) {
  const struct wait_state *waiting = &member->waiting;
  if (!probe->is_cut_short) {
    struct call_terms terms = signature_read(waiting->signature, waiting->number);
    terms.collective = waiting->collective;
    if (collective_is_point_to_point(terms.collective)) terms.root = waiting->awaited;
    APPEND(probe, " in call %" PRIu64 ", %s, for %s", waiting->number, call_describe(&terms).text,
           member_name_locked(member, waiting->awaited).text);
  }
  probe->collective = waiting->collective;
  probe->process = member->peers[member->rank].contact.local_name;
  probe->thread = atomic_load_explicit(&member->thread, memory_order_relaxed);
  send_to(member, waiting->awaited, MESSAGE_PROBE, probe);
}

static struct wait_probe start_probe(struct member *member, bool seeks_proof) {
  struct wait_probe probe = {member->recipient.token, clock_now_ns(), .origin_rank = member->rank,
                             .seeks_proof = seeks_proof};
  if (member->waiting.awaited >= 0) pass_on(member, &probe);
  return probe;
}

void wait_chain_publish(struct member *member, struct wait_state waiting) {
  service_lock();
  member->waiting = waiting;
  service_unlock();
}

void wait_chain_start(struct member *member) {
  service_lock();
  member->chain = start_probe(member, false);
  service_unlock();
}

enum chain_state wait_chain_read(struct member *member, char text[MESSAGE_BYTES]) {
  service_lock();
  snprintf(text, MESSAGE_BYTES, "%s", member->chain.text);
  enum chain_state state = member->chain.is_complete    ? CHAIN_COMPLETE
                           : member->chain.is_cut_short ? CHAIN_CUT_SHORT
                                                        : CHAIN_UNANSWERED;
  service_unlock();
  return state;
}

void wait_chain_seek_deadlock(struct member *member) {
  service_lock();
  start_probe(member, true);
  service_unlock();
}

static bool has_room(const struct wait_probe *probe) { return strlen(probe->text) + ENDING_BYTES < sizeof probe->text; }

static void continue_text(struct wait_probe *probe, const char *link) {
  if (probe->is_cut_short) return;
  probe->is_cut_short = probe->hops >= PROBE_PATH_HOPS || !has_room(probe);
  APPEND(probe, "%s", probe->is_cut_short ? ", and so on" : link);
}

// Whether the waiting call could be what the sender's needs. Transfers that run side by side may have any peers.
static bool may_serve(const struct wait_state *waiting, int sender, enum collective senders_call) {
  bool is_transfer = collective_is_point_to_point(waiting->collective);
  if (is_transfer != collective_is_point_to_point(senders_call)) return false;
  return !is_transfer || (waiting->collective != senders_call && (!waiting->is_only_op || waiting->awaited == sender));
}

// Every sender in a cycle sends a probe, and that of the lowest is enough.
static void continue_proof(struct member *member, int sender, struct wait_probe *probe) {
  const struct wait_state *waiting = &member->waiting;
  int64_t now_ns = clock_now_ns();
  if (waiting->awaited < 0 || !waiting->is_exclusive || now_ns - waiting->polled_ns > STALEST_POLL_NS ||
      may_serve(waiting, sender, probe->collective) || probe->hops > (uint32_t)member->ranks ||
      (waiting->collective == COLLECTIVE_SEND && member->rank < probe->origin_rank))
    return;
  if (probe->origin != member->recipient.token) {
    continue_text(probe, ", which waits");
    pass_on(member, probe);
  } else if (now_ns - probe->sent_ns <= SLOWEST_LAP_NS) {
    member_fail_locked(member, FAIL(STATUS_USAGE,
                                    "deadlock in a cycle of %u blocked ranks: rank %d waits%s. A large send waits for "
                                    "its receive, so put both between ncclGroupStart and ncclGroupEnd",
                                    probe->hops, member->rank, probe->text));
  }
}

// The member itself if it is stuck, or else a stuck one that the same thread used last, or NULL.
static struct member *find_waiter(struct member *member) {
  uint64_t thread = atomic_load_explicit(&member->thread, memory_order_relaxed);
  if (member->waiting.awaited >= 0) return member;
  for (struct recipient *recipient = service_recipients(); recipient != NULL; recipient = recipient->next) {
    struct member *other = as_member(recipient);
    if (other != NULL && other->waiting.awaited >= 0 &&
        atomic_load_explicit(&other->thread, memory_order_relaxed) == thread)
      return other;
  }
  return NULL;
}

static bool has_visited(const struct wait_probe *probe, const struct member *waiter) {
  bool has = probe->origin == waiter->recipient.token;
  for (uint32_t i = 0; i < probe->path_length; i++) has |= probe->path[i].waiter == waiter->recipient.token;
  return has;
}

// Returns the member whose wait comes next, or NULL after ending the text.
static struct member *extend(struct member *member, struct wait_probe *probe) {
  struct member *waiter = find_waiter(member);
  bool is_same_thread = probe->process == member->peers[member->rank].contact.local_name &&
                        probe->thread == atomic_load_explicit(&member->thread, memory_order_relaxed);
  if (waiter != member && is_same_thread) {
    APPEND(probe, ", which belongs to the waiting thread; a thread that has several ranks must put their calls in one "
                  "group, between ncclGroupStart and ncclGroupEnd");
  } else if (waiter == NULL) {
    APPEND(probe, ", which is not waiting on this communicator and has started %" PRIu64 " collectives",
           journal_latest(&member->journal));
  } else if (has_visited(probe, waiter)) {
    if (waiter != member) APPEND(probe, ", which is rank %d of an earlier communicator in this chain", waiter->rank);
    APPEND(probe, ": these ranks wait for each other in a cycle; %s",
           waiter != member || probe->has_crossed
               ? "use the communicators in the same order on every rank, or put the calls in one group"
               : "put transfers that depend on each other in one group");
  } else {
    char link[80] = ", which waits";
    if (waiter != member) snprintf(link, sizeof link, ", which waits as rank %d of another communicator", waiter->rank);
    probe->has_crossed |= waiter != member;
    continue_text(probe, link);
    return waiter;
  }
  return NULL;
}

// Each hop answers, since the next may be stopped. Past the recorded path only the end of a cycle can, at its origin.
static void continue_description(struct member *member, int sender, struct wait_probe *probe) {
  bool is_recorded = !probe->is_cut_short;
  struct member *waiter = extend(member, probe), *origin = find_waiter(member);
  if (is_recorded)
    probe->path[probe->path_length++] =
        (struct probe_hop){member->recipient.token, waiter != NULL ? waiter->recipient.token : 0, .sender = sender};
  if (waiter != NULL && probe->hops < MOST_HOPS) pass_on(waiter, probe);
  probe->is_complete = waiter == NULL;
  if (origin != NULL && origin->recipient.token == probe->origin) {
    probe->path_length = 0;
  } else if (!is_recorded) {
    return;
  }
  pass_back(*probe);
}

static bool read_probe(const void *data, size_t bytes, struct wait_probe *out) {
  if (bytes != sizeof *out) return false;
  memcpy(out, data, bytes);
  out->text[sizeof out->text - 1] = '\0';
  return out->path_length <= PROBE_PATH_HOPS && out->collective < COLLECTIVES;
}

bool wait_chain_take_probe(struct member *member, int sender, const void *data, size_t bytes) {
  struct wait_probe probe;
  if (!read_probe(data, bytes, &probe) || (probe.path_length == PROBE_PATH_HOPS && !probe.is_cut_short)) return false;
  probe.hops++;
  if (probe.seeks_proof) {
    continue_proof(member, sender, &probe);
  } else {
    continue_description(member, sender, &probe);
  }
  return true;
}

bool wait_chain_take_answer(const void *data, size_t bytes) {
  struct wait_probe answer;
  if (!read_probe(data, bytes, &answer)) return false;
  pass_back(answer);
  return true;
}
