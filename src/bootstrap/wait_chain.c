#include "bootstrap/wait_chain.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "bootstrap/connection.h"
#include "bootstrap/control.h"
#include "bootstrap/peer_query.h"

// A proof needs each rank to have polled after the rank that it waits for began its call. These two add up to less than
// WAIT_CHAIN_PROOF_NS, which makes sure of that without a common clock.
#define STALEST_POLL_NS (400 * MILLISECOND_NS)
#define SLOWEST_LAP_NS (500 * MILLISECOND_NS)

// A rank that is running answers well within this, however busy its host.
#define SILENCE_NS (250 * MILLISECOND_NS)

// A probe goes on past the hops that it describes, in case the cycle is long. The rest of the text is kept for the end.
enum { MOST_HOPS = 1 << 14, ENDING_BYTES = 448 };

#define APPEND(probe, ...) \
  snprintf((probe)->text + strlen((probe)->text), sizeof(probe)->text - strlen((probe)->text), __VA_ARGS__)

// Failures to send only cost a diagnosis.
static void send_to(struct bootstrap *bootstrap, int rank, enum message_kind kind, const struct wait_probe *probe) {
  struct connection *connection = NULL;
  if (rank >= 0 && rank < bootstrap->ranks && rank != bootstrap->rank && !bootstrap->has_left &&
      bootstrap_reach(bootstrap, rank, PURPOSE_CONTROL, &connection) == STATUS_OK && connection != NULL &&
      connection_send(connection, kind, probe, sizeof *probe) != STATUS_OK)
    INFO(LOG_BOOTSTRAP, "%s", status_message());
}

static struct bootstrap *as_bootstrap(struct endpoint *endpoint) {
  return endpoint != NULL && endpoint->ops == &control_ops ? CONTAINER_OF(endpoint, struct bootstrap, endpoint) : NULL;
}

// Takes one step back along the path, or stores the answer if this process is where the path began.
static void pass_back(struct wait_probe answer) {
  if (answer.path_length > 0) {
    struct probe_hop hop = answer.path[--answer.path_length];
    struct bootstrap *entry = as_bootstrap(service_find(hop.entry));
    if (entry != NULL) send_to(entry, hop.sender, MESSAGE_PROBE_ANSWER, &answer);
    return;
  }
  struct bootstrap *origin = as_bootstrap(service_find(answer.origin));
  if (origin != NULL && answer.sent_ns == origin->chain.sent_ns && answer.hops >= origin->chain.hops) {
    origin->chain = answer;
    bootstrap_announce(origin);
  }
}

// Adds the bootstrap's wait, and sends the probe to the rank that it waits for.
static void pass_on(struct bootstrap *bootstrap, struct wait_probe *probe) {
  const struct wait_state *waiting = &bootstrap->waiting;
  if (!probe->is_cut_short) {
    struct call_fields fields = signature_read(waiting->signature, waiting->number);
    fields.collective = waiting->collective;
    if (collective_is_p2p(fields.collective)) fields.root = waiting->awaited;
    APPEND(probe, " in call %" PRIu64 ", %s, for %s", waiting->number, call_describe(&fields).text,
           bootstrap_name_locked(bootstrap, waiting->awaited).text);
  }
  probe->collective = waiting->collective;
  probe->process = bootstrap->peers[bootstrap->rank].contact.local_name;
  probe->thread = atomic_load_explicit(&bootstrap->thread, memory_order_relaxed);
  send_to(bootstrap, waiting->awaited, MESSAGE_PROBE, probe);
}

static struct wait_probe start_probe(struct bootstrap *bootstrap, bool seeks_proof) {
  struct wait_probe probe = {bootstrap->endpoint.token, clock_now_ns(), .origin_rank = bootstrap->rank,
                             .seeks_proof = seeks_proof};
  if (bootstrap->waiting.awaited >= 0) pass_on(bootstrap, &probe);
  return probe;
}

