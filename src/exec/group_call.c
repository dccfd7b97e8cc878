#include "exec/group_call.h"

static struct group_call *find_other_half(struct group_call *group_call, const struct group_call *end) {
  for (struct group_call *other = group_call + 1; other < end; other++) {
    if (!other->is_absorbed && other->comm == group_call->comm &&
        call_is_to_self(&other->call, group_call->comm->rank) && other->call.collective != group_call->call.collective)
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

static enum status absorb_other_half(struct group_call *group_call, const struct group_call *end) {
  struct group_call *other = find_other_half(group_call, end);
  if (other == NULL) {
    return FAIL(STATUS_USAGE, "rank %d has a %s with itself as the peer, whose other half must be in the same group",
                group_call->comm->rank, collective_traits[group_call->call.collective].name);
  }
  bool sends_first = group_call->call.collective == COLLECTIVE_SEND;
  struct call send = sends_first ? group_call->call : other->call,
              receive = sends_first ? other->call : group_call->call;
  TRY(check_halves(group_call->comm->rank, &send, &receive));
  group_call->call = receive;
  group_call->call.input = send.input;
  group_call->call.placement.input = send.placement.input;
  if (send.ordering > receive.ordering) group_call->call.ordering = send.ordering;
  other->is_absorbed = true;
  return STATUS_OK;
}

enum status group_calls_pair_self_p2p(struct group_call *group_calls, size_t *count) {
  struct group_call *end = group_calls + *count, *kept = group_calls;
  for (struct group_call *group_call = group_calls; group_call < end; group_call++) group_call->is_absorbed = false;
  for (struct group_call *group_call = group_calls; group_call < end; group_call++) {
    if (group_call->is_absorbed) continue;
    if (call_is_to_self(&group_call->call, group_call->comm->rank)) TRY(absorb_other_half(group_call, end));
    kept->call = group_call->call;
    kept++->comm = group_call->comm;
  }
  *count = (size_t)(kept - group_calls);
  return STATUS_OK;
}
