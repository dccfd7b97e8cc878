#include "boot/inquiry.h"

#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "boot/connection.h"

// NULL if memory has run out, which only costs a diagnosis.
static struct testimony *testimony_of(struct member *member, int rank) {
  struct testimony *testimony = member->testimonies;
  while (testimony != NULL && testimony->rank != rank) testimony = testimony->next;
  if (testimony == NULL && (testimony = malloc(sizeof *testimony)) != NULL) {
    *testimony = (struct testimony){.next = member->testimonies, .rank = rank};
    member->testimonies = testimony;
  }
  return testimony;
}

bool inquiry_poll(struct member *member, int rank, uint64_t number, struct answer *out) {
  service_lock();
  struct testimony *testimony = testimony_of(member, rank);
  struct connection *connection = NULL;
  bool is_answered = testimony != NULL && testimony->is_answered;
  if (is_answered) {
    *out = testimony->answer;
    testimony->is_answered = false;
  }
  // One question at a time, or they would pile up at a stopped rank.
  if (testimony != NULL && !testimony->is_asked &&
      member_reach(member, rank, PURPOSE_CONTROL, &connection) == STATUS_OK && connection != NULL) {
    testimony->is_asked = connection_send(connection, MESSAGE_INQUIRY, &number, sizeof number) == STATUS_OK;
  }
  service_unlock();
  return is_answered;
}

static uint64_t lanes_in_transit(const struct member *member, int peer) {
  uint64_t lanes = 0;
  for (int lane = 0; lane < LANES; lane++) {
    const struct connection *connection = member_connection(member, peer, (enum purpose)lane);
    int unacknowledged = 0;
    if (connection != NULL && connection->phase >= OPEN) ioctl(connection->watcher.fd, SIOCOUTQ, &unacknowledged);
    lanes |= (uint64_t)(unacknowledged > 0) << lane;
  }
  return lanes;
}

bool inquiry_answer(struct member *member, struct connection *connection, const void *data, size_t bytes) {
  struct report report = {.latest = journal_latest(&member->journal), .is_revoked = member->is_revoked};
  if (bytes != sizeof report.number) return false;
  memcpy(&report.number, data, bytes);
  report.is_known = journal_find(&member->journal, report.number, &report.signature);
  struct answer answer = {report, lanes_in_transit(member, connection->dial.peer)};
  enum status status = connection_send(connection, MESSAGE_REPORT, &answer, sizeof answer);
  if (status != STATUS_OK) member_fail_locked(member, status);
  return true;
}

bool inquiry_take_report(struct member *member, int rank, const void *data, size_t bytes) {
  struct answer answer;
  if (bytes != sizeof answer) return false;
  memcpy(&answer, data, bytes);
  struct testimony *testimony = testimony_of(member, rank);
  if (testimony == NULL) return true;
  testimony->answer = answer;
  testimony->is_asked = false;
  testimony->is_answered = true;
  return true;
}

enum status inquiry_compare(const struct member *member, int rank, uint64_t number, struct signature signature) {
  struct signature own;
  if (!journal_find(&member->journal, number, &own) || signature_equal(own, signature)) return STATUS_OK;
  struct call_terms terms = signature_read(own, number);
  describe_disagreement(member->rank, &terms, rank, signature);
  return STATUS_USAGE;
}

static enum status check_goodbye(const struct member *member, int rank, const struct goodbye *goodbye) {
  for (uint64_t back = min_size(goodbye->latest, GOODBYE_CALLS); back-- > 0;) {
    TRY(inquiry_compare(member, rank, goodbye->latest - back, goodbye->calls[back]));
  }
  return STATUS_OK;
}

void inquiry_take_goodbye(struct member *member, int rank, const struct goodbye *goodbye) {
  struct testimony *testimony = testimony_of(member, rank);
  if (testimony != NULL) testimony->goodbye = *goodbye;
  // Those who wait for the rank may not be its neighbours, and would only see that it has left.
  enum status status = check_goodbye(member, rank, goodbye);
  if (status != STATUS_OK) member_fail_locked(member, status);
}

enum status inquiry_check_goodbyes(struct member *member) {
  enum status status = STATUS_OK;
  service_lock();
  for (const struct testimony *one = member->testimonies; one != NULL && status == STATUS_OK; one = one->next) {
    status = check_goodbye(member, one->rank, &one->goodbye);
  }
  service_unlock();
  return status;
}
