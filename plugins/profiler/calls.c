#include "plugins/profiler/calls.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "plugin/profiler.h"

enum {
  MOST_OPEN = 8192,
  // NCCL announces CollNet calls with 0 channels. Such a call counts as over once one this much newer is under way.
  SETTLING_CALLS = 64,
  MOST_NAMES = 64,
  NAME_BYTES = 32,
};

static const char unknown[] = "unknown";

struct open_call {
  uint64_t serial, ticket;  // the serial is 0 once the call is over
  int announced, started, timed, stopped;
  bool is_transfer;
  struct trace_outcome outcome;
};

struct calls {
  struct trace *trace;  // owned
  int rank, ranks;
  uint64_t serial, collectives;
  uint64_t *transfers;  // owned; sends, then receives, by peer
  bool has_offset;
  uint64_t offset_ns;  // from the channels' clock to this host's, as seen at the first channel
  int name_count;
  char names[MOST_NAMES][NAME_BYTES];
  struct open_call open[MOST_OPEN];
};

struct calls *calls_open(const struct trace_owner *owner, uint64_t serial) {
  struct calls *calls = calloc(1, sizeof *calls);
  uint64_t *transfers = calloc(2 * (size_t)owner->ranks, sizeof *transfers);
  if (calls == NULL || transfers == NULL) {
    owner->warn("the job runs without a trace: out of memory");
  } else if ((calls->trace = trace_open(owner)) != NULL) {
    calls->rank = owner->rank;
    calls->ranks = owner->ranks;
    calls->serial = serial;
    calls->transfers = transfers;
    return calls;
  }
  free(calls);
  free(transfers);
  return NULL;
}

static void finish(struct calls *calls, struct open_call *call) {
  // NCCL also announces channels of a transfer that then get no share of it.
  bool is_whole = call->stopped >= call->announced || call->is_transfer;
  if (call->timed < call->stopped) {
    call->outcome.status = TRACE_FAILED;
  } else if (is_whole && call->stopped == call->started && call->stopped > 0) {
    call->outcome.status = TRACE_DONE;
  }
  trace_end(calls->trace, call->ticket, &call->outcome);
  call->serial = 0;
}

uint64_t calls_close(struct calls *calls) {
  for (struct open_call *call = calls->open; call < calls->open + MOST_OPEN; call++) {
    if (call->serial != 0) finish(calls, call);
  }
  uint64_t serial = calls->serial;
  trace_close(calls->trace);
  free(calls->transfers);
  free(calls);
  return serial;
}

// The trace reads names later, and nothing promises that the host's last that long.
static const char *keep_name(struct calls *calls, const char *name) {
  if (name == NULL) return unknown;
  for (int i = 0; i < calls->name_count; i++) {
    if (strncmp(calls->names[i], name, NAME_BYTES - 1) == 0) return calls->names[i];
  }
  if (calls->name_count == MOST_NAMES) return unknown;
  return memcpy(calls->names[calls->name_count++], name, strnlen(name, NAME_BYTES - 1));
}

// The types that NCCL or RCCL have no common name for, such as ncclUint8, all have one byte.
static void set_size(struct trace_call *call, size_t count, const char *type_name) {
  call->type = TRACE_UNSTATED;
  call->bytes = count;
  for (uint8_t type = 0; type_name != NULL && type < DATATYPES; type++) {
    if (strcmp(type_name, datatype_traits[type].nccl_name) != 0) continue;
    call->type = type;
    call->bytes *= datatype_traits[type].bytes;
    return;
  }
}

static uint64_t add(struct calls *calls, const struct trace_call *call, uint64_t number, const char *protocol) {
  struct open_call *open = &calls->open[++calls->serial % MOST_OPEN];
  if (open->serial != 0) finish(calls, open);
  int64_t now_ns = clock_now_ns();
  *open = (struct open_call){calls->serial, trace_begin(calls->trace, call, number, now_ns), call->channels,
                             .is_transfer = call->is_transfer,
                             .outcome = {protocol, unknown, now_ns, now_ns, TRACE_UNFINISHED}};
  return calls->serial;
}

// NCCL's own seqNumber counts each function apart, which would hide ranks that call them in different orders.
uint64_t calls_add_collective(struct calls *calls, const tuttiProfilerColl *event) {
  struct trace_call call = {keep_name(calls, event->func), keep_name(calls, event->algo), unknown, .root = -1,
                            .channels = event->nChannels,  .op = TRACE_UNSTATED};
  set_size(&call, event->count, event->datatype);
  for (enum collective collective = 0; collective < COLLECTIVES; collective++) {
    const struct collective_traits *traits = &collective_traits[collective];
    if (traits->name == NULL || strcmp(traits->name, call.collective) != 0) continue;
    if (traits->rooted) call.root = event->root;
    if (profiler_counts_bytes(collective)) call.type = TRACE_UNSTATED;
  }
  return add(calls, &call, ++calls->collectives, keep_name(calls, event->proto));
}

// A transfer from a rank to itself has no channels that report.
uint64_t calls_add_transfer(struct calls *calls, const tuttiProfilerP2p *event) {
  if (event->peer < 0 || event->peer >= calls->ranks || event->peer == calls->rank) return 0;
  struct trace_call call = {keep_name(calls, event->func),
                            algorithm_names[ALGORITHM_P2P],
                            unknown,
                            .root = event->peer,
                            .channels = event->nChannels,
                            .op = TRACE_UNSTATED,
                            .is_transfer = true};
  set_size(&call, event->count, event->datatype);
  bool receives = strcmp(call.collective, collective_traits[COLLECTIVE_RECV].name) == 0;
  return add(calls, &call, ++calls->transfers[(receives ? calls->ranks : 0) + event->peer], unknown);
}

static struct open_call *find(struct calls *calls, uint64_t serial) {
  struct open_call *call = &calls->open[serial % MOST_OPEN];
  return serial != 0 && call->serial == serial ? call : NULL;
}

void calls_start_channel(struct calls *calls, uint64_t serial, uint64_t timer_ns) {
  struct open_call *call = find(calls, serial);
  if (call == NULL) return;
  if (!calls->has_offset) calls->offset_ns = (uint64_t)clock_now_ns() - timer_ns;
  calls->has_offset = true;
  int64_t start_ns = (int64_t)(timer_ns + calls->offset_ns);
  if (call->started++ == 0) call->outcome.start_ns = call->outcome.end_ns = start_ns;
  if (start_ns < call->outcome.start_ns) call->outcome.start_ns = start_ns;
}

void calls_time_channel(struct calls *calls, uint64_t serial, uint64_t timer_ns) {
  struct open_call *call = find(calls, serial);
  if (call == NULL) return;
  call->timed++;
  int64_t end_ns = (int64_t)(timer_ns + calls->offset_ns);
  if (end_ns > call->outcome.end_ns) call->outcome.end_ns = end_ns;
}

void calls_stop_channel(struct calls *calls, uint64_t serial) {
  struct open_call *call = find(calls, serial), *older = find(calls, serial - SETTLING_CALLS);
  if (older != NULL && older->announced == 0 && older->stopped > 0 && older->stopped == older->started)
    finish(calls, older);
  if (call != NULL && ++call->stopped == call->announced) finish(calls, call);
}
