#include "cuda/launch_group.h"

#include <stdlib.h>

// A default stream is that of the GPU which has the memory, since one thread may drive several.
static enum status find_context(struct cuda_task *cuda_task) {
  if ((uintptr_t)cuda_task->stream >= CUDA_DEFAULT_STREAMS)
    return CUDA(cuStreamGetCtx, cuda_task->stream, &cuda_task->context);
  if (cuda_task->context == NULL) cuda_task->context = cuda_current_context();
  if (cuda_task->context == NULL) cuda_task->context = cuda_task->cuda_state->home;
  if (cuda_task->context != NULL) return STATUS_OK;
  return FAIL(STATUS_USAGE,
              "a buffer is CUDA memory, but the thread has no context whose default stream could order it");
}

static enum status refuse_capture(CUstream stream) {
  unsigned capture;
  TRY(CUDA(cuStreamIsCapturing, stream, &capture));
  if (capture == CU_STREAM_CAPTURE_STATUS_NONE) return STATUS_OK;
  return FAIL(STATUS_USAGE, "the stream is being captured, and Tutti's calls cannot be part of a CUDA graph");
}

static enum status check(struct cuda_task *cuda_task, struct context_scope *visit) {
  struct cuda_state *cuda_state = cuda_task->cuda_state;
  if (cuda_state->tails == NULL) cuda_state->tails = calloc((size_t)cuda_state->queues, sizeof(struct cuda_task *));
  if (cuda_state->tails == NULL) return FAIL_NO_MEMORY("a queue of calls");
  cuda_state->tails[cuda_task->queue] = cuda_state->lead = NULL;
  TRY(find_context(cuda_task));
  TRY(cuda_enter(visit, cuda_task->context));
  return refuse_capture(cuda_task->stream);
}

// A communicator's tail for a queue is the last call, whose `current` leads back to the first.
static enum status line_up(struct cuda_task *cuda_task) {
  struct cuda_state *cuda_state = cuda_task->cuda_state;
  if (cuda_state->lead == NULL) cuda_state->lead = cuda_task;
  struct cuda_task *lead = cuda_state->lead, **tail = &cuda_state->tails[cuda_task->queue];
  if (cuda_task->context != lead->context)
    return FAIL(STATUS_USAGE, "the calls of one communicator in a group have streams of different CUDA contexts");
  struct cuda_task *head = cuda_task->current = *tail != NULL ? (*tail)->current : cuda_task;
  if (*tail != NULL) (*tail)->next_in_queue = cuda_task;
  *tail = cuda_task;
  cuda_task->leads_queue = head == cuda_task;
  size_t least_room = max_size(head->least_room, staged_op_least_room(&cuda_task->staged_op));
  lead->comm_least_room += least_room - head->least_room;
  head->least_room = least_room;
  lead->comm_queues += cuda_task->leads_queue;
  return STATUS_OK;
}

// A receive may wait for a peer that first wants the whole of a send, even of another communicator, so the two cannot
// share a stream.
static void set_sends_aside(struct cuda_task *first) {
  bool only_sends = true;
  for (const struct cuda_task *cuda_task = first; cuda_task != NULL; cuda_task = cuda_task->next)
    only_sends &= cuda_task->is_send;
  for (const struct cuda_task *cuda_task = first; cuda_task != NULL; cuda_task = cuda_task->next) {
    if (cuda_task->is_send && !only_sends) cuda_task->cuda_state->lead->uses_side_stream = true;
  }
}

// Each queue gets the least that it needs, and an equal share of the rest.
static void share_out(struct cuda_task *head) {
  struct cuda_task *lead = head->cuda_state->lead;
  struct staging_pool *staging_pool = cuda_state_pool(head->cuda_state);
  size_t spare = (staging_pool->staging_bytes - lead->comm_least_room) / lead->comm_queues;
  size_t room_bytes = head->least_room + spare - spare % CACHE_LINE_BYTES;
  for (struct cuda_task *cuda_task = head; cuda_task != NULL; cuda_task = cuda_task->next_in_queue)
    staged_op_plan(&cuda_task->staged_op, staging_pool->staging + lead->comm_room_used, room_bytes,
                   &staging_pool->counters[head->queue]);
  lead->comm_room_used += room_bytes;
}

