#include "comm/stall.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/socket.h"
#include "boot/inquiry.h"
#include "boot/wait_chain.h"
#include "comm/progress.h"
#include "engine/wait.h"

// A rank that leaves because of a failure reports that first, and the report is worth waiting for: longer, if the
// control network has not yet seen the rank go.
#define DESERTION_PATIENCE_NS (10 * MILLISECOND_NS)
#define UNEXPLAINED_PATIENCE_NS (40 * MILLISECOND_NS)
#define WATCH_NS (20 * MILLISECOND_NS)
#define INQUIRY_INTERVAL_NS (200 * MILLISECOND_NS)
#define ANSWER_PATIENCE_NS (300 * MILLISECOND_NS)
enum { OUTRUNS_TO_BE_SURE = 2 };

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

// A TCP peer's data may be on its way, and a send may be waiting for the network and not for the peer.
static bool awaits_peer_alone(const struct obstacle *obstacle) {
  return !obstacle->is_remote || (obstacle->events == POLLOUT && socket_awaits_reader(obstacle->fd));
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

static void publish(struct comm *comm, const struct obstacle *obstacle, int64_t stuck_ns, bool inquires) {
  const struct op *op = obstacle->op;
  bool may_prove = stuck_ns >= WAIT_CHAIN_PROOF_NS && is_exclusive(comm, op) && awaits_peer_alone(obstacle);
  wait_chain_publish(comm->member,
                     (struct wait_state){obstacle->rank, op->collective, op->number, op->signature, may_prove,
                                         comm->engine.running->next == NULL, comm->stall.examined_ns});
  comm->stall.examined_ns = clock_now_ns();
  if (may_prove && inquires && op->collective == COLLECTIVE_SEND) wait_chain_seek_deadlock(comm->member);
}

// Follows who waits for whom, until someone does not or the chain closes.
static void describe_chain(struct comm *comm, int64_t stuck_ns, char text[MESSAGE_BYTES]) {
  char chain[MESSAGE_BYTES];
  enum chain_state state;
  wait_chain_start(comm->member);
  int64_t deadline_ns = 0;
  for (size_t known = 0; (state = wait_chain_read(comm->member, chain)) != CHAIN_COMPLETE;
       clock_sleep(MILLISECOND_NS)) {
    if (strlen(chain) > known) deadline_ns = clock_now_ns() + ANSWER_PATIENCE_NS;
    known = strlen(chain);
    if (clock_now_ns() >= deadline_ns || fault_check(&comm->member->halted) != STATUS_OK) break;
  }
  snprintf(text, MESSAGE_BYTES, "rank %d has waited %.1f s%s%s", comm->rank, clock_seconds(stuck_ns), chain,
           state != CHAIN_UNANSWERED ? "" : ", which does not answer: it is stopped, swamped or cut off");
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
  publish(comm, &examination.first, stuck_ns, examination.inquires);

  if (examination.inquires || examination.deserted.op != NULL) TRY(inquiry_check_goodbyes(comm->member));
  if (examination.deserted.op != NULL) return explain_desertion(comm, examination.deserted.rank, stuck_ns);
  int64_t own_timeout_ns = atomic_load_explicit(&comm->patience.timeout_ns, memory_order_relaxed);
  bool is_by_setting = stuck_ns >= watch->timeout_ns;
  bool times_out = is_by_setting || (own_timeout_ns > 0 && stuck_ns >= own_timeout_ns);
  if (!times_out && (watch->has_warned || stuck_ns < watch->warning_ns)) return STATUS_OK;
  char text[MESSAGE_BYTES];
  describe_chain(comm, stuck_ns, text);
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
    if (watch->is_stuck) wait_chain_publish(comm->member, (struct wait_state){.awaited = -1});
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
