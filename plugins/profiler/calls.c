#include "plugins/profiler/calls.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "plugin/profiler.h"

enum {
  MOST_OPEN = 8192,
  // NCCL's kernels keep the times of this many calls on each channel, and then overwrite the oldest.
  TIMES_KEPT = 64,
  // A call that may yet turn out to have more channels, or another call's time, is over once one this much newer is.
  SETTLING_CALLS = 2 * TIMES_KEPT,
  MOST_NAMES = 64,
  NAME_BYTES = 32,
};

static const char unknown[] = "unknown";

struct open_call {
  uint64_t serial, ticket;  // the serial is 0 once the call is over
  int announced, started, timed, stopped;
  bool is_transfer;
  bool may_be_overwritten, is_overwritten;  // its times
  int64_t queued_ns;
  struct trace_outcome outcome;
};

// A collective that the program has called, and that the host has yet to launch.
struct api_call {
  struct trace_call call;
  const void *group;
  int64_t queued_ns;
  bool is_launched;
};

struct channel_end {
  uint64_t serial;
  int64_t ns;
};

// The latest ends on one channel that may be those of later calls, oldest first.
struct doubtful_ends {
  uint64_t first, count;
  struct channel_end ends[SETTLING_CALLS];
};

struct calls {
  struct trace *trace;  // owned
  struct host_library library;
  int rank, ranks;
  unsigned gaps;
  uint64_t serial, settled, collectives;
  uint64_t *transfers;  // owned; sends, then receives, by peer
  bool has_offset;
  uint64_t offset_ns;  // from the channels' clock to this host's, as seen at the first channel
  int name_count;
  char names[MOST_NAMES][NAME_BYTES];
  struct open_call open[MOST_OPEN];
  uint64_t api_calls, api_calls_done;  // they are numbered from 1
  struct api_call api[MOST_OPEN];
  struct doubtful_ends doubtful[UINT8_MAX + 1];  // by channel
};

static void publish_gaps(struct calls *calls) {
  unsigned gaps = calls->gaps;
  if (calls->api_calls_done < calls->api_calls) {
    const struct trace_call *oldest = &calls->api[(calls->api_calls_done + 1) % MOST_OPEN].call;
    gaps |= 1U << GAP_UNLAUNCHED | (host_library_gaps(&calls->library, oldest->collective) & 1U << GAP_BROADCASTS);
  }
  trace_set_gaps(calls->trace, gaps);
}

struct calls *calls_open(const struct trace_owner *owner, const struct host_library *library, uint64_t serial) {
  struct calls *calls = calloc(1, sizeof *calls);
  uint64_t *transfers = calloc(2 * (size_t)owner->ranks, sizeof *transfers);
  if (calls == NULL || transfers == NULL) {
    owner->warn("the job runs without a trace: out of memory");
  } else if ((calls->trace = trace_open(owner)) != NULL) {
    calls->library = *library;
    calls->rank = owner->rank;
    calls->ranks = owner->ranks;
    calls->gaps = library->unseen_gaps;
    calls->serial = calls->settled = serial;
    calls->transfers = transfers;
    publish_gaps(calls);
    return calls;
  }
  free(calls);
  free(transfers);
  return NULL;
}

static struct trace_outcome outcome_of(struct calls *calls, const struct open_call *call) {
  struct trace_outcome outcome = call->outcome;
  // NCCL also announces channels of a transfer that then get no share of it.
  bool is_whole = call->stopped >= call->announced || call->is_transfer;
  if (call->timed < call->stopped) {
    outcome.status = TRACE_FAILED;
  } else if (is_whole && call->stopped == call->started && call->stopped > 0) {
    outcome.status = TRACE_DONE;
  }
  if (outcome.status == TRACE_DONE && (call->is_overwritten || outcome.end_ns < outcome.start_ns)) {
    outcome = (struct trace_outcome){outcome.protocol, unknown, call->queued_ns, call->queued_ns, TRACE_UNTIMED};
    calls->gaps |= 1U << GAP_OVERWRITTEN_TIMES;
    publish_gaps(calls);
  }
  return outcome;
}

