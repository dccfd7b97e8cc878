#include "boot/exchange.h"

#include <stdlib.h>

#include "base/clock.h"
#include "boot/connection.h"

static struct mail **find_mail(struct member *member, int sender) {
  struct mail **at = &member->mail;
  while (*at != NULL && (*at)->sender != sender) at = &(*at)->next;
  return at;
}

// Dialling a rank is how its death, or its failure before it could tell anyone, is noticed.
static enum status keep_in_touch(struct member *member, int rank) {
  if (member->peers[rank].absence != PRESENT) return member_await(member, rank);
  return member_reach(member, rank, PURPOSE_CONTROL, &(struct connection *){NULL});
}

enum status exchange_receive(struct member *member, int sender, void *out, size_t bytes) {
  struct mail **at, *mail;
  while ((mail = *(at = find_mail(member, sender))) == NULL) {
    if (sender >= 0) TRY(keep_in_touch(member, sender));
    TRY(member_await(member, sender));
  }
  bool fits = mail->bytes == bytes;
  if (fits) memcpy(out, mail->data, bytes);
  *at = mail->next;
  free(mail);
  return fits ? STATUS_OK
              : FAIL(STATUS_USAGE, "rank %d and rank %d are setting up different communicators", member->rank, sender);
}

// Watches the parent and all children at once, so that a late one does not hide the failure of another.
static enum status await_children(struct member *member) {
  int rank = member->rank, end = tree_end(rank, member->ranks);
  for (;;) {
    int awaited = -1;
    for (int child = rank + 1; child < end; child = tree_end(child, member->ranks)) {
      if (*find_mail(member, child) != NULL) continue;
      TRY(keep_in_touch(member, child));
      if (awaited < 0) awaited = child;
    }
    if (awaited < 0) return STATUS_OK;
    if (rank > 0) TRY(keep_in_touch(member, tree_parent(rank)));
    TRY(member_await(member, awaited));
  }
}

// Returns once the kernel has the mail, since the caller may leave at once.
static enum status send_mail(struct member *member, int peer, const void *data, size_t bytes) {
  struct connection *connection;
  TRY(member_reach(member, peer, PURPOSE_CONTROL, &connection));
  if (connection != NULL) TRY(connection_send(connection, MESSAGE_MAIL, data, bytes));
  while (connection == NULL || connection->queued > 0) {
    if (connection != NULL && connection->phase == OPEN && clock_now_ns() < member->deadline_ns) {
      TRY(fault_check(&member->broken));
      service_await(&member->changed, clock_now_ns() + MILLISECOND_NS);  // flushing is not announced
    } else {
      TRY(member_await(member, peer));
    }
    connection = member_connection(member, peer, PURPOSE_CONTROL);
    // The peer may have taken the mail, finished and left. If it has not, the next wait for it fails.
    if (connection == NULL && member->peers[peer].absence != PRESENT) break;
  }
  return STATUS_OK;
}

static enum status gather_and_spread(struct member *member, char *all, size_t bytes) {
  int rank = member->rank, ranks = member->ranks, end = tree_end(rank, ranks);
  TRY(await_children(member));
  for (int child = rank + 1; child < end; child = tree_end(child, ranks)) {
    TRY(exchange_receive(member, child, all + (size_t)child * bytes, (size_t)(tree_end(child, ranks) - child) * bytes));
  }
  if (rank > 0) {
    TRY(send_mail(member, tree_parent(rank), all + (size_t)rank * bytes, (size_t)(end - rank) * bytes));
    TRY(exchange_receive(member, tree_parent(rank), all, (size_t)ranks * bytes));
  }
  // The largest subtree goes first.
  for (int distance = end - rank > 1 ? 1 << floor_log2(end - rank - 1) : 0; distance > 0; distance /= 2) {
    TRY(send_mail(member, rank + distance, all, (size_t)ranks * bytes));
  }
  return STATUS_OK;
}

enum status exchange_all(struct member *member, void *all, size_t bytes) {
  service_lock();
  enum status status = gather_and_spread(member, all, bytes);
  service_unlock();
  return status;
}
