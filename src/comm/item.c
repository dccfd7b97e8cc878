#include "comm/item.h"

static struct item *find_other_half(struct item *item, const struct item *end) {
  for (struct item *other = item + 1; other < end; other++) {
    if (!other->is_absorbed && other->comm == item->comm && call_is_to_self(&other->call, item->comm->rank) &&
        other->call.collective != item->call.collective)
      return other;
  }
  return NULL;
}

static enum status check_halves(int rank, const struct call *send, const struct call *receive) {
  if (send->count != receive->count || send->type != receive->type) {
    return FAIL(STATUS_USAGE, "rank %d sends itself %zu of %s but receives %zu of %s", rank, send->count,
                datatype_traits[send->type].name, receive->count, datatype_traits[receive->type].name);
  }
  if (send->stream != receive->stream &&
      (send->ordering != ORDERED_BY_CALLER || receive->ordering != ORDERED_BY_CALLER))
    return FAIL(STATUS_USAGE, "rank %d sends to itself and receives that on different streams; use one", rank);
  uintptr_t from = (uintptr_t)send->input, to = (uintptr_t)receive->output;
  size_t distance = from > to ? from - to : to - from;
  if (distance == 0 || distance >= send->count * datatype_traits[send->type].bytes) return STATUS_OK;
  return FAIL(STATUS_ARGUMENT, "sendbuff %p and recvbuff %p overlap without being in place", send->input,
              receive->output);
}

static enum status absorb_other_half(struct item *item, const struct item *end) {
  struct item *other = find_other_half(item, end);
  if (other == NULL) {
    return FAIL(STATUS_USAGE, "rank %d has a %s with itself as the peer, whose other half must be in the same group",
                item->comm->rank, collective_traits[item->call.collective].name);
  }
  bool sends_first = item->call.collective == COLLECTIVE_SEND;
  struct call send = sends_first ? item->call : other->call, receive = sends_first ? other->call : item->call;
  TRY(check_halves(item->comm->rank, &send, &receive));
  item->call = receive;
  item->call.input = send.input;
  item->call.placement.input = send.placement.input;
  if (send.ordering > receive.ordering) item->call.ordering = send.ordering;
  other->is_absorbed = true;
  return STATUS_OK;
}

enum status items_pair_own_transfers(struct item *items, size_t *count) {
  struct item *end = items + *count, *kept = items;
  for (struct item *item = items; item < end; item++) item->is_absorbed = false;
  for (struct item *item = items; item < end; item++) {
    if (item->is_absorbed) continue;
    if (call_is_to_self(&item->call, item->comm->rank)) TRY(absorb_other_half(item, end));
    kept->call = item->call;
    kept++->comm = item->comm;
  }
  *count = (size_t)(kept - items);
  return STATUS_OK;
}