static enum status plan(struct cuda_task *first, struct context_scope *visit) {
  for (struct cuda_task *cuda_task = first; cuda_task != NULL; cuda_task = cuda_task->next)
    TRY(check(cuda_task, visit));
  for (struct cuda_task *cuda_task = first; cuda_task != NULL; cuda_task = cuda_task->next) TRY(line_up(cuda_task));
  set_sends_aside(first);
  for (struct cuda_task *cuda_task = first; cuda_task != NULL; cuda_task = cuda_task->next) {
    if (cuda_task != cuda_task->cuda_state->lead) continue;
    TRY(cuda_enter(visit, cuda_task->context));
    TRY(cuda_state_fit(cuda_task->cuda_state, cuda_task->context, cuda_task->comm_least_room));
  }
  for (struct cuda_task *cuda_task = first; cuda_task != NULL; cuda_task = cuda_task->next) {
    if (cuda_task->leads_queue) share_out(cuda_task);
  }
  return STATUS_OK;
}

enum status launch_group_plan(struct cuda_task *first) {
  struct context_scope visit = {0};
  enum status status = plan(first, &visit);
  cuda_leave(&visit);
  return status;
}

static CUstream carrier_of(const struct cuda_task *cuda_task) {
  const struct cuda_task *lead = cuda_task->cuda_state->lead;
  return cuda_task->is_send && lead->uses_side_stream ? cuda_state_pool(lead->cuda_state)->side_stream : lead->stream;
}

static enum status make_wait(const struct staging_pool *staging_pool, CUstream waiting, CUstream awaited) {
  TRY(CUDA(cuEventRecord, staging_pool->event, awaited));
  return CUDA(cuStreamWaitEvent, waiting, staging_pool->event, 0);
}

// The lead's stream waits for the staging pool's last use, and for the streams of the other calls.
static enum status gather_streams(struct cuda_task *first, struct context_scope *visit) {
  for (const struct cuda_task *cuda_task = first; cuda_task != NULL; cuda_task = cuda_task->next) {
    const struct cuda_task *lead = cuda_task->cuda_state->lead;
    const struct staging_pool *staging_pool = cuda_state_pool(cuda_task->cuda_state);
    TRY(cuda_enter(visit, cuda_task->context));
    if (cuda_task == lead) TRY(CUDA(cuStreamWaitEvent, lead->stream, staging_pool->event, 0));
    if (cuda_task->stream != lead->stream) TRY(make_wait(staging_pool, lead->stream, cuda_task->stream));
  }
  for (const struct cuda_task *lead = first; lead != NULL; lead = lead->next) {
    if (!lead->uses_side_stream) continue;
    TRY(cuda_enter(visit, lead->context));
    TRY(make_wait(cuda_state_pool(lead->cuda_state), cuda_state_pool(lead->cuda_state)->side_stream, lead->stream));
  }
  return STATUS_OK;
}

static enum status copy_segment(const struct cuda_task *cuda_task, const struct staged_buffer *buffer,
                                uint32_t segment) {
  const struct staged_op *staged_op = &cuda_task->staged_op;
  if (buffer->start == NULL) return STATUS_OK;
  size_t offset = staged_op_segment_offset(staged_op, segment),
         bytes = staged_op_segment_offset(staged_op, segment + 1) - offset;
  size_t parts = buffer->has_all ? (size_t)staged_op->parts : 1;
  size_t adjoining = staged_op->segments == 1 ? parts : 1;
  for (size_t part = 0; part < parts; part += adjoining) {
    char *staged = staged_op_address(staged_op, buffer, segment) + part * staged_op->segment_bytes;
    CUdeviceptr own = (uintptr_t)buffer->start + part * staged_op->bytes + offset;
    TRY(buffer == &staged_op->input ? CUDA(cuMemcpyDtoHAsync, staged, own, adjoining * bytes, carrier_of(cuda_task))
                                    : CUDA(cuMemcpyHtoDAsync, own, staged, adjoining * bytes, carrier_of(cuda_task)));
  }
  return STATUS_OK;
}

static enum status fill_slot(const struct cuda_task *cuda_task, uint32_t segment) {
  const struct staged_op *staged_op = &cuda_task->staged_op;
  const struct staging_pool *staging_pool = cuda_state_pool(cuda_task->cuda_state);
  if (segment == 0 && cuda_task->staged_factor != NULL) {
    TRY(CUDA(cuMemcpyDtoHAsync, staging_pool->factor, (uintptr_t)cuda_task->staged_factor, cuda_task->factor_bytes,
             carrier_of(cuda_task)));
  }
  TRY(copy_segment(cuda_task, &staged_op->input, segment));
  return CUDA(cuStreamWriteValue32, carrier_of(cuda_task), staging_pool_map(staging_pool, &staged_op->counters->filled),
              staged_op->number + segment + 1, CU_STREAM_WRITE_VALUE_DEFAULT);
}

