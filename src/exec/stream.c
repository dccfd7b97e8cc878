#include "exec/stream.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/lock.h"
#include "exec/progress.h"

struct event {
  struct stream *stream;
  uint64_t ticket;  // of the last call before it
  bool is_reached, is_destroyed;
  tuttiCallInfo_t call;
  struct event *next;  // among those not reached
};

struct stream {
  size_t users;  // its handle, entries, events and waiters
  struct stream_entry *first, *last;
  struct event *first_event, *last_event;
  uint64_t latest_ticket, failed_ticket;
  struct error error;  // the earliest in the stream's order
  tuttiCallInfo_t last_call;
  pthread_cond_t advanced;
};

// A handle is the tag, a generation and an index here, so one that is stale gets an error.
enum kind { KIND_STREAM, KIND_EVENT };
enum { INDEX_BITS = 24, MOST_HANDLES = 1 << INDEX_BITS };
static struct entry {
  void *object;  // NULL while the entry is free
  enum kind kind;
  uint32_t generation, next_free;
} * entries;
static uint32_t entry_count, entries_used, first_free;  // first_free is entry_count if there is none

static uint32_t index_of(const void *handle) { return (uint32_t)((uintptr_t)handle % MOST_HANDLES); }

static void *handle_of(uint32_t index) {
  uintptr_t generation = entries[index].generation;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return (void *)((uintptr_t)STREAM_TAG << STREAM_TAG_SHIFT | generation << INDEX_BITS | index);
}

static void free_entry(uint32_t index) {
  entries[index] = (struct entry){.next_free = first_free};
  first_free = index;
  if (--entries_used > 0) return;
  free(entries);
  entries = NULL;
  entry_count = first_free = 0;
}

static enum status add_entry(enum kind kind, void *object, void **handle) {
  static uint32_t generation;
  if (first_free == entry_count) {
    uint32_t count = entry_count > 0 ? 2 * entry_count : 16;
    struct entry *grown = count <= MOST_HANDLES ? realloc(entries, count * sizeof *entries) : NULL;
    if (grown == NULL) return FAIL_NO_MEMORY("another stream or event");
    for (entries = grown; entry_count < count; entry_count++)
      entries[entry_count] = (struct entry){.next_free = entry_count + 1};
  }
  struct entry *entry = &entries[first_free];
  entry->object = object;
  entry->kind = kind;
  entry->generation = generation = generation % (MOST_HANDLES - 1) + 1;  // 0 is kept for TUTTI_NO_STREAM
  entries_used++;
  *handle = handle_of(first_free);
  first_free = entry->next_free;
  return STATUS_OK;
}

// Sets this thread's message if there is none.
static void *look_up(enum kind kind, const void *handle) {
  uint32_t index = index_of(handle);
  if (index < entry_count && entries[index].object != NULL && entries[index].kind == kind && handle_of(index) == handle)
    return entries[index].object;
  status_describe(HERE, 0, "%s %p is not from %s, or has been destroyed", kind == KIND_STREAM ? "stream" : "event",
                  handle, kind == KIND_STREAM ? "tuttiStreamCreate" : "tuttiEventRecord");
  return NULL;
}

static void let_go(struct stream *stream) {
  if (--stream->users > 0) return;
  pthread_cond_destroy(&stream->advanced);
  free(stream);
}

enum status stream_create(cudaStream_t *out) {
  struct stream *stream = calloc(1, sizeof *stream);
  if (stream == NULL) return FAIL_NO_MEMORY("a stream");
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&stream->advanced, &attributes);
  pthread_condattr_destroy(&attributes);
  stream->users = 1;
  void *handle = NULL;
  lock_take(LOCK_PROGRESS);
  enum status status = add_entry(KIND_STREAM, stream, &handle);
  if (status != STATUS_OK) let_go(stream);
  lock_drop(LOCK_PROGRESS);
  *out = handle;
  return status;
}

enum status stream_destroy(cudaStream_t handle) {
  lock_take(LOCK_PROGRESS);
  struct stream *stream = look_up(KIND_STREAM, handle);
  enum status status = stream != NULL ? STATUS_OK : STATUS_ARGUMENT;
  if (stream != NULL) {
    free_entry(index_of(handle));
    let_go(stream);
  }
  lock_drop(LOCK_PROGRESS);
  return status;
}

static bool has_passed(const struct stream *stream, uint64_t ticket) {
  return stream->first == NULL || stream->first->ticket > ticket;
}

static enum status check_through(const struct stream *stream, uint64_t ticket) {
  return stream->failed_ticket <= ticket ? error_restore(&stream->error) : STATUS_OK;
}

struct awaited {
  const struct stream *stream;
  uint64_t ticket;
};

static bool is_pending(const void *context) {
  const struct awaited *awaited = context;
  return !has_passed(awaited->stream, awaited->ticket);
}

static enum status await_ticket(struct stream *stream, uint64_t ticket, int64_t timeout_ns) {
  stream->users++;
  if (timeout_ns != 0 && !has_passed(stream, ticket)) {
    struct timespec deadline = clock_timespec(clock_now_ns() + (timeout_ns < 0 ? NEVER_NS : timeout_ns));
    progress_help(is_pending, &(struct awaited){stream, ticket});
    for (int error = 0; error == 0 && !has_passed(stream, ticket);)
      error = pthread_cond_timedwait(&stream->advanced, lock_mutex(LOCK_PROGRESS), &deadline);
  }
  enum status status = has_passed(stream, ticket) ? check_through(stream, ticket) : STATUS_IN_PROGRESS;
  let_go(stream);
  return status;
}

