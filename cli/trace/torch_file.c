#include "cli/trace/torch_file.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/hash.h"
#include "base/types.h"
#include "cli/names.h"
#include "cli/order.h"

// 0 if it is not known.
static uint64_t element_bytes(const char *type) {
  static const struct {
    const char *start;
    uint64_t bytes;
  } types[] = {{"Float8", 1},   {"Float4", 1},      {"Float16", 2},      {"Float64", 8},       {"Float", 4},
               {"BFloat16", 2}, {"Half", 2},        {"Double", 8},       {"Long", 8},          {"Int64", 8},
               {"Int16", 2},    {"Int8", 1},        {"Int", 4},          {"Short", 2},         {"Byte", 1},
               {"Char", 1},     {"Bool", 1},        {"UInt8", 1},        {"UInt16", 2},        {"UInt32", 4},
               {"UInt64", 8},   {"ComplexHalf", 4}, {"ComplexFloat", 8}, {"ComplexDouble", 16}};
  for (size_t i = 0; i < COUNT_OF(types); i++) {
    if (strncasecmp(type, types[i].start, strlen(types[i].start)) == 0) return types[i].bytes;
  }
  return 0;
}

// A rank's part: the input, unless that has a part for each rank.
static uint64_t read_bytes(const struct json_record *event, const struct call_kind *kind) {
  const char *name = kind->collective != NULL ? kind->collective : "";
  bool is_split = strstr(name, "Scatter") != NULL || strcmp(name, "Recv") == 0;
  int64_t count = json_whole(event, is_split ? FIELD_TORCH_OUTPUT_COUNT : FIELD_TORCH_INPUT_COUNT, INT64_C(1) << 52);
  uint64_t element = element_bytes(json_text(event, FIELD_TORCH_TYPE));
  bool is_all_to_all = strcmp(name, collective_traits[COLLECTIVE_ALL_TO_ALL].name) == 0;
  if (count < 0 || element == 0 || (is_all_to_all && kind->ranks == 0)) return NO_SIZE;
  return (uint64_t)count * element / (uint64_t)(is_all_to_all ? kind->ranks : 1);
}

// Of a list such as "[0, 8, 16]", which PyTorch writes as a string.
static int read_stride(const char *ranks) {
  char *end;
  long first = strtol(ranks + strspn(ranks, "[ "), &end, 10), second = *end != '\0' ? strtol(end + 1, NULL, 10) : 0;
  return first >= 0 && second > first && second < MAX_RANKS ? (int)(second - first) : 0;
}

// Returns the call's size.
static uint64_t read_description(const struct json_record *event, struct call_kind *kind) {
  const char *name = json_text(event, FIELD_TORCH_COLLECTIVE), *group = json_text(event, FIELD_TORCH_GROUP);
  const char *members = json_text(event, FIELD_TORCH_GROUP_RANKS);
  kind->collective = collective_spelled(strstr(name, "barrier") != NULL ? "AllReduce" : name);
  kind->ranks = max_int((int)json_whole(event, FIELD_TORCH_GROUP_SIZE, MAX_RANKS), 0);
  kind->stride = read_stride(members);
  if (*group != '\0') {
    char title[JSON_VALUE_BYTES];
    snprintf(title, sizeof title, "process group %.200s", group);
    kind->comm_name = name_intern(title);
    kind->comm = hash_text(hash_text(0, group), members) | 1;
  }
  return read_bytes(event, kind);
}

static void take_outermost(struct torch_file *file, const struct json_record *record, struct recording *out) {
  const char *gpu = json_text(record, FIELD_TORCH_GPU);
  file->is_recognised |= json_has(record, FIELD_TORCH_SCHEMA);
  out->is_amd |= strstr(gpu, "AMD") != NULL || strstr(gpu, "Instinct") != NULL || strstr(gpu, "Radeon") != NULL ||
                 json_whole(record, FIELD_TORCH_WARP, 64) == 64;
  out->heading.host = name_intern(json_text(record, FIELD_TORCH_HOST));
  out->heading.global_rank = (int)json_whole(record, FIELD_TORCH_RANK, MAX_RANKS);
  int64_t base_ns = json_whole(record, FIELD_TORCH_BASE_TIME, (int64_t)LATEST_US * 1000);
  out->heading.opened_unix_ns = base_ns > 0 ? base_ns : 0;
  const char *release = json_text(record, FIELD_TORCH_RELEASE);
  if (*release >= '0' && *release <= '9') out->heading.release = name_intern(release);
}

