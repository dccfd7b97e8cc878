#include "exec/watchdog.h"

#include <inttypes.h>
#include <stdio.h>

#include "bootstrap/peer_query.h"
#include "bootstrap/wait_chain.h"
#include "exec/group.h"
#include "exec/state.h"

#define STUCK_NS (2 * MILLISECOND_NS)
#define WATCH_INTERVAL_NS (MILLISECOND_NS / 2)
// A rank that leaves because of a failure reports that first, and the report is worth waiting for: longer, if nothing
// shows that the rank has gone of its own accord.
#define CLOSED_GRACE_NS (10 * MILLISECOND_NS)
#define UNEXPLAINED_GRACE_NS SECOND_NS
#define CONNECT_NS (20 * MILLISECOND_NS)
#define QUERY_INTERVAL_NS (200 * MILLISECOND_NS)
#define ANSWER_TIMEOUT_NS (300 * MILLISECOND_NS)
enum { OUTRUNS_TO_BE_SURE = 2, MOST_PROBES = 5 };

// What one look at the stuck ops finds.
struct examination {
  struct executor *executor;
  int64_t now_ns;
  bool sends_queries, is_outrun;
  struct blocked_reason oldest, closed;  // `op` is NULL if there is none
  enum status status;
};

static enum status compare_calls(struct examination *examination, struct blocked_reason reason, int rank) {
  struct executor *executor = examination->executor;
  struct bootstrap *bootstrap = executor->setup.bootstrap;
  struct answer answer;
  uint64_t number = reason.op->number;
  if (!peer_query_poll(bootstrap, rank, number, &answer) || answer.report.number != number) return STATUS_OK;
  struct report report = answer.report;
  if (report.is_known) return peer_query_compare(bootstrap, rank, number, report.signature);
  // The rank is too far ahead to remember the call. Had it made the same one, its data would be here or on the way.
  if (report.latest <= number || (answer.lanes_in_transit >> reason.link->lane & 1)) return STATUS_OK;
  examination->is_outrun = true;
  if (executor->watchdog.outruns + 1 < OUTRUNS_TO_BE_SURE) return STATUS_OK;
  struct call_fields own = op_fields(reason.op);
  return FAIL(STATUS_USAGE,
              "ranks disagree on call %" PRIu64
              ": rank %d called %s, but rank %d made some other call and is now at call %" PRIu64,
              number, executor->rank, call_describe(&own).text, rank, report.latest);
}

static bool examine_link(void *context, struct blocked_reason reason) {
  struct examination *examination = context;
  int rank = link_awaited_rank(reason.link);
  int64_t stuck_ns = examination->now_ns - reason.op->moved_ns;
  if (examination->oldest.op == NULL || reason.op->moved_ns < examination->oldest.op->moved_ns)
    examination->oldest = reason;
  if (reason.peer_closed) examination->closed = reason;
  // A link that has a descriptor sees a death by itself.
  if (stuck_ns >= CONNECT_NS && reason.link->transport->poll_target == NULL)
    bootstrap_watch(examination->executor->setup.bootstrap, rank);
  if (examination->sends_queries && stuck_ns >= QUERY_INTERVAL_NS && !reason.peer_closed &&
      !collective_is_p2p(reason.op->plan->collective))
    examination->status = compare_calls(examination, reason, rank);
  return examination->status == STATUS_OK;
}

// Whether the communicator can start no call of another kind until the stuck one ends. A blocked caller holds it. Calls
// on CUDA streams run group after group, whatever the streams, so it is enough that the program has enqueued more.
static bool is_exclusive(const struct executor *executor, const struct op *stuck) {
  const struct task *own = CONTAINER_OF(stuck->call, struct task, call);
  bool is_queued = executor_is_queued(executor);
  if (is_queued ? own->cuda == NULL || executor->starting == NULL : executor->setup.is_non_blocking) return false;
  // A task that waits for another of its group starts when that one ends.
  if (executor->tasks > 0 && own->group->has_overlaps) return false;
  for (const struct task *task = executor->starting; task != NULL; task = task->next) {
    if (!is_queued || task->cuda == NULL || task->entry.ticket <= own->entry.ticket) return false;
  }
  for (const struct op *op = executor->engine.running; op != NULL; op = op->next) {
    if (op->plan->collective != stuck->plan->collective) return false;
  }
  return true;
}

