#include "cli/trace/recording.h"

#include <stdlib.h>
#include <string.h>

#include "cli/memory.h"
#include "cli/names.h"
#include "cli/order.h"

void recording_add(struct recording *recording, const struct call_kind *kind, struct stored_call call) {
  call.kind = bytes_intern(kind, sizeof *kind);
  recording->calls = make_room(recording->calls, recording->count, sizeof call);
  recording->calls[recording->count++] = call;
}

static bool is_pairwise(const char *name) { return strncmp(name, "Send", 4) == 0 || strcmp(name, "Recv") == 0; }

// A framework builds some collectives from others, and the kernel shows what ran. But all that are made of sends and
// receives have one kernel, which older releases of RCCL launch for everything.
static const char *collective_of(const struct call_kind *kind) {
  const char *launched = kind->kernel.collective;
  return kind->collective != NULL && (launched == NULL || is_pairwise(launched)) ? kind->collective : launched;
}

bool stored_call_is_transfer(const struct stored_call *call) {
  const char *collective = collective_of(call->kind);
  return collective != NULL && is_pairwise(collective);
}

// Without a communicator, a process's transfers are set apart, so that its collectives can be matched with others'.
static int compare_traces(const struct stored_call *first, const struct stored_call *second) {
  const struct call_kind *a = first->kind, *b = second->kind;
  if (a == b) return 0;
  ORDER_BY(a->comm, b->comm);
  ORDER_BY(a->rank, b->rank);
  ORDER_BY(a->pid, b->pid);
  ORDER_BY(a->device, b->device);
  if (a->comm == 0) ORDER_BY(stored_call_is_transfer(first), stored_call_is_transfer(second));
  return 0;
}

static int compare_calls(const void *left, const void *right) {
  const struct stored_call *a = left, *b = right;
  int order = compare_traces(a, b);
  if (order != 0) return order;
  if (a->kind->is_numbered && b->kind->is_numbered) ORDER_BY(a->number, b->number);
  ORDER_BY(a->start_ns, b->start_ns);
  return 0;
}

void recording_finish(struct recording *recording) {
  struct stored_call *calls = recording->calls;
  if (recording->count > 0) qsort(calls, recording->count, sizeof *calls, compare_calls);
  size_t kept = 0;
  uint64_t number = 0;
  for (size_t i = 0; i < recording->count; i++) {
    struct stored_call call = calls[i];
    bool is_first = kept == 0 || compare_traces(&calls[kept - 1], &call) != 0;
    if (is_first) number = 0;
    if (!call.kind->is_numbered) call.number = number += !stored_call_is_transfer(&call);
    // A tool that dumps its latest call at intervals may dump one twice.
    if (is_first || !call.kind->is_numbered || call.number != calls[kept - 1].number || stored_call_is_transfer(&call))
      calls[kept++] = call;
  }
  recording->count = kept;
}

bool recording_next_trace(struct recording *recording, size_t *at, struct trace_heading *heading,
                          struct recorded_trace *out) {
  if (*at == recording->count) return false;
  struct stored_call *first = &recording->calls[*at];
  const struct call_kind *kind = first->kind;
  *heading = recording->heading;
  heading->opened_ns = first->start_ns;
  for (; *at < recording->count && compare_traces(first, &recording->calls[*at]) == 0; ++*at) {
    if (recording->calls[*at].start_ns < heading->opened_ns) heading->opened_ns = recording->calls[*at].start_ns;
  }
  *out = (struct recorded_trace){first, recording->calls + *at, recording->is_amd};
  heading->is_foreign = true;
  heading->opened_unix_ns += heading->opened_ns;
  heading->comm = kind->comm;
  heading->comm_name = kind->comm_name != NULL ? kind->comm_name : "";
  heading->rank = kind->rank >= 0 ? kind->rank : heading->global_rank;
  heading->ranks = kind->ranks;
  heading->nodes = kind->nodes;
  heading->stride = kind->stride;
  heading->device = kind->device;
  if (kind->host != NULL) heading->host = kind->host;
  if (kind->pid != 0) heading->pid = kind->pid;
  return true;
}

bool recorded_trace_next(struct recorded_trace *trace, struct traced_call *out) {
  static const char *unknown;
  if (unknown == NULL) unknown = text_intern("unknown");
  if (trace->next == trace->end) return false;
  const struct stored_call *call = trace->next++;
  const struct call_kind *kind = call->kind;
  const char *collective = collective_of(kind);
  if (collective == NULL || (trace->is_amd && kind->collective == NULL && is_pairwise(collective)))
    collective = unknown;
  uint64_t bytes = call->bytes != NO_SIZE ? call->bytes : 0;
  *out = (struct traced_call){collective,
                              collective,
                              unknown,
                              unknown,
                              unknown,
                              unknown,
                              bytes,
                              call->number,
                              .root = -1,
                              .tid = 1,
                              .is_transfer = stored_call_is_transfer(call),
                              .is_untimed = kind->is_untimed,
                              .lacks_size = call->bytes == NO_SIZE,
                              .status = TRACE_DONE,
                              .start_ns = call->start_ns,
                              .duration_ns = call->duration_ns};
  if (trace->is_amd) return true;
  const char *protocol = kernel_protocol(&kind->kernel, bytes);
  out->channels = kind->kernel.blocks;
  out->is_inferred = protocol != NULL;
  if (protocol != NULL) out->protocol = text_intern(protocol);
  if (kind->kernel.algorithm != NULL) out->algorithm = kind->kernel.algorithm;
  if (kind->kernel.algorithm == NULL && protocol != NULL) out->algorithm = text_intern("RING");
  return true;
}
