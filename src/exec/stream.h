// Host streams and their events: the order in which queued calls may start, and who waits for them to end.
// Threads: any. Functions that take a `struct stream` need LOCK_PROGRESS, and the others take it.
#pragma once
#include <pthread.h>
#include <stdbool.h>

#include "base/status.h"
#include "tutti/tutti.h"

// A call's place in its stream. The calls of one group share a ticket, and run side by side.
struct stream_entry {
  uint64_t ticket;
  struct stream_entry *previous, *next;
};

struct stream;

// By the handle's bits alone, since any other stream may be a meaningless number.
enum { STREAM_TAG = 0x7771, STREAM_TAG_SHIFT = 48 };
static inline bool stream_is_tagged(const void *handle) { return (uintptr_t)handle >> STREAM_TAG_SHIFT == STREAM_TAG; }
static inline bool stream_is_host(cudaStream_t handle) { return stream_is_tagged(handle) && handle != TUTTI_NO_STREAM; }

MUST_USE enum status stream_create(cudaStream_t *out);
MUST_USE enum status stream_destroy(cudaStream_t handle);

// Waits for the calls that the stream has now. A negative timeout is none; one that passes gives STATUS_IN_PROGRESS.
MUST_USE enum status stream_wait(cudaStream_t handle, int64_t timeout_ns);

MUST_USE enum status event_record(cudaStream_t stream, tuttiEvent_t *out);
MUST_USE enum status event_wait(tuttiEvent_t handle, int64_t timeout_ns);
MUST_USE enum status event_describe_call(tuttiEvent_t handle, tuttiCallInfo_t *out);
MUST_USE enum status event_destroy(tuttiEvent_t handle);

// Refuses a stream that has failed.
MUST_USE enum status stream_find(cudaStream_t handle, struct stream **out);

// The stream lasts until the entry is removed. Tickets never decrease.
void stream_append(struct stream *stream, struct stream_entry *own);
bool stream_has_reached(const struct stream *stream, const struct stream_entry *own);

// The failure, if any, of a call before this entry.
MUST_USE enum status stream_check_earlier(const struct stream *stream, const struct stream_entry *own);

// With a failed `status`, keeps this thread's message; otherwise `ran` says how the call ran. Returns the first of the
// entries that the stream has reached by this, or NULL.
struct stream_entry *stream_remove(struct stream *stream, struct stream_entry *own, enum status status,
                                   const tuttiCallInfo_t *ran);

// A forked child has no thread to run its parent's queued calls, so waiting for them must be an error.
void streams_forget_after_fork(void);
