#include "exec/watchdog.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/socket.h"
#include "bootstrap/peer_query.h"
#include "bootstrap/wait_chain.h"
#include "engine/wait.h"
#include "exec/progress.h"

// A rank that leaves because of a failure reports that first, and the report is worth waiting for: longer, if the
// control network has not yet seen the rank go.
#define CLOSED_GRACE_NS (10 * MILLISECOND_NS)
#define UNEXPLAINED_GRACE_NS (40 * MILLISECOND_NS)
#define WATCH_NS (20 * MILLISECOND_NS)
#define PEER_QUERY_INTERVAL_NS (200 * MILLISECOND_NS)
#define ANSWER_TIMEOUT_NS (300 * MILLISECOND_NS)
enum { OUTRUNS_TO_BE_SURE = 2 };

struct examination {
  struct comm *comm;
  struct blocked_reason first, peer_closed;  // `op` is NULL if there is none
  bool watches, sends_queries, is_outrun;
  enum status status;
};

static enum status compare_calls(struct examination *examination, const struct blocked_reason *blocked_reason) {
  struct comm *comm = examination->comm;
  struct answer answer;
  uint64_t number = blocked_reason->op->number;
  if (!peer_query_poll(comm->bootstrap, blocked_reason->rank, number, &answer) || answer.report.number != number)
    return STATUS_OK;
  struct report report = answer.report;
  if (report.is_known) return peer_query_compare(comm->bootstrap, blocked_reason->rank, number, report.signature);
  // The rank is too far ahead to remember the call. Had it made the same one, its data would be here or on the way.
  bool is_on_the_way = blocked_reason->is_remote && (answer.lanes_in_transit >> blocked_reason->lane & 1);
  if (report.latest <= number || is_on_the_way) return STATUS_OK;
  examination->is_outrun = true;
  if (comm->stall.outruns + 1 < OUTRUNS_TO_BE_SURE) return STATUS_OK;
  struct call_fields own = op_fields(blocked_reason->op);
  return FAIL(STATUS_USAGE,
              "ranks disagree on call %" PRIu64
              ": rank %d called %s, but rank %d made some other call and is now at call %" PRIu64,
              number, comm->rank, call_describe(&own).text, blocked_reason->rank, report.latest);
}

static bool examine_blocked_reason(void *context, const struct blocked_reason *blocked_reason) {
  struct examination *examination = context;
  if (examination->first.op == NULL) examination->first = *blocked_reason;
  if (blocked_reason->has_left) examination->peer_closed = *blocked_reason;
  // A TCP link sees a death by itself.
  if (examination->watches && !blocked_reason->is_remote)
    bootstrap_watch(examination->comm->bootstrap, blocked_reason->rank);
  if (examination->sends_queries && !blocked_reason->has_left && !collective_is_p2p(blocked_reason->op->collective)) {
    examination->status = compare_calls(examination, blocked_reason);
  }
  return examination->status == STATUS_OK;
}

// A TCP peer's data may be on its way, and a send may be waiting for the network and not for the peer.
static bool awaits_peer_alone(const struct blocked_reason *blocked_reason) {
  return !blocked_reason->is_remote || (blocked_reason->events == POLLOUT && socket_awaits_reader(blocked_reason->fd));
}

// Whether the communicator can start no call of another kind until the stuck one ends. A blocked caller holds it. Calls
// on CUDA streams run group after group, whatever the streams.
static bool is_exclusive(const struct comm *comm, const struct op *stuck) {
  if (comm_is_queued(comm) ? !progress_is_held_by_cuda(comm, stuck) : comm->config.is_non_blocking) return false;
  for (const struct op *op = comm->engine.running; op != NULL; op = op->next) {
    if (op->collective != stuck->collective) return false;
  }
  return true;
}

static void publish(struct comm *comm, const struct blocked_reason *blocked_reason, int64_t stuck_ns,
                    bool sends_queries) {
  const struct op *op = blocked_reason->op;
  bool may_prove = stuck_ns >= WAIT_CHAIN_PROOF_NS && is_exclusive(comm, op) && awaits_peer_alone(blocked_reason);
  wait_chain_publish(comm->bootstrap,
                     (struct wait_state){blocked_reason->rank, op->collective, op->number, op->signature, may_prove,
                                         comm->engine.running->next == NULL, comm->stall.examined_ns});
  comm->stall.examined_ns = clock_now_ns();
  if (may_prove && sends_queries && op->collective == COLLECTIVE_SEND) wait_chain_seek_deadlock(comm->bootstrap);
}

