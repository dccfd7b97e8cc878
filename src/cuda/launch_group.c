#include "cuda/launch_group.h"

#include <stdlib.h>

enum { COLLECTIVES_QUEUE = 0 };

// A default stream is that of the GPU which has the memory, since one thread may drive several.
static enum status find_context(struct cuda_task *task) {
  if ((uintptr_t)task->stream >= CUDA_DEFAULT_STREAMS) return CUDA(cuStreamGetCtx, task->stream, &task->context);
  if (task->context == NULL) task->context = cuda_current_context();
  if (task->context == NULL) task->context = task->state->home;
  if (task->context != NULL) return STATUS_OK;
  return FAIL(STATUS_USAGE,
              "a buffer is CUDA memory, but the thread has no context whose default stream could order it");
}

static enum status check(struct cuda_task *task, struct context_scope *scope) {
  struct cuda_state *state = task->state;
  if (state->tails == NULL) state->tails = calloc((size_t)state->queues, sizeof(struct cuda_task *));
  if (state->tails == NULL) return FAIL_NO_MEMORY("a queue of calls");
  state->tails[task->queue] = state->lead = NULL;
  TRY(find_context(task));
  TRY(cuda_enter(scope, task->context));
  return cuda_refuse_capture(task->stream);
}

// In a single hardware queue, one wait holds up all the copies after it. A transfer's peer may be waiting for any other
// call of the group to end, so no order of waits is safe: the transfers are copied into staging before the first.
static void choose_whole_staging(struct cuda_task *first) {
  bool has_several_queues = false;
  for (const struct cuda_task *task = first; task != NULL; task = task->next)
    has_several_queues |= task->state != first->state || task->queue != first->queue;
  for (struct cuda_task *task = first; task != NULL; task = task->next)
    task->is_staged_whole = has_several_queues && task->state->has_one_queue && task->queue != COLLECTIVES_QUEUE;
}

// A communicator's tail for a queue is the last call, whose `current` leads back to the first.
static enum status line_up(struct cuda_task *task) {
  struct cuda_state *state = task->state;
  if (state->lead == NULL) state->lead = task;
  struct cuda_task *lead = state->lead, **tail = &state->tails[task->queue];
  if (task->context != lead->context)
    return FAIL(STATUS_USAGE, "the calls of one communicator in a group have streams of different CUDA contexts");
  struct cuda_task *head = task->current = *tail != NULL ? (*tail)->current : task;
  if (*tail != NULL) (*tail)->next_in_queue = task;
  *tail = task;
  task->leads_queue = head == task;
  size_t least_room = task->is_staged_whole ? head->least_room + staged_op_whole_room(&task->staged)
                                            : max_size(head->least_room, staged_op_least_room(&task->staged));
  lead->comm_least_room += least_room - head->least_room;
  head->least_room = least_room;
  lead->comm_queues += task->leads_queue;
  return STATUS_OK;
}

// A receive may wait for a peer that first wants the whole of a send, even of another communicator, so the two cannot
// share a stream.
static void set_sends_aside(struct cuda_task *first) {
  bool only_sends = true;
  for (const struct cuda_task *task = first; task != NULL; task = task->next) only_sends &= task->is_send;
  for (const struct cuda_task *task = first; task != NULL; task = task->next) {
    if (task->is_send && !only_sends && !task->is_staged_whole) task->state->lead->uses_side_stream = true;
  }
}

static void give_each_its_room(struct cuda_task *head) {
  struct cuda_task *lead = head->state->lead;
  struct staging_pool *pool = cuda_state_pool(head->state);
  for (struct cuda_task *task = head; task != NULL; task = task->next_in_queue) {
    size_t bytes = staged_op_whole_room(&task->staged);
    staged_op_plan_whole(&task->staged, pool->staging + lead->comm_room_used, &pool->counters[head->queue]);
    lead->comm_room_used += bytes;
  }
}

// Each queue gets the least that it needs, and an equal share of the rest.
static void share_out(struct cuda_task *head) {
  struct cuda_task *lead = head->state->lead;
  struct staging_pool *pool = cuda_state_pool(head->state);
  size_t spare = (pool->staging_bytes - lead->comm_least_room) / lead->comm_queues;
  size_t room_bytes = head->least_room + spare - spare % CACHE_LINE_BYTES;
  struct cuda_task *last = head;
  bool needs_copies = false;
  for (struct cuda_task *task = head; task != NULL; task = task->next_in_queue) {
    staged_op_plan(&task->staged, pool->staging + lead->comm_room_used, room_bytes, &pool->counters[head->queue]);
    needs_copies |= task->staged.parts > 0 || task->staged_factor != NULL;
    last = task;
  }
  // Counters only grow, so without copies between the calls, the last one's write and wait stand for them all.
  if (!needs_copies) head->current = last;
  lead->comm_room_used += room_bytes;
}

