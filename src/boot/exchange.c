#include "boot/exchange.h"

#include <stdlib.h>

#include "base/clock.h"
#include "boot/connection.h"

// `heir`, unless it is -1, is a rank that cannot finish without this mail, so that its leaving is a failure too.
static enum status receive(struct member *member, int sender, int heir, void *out, size_t bytes) {
  for (;;) {
    for (struct mail **at = &member->mail, *mail; (mail = *at) != NULL; at = &mail->next) {
      if (mail->sender != sender) continue;
      bool fits = mail->bytes == bytes;
      if (fits) memcpy(out, mail->data, bytes);
      *at = mail->next;
      free(mail);
      return fits ? STATUS_OK
                  : FAIL(STATUS_USAGE, "rank %d and rank %d are setting up different communicators", member->rank,
                         sender);
    }
    // Dialling the sender is how its death is noticed.
    if (sender >= 0) TRY(member_reach(member, sender, PURPOSE_CONTROL, &(struct connection *){NULL}));
    if (heir >= 0) TRY(member_reach(member, heir, PURPOSE_CONTROL, &(struct connection *){NULL}));
    TRY(member_await(member, heir >= 0 && member->peers[heir].absence != PRESENT ? heir : sender));
  }
}

enum status exchange_receive(struct member *member, int sender, void *out, size_t bytes) {
  return receive(member, sender, -1, out, bytes);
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
  for (int child = rank + 1; child < end; child = tree_end(child, ranks)) {
    TRY(receive(member, child, rank > 0 ? tree_parent(rank) : -1, all + (size_t)child * bytes,
                (size_t)(tree_end(child, ranks) - child) * bytes));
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