void wait_chain_publish(struct bootstrap *bootstrap, struct wait_state waiting) {
  service_lock();
  bootstrap->waiting = waiting;
  service_unlock();
}

void wait_chain_start(struct bootstrap *bootstrap) {
  service_lock();
  bootstrap->chain = start_probe(bootstrap, false);
  service_unlock();
}

enum chain_state wait_chain_read(struct bootstrap *bootstrap, char text[MESSAGE_BYTES]) {
  service_lock();
  snprintf(text, MESSAGE_BYTES, "%s", bootstrap->chain.text);
  enum chain_state state = bootstrap->chain.is_complete                                    ? CHAIN_COMPLETE
                           : bootstrap->chain.is_cut_short && !bootstrap->chain.has_ending ? CHAIN_CUT_SHORT
                                                                                           : CHAIN_UNANSWERED;
  service_unlock();
  return state;
}

void wait_chain_seek_deadlock(struct bootstrap *bootstrap) {
  service_lock();
  start_probe(bootstrap, true);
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
  bool is_p2p = collective_is_p2p(waiting->collective);
  if (is_p2p != collective_is_p2p(senders_call)) return false;
  return !is_p2p || (waiting->collective != senders_call && (!waiting->is_only_op || waiting->awaited == sender));
}

// Every sender in a cycle sends a probe, and that of the lowest is enough.
static void continue_proof(struct bootstrap *bootstrap, int sender, struct wait_probe *probe) {
  const struct wait_state *waiting = &bootstrap->waiting;
  int64_t now_ns = clock_now_ns();
  if (waiting->awaited < 0 || !waiting->is_exclusive || now_ns - waiting->polled_ns > STALEST_POLL_NS ||
      may_serve(waiting, sender, probe->collective) || probe->hops > (uint32_t)bootstrap->ranks ||
      (waiting->collective == COLLECTIVE_SEND && bootstrap->rank < probe->origin_rank))
    return;
  if (probe->origin != bootstrap->endpoint.token) {
    continue_text(probe, ", which waits");
    pass_on(bootstrap, probe);
  } else if (now_ns - probe->sent_ns <= SLOWEST_LAP_NS) {
    bootstrap_fail_locked(bootstrap,
                          FAIL(STATUS_USAGE,
                               "deadlock in a cycle of %u blocked ranks: rank %d waits%s. A large send waits for "
                               "its receive, so put both between ncclGroupStart and ncclGroupEnd",
                               probe->hops, bootstrap->rank, probe->text));
  }
}

// The bootstrap itself if it is stuck, or else a stuck one that the same thread used last, or NULL.
static struct bootstrap *find_waiter(struct bootstrap *bootstrap) {
  uint64_t thread = atomic_load_explicit(&bootstrap->thread, memory_order_relaxed);
  if (bootstrap->waiting.awaited >= 0) return bootstrap;
  for (struct endpoint *endpoint = service_endpoints(); endpoint != NULL; endpoint = endpoint->next) {
    struct bootstrap *other = as_bootstrap(endpoint);
    if (other != NULL && other->waiting.awaited >= 0 &&
        atomic_load_explicit(&other->thread, memory_order_relaxed) == thread)
      return other;
  }
  return NULL;
}

static bool has_visited(const struct wait_probe *probe, const struct bootstrap *waiter) {
  bool has = probe->origin == waiter->endpoint.token;
  for (uint32_t i = 0; i < probe->path_length; i++) has |= probe->path[i].waiter == waiter->endpoint.token;
  return has;
}

