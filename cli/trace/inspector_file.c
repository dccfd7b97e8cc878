#include "cli/trace/inspector_file.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "cli/collectives.h"
#include "cli/names.h"

struct fields {
  enum json_field name, number, bytes, duration, timing;
};

static void read_header(const struct json_record *record, struct call_kind *kind) {
  const char *name = json_text(record, FIELD_INSPECTOR_COMM_NAME);
  kind->comm = strtoull(json_text(record, FIELD_INSPECTOR_COMM), NULL, 16);
  kind->comm_name = name_intern(strcmp(name, "unknown") != 0 ? name : "");
  kind->host = name_intern(json_text(record, FIELD_INSPECTOR_HOST));
  kind->rank = (int)json_whole(record, FIELD_INSPECTOR_RANK, MAX_RANKS);
  kind->ranks = (int)json_whole(record, FIELD_INSPECTOR_RANKS, MAX_RANKS);
  kind->nodes = max_int((int)json_whole(record, FIELD_INSPECTOR_NODES, MAX_RANKS), 0);
  kind->pid = max_int((int)json_whole(record, FIELD_INSPECTOR_PID, INT_MAX), 0);
}

enum status inspector_take(const struct json_record *record, struct recording *out) {
  static const struct fields collective = {FIELD_COLL_NAME, FIELD_COLL_NUMBER, FIELD_COLL_BYTES, FIELD_COLL_DURATION,
                                           FIELD_COLL_TIMING},
                             transfer = {FIELD_P2P_NAME, FIELD_P2P_NUMBER, FIELD_P2P_BYTES, FIELD_P2P_DURATION,
                                         FIELD_P2P_TIMING};
  const struct fields *fields = json_has(record, FIELD_COLL_NAME) ? &collective : &transfer;
  if (!json_has(record, fields->name)) return STATUS_OK;
  struct call_kind kind;
  memset(&kind, 0, sizeof kind);
  read_header(record, &kind);
  kind.collective = collective_spelled(json_text(record, fields->name));
  if (kind.collective == NULL) kind.collective = name_intern(json_text(record, fields->name));
  kind.is_numbered = true;
  // This source times only how long the host took to queue the call.
  kind.is_untimed = strcmp(json_text(record, fields->timing), "collective_cpu") == 0;
  int64_t number = json_whole(record, fields->number, INT64_C(1) << 56);
  int64_t bytes = json_whole(record, fields->bytes, INT64_MAX / 2);
  int64_t duration_ns = json_time_ns(record, fields->duration, LONGEST_US);
  if (kind.rank < 0 || kind.rank >= kind.ranks || number < 0 || bytes < 0 || duration_ns < 0)
    return FAIL(STATUS_USAGE, "a call's rank, number, size or time is missing or out of range");
  // A record tells only when it was written, soon after the call's end. Failing that, calls are laid end to end.
  int64_t start_ns = json_time_ns(record, FIELD_INSPECTOR_DUMPED, LATEST_US) - duration_ns;
  const struct stored_call *last = out->count > 0 ? &out->calls[out->count - 1] : NULL;
  if (start_ns < 0) start_ns = last != NULL ? (last->start_ns + last->duration_ns) % ((int64_t)LATEST_US * 1000) : 0;
  // NCCL counts each kind of collective by itself.
  uint64_t place = (uint64_t)number * (COLLECTIVES + 1) + collective_from_log_name(kind.collective) + 1;
  recording_add(out, &kind, (struct stored_call){NULL, (uint64_t)bytes, place, start_ns, duration_ns});
  return STATUS_OK;
}
