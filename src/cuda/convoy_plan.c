#include <stdlib.h>

#include "cuda/convoy.h"

// A default stream is that of the GPU which has the memory, since one thread may drive several.
static enum status find_context(struct crossing *crossing) {
  if ((uintptr_t)crossing->stream >= CUDA_DEFAULT_STREAMS)
    return CUDA(cuStreamGetCtx, crossing->stream, &crossing->context);
  if (crossing->context == NULL) crossing->context = cuda_current_context();
  if (crossing->context == NULL) crossing->context = crossing->dock->home;
  if (crossing->context != NULL) return STATUS_OK;
  return FAIL(STATUS_USAGE,
              "a buffer is CUDA memory, but the thread has no context whose default stream could order it");
}

static enum status refuse_capture(CUstream stream) {
  unsigned capture;
  TRY(CUDA(cuStreamIsCapturing, stream, &capture));
  if (capture == CU_STREAM_CAPTURE_STATUS_NONE) return STATUS_OK;
  return FAIL(STATUS_USAGE, "the stream is being captured, and Tutti's calls cannot be part of a CUDA graph");
}

static enum status check(struct crossing *crossing, struct cuda_visit *visit) {
  struct dock *dock = crossing->dock;
  if (dock->tails == NULL) dock->tails = calloc((size_t)dock->queues, sizeof(struct crossing *));
  if (dock->tails == NULL) return FAIL_NO_MEMORY("a queue of calls");
  dock->tails[crossing->queue] = dock->lead = NULL;
  TRY(find_context(crossing));
  TRY(cuda_enter(visit, crossing->context));
  return refuse_capture(crossing->stream);
}

// A dock's tail for a queue is the last call, whose `current` leads back to the first.
static enum status line_up(struct crossing *crossing) {
  struct dock *dock = crossing->dock;
  if (dock->lead == NULL) dock->lead = crossing;
  struct crossing *lead = dock->lead, **tail = &dock->tails[crossing->queue];
  if (crossing->context != lead->context)
    return FAIL(STATUS_USAGE, "the calls of one communicator in a group have streams of different CUDA contexts");
  struct crossing *head = crossing->current = *tail != NULL ? (*tail)->current : crossing;
  if (*tail != NULL) (*tail)->next_in_queue = crossing;
  *tail = crossing;
  crossing->leads_queue = head == crossing;
  size_t least_room = max_size(head->least_room, ferry_least_room(&crossing->ferry));
  lead->dock_least_room += least_room - head->least_room;
  head->least_room = least_room;
  lead->dock_queues += crossing->leads_queue;
  return STATUS_OK;
}

// A receive may wait for a peer that first wants the whole of a send, even of another communicator, so the two cannot
// share a stream.
static void set_sends_aside(struct crossing *first) {
  bool only_sends = true;
  for (const struct crossing *crossing = first; crossing != NULL; crossing = crossing->next)
    only_sends &= crossing->is_send;
  for (const struct crossing *crossing = first; crossing != NULL; crossing = crossing->next) {
    if (crossing->is_send && !only_sends) crossing->dock->lead->uses_side_stream = true;
  }
}

// Each queue gets the least that it needs, and an equal share of the rest.
static void share_out(struct crossing *head) {
  struct crossing *lead = head->dock->lead;
  struct station *station = dock_station(head->dock);
  size_t spare = (station->staging_bytes - lead->dock_least_room) / lead->dock_queues;
  size_t room_bytes = head->least_room + spare - spare % CACHE_LINE_BYTES;
  for (struct crossing *crossing = head; crossing != NULL; crossing = crossing->next_in_queue)
    ferry_plan(&crossing->ferry, station->staging + lead->dock_room_used, room_bytes, &station->counters[head->queue]);
  lead->dock_room_used += room_bytes;
}

static enum status plan(struct crossing *first, struct cuda_visit *visit) {
  for (struct crossing *crossing = first; crossing != NULL; crossing = crossing->next) TRY(check(crossing, visit));
  for (struct crossing *crossing = first; crossing != NULL; crossing = crossing->next) TRY(line_up(crossing));
  set_sends_aside(first);
  for (struct crossing *crossing = first; crossing != NULL; crossing = crossing->next) {
    if (crossing != crossing->dock->lead) continue;
    TRY(cuda_enter(visit, crossing->context));
    TRY(dock_fit(crossing->dock, crossing->context, crossing->dock_least_room));
  }
  for (struct crossing *crossing = first; crossing != NULL; crossing = crossing->next) {
    if (crossing->leads_queue) share_out(crossing);
  }
  return STATUS_OK;
}

enum status convoy_plan(struct crossing *first) {
  struct cuda_visit visit = {0};
  enum status status = plan(first, &visit);
  cuda_leave(&visit);
  return status;
}