static void publish(const struct examination *examination, int64_t polled_ns) {
  const struct executor *executor = examination->executor;
  const struct op *op = examination->oldest.op;
  struct link *link = examination->oldest.link;
  bool (*may_be_in_transit)(const struct link *, bool) = link->transport->may_be_in_transit;
  bool may_prove = examination->now_ns - op->moved_ns >= WAIT_CHAIN_PROOF_NS && is_exclusive(executor, op) &&
                   (may_be_in_transit == NULL || !may_be_in_transit(link, examination->oldest.is_sending));
  wait_chain_publish(executor->setup.bootstrap,
                     (struct wait_state){link_awaited_rank(link), op->plan->collective, op->number, op->signature,
                                         may_prove, executor->engine.running->next == NULL, polled_ns});
  if (may_prove && examination->sends_queries && op->plan->collective == COLLECTIVE_SEND)
    wait_chain_seek_deadlock(executor->setup.bootstrap);
}

static enum status explain_closed_peer(struct executor *executor, int rank, int64_t now_ns) {
  struct watchdog *watchdog = &executor->watchdog;
  struct bootstrap *bootstrap = executor->setup.bootstrap;
  if (watchdog->closed_since_ns == 0) watchdog->closed_since_ns = now_ns;
  // A rank that has only revoked still answers, and tells of any failure of its own first.
  struct answer answer;
  if (peer_query_poll(bootstrap, rank, 0, &answer) && answer.report.is_revoked) {
    return FAIL_RANK(STATUS_REMOTE, rank, "%s has aborted or revoked the communicator",
                     bootstrap_name(bootstrap, rank).text);
  }
  int64_t grace_ns = bootstrap_is_absence_explained(bootstrap, rank) ? CLOSED_GRACE_NS : UNEXPLAINED_GRACE_NS;
  return now_ns - watchdog->closed_since_ns < grace_ns ? STATUS_OK : bootstrap_explain_absence(bootstrap, rank);
}

// Follows who waits for whom. Returns true, with the text, once someone does not, the chain closes, or answers stop.
static bool describe_chain(struct executor *executor, int64_t now_ns, char text[MESSAGE_BYTES]) {
  struct watchdog *watchdog = &executor->watchdog;
  char chain[MESSAGE_BYTES];
  if (watchdog->answer_deadline_ns == 0) {
    wait_chain_start(executor->setup.bootstrap);
    watchdog->chain_length = 0;
    watchdog->probes++;
  }
  enum chain_state state = wait_chain_read(executor->setup.bootstrap, chain);
  if (strlen(chain) > watchdog->chain_length) watchdog->answer_deadline_ns = now_ns + ANSWER_TIMEOUT_NS;
  watchdog->chain_length = strlen(chain);
  if (state != CHAIN_COMPLETE && now_ns < watchdog->answer_deadline_ns) return false;
  watchdog->answer_deadline_ns = 0;
  // Far down a chain, a rank learns only from one probe to the next that the rank it waits for does not answer.
  if (state == CHAIN_CUT_SHORT && watchdog->probes < MOST_PROBES) return false;
  watchdog->probes = 0;
  snprintf(text, MESSAGE_BYTES, "rank %d has waited %.1f s%s%s", executor->rank,
           clock_seconds(now_ns - watchdog->stuck->moved_ns), chain,
           state != CHAIN_UNANSWERED ? "" : ", which does not answer: it is stopped, swamped or cut off");
  return true;
}