static enum status take_kernel(struct torch_file *file, const struct json_record *event, struct call_kind *kind,
                               struct recording *out) {
  kind->kernel.threads = max_int((int)json_whole(event, FIELD_TORCH_BLOCK, 1024), 0);
  kind->kernel.blocks = max_int((int)json_whole(event, FIELD_TORCH_GRID, UINT16_MAX), 0);
  kind->device = max_int((int)json_whole(event, FIELD_TORCH_DEVICE, INT_MAX), 0);
  struct stored_call call = {.bytes = read_description(event, kind),
                             .number = (uint64_t)json_whole(event, FIELD_TORCH_ID, INT64_MAX / 2),
                             .start_ns = json_time_ns(event, FIELD_START, LATEST_US),
                             .duration_ns = json_time_ns(event, FIELD_DURATION, LONGEST_US)};
  if (call.start_ns < 0 || call.duration_ns < 0)
    return FAIL(STATUS_USAGE, "a kernel's ts or dur is missing or out of range");
  file->has_several_devices |= file->has_kernels && kind->device != file->device;
  file->has_kernels = true;
  file->device = kind->device;
  recording_add(out, kind, call);
  return STATUS_OK;
}

enum status torch_file_take(struct torch_file *file, const struct json_record *record, struct recording *out) {
  const char *category = json_text(record, FIELD_CATEGORY), *name = json_text(record, FIELD_NAME);
  struct call_kind kind;
  memset(&kind, 0, sizeof kind);
  kind.rank = -1;
  if (record->is_outermost) take_outermost(file, record, out);
  if (strcmp(json_text(record, FIELD_PHASE), "X") != 0) return STATUS_OK;
  if (strcasecmp(category, "kernel") == 0) {
    file->is_recognised = true;
    return kernel_read_name(name, &kind.kernel) ? take_kernel(file, record, &kind, out) : STATUS_OK;
  }
  bool is_runtime = strcasestr(category, "runtime") != NULL;
  if (!is_runtime && strcmp(category, "cpu_op") != 0) return STATUS_OK;
  file->is_recognised = true;
  out->is_amd |= is_runtime && strncmp(name, "hip", 3) == 0;
  if (file->pid == 0) file->pid = max_int((int)json_whole(record, FIELD_PID, INT_MAX), 0);
  int64_t id = json_has(record, FIELD_TORCH_COLLECTIVE) ? json_whole(record, FIELD_TORCH_ID, INT64_MAX / 2) : -1;
  if (id < 0) return STATUS_OK;
  uint64_t bytes = read_description(record, &kind);
  if (kind.collective != NULL)
    recording_add(&file->descriptions, &kind, (struct stored_call){.bytes = bytes, .number = (uint64_t)id});
  return STATUS_OK;
}

static int by_number(const void *a, const void *b) {
  ORDER_BY(((const struct stored_call *)a)->number, ((const struct stored_call *)b)->number);
  return 0;
}

// Some versions of PyTorch describe a call only in the CPU's event.
void torch_file_end(struct torch_file *file, struct recording *out) {
  const struct recording *descriptions = &file->descriptions;
  out->heading.pid = file->pid;
  if (file->has_several_devices) out->heading.global_rank = -1;
  if (descriptions->count > 0) qsort(descriptions->calls, descriptions->count, sizeof *out->calls, by_number);
  for (size_t i = 0; i < out->count && descriptions->count > 0; i++) {
    struct stored_call *call = &out->calls[i];
    const struct stored_call *found = bsearch(call, descriptions->calls, descriptions->count, sizeof *call, by_number);
    if (found == NULL || call->kind->collective != NULL) continue;
    struct call_kind kind;
    memcpy(&kind, found->kind, sizeof kind);
    memcpy(&kind.kernel, &call->kind->kernel, sizeof kind.kernel);
    kind.device = call->kind->device;
    call->kind = bytes_intern(&kind, sizeof kind);
    call->bytes = found->bytes;
  }
  free(descriptions->calls);
}