// Returns the bootstrap whose wait comes next, or NULL after ending the text.
static struct bootstrap *extend(struct bootstrap *bootstrap, struct wait_probe *probe) {
  struct bootstrap *waiter = find_waiter(bootstrap);
  bool is_same_thread = probe->process == bootstrap->peers[bootstrap->rank].contact.local_name &&
                        probe->thread == atomic_load_explicit(&bootstrap->thread, memory_order_relaxed);
  if (probe->is_cut_short && (waiter == NULL || (waiter != bootstrap && is_same_thread)))
    APPEND(probe, ", up to %s", bootstrap_name_locked(bootstrap, bootstrap->rank).text);
  if (waiter != bootstrap && is_same_thread) {
    APPEND(probe, ", which belongs to the waiting thread; a thread that has several ranks must put their calls in one "
                  "group, between ncclGroupStart and ncclGroupEnd");
  } else if (waiter == NULL) {
    APPEND(probe, ", which is not waiting on this communicator and has started %" PRIu64 " collectives",
           call_history_latest(&bootstrap->call_history));
  } else if (has_visited(probe, waiter)) {
    if (waiter != bootstrap) APPEND(probe, ", which is rank %d of an earlier communicator in this chain", waiter->rank);
    APPEND(probe, ": these ranks wait for each other in a cycle; %s",
           waiter != bootstrap || probe->has_crossed
               ? "use the communicators in the same order on every rank, or put the calls in one group"
               : "put transfers that depend on each other in one group");
  } else {
    char link[80] = ", which waits";
    if (waiter != bootstrap)
      snprintf(link, sizeof link, ", which waits as rank %d of another communicator", waiter->rank);
    probe->has_crossed |= waiter != bootstrap;
    continue_text(probe, link);
    return waiter;
  }
  return NULL;
}

// Each hop answers, since the next may be stopped. Past the recorded path, only the last does: the one that ends the
// chain, or whose awaited rank is silent. It answers through the rank at which the path ends.
static void continue_description(struct bootstrap *bootstrap, int sender, struct wait_probe *probe) {
  bool is_recorded = !probe->is_cut_short;
  int relay = probe->relay;
  struct bootstrap *waiter = extend(bootstrap, probe), *origin = find_waiter(bootstrap);
  if (is_recorded)
    probe->path[probe->path_length++] =
        (struct probe_hop){bootstrap->endpoint.token, waiter != NULL ? waiter->endpoint.token : 0, .sender = sender};
  if (waiter != NULL) probe->relay = is_recorded ? waiter->rank : waiter == bootstrap ? relay : -1;
  if (waiter != NULL && probe->hops < MOST_HOPS) pass_on(waiter, probe);
  probe->is_complete = waiter == NULL;
  probe->has_ending =
      waiter != NULL && probe->is_cut_short && peer_query_silence_ns(waiter, waiter->waiting.awaited) >= SILENCE_NS;
  if (probe->has_ending) APPEND(probe, ", up to %s", bootstrap_name_locked(waiter, waiter->waiting.awaited).text);
  if (origin != NULL && origin->endpoint.token == probe->origin) {
    probe->path_length = 0;
    pass_back(*probe);
  } else if (is_recorded) {
    pass_back(*probe);
  } else if (probe->is_complete || probe->has_ending) {
    send_to(bootstrap, relay, MESSAGE_PROBE_ANSWER, probe);
  }
}

static bool read_probe(const void *data, size_t bytes, struct wait_probe *out) {
  if (bytes != sizeof *out) return false;
  memcpy(out, data, bytes);
  out->text[sizeof out->text - 1] = '\0';
  return out->path_length <= PROBE_PATH_HOPS && out->collective < COLLECTIVES;
}

bool wait_chain_take_probe(struct bootstrap *bootstrap, int sender, const void *data, size_t bytes) {
  struct wait_probe probe;
  if (!read_probe(data, bytes, &probe) || (probe.path_length == PROBE_PATH_HOPS && !probe.is_cut_short)) return false;
  probe.hops++;
  if (probe.seeks_proof) {
    continue_proof(bootstrap, sender, &probe);
  } else {
    continue_description(bootstrap, sender, &probe);
  }
  return true;
}

bool wait_chain_take_answer(const void *data, size_t bytes) {
  struct wait_probe answer;
  if (!read_probe(data, bytes, &answer)) return false;
  pass_back(answer);
  return true;
}
