#include "comm/stall.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "boot/inquiry.h"
#include "engine/wait.h"

// A rank that leaves because of a failure reports that first, and the report is worth waiting for: longer, if the
// control network has not yet seen the rank go.
#define DESERTION_PATIENCE_NS (10 * MILLISECOND_NS)
#define UNEXPLAINED_PATIENCE_NS (40 * MILLISECOND_NS)
#define WATCH_NS (20 * MILLISECOND_NS)
#define INQUIRY_INTERVAL_NS (200 * MILLISECOND_NS)
#define ANSWER_PATIENCE_NS (300 * MILLISECOND_NS)
enum { LONGEST_CHAIN = 8, OUTRUNS_TO_BE_SURE = 2 };

struct examination {
  struct comm *comm;
  struct obstacle first, deserted;  // `op` is NULL if there is none
  bool watches, inquires, is_outrun;
  enum status status;
};

static enum status compare_calls(struct examination *examination, const struct obstacle *obstacle) {
  struct comm *comm = examination->comm;
  struct answer answer;
  uint64_t number = obstacle->op->number;
  if (!inquiry_poll(comm->member, obstacle->rank, number, &answer) || answer.report.number != number) return STATUS_OK;
  struct report report = answer.report;
  if (report.is_known) return inquiry_compare(comm->member, obstacle->rank, number, report.signature);
  // The rank is too far ahead to remember the call. Had it made the same one, its data would be here or on the way.
  bool is_on_the_way = obstacle->is_remote && (answer.lanes_in_transit >> obstacle->lane & 1);
  if (report.latest <= number || is_on_the_way) return STATUS_OK;
  examination->is_outrun = true;
  if (comm->stall.outruns + 1 < OUTRUNS_TO_BE_SURE) return STATUS_OK;
  struct call_terms own = op_terms(obstacle->op);
  return FAIL(STATUS_USAGE,
              "ranks disagree on call %" PRIu64
              ": rank %d called %s, but rank %d made some other call and is now at call %" PRIu64,
              number, comm->rank, call_describe(&own).text, obstacle->rank, report.latest);
}

static bool examine_obstacle(void *context, const struct obstacle *obstacle) {
  struct examination *examination = context;
  if (examination->first.op == NULL) examination->first = *obstacle;
  if (obstacle->has_left) examination->deserted = *obstacle;
  // A TCP link sees a death by itself.
  if (examination->watches && !obstacle->is_remote) member_watch(examination->comm->member, obstacle->rank);
  if (examination->inquires && !obstacle->has_left && !collective_is_point_to_point(obstacle->op->collective)) {
    examination->status = compare_calls(examination, obstacle);
  }
  return examination->status == STATUS_OK;
}

static struct wait_state wait_state_of(const struct obstacle *obstacle) {
  return (struct wait_state){obstacle->rank, obstacle->op->collective, obstacle->op->number, obstacle->op->signature};
}

static bool await_report(struct comm *comm, int rank, struct answer *out) {
  inquiry_forget(comm->member);
  for (int64_t deadline = clock_now_ns() + ANSWER_PATIENCE_NS; clock_now_ns() < deadline; clock_sleep(MILLISECOND_NS)) {
    if (inquiry_poll(comm->member, rank, 0, out)) return true;
    if (fault_check(&comm->member->halted) != STATUS_OK) break;
  }
  return false;
}

#define APPEND(text, ...) snprintf((text) + strlen(text), MESSAGE_BYTES - strlen(text), __VA_ARGS__)

static void append_wait(struct comm *comm, const struct wait_state *waiting, char *text) {
  struct call_terms terms = signature_read(waiting->signature, waiting->number);
  terms.collective = waiting->collective;
  if (collective_is_point_to_point(terms.collective)) terms.root = waiting->awaited;
  APPEND(text, " in call %" PRIu64 ", %s, for %s", waiting->number, call_describe(&terms).text,
         member_name(comm->member, waiting->awaited).text);
}

// Follows who waits for whom, until someone does not or the chain closes.
static void describe_chain(struct comm *comm, struct wait_state waiting, int64_t stuck_ns, char text[MESSAGE_BYTES]) {
  int chain[LONGEST_CHAIN] = {comm->rank};
  snprintf(text, MESSAGE_BYTES, "rank %d has waited %.1f s", comm->rank, clock_seconds(stuck_ns));
  for (int length = 1;; length++) {
    append_wait(comm, &waiting, text);
    for (int i = 0; i < length; i++) {
      if (chain[i] != waiting.awaited) continue;
      APPEND(text,
             ": these ranks wait for each other in a cycle; put transfers that depend on each other in one group");
      return;
    }
    struct answer answer;
    if (length == LONGEST_CHAIN) return;
    chain[length] = waiting.awaited;
    if (!await_report(comm, waiting.awaited, &answer)) {
      APPEND(text, ", which does not answer: it is stopped, swamped or cut off");
      return;
    }
    if (answer.report.waiting.awaited < 0) {
      APPEND(text, ", which is not waiting on this communicator and has started %" PRIu64 " collectives",
             answer.report.latest);
      return;
    }
    APPEND(text, ", which waits");
    waiting = answer.report.waiting;
  }
}

