// The driver may put several streams into one hardware queue, where a wait holds up all that was enqueued after it. So
// the steps of all ranks and queues go in by their position in the data: a wait for a segment then comes after the
// copies of every byte that the segment needs.
#include "cuda/convoy.h"

static CUstream carrier_of(const struct crossing *crossing) {
  const struct crossing *lead = crossing->dock->lead;
  return crossing->is_send && lead->uses_side_stream ? dock_station(lead->dock)->side_stream : lead->stream;
}

static enum status make_wait(const struct station *station, CUstream waiting, CUstream awaited) {
  TRY(CUDA(cuEventRecord, station->event, awaited));
  return CUDA(cuStreamWaitEvent, waiting, station->event, 0);
}

// The lead's stream waits for the station's last use, and for the streams of the other calls.
static enum status gather_streams(struct crossing *first, struct cuda_visit *visit) {
  for (const struct crossing *crossing = first; crossing != NULL; crossing = crossing->next) {
    const struct crossing *lead = crossing->dock->lead;
    const struct station *station = dock_station(crossing->dock);
    TRY(cuda_enter(visit, crossing->context));
    if (crossing == lead) TRY(CUDA(cuStreamWaitEvent, lead->stream, station->event, 0));
    if (crossing->stream != lead->stream) TRY(make_wait(station, lead->stream, crossing->stream));
  }
  for (const struct crossing *lead = first; lead != NULL; lead = lead->next) {
    if (!lead->uses_side_stream) continue;
    TRY(cuda_enter(visit, lead->context));
    TRY(make_wait(dock_station(lead->dock), dock_station(lead->dock)->side_stream, lead->stream));
  }
  return STATUS_OK;
}

static enum status copy_segment(const struct crossing *crossing, const struct ferry_buffer *buffer, uint32_t segment) {
  const struct ferry *ferry = &crossing->ferry;
  if (buffer->start == NULL) return STATUS_OK;
  size_t offset = ferry_segment_offset(ferry, segment), bytes = ferry_segment_offset(ferry, segment + 1) - offset;
  size_t parts = buffer->has_all ? (size_t)ferry->parts : 1;
  size_t adjoining = ferry->segments == 1 ? parts : 1;
  for (size_t part = 0; part < parts; part += adjoining) {
    char *staged = ferry_staged(ferry, buffer, segment) + part * ferry->segment_bytes;
    CUdeviceptr own = (uintptr_t)buffer->start + part * ferry->bytes + offset;
    TRY(buffer == &ferry->input ? CUDA(cuMemcpyDtoHAsync, staged, own, adjoining * bytes, carrier_of(crossing))
                                : CUDA(cuMemcpyHtoDAsync, own, staged, adjoining * bytes, carrier_of(crossing)));
  }
  return STATUS_OK;
}

static enum status fill_slot(const struct crossing *crossing, uint32_t segment) {
  const struct ferry *ferry = &crossing->ferry;
  const struct station *station = dock_station(crossing->dock);
  if (segment == 0 && crossing->staged_factor != NULL) {
    TRY(CUDA(cuMemcpyDtoHAsync, station->factor, (uintptr_t)crossing->staged_factor, crossing->factor_bytes,
             carrier_of(crossing)));
  }
  TRY(copy_segment(crossing, &ferry->input, segment));
  return CUDA(cuStreamWriteValue32, carrier_of(crossing), station_map(station, &ferry->counters->filled),
              ferry->number + segment + 1, CU_STREAM_WRITE_VALUE_DEFAULT);
}

static enum status empty_slot(const struct crossing *crossing, uint32_t segment) {
  const struct ferry *ferry = &crossing->ferry;
  TRY(CUDA(cuStreamWaitValue32, carrier_of(crossing),
           station_map(dock_station(crossing->dock), &ferry->counters->processed), ferry->number + segment + 1,
           CU_STREAM_WAIT_VALUE_GEQ));
  return copy_segment(crossing, &ferry->output, segment);
}

// Of the next bytes that the queue takes in. Each of its waits is for bytes before those.
static size_t position_of(const struct crossing *head) {
  const struct crossing *current = head->current;
  if (head->filled == current->ferry.segments && current->next_in_queue == NULL) return SIZE_MAX;
  return head->bytes_before + ferry_segment_offset(&current->ferry, head->filled);
}

// A call is emptied before the next in its queue is filled, which may need its result.
static enum status launch_step(struct crossing *head, struct cuda_visit *visit) {
  const struct crossing *current = head->current;
  const struct ferry *ferry = &current->ferry;
  TRY(cuda_enter(visit, current->context));
  if (head->filled < ferry->segments && head->filled - head->emptied < ferry->depth)
    return fill_slot(current, head->filled++);
  TRY(empty_slot(current, head->emptied++));
  if (head->emptied < ferry->segments) return STATUS_OK;
  head->filled = head->emptied = 0;
  head->bytes_before += ferry->bytes;
  head->current = current->next_in_queue;
  return STATUS_OK;
}

static enum status launch_steps(struct crossing *first, struct cuda_visit *visit) {
  struct crossing *unfinished = NULL, **end = &unfinished;
  for (struct crossing *head = first; head != NULL; head = head->next) {
    if (!head->leads_queue) continue;
    *end = head;
    end = &head->next_unfinished;
  }
  while (unfinished != NULL) {
    size_t least = SIZE_MAX;
    for (const struct crossing *head = unfinished; head != NULL; head = head->next_unfinished)
      least = min_size(least, position_of(head));
    for (struct crossing **at = &unfinished, *head; (head = *at) != NULL;) {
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

static enum status mark_last_use(const struct crossing *lead, struct cuda_visit *visit) {
  const struct station *station = dock_station(lead->dock);
  TRY(cuda_enter(visit, lead->context));
  if (lead->uses_side_stream) TRY(make_wait(station, lead->stream, station->side_stream));
  return CUDA(cuEventRecord, station->event, lead->stream);
}

static enum status scatter_streams(struct crossing *first, struct cuda_visit *visit) {
  for (const struct crossing *crossing = first; crossing != NULL; crossing = crossing->next) {
    const struct crossing *lead = crossing->dock->lead;
    if (crossing == lead) TRY(mark_last_use(lead, visit));
    if (crossing->stream == lead->stream) continue;
    TRY(cuda_enter(visit, crossing->context));
    TRY(CUDA(cuStreamWaitEvent, crossing->stream, dock_station(crossing->dock)->event, 0));
  }
  return STATUS_OK;
}

// What was enqueued before a failure still runs.
static void salvage_stations(struct crossing *first, struct cuda_visit *visit) {
  for (const struct crossing *lead = first; lead != NULL; lead = lead->next) {
    if (lead == lead->dock->lead && mark_last_use(lead, visit) != STATUS_OK) dock_station(lead->dock)->is_spoilt = true;
  }
}

enum status convoy_launch(struct crossing *first) {
  struct cuda_visit visit = {0};
  enum status status = gather_streams(first, &visit);
  if (status == STATUS_OK) status = launch_steps(first, &visit);
  if (status == STATUS_OK) status = scatter_streams(first, &visit);
  if (status != STATUS_OK) {
    struct failure failure;
    failure_save(&failure, status);
    salvage_stations(first, &visit);
    status = failure_restore(&failure);
  }
  cuda_leave(&visit);
  return status;
}