// Follows who waits for whom, until someone does not or the chain closes.
static void describe_chain(struct comm *comm, int64_t stuck_ns, char text[MESSAGE_BYTES]) {
  char chain[MESSAGE_BYTES];
  enum chain_state state;
  wait_chain_start(comm->bootstrap);
  int64_t deadline_ns = 0;
  for (size_t known = 0; (state = wait_chain_read(comm->bootstrap, chain)) != CHAIN_COMPLETE;
       clock_sleep(MILLISECOND_NS)) {
    if (strlen(chain) > known) deadline_ns = clock_now_ns() + ANSWER_TIMEOUT_NS;
    known = strlen(chain);
    if (clock_now_ns() >= deadline_ns || error_slot_check(&comm->bootstrap->first_error) != STATUS_OK) break;
  }
  snprintf(text, MESSAGE_BYTES, "rank %d has waited %.1f s%s%s", comm->rank, clock_seconds(stuck_ns), chain,
           state != CHAIN_UNANSWERED ? "" : ", which does not answer: it is stopped, swamped or cut off");
}

static enum status explain_closed_peer(struct comm *comm, int rank, int64_t stuck_ns) {
  struct watchdog *watch = &comm->stall;
  if (watch->closed_since_ns == 0) watch->closed_since_ns = stuck_ns;
  // A rank that has only revoked still answers, and tells of any failure of its own first.
  struct answer answer;
  if (peer_query_poll(comm->bootstrap, rank, 0, &answer) && answer.report.is_revoked)
    return FAIL(STATUS_REMOTE, "%s has aborted or revoked the communicator",
                bootstrap_name(comm->bootstrap, rank).text);
  int64_t limit_ns = bootstrap_knows_absence(comm->bootstrap, rank) ? CLOSED_GRACE_NS : UNEXPLAINED_GRACE_NS;
  return stuck_ns - watch->closed_since_ns < limit_ns ? STATUS_OK : bootstrap_explain_absence(comm->bootstrap, rank);
}

// Only the caller's own thread asks, so the program's check cannot hold up other communicators.
static enum status check_interrupt(struct comm *comm) {
  const struct timeouts *timeouts = &comm->timeouts;
  if (comm_is_queued(comm) || comm->config.is_non_blocking || timeouts->is_interrupted == NULL) return STATUS_OK;
  if (!timeouts->is_interrupted(timeouts->context)) return STATUS_OK;
  return FAIL(STATUS_REMOTE, "%s was interrupted", bootstrap_name(comm->bootstrap, comm->rank).text);
}

static enum status examine(struct comm *comm, int64_t stuck_ns) {
  if (stuck_ns >= WATCH_NS) TRY(check_interrupt(comm));
  struct watchdog *watch = &comm->stall;
  struct examination examination = {comm, .watches = stuck_ns >= WATCH_NS,
                                    .sends_queries = stuck_ns >= watch->next_peer_query_ns};
  if (examination.sends_queries) watch->next_peer_query_ns = stuck_ns + PEER_QUERY_INTERVAL_NS;
  engine_visit_blocked_reasons(&comm->engine, examine_blocked_reason, &examination);
  TRY(examination.status);
  watch->outruns += examination.is_outrun;
  if (examination.first.op == NULL) return STATUS_OK;
  publish(comm, &examination.first, stuck_ns, examination.sends_queries);

  if (examination.sends_queries || examination.peer_closed.op != NULL) TRY(peer_query_check_goodbyes(comm->bootstrap));
  if (examination.peer_closed.op != NULL) return explain_closed_peer(comm, examination.peer_closed.rank, stuck_ns);
  int64_t own_timeout_ns = atomic_load_explicit(&comm->timeouts.timeout_ns, memory_order_relaxed);
  bool is_by_setting = stuck_ns >= watch->timeout_ns;
  bool times_out = is_by_setting || (own_timeout_ns > 0 && stuck_ns >= own_timeout_ns);
  if (!times_out && (watch->has_warned || stuck_ns < watch->warning_ns)) return STATUS_OK;
  char text[MESSAGE_BYTES];
  describe_chain(comm, stuck_ns, text);
  if (error_slot_check(&comm->bootstrap->first_error) != STATUS_OK) return STATUS_OK;
  if (times_out) return FAIL(STATUS_TIMEOUT, "timed out%s: %s", is_by_setting ? " (TUTTI_TIMEOUT)" : "", text);
  NOTICE("%s", text);
  watch->has_warned = true;
  return STATUS_OK;
}

void watchdog_examine(void *context, int64_t stuck_ns) {
  struct comm *comm = context;
  struct watchdog *watch = &comm->stall;
  if (stuck_ns == 0) {
    if (watch->is_stuck) wait_chain_publish(comm->bootstrap, (struct wait_state){.awaited = -1});
    watch->is_stuck = false;
    return;
  }
  if (!watch->is_stuck)
    *watch = (struct watchdog){watch->warning_ns, watch->timeout_ns, .next_peer_query_ns = PEER_QUERY_INTERVAL_NS,
                               .is_stuck = true};
  if (error_slot_check(&comm->bootstrap->first_error) != STATUS_OK) return;
  enum status status = examine(comm, stuck_ns);
  if (status != STATUS_OK) bootstrap_fail(comm->bootstrap, status);
}