static enum status empty_slot(const struct cuda_task *cuda_task, uint32_t segment) {
  const struct staged_op *staged_op = &cuda_task->staged_op;
  TRY(CUDA(cuStreamWaitValue32, carrier_of(cuda_task),
           staging_pool_map(cuda_state_pool(cuda_task->cuda_state), &staged_op->counters->processed),
           staged_op->number + segment + 1, CU_STREAM_WAIT_VALUE_GEQ));
  return copy_segment(cuda_task, &staged_op->output, segment);
}

// Of the next bytes that the queue takes in. Each of its waits is for bytes before those.
static size_t position_of(const struct cuda_task *head) {
  const struct cuda_task *current = head->current;
  if (head->filled == current->staged_op.segments && current->next_in_queue == NULL) return SIZE_MAX;
  return head->bytes_before + staged_op_segment_offset(&current->staged_op, head->filled);
}

// A call is emptied before the next in its queue is filled, which may need its result.
static enum status launch_step(struct cuda_task *head, struct context_scope *visit) {
  const struct cuda_task *current = head->current;
  const struct staged_op *staged_op = &current->staged_op;
  TRY(cuda_enter(visit, current->context));
  if (head->filled < staged_op->segments && head->filled - head->emptied < staged_op->depth)
    return fill_slot(current, head->filled++);
  TRY(empty_slot(current, head->emptied++));
  if (head->emptied < staged_op->segments) return STATUS_OK;
  head->filled = head->emptied = 0;
  head->bytes_before += staged_op->bytes;
  head->current = current->next_in_queue;
  return STATUS_OK;
}

// The driver may put several streams into one hardware queue, where a wait holds up all that was enqueued after it. So
// the steps of all ranks and queues go in by their position in the data: a wait for a segment then comes after the
// copies of every byte that the segment needs.
static enum status launch_steps(struct cuda_task *first, struct context_scope *visit) {
  struct cuda_task *unfinished = NULL, **end = &unfinished;
  for (struct cuda_task *head = first; head != NULL; head = head->next) {
    if (!head->leads_queue) continue;
    *end = head;
    end = &head->next_unfinished;
  }
  while (unfinished != NULL) {
    size_t least = SIZE_MAX;
    for (const struct cuda_task *head = unfinished; head != NULL; head = head->next_unfinished)
      least = min_size(least, position_of(head));
    for (struct cuda_task **at = &unfinished, *head; (head = *at) != NULL;) {
      while (head->current != NULL && position_of(head) == least) TRY(launch_step(head, visit));
      if (head->current == NULL) {
        *at = head->next_unfinished;
      } else {
        at = &head->next_unfinished;
      }
    }
  }
  return STATUS_OK;
}

static enum status mark_last_use(const struct cuda_task *lead, struct context_scope *visit) {
  const struct staging_pool *staging_pool = cuda_state_pool(lead->cuda_state);
  TRY(cuda_enter(visit, lead->context));
  if (lead->uses_side_stream) TRY(make_wait(staging_pool, lead->stream, staging_pool->side_stream));
  return CUDA(cuEventRecord, staging_pool->event, lead->stream);
}

static enum status scatter_streams(struct cuda_task *first, struct context_scope *visit) {
  for (const struct cuda_task *cuda_task = first; cuda_task != NULL; cuda_task = cuda_task->next) {
    const struct cuda_task *lead = cuda_task->cuda_state->lead;
    if (cuda_task == lead) TRY(mark_last_use(lead, visit));
    if (cuda_task->stream == lead->stream) continue;
    TRY(cuda_enter(visit, cuda_task->context));
    TRY(CUDA(cuStreamWaitEvent, cuda_task->stream, cuda_state_pool(cuda_task->cuda_state)->event, 0));
  }
  return STATUS_OK;
}

// What was enqueued before a failure still runs.
static void record_pools_after_failure(struct cuda_task *first, struct context_scope *visit) {
  for (const struct cuda_task *lead = first; lead != NULL; lead = lead->next) {
    if (lead == lead->cuda_state->lead && mark_last_use(lead, visit) != STATUS_OK)
      cuda_state_pool(lead->cuda_state)->is_unusable = true;
  }
}

enum status launch_group_enqueue(struct cuda_task *first) {
  struct context_scope visit = {0};
  enum status status = gather_streams(first, &visit);
  if (status == STATUS_OK) status = launch_steps(first, &visit);
  if (status == STATUS_OK) status = scatter_streams(first, &visit);
  if (status != STATUS_OK) {
    struct error error;
    error_save(&error, status);
    record_pools_after_failure(first, &visit);
    status = error_restore(&error);
  }
  cuda_leave(&visit);
  return status;
}