enum status stream_wait(cudaStream_t handle, int64_t timeout_ns) {
  lock_take(LOCK_PROGRESS);
  struct stream *stream = look_up(KIND_STREAM, handle);
  enum status status = stream != NULL ? await_ticket(stream, stream->latest_ticket, timeout_ns) : STATUS_ARGUMENT;
  lock_drop(LOCK_PROGRESS);
  return status;
}

static void free_event_if_unused(struct event *event) {
  if (!event->is_reached || !event->is_destroyed) return;
  let_go(event->stream);
  free(event);
}

static void reach_events(struct stream *stream) {
  for (struct event *event; (event = stream->first_event) != NULL && has_passed(stream, event->ticket);) {
    stream->first_event = event->next;
    event->is_reached = true;
    event->call = stream->last_call;
    free_event_if_unused(event);
  }
}

static enum status add_event(cudaStream_t handle, struct event *event, void **out) {
  struct stream *stream = look_up(KIND_STREAM, handle);
  if (stream == NULL) return STATUS_ARGUMENT;
  TRY(add_entry(KIND_EVENT, event, out));
  *event = (struct event){.stream = stream, .ticket = stream->latest_ticket};
  stream->users++;
  struct event **end = stream->first_event == NULL ? &stream->first_event : &stream->last_event->next;
  *end = event;
  stream->last_event = event;
  reach_events(stream);
  return STATUS_OK;
}

enum status event_record(cudaStream_t stream, tuttiEvent_t *out) {
  struct event *event = malloc(sizeof *event);
  if (event == NULL) return FAIL_NO_MEMORY("an event");
  void *handle = NULL;
  lock_take(LOCK_PROGRESS);
  enum status status = add_event(stream, event, &handle);
  lock_drop(LOCK_PROGRESS);
  if (status != STATUS_OK) free(event);
  *out = handle;
  return status;
}

enum status event_wait(tuttiEvent_t handle, int64_t timeout_ns) {
  lock_take(LOCK_PROGRESS);
  struct event *event = look_up(KIND_EVENT, handle);
  enum status status = event != NULL ? await_ticket(event->stream, event->ticket, timeout_ns) : STATUS_ARGUMENT;
  lock_drop(LOCK_PROGRESS);
  return status;
}

static enum status describe_call(const struct event *event, tuttiCallInfo_t *out) {
  if (!event->is_reached) return STATUS_IN_PROGRESS;
  TRY(check_through(event->stream, event->ticket));
  if (event->call.collective == NULL) return FAIL(STATUS_USAGE, "the event's stream had no call before it");
  *out = event->call;
  return STATUS_OK;
}

enum status event_describe_call(tuttiEvent_t handle, tuttiCallInfo_t *out) {
  lock_take(LOCK_PROGRESS);
  struct event *event = look_up(KIND_EVENT, handle);
  enum status status = event != NULL ? describe_call(event, out) : STATUS_ARGUMENT;
  lock_drop(LOCK_PROGRESS);
  return status;
}

enum status event_destroy(tuttiEvent_t handle) {
  lock_take(LOCK_PROGRESS);
  struct event *event = look_up(KIND_EVENT, handle);
  enum status status = event != NULL ? STATUS_OK : STATUS_ARGUMENT;
  if (event != NULL) {
    free_entry(index_of(handle));
    event->is_destroyed = true;
    free_event_if_unused(event);
  }
  lock_drop(LOCK_PROGRESS);
  return status;
}

enum status stream_find(cudaStream_t handle, struct stream **out) {
  *out = look_up(KIND_STREAM, handle);
  return *out != NULL ? stream_check_earlier(*out, &(struct stream_entry){.ticket = UINT64_MAX}) : STATUS_ARGUMENT;
}

static struct stream_entry **forward_link(struct stream *stream, struct stream_entry *from) {
  return from != NULL ? &from->next : &stream->first;
}

__attribute__((noinline)) void stream_append(struct stream *stream, struct stream_entry *own) {
  own->previous = stream->last;
  own->next = NULL;
  *forward_link(stream, stream->last) = own;
  stream->last = own;
  stream->latest_ticket = own->ticket;
  stream->users++;
}

bool stream_has_reached(const struct stream *stream, const struct stream_entry *own) {
  return stream->first->ticket == own->ticket;
}

enum status stream_check_earlier(const struct stream *stream, const struct stream_entry *own) {
  enum status status = check_through(stream, own->ticket - 1);
  if (status != STATUS_OK) status_prefix("an earlier call on the stream has failed");
  return status;
}

__attribute__((noinline)) struct stream_entry *stream_remove(struct stream *stream, struct stream_entry *own,
                                                             enum status status, const tuttiCallInfo_t *ran) {
  if (status == STATUS_OK) {
    stream->last_call = *ran;
  } else if (stream->error.status == STATUS_OK || own->ticket < stream->failed_ticket) {
    error_save(&stream->error, status);
    stream->failed_ticket = own->ticket;
  }
  struct stream_entry **backward_link = own->next != NULL ? &own->next->previous : &stream->last;
  *forward_link(stream, own->previous) = own->next;
  *backward_link = own->previous;
  bool has_advanced = has_passed(stream, own->ticket);
  struct stream_entry *reached = has_advanced ? stream->first : NULL;
  if (has_advanced) {
    reach_events(stream);
    pthread_cond_broadcast(&stream->advanced);
  }
  let_go(stream);
  return reached;
}

void streams_forget_after_fork(void) {
  for (uint32_t index = 0; index < entry_count; index++) {
    if (entries[index].object != NULL) free_entry(index);
  }
}