static enum status plan(struct cuda_task *first, struct context_scope *scope) {
  for (struct cuda_task *task = first; task != NULL; task = task->next) TRY(check(task, scope));
  choose_whole_staging(first);
  for (struct cuda_task *task = first; task != NULL; task = task->next) TRY(line_up(task));
  set_sends_aside(first);
  for (struct cuda_task *task = first; task != NULL; task = task->next) {
    if (task != task->state->lead) continue;
    TRY(cuda_enter(scope, task->context));
    TRY(cuda_state_fit(task->state, task->context, task->comm_least_room));
  }
  for (struct cuda_task *task = first; task != NULL; task = task->next) {
    if (task->leads_queue && task->is_staged_whole) give_each_its_room(task);
    if (task->leads_queue && !task->is_staged_whole) share_out(task);
  }
  return STATUS_OK;
}

enum status launch_group_plan(struct cuda_task *first) {
  struct context_scope scope = {0};
  enum status status = plan(first, &scope);
  cuda_leave(&scope);
  return status;
}

static CUstream carrier_of(const struct cuda_task *task) {
  const struct cuda_task *lead = task->state->lead;
  return task->is_send && lead->uses_side_stream ? cuda_state_pool(lead->state)->side_stream : lead->stream;
}

static enum status make_wait(const struct staging_pool *pool, CUstream waiting, CUstream awaited) {
  TRY(CUDA(cuEventRecord, pool->event, awaited));
  return CUDA(cuStreamWaitEvent, waiting, pool->event, 0);
}

// The lead's stream waits for the staging pool's last use, and for the streams of the other calls.
static enum status gather_streams(struct cuda_task *first, struct context_scope *scope) {
  for (const struct cuda_task *task = first; task != NULL; task = task->next) {
    const struct cuda_task *lead = task->state->lead;
    const struct staging_pool *pool = cuda_state_pool(task->state);
    TRY(cuda_enter(scope, task->context));
    if (task == lead) TRY(CUDA(cuStreamWaitEvent, lead->stream, pool->event, 0));
    if (task->stream != lead->stream) TRY(make_wait(pool, lead->stream, task->stream));
  }
  for (const struct cuda_task *lead = first; lead != NULL; lead = lead->next) {
    if (!lead->uses_side_stream) continue;
    TRY(cuda_enter(scope, lead->context));
    TRY(make_wait(cuda_state_pool(lead->state), cuda_state_pool(lead->state)->side_stream, lead->stream));
  }
  return STATUS_OK;
}

static enum status copy_segment(const struct cuda_task *task, const struct staged_buffer *buffer, uint32_t segment) {
  const struct staged_op *staged = &task->staged;
  if (buffer->start == NULL) return STATUS_OK;
  size_t offset = staged_op_segment_offset(staged, segment),
         bytes = staged_op_segment_offset(staged, segment + 1) - offset;
  size_t parts = buffer->has_all ? (size_t)staged->parts : 1;
  size_t adjoining = staged->segments == 1 ? parts : 1;
  for (size_t part = 0; part < parts; part += adjoining) {
    char *slot = staged_op_address(staged, buffer, segment) + part * staged->segment_bytes;
    CUdeviceptr own = (uintptr_t)buffer->start + part * staged->bytes + offset;
    TRY(buffer == &staged->input ? CUDA(cuMemcpyDtoHAsync, slot, own, adjoining * bytes, carrier_of(task))
                                 : CUDA(cuMemcpyHtoDAsync, own, slot, adjoining * bytes, carrier_of(task)));
  }
  return STATUS_OK;
}

static enum status fill_slot(const struct cuda_task *task, uint32_t segment) {
  const struct staged_op *staged = &task->staged;
  const struct staging_pool *pool = cuda_state_pool(task->state);
  if (segment == 0 && task->staged_factor != NULL) {
    TRY(CUDA(cuMemcpyDtoHAsync, pool->factor, (uintptr_t)task->staged_factor, task->factor_bytes, carrier_of(task)));
  }
  TRY(copy_segment(task, &staged->input, segment));
  return CUDA(cuStreamWriteValue32, carrier_of(task), staging_pool_map(pool, &staged->counters->filled),
              staged->number + segment + 1, CU_STREAM_WRITE_VALUE_DEFAULT);
}

static enum status empty_slot(const struct cuda_task *task, uint32_t segment) {
  const struct staged_op *staged = &task->staged;
  TRY(CUDA(cuStreamWaitValue32, carrier_of(task),
           staging_pool_map(cuda_state_pool(task->state), &staged->counters->processed), staged->number + segment + 1,
           CU_STREAM_WAIT_VALUE_GEQ));
  return copy_segment(task, &staged->output, segment);
}