static void update(struct calls *calls, const struct open_call *call) {
  struct trace_outcome outcome = outcome_of(calls, call);
  trace_update(calls->trace, call->ticket, &outcome);
}

static void finish(struct calls *calls, struct open_call *call) {
  struct trace_outcome outcome = outcome_of(calls, call);
  trace_end(calls->trace, call->ticket, &outcome);
  call->serial = 0;
}

// Drops the oldest API call. If the host has launched later ones and not this, it has run it without a word.
static void retire_api_call(struct calls *calls) {
  const struct api_call *api = &calls->api[++calls->api_calls_done % MOST_OPEN];
  if (api->is_launched) return;
  uint64_t ticket = trace_begin(calls->trace, &api->call, ++calls->collectives, api->queued_ns);
  trace_end(calls->trace, ticket,
            &(struct trace_outcome){unknown, unknown, api->queued_ns, api->queued_ns, TRACE_UNTIMED});
  unsigned gaps = host_library_gaps(&calls->library, api->call.collective);
  calls->gaps |= 1U << (gaps & 1U << GAP_BROADCASTS ? GAP_BROADCASTS : GAP_WINDOWS);
}

void calls_flush(struct calls *calls) {
  while (calls->api_calls_done < calls->api_calls) retire_api_call(calls);
  publish_gaps(calls);
  for (struct open_call *call = calls->open; call < calls->open + MOST_OPEN; call++) {
    if (call->serial != 0) finish(calls, call);
  }
}

uint64_t calls_close(struct calls *calls) {
  calls_flush(calls);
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
  *open = (struct open_call){calls->serial,       trace_begin(calls->trace, call, number, now_ns),
                             call->channels,      .is_transfer = call->is_transfer,
                             .queued_ns = now_ns, .outcome = {protocol, unknown, now_ns, now_ns, TRACE_UNFINISHED}};
  // The protocol matters most for a call that never ends.
  if (!call->is_transfer) update(calls, open);
  return calls->serial;
}

static struct trace_call describe_collective(struct calls *calls, const char *function, size_t count,
                                             const char *type_name, int root) {
  struct trace_call call = {keep_name(calls, function), unknown, unknown, .root = -1, .op = TRACE_UNSTATED};
  set_size(&call, count, type_name);
  for (enum collective collective = 0; collective < COLLECTIVES; collective++) {
    const struct collective_traits *traits = &collective_traits[collective];
    if (traits->name == NULL || strcmp(traits->name, call.collective) != 0) continue;
    if (traits->rooted) call.root = root;
    if (profiler_counts_bytes(collective)) call.type = TRACE_UNSTATED;
  }
  return call;
}

// A captured call is launched at each replay of its graph, or never, so nothing shows whether its launches are missing.
uint64_t calls_expect_collective(struct calls *calls, const tuttiProfilerCollApi *event, const void *group) {
  struct trace_call call = describe_collective(calls, event->func, event->count, event->datatype, event->root);
  if (event->graphCaptured) {
    calls->gaps |= host_library_gaps(&calls->library, call.collective);
  } else {
    if (calls->api_calls - calls->api_calls_done == MOST_OPEN) retire_api_call(calls);
    calls->api[++calls->api_calls % MOST_OPEN] = (struct api_call){call, group, clock_now_ns(), false};
  }
  publish_gaps(calls);
  return event->graphCaptured ? 0 : calls->api_calls;
}

// The host launches the calls of a group in an order of its own, and the groups in the program's. Missing calls get
// their numbers here, and not when they are made, so that all ranks agree however far each runs ahead of its launches.
static void note_launch(struct calls *calls, uint64_t api_number) {
  if (api_number <= calls->api_calls_done || api_number > calls->api_calls) return;
  struct api_call *launched = &calls->api[api_number % MOST_OPEN];
  launched->is_launched = true;
  while (calls->api_calls_done < calls->api_calls) {
    const struct api_call *oldest = &calls->api[(calls->api_calls_done + 1) % MOST_OPEN];
    bool is_of_earlier_group = calls->api_calls_done < api_number && oldest->group != launched->group;
    if (!oldest->is_launched && !is_of_earlier_group) break;
    retire_api_call(calls);
  }
  publish_gaps(calls);
}