static enum status check_time_limits(struct executor *executor, int64_t now_ns) {
  const struct watchdog *watchdog = &executor->watchdog;
  int64_t stuck_ns = now_ns - watchdog->stuck->moved_ns;
  // Only the caller's own thread asks, so the program's check cannot hold up other communicators.
  if (stuck_ns >= CONNECT_NS && watchdog->is_interrupted != NULL && !executor_is_queued(executor) &&
      !executor->setup.is_non_blocking && watchdog->is_interrupted(watchdog->context)) {
    return FAIL_RANK(STATUS_REMOTE, executor->rank, "%s was interrupted",
                     bootstrap_name(executor->setup.bootstrap, executor->rank).text);
  }
  int64_t own_timeout_ns = atomic_load_explicit(&watchdog->own_timeout_ns, memory_order_relaxed);
  bool is_by_setting = stuck_ns >= executor->setup.timeout_ns;
  bool times_out = is_by_setting || (own_timeout_ns > 0 && stuck_ns >= own_timeout_ns);
  char text[MESSAGE_BYTES];
  if (!times_out && (watchdog->stuck->has_warned || stuck_ns < executor->setup.warning_ns)) return STATUS_OK;
  if (!describe_chain(executor, now_ns, text)) return STATUS_OK;
  if (times_out) return FAIL(STATUS_TIMEOUT, "timed out%s: %s", is_by_setting ? " (TUTTI_TIMEOUT)" : "", text);
  NOTICE("%s", text);
  // One warning speaks for all the ops that have waited about as long.
  for (struct op *op = executor->engine.running; op != NULL; op = op->next)
    op->has_warned |= now_ns - op->moved_ns >= executor->setup.warning_ns / 2;
  return STATUS_OK;
}

static enum status examine(struct executor *executor, int64_t now_ns, int64_t polled_ns) {
  struct watchdog *watchdog = &executor->watchdog;
  struct examination examination = {executor, now_ns, .sends_queries = now_ns >= watchdog->next_query_ns};
  for (struct op *op = executor->engine.running; op != NULL; op = op->next) {
    if (op->has_moved) {
      op->moved_ns = now_ns;
      op->has_moved = op->has_warned = false;
    }
    if (now_ns - op->moved_ns >= STUCK_NS && !op_visit_blocked_reasons(op, examine_link, &examination))
      return examination.status;
  }
  if (examination.closed.op == NULL) watchdog->closed_since_ns = 0;
  if (examination.oldest.op != watchdog->stuck) watchdog_clear(executor);
  if ((watchdog->stuck = examination.oldest.op) == NULL) return STATUS_OK;
  examination.sends_queries &= now_ns - watchdog->stuck->moved_ns >= QUERY_INTERVAL_NS;
  if (examination.sends_queries) watchdog->next_query_ns = now_ns + QUERY_INTERVAL_NS;
  watchdog->outruns += examination.is_outrun;
  publish(&examination, polled_ns);
  if (examination.sends_queries || examination.closed.op != NULL)
    TRY(peer_query_check_goodbyes(executor->setup.bootstrap));
  if (examination.closed.op != NULL)
    return explain_closed_peer(executor, link_awaited_rank(examination.closed.link), now_ns);
  return check_time_limits(executor, now_ns);
}

__attribute__((noinline)) void watchdog_watch(struct executor *executor) {
  struct watchdog *watchdog = &executor->watchdog;
  int64_t now_ns = clock_now_ns(), polled_ns = watchdog->watched_ns;
  if ((now_ns - polled_ns < WATCH_INTERVAL_NS && watchdog->answer_deadline_ns == 0) ||
      error_slot_has(&executor->setup.bootstrap->first_error, STOP_ANY))
    return;
  watchdog->watched_ns = now_ns;
  enum status status = examine(executor, now_ns, polled_ns);
  if (status != STATUS_OK) bootstrap_fail(executor->setup.bootstrap, status);
}

__attribute__((noinline)) void watchdog_clear(struct executor *executor) {
  struct watchdog *watchdog = &executor->watchdog;
  if (watchdog->stuck == NULL) return;
  wait_chain_publish(executor->setup.bootstrap, (struct wait_state){.awaited = -1});
  watchdog->stuck = NULL;
  watchdog->answer_deadline_ns = 0;
  watchdog->outruns = watchdog->probes = 0;
}