// Of the next bytes that the queue takes in. Each of its waits is for bytes before those.
static size_t position_of(const struct cuda_task *head) {
  const struct cuda_task *current = head->current;
  if (head->filled == current->staged.segments && current->next_in_queue == NULL) return SIZE_MAX;
  return head->bytes_before + staged_op_segment_offset(&current->staged, head->filled);
}

// A call is emptied before the next in its queue is filled, which may need its result.
static enum status launch_step(struct cuda_task *head, struct context_scope *scope) {
  const struct cuda_task *current = head->current;
  const struct staged_op *staged = &current->staged;
  TRY(cuda_enter(scope, current->context));
  if (head->filled < staged->segments && head->filled - head->emptied < staged->depth)
    return fill_slot(current, head->filled++);
  TRY(empty_slot(current, head->emptied++));
  if (head->emptied < staged->segments) return STATUS_OK;
  head->filled = head->emptied = 0;
  head->bytes_before += staged->bytes;
  head->current = current->next_in_queue;
  return STATUS_OK;
}

// The driver may put several streams into one hardware queue, where a wait holds up all that was enqueued after it. So
// the steps of all ranks and queues go in by their position in the data: a wait for a segment then comes after the
// copies of every byte that the segment needs.
static enum status launch_steps(struct cuda_task *first, struct context_scope *scope) {
  struct cuda_task *unfinished = NULL, **end = &unfinished;
  for (struct cuda_task *head = first; head != NULL; head = head->next) {
    if (!head->leads_queue || head->is_staged_whole) continue;
    *end = head;
    end = &head->next_unfinished;
  }
  while (unfinished != NULL) {
    size_t least = SIZE_MAX;
    for (const struct cuda_task *head = unfinished; head != NULL; head = head->next_unfinished)
      least = min_size(least, position_of(head));
    for (struct cuda_task **at = &unfinished, *head; (head = *at) != NULL;) {
      while (head->current != NULL && position_of(head) == least) TRY(launch_step(head, scope));
      if (head->current == NULL) {
        *at = head->next_unfinished;
      } else {
        at = &head->next_unfinished;
      }
    }
  }
  return STATUS_OK;
}

static enum status launch_whole_calls(const struct cuda_task *first, struct context_scope *scope,
                                      enum status (*launch)(const struct cuda_task *task, uint32_t segment)) {
  for (const struct cuda_task *task = first; task != NULL; task = task->next) {
    if (!task->is_staged_whole) continue;
    TRY(cuda_enter(scope, task->context));
    for (uint32_t segment = 0; segment < task->staged.segments; segment++) TRY(launch(task, segment));
  }
  return STATUS_OK;
}

static enum status mark_last_use(const struct cuda_task *lead, struct context_scope *scope) {
  const struct staging_pool *pool = cuda_state_pool(lead->state);
  TRY(cuda_enter(scope, lead->context));
  if (lead->uses_side_stream) TRY(make_wait(pool, lead->stream, pool->side_stream));
  return CUDA(cuEventRecord, pool->event, lead->stream);
}

static enum status scatter_streams(struct cuda_task *first, struct context_scope *scope) {
  for (const struct cuda_task *task = first; task != NULL; task = task->next) {
    const struct cuda_task *lead = task->state->lead;
    if (task == lead) TRY(mark_last_use(lead, scope));
    if (task->stream == lead->stream) continue;
    TRY(cuda_enter(scope, task->context));
    TRY(CUDA(cuStreamWaitEvent, task->stream, cuda_state_pool(task->state)->event, 0));
  }
  return STATUS_OK;
}

// What was enqueued before a failure still runs. The caller hears of this failure itself, so no stream is held.
static void record_pools_after_failure(struct cuda_task *first, struct context_scope *scope) {
  for (const struct cuda_task *lead = first; lead != NULL; lead = lead->next) {
    stream_hold_lift(&lead->state->hold);
    if (lead == lead->state->lead && mark_last_use(lead, scope) != STATUS_OK)
      cuda_state_pool(lead->state)->is_unusable = true;
  }
}

enum status launch_group_enqueue(struct cuda_task *first) {
  struct context_scope scope = {0};
  enum status status = gather_streams(first, &scope);
  if (status == STATUS_OK) status = launch_whole_calls(first, &scope, fill_slot);
  if (status == STATUS_OK) status = launch_steps(first, &scope);
  if (status == STATUS_OK) status = launch_whole_calls(first, &scope, empty_slot);
  if (status == STATUS_OK) status = scatter_streams(first, &scope);
  if (status != STATUS_OK) {
    struct error error;
    error_save(&error, status);
    record_pools_after_failure(first, &scope);
    status = error_restore(&error);
  }
  cuda_leave(&scope);
  return status;
}