// NCCL's own seqNumber counts each function apart, which would hide ranks that call them in different orders.
uint64_t calls_add_collective(struct calls *calls, const tuttiProfilerColl *event, uint64_t api_number) {
  note_launch(calls, api_number);
  struct trace_call call = describe_collective(calls, event->func, event->count, event->datatype, event->root);
  call.algorithm = keep_name(calls, event->algo);
  call.channels = event->nChannels;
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

static int64_t host_time(struct calls *calls, uint64_t ticks) {
  uint64_t ns = host_library_nanoseconds(&calls->library, ticks);
  if (!calls->has_offset) calls->offset_ns = (uint64_t)clock_now_ns() - ns;
  calls->has_offset = true;
  return (int64_t)(ns + calls->offset_ns);
}

void calls_start_channel(struct calls *calls, uint64_t serial, uint64_t ticks) {
  struct open_call *call = find(calls, serial);
  if (call == NULL) return;
  int64_t start_ns = host_time(calls, ticks);
  if (call->started++ == 0) call->outcome.start_ns = call->outcome.end_ns = start_ns;
  if (start_ns < call->outcome.start_ns) call->outcome.start_ns = start_ns;
}

static void mark_overwritten(struct calls *calls, uint64_t serial) {
  struct open_call *call = find(calls, serial);
  if (call == NULL || call->is_overwritten) return;
  call->is_overwritten = true;
  update(calls, call);
}

// A channel runs its calls in order. So a call that seems to end after a later one has been given the time of one later
// still, and so has a call that seems to end together with one that is far later.
static void check_order(struct calls *calls, struct doubtful_ends *channel, struct open_call *call, int64_t end_ns) {
  while (channel->count > 0) {
    const struct channel_end *last = &channel->ends[(channel->first + channel->count - 1) % SETTLING_CALLS];
    if (last->serial >= call->serial || last->ns < end_ns) break;
    if (last->ns == end_ns && call->serial - last->serial < TIMES_KEPT) break;
    mark_overwritten(calls, last->serial);
    channel->count--;
  }
  if (calls->serial - call->serial < TIMES_KEPT) return;
  call->may_be_overwritten = true;
  if (channel->count == SETTLING_CALLS) channel->first++, channel->count--;
  channel->ends[(channel->first + channel->count++) % SETTLING_CALLS] = (struct channel_end){call->serial, end_ns};
}

void calls_time_channel(struct calls *calls, uint64_t serial, uint8_t channel, uint64_t ticks) {
  struct open_call *call = find(calls, serial);
  if (call == NULL) return;
  int64_t end_ns = host_time(calls, ticks);
  if (call->timed++ == 0 || end_ns > call->outcome.end_ns) call->outcome.end_ns = end_ns;
  if (!calls->library.is_tutti) check_order(calls, &calls->doubtful[channel], call, end_ns);
}

// NCCL announces CollNet calls with 0 channels.
static bool has_ended(const struct open_call *call) {
  return call->stopped > 0 && call->stopped == (call->announced > 0 ? call->announced : call->started);
}

void calls_stop_channel(struct calls *calls, uint64_t serial) {
  struct open_call *call = find(calls, serial);
  if (call == NULL) return;
  while (calls->settled + SETTLING_CALLS < serial) {
    struct open_call *older = find(calls, ++calls->settled);
    if (older != NULL && has_ended(older)) finish(calls, older);
  }
  call->stopped++;
  if (!has_ended(call)) return;
  if (serial > calls->settled && (call->may_be_overwritten || call->announced == 0)) {
    update(calls, call);
  } else if (call->announced > 0) {
    finish(calls, call);
  }
}
