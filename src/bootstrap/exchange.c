#include "bootstrap/exchange.h"

#include <stdlib.h>

#include "base/clock.h"
#include "bootstrap/connection.h"

static struct inbox_message **find_in_inbox(struct bootstrap *bootstrap, int sender) {
  struct inbox_message **at = &bootstrap->inbox;
  while (*at != NULL && (*at)->sender != sender) at = &(*at)->next;
  return at;
}

// Dialling a rank is how its death, or its failure before it could tell anyone, is noticed.
static enum status keep_in_touch(struct bootstrap *bootstrap, int rank) {
  if (bootstrap->peers[rank].absence != PRESENT) return bootstrap_await(bootstrap, rank);
  return bootstrap_contact(bootstrap, rank);
}

enum status exchange_receive(struct bootstrap *bootstrap, int sender, void *out, size_t bytes) {
  struct inbox_message **at, *message;
  while ((message = *(at = find_in_inbox(bootstrap, sender))) == NULL) {
    if (sender >= 0) TRY(keep_in_touch(bootstrap, sender));
    TRY(bootstrap_await(bootstrap, sender));
  }
  bool fits = message->bytes == bytes;
  if (fits) memcpy(out, message->data, bytes);
  *at = message->next;
  free(message);
  return fits ? STATUS_OK
              : FAIL_RANK(STATUS_USAGE, sender, "rank %d and rank %d are setting up different communicators",
                          bootstrap->rank, sender);
}

// Watches the parent and all children at once, so that a late one does not hide the failure of another.
static enum status await_children(struct bootstrap *bootstrap) {
  int rank = bootstrap->rank, end = tree_end(rank, bootstrap->ranks);
  for (;;) {
    int awaited = -1;
    for (int child = rank + 1; child < end; child = tree_end(child, bootstrap->ranks)) {
      if (*find_in_inbox(bootstrap, child) != NULL) continue;
      TRY(keep_in_touch(bootstrap, child));
      if (awaited < 0) awaited = child;
    }
    if (awaited < 0) return STATUS_OK;
    if (rank > 0) TRY(keep_in_touch(bootstrap, tree_parent(rank)));
    TRY(bootstrap_await(bootstrap, awaited));
  }
}

// Returns once the kernel has the data, since the caller may leave at once.
static enum status send_data(struct bootstrap *bootstrap, int peer, const void *data, size_t bytes) {
  struct connection *connection;
  TRY(bootstrap_reach(bootstrap, peer, PURPOSE_CONTROL, &connection));
  if (connection != NULL) TRY(connection_send(connection, MESSAGE_DATA, data, bytes));
  while (connection == NULL || connection->queued > 0) {
    if (connection != NULL && connection->phase == OPEN && clock_now_ns() < bootstrap->deadline_ns) {
      TRY(error_slot_check(&bootstrap->first_error, STOP_ERROR));
      service_await(&bootstrap->changed, clock_now_ns() + MILLISECOND_NS);  // flushing is not announced
    } else {
      TRY(bootstrap_await(bootstrap, peer));
    }
    connection = bootstrap_connection(bootstrap, peer, PURPOSE_CONTROL);
    // The peer may have taken the data, finished and left. If it has not, the next wait for it fails.
    if (connection == NULL && bootstrap->peers[peer].absence != PRESENT) break;
  }
  return STATUS_OK;
}

static enum status gather_and_spread(struct bootstrap *bootstrap, char *all, size_t bytes) {
  int rank = bootstrap->rank, ranks = bootstrap->ranks, end = tree_end(rank, ranks);
  TRY(await_children(bootstrap));
  for (int child = rank + 1; child < end; child = tree_end(child, ranks)) {
    TRY(exchange_receive(bootstrap, child, all + (size_t)child * bytes,
                         (size_t)(tree_end(child, ranks) - child) * bytes));
  }
  if (rank > 0) {
    TRY(send_data(bootstrap, tree_parent(rank), all + (size_t)rank * bytes, (size_t)(end - rank) * bytes));
    TRY(exchange_receive(bootstrap, tree_parent(rank), all, (size_t)ranks * bytes));
  }
  // The largest subtree goes first.
  for (int distance = end - rank > 1 ? 1 << floor_log2(end - rank - 1) : 0; distance > 0; distance /= 2) {
    TRY(send_data(bootstrap, rank + distance, all, (size_t)ranks * bytes));
  }
  return STATUS_OK;
}

enum status exchange_all(struct bootstrap *bootstrap, void *all, size_t bytes) {
  service_lock();
  enum status status = gather_and_spread(bootstrap, all, bytes);
  service_unlock();
  return status;
}