static enum status explain_desertion(struct comm *comm, int rank, int64_t stuck_ns) {
  struct stall_watch *watch = &comm->stall;
  if (watch->deserted_since_ns == 0) watch->deserted_since_ns = stuck_ns;
  // A rank that has only revoked still answers, and tells of any failure of its own first.
  struct answer answer;
  if (inquiry_poll(comm->member, rank, 0, &answer) && answer.report.is_revoked)
    return FAIL(STATUS_REMOTE, "%s has aborted or revoked the communicator", member_name(comm->member, rank).text);
  int64_t patience_ns = member_knows_absence(comm->member, rank) ? DESERTION_PATIENCE_NS : UNEXPLAINED_PATIENCE_NS;
  return stuck_ns - watch->deserted_since_ns < patience_ns ? STATUS_OK : member_explain_absence(comm->member, rank);
}

// Only the caller's own thread asks, so the program's check cannot hold up other communicators.
static enum status check_interrupt(struct comm *comm) {
  const struct patience *patience = &comm->patience;
  if (comm_is_queued(comm) || comm->config.is_non_blocking || patience->is_interrupted == NULL) return STATUS_OK;
  if (!patience->is_interrupted(patience->context)) return STATUS_OK;
  return FAIL(STATUS_REMOTE, "%s was interrupted", member_name(comm->member, comm->rank).text);
}

static enum status examine(struct comm *comm, int64_t stuck_ns) {
  if (stuck_ns >= WATCH_NS) TRY(check_interrupt(comm));
  struct stall_watch *watch = &comm->stall;
  struct examination examination = {comm, .watches = stuck_ns >= WATCH_NS,
                                    .inquires = stuck_ns >= watch->next_inquiry_ns};
  if (examination.inquires) watch->next_inquiry_ns = stuck_ns + INQUIRY_INTERVAL_NS;
  engine_visit_obstacles(&comm->engine, examine_obstacle, &examination);
  TRY(examination.status);
  watch->outruns += examination.is_outrun;
  if (examination.first.op == NULL) return STATUS_OK;
  struct wait_state waiting = wait_state_of(&examination.first);
  inquiry_publish(comm->member, &waiting);

  if (examination.inquires || examination.deserted.op != NULL) TRY(inquiry_check_goodbyes(comm->member));
  if (examination.deserted.op != NULL) return explain_desertion(comm, examination.deserted.rank, stuck_ns);
  int64_t own_timeout_ns = atomic_load_explicit(&comm->patience.timeout_ns, memory_order_relaxed);
  bool is_by_setting = stuck_ns >= watch->timeout_ns;
  bool times_out = is_by_setting || (own_timeout_ns > 0 && stuck_ns >= own_timeout_ns);
  if (!times_out && (watch->has_warned || stuck_ns < watch->warning_ns)) return STATUS_OK;
  char text[MESSAGE_BYTES];
  describe_chain(comm, waiting, stuck_ns, text);
  if (fault_check(&comm->member->halted) != STATUS_OK) return STATUS_OK;
  if (times_out) return FAIL(STATUS_TIMEOUT, "timed out%s: %s", is_by_setting ? " (TUTTI_TIMEOUT)" : "", text);
  NOTICE("%s", text);
  watch->has_warned = true;
  return STATUS_OK;
}

void stall_examine(void *context, int64_t stuck_ns) {
  struct comm *comm = context;
  struct stall_watch *watch = &comm->stall;
  if (stuck_ns == 0) {
    if (watch->is_stuck) inquiry_publish(comm->member, &(struct wait_state){.awaited = -1});
    watch->is_stuck = false;
    return;
  }
  if (!watch->is_stuck)
    *watch = (struct stall_watch){watch->warning_ns, watch->timeout_ns, .next_inquiry_ns = INQUIRY_INTERVAL_NS,
                                  .is_stuck = true};
  if (fault_check(&comm->member->halted) != STATUS_OK) return;
  enum status status = examine(comm, stuck_ns);
  if (status != STATUS_OK) member_fail(comm->member, status);
}
