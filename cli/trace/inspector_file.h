// This module takes the calls from the lines of JSON that NCCL Inspector writes.
#pragma once
#include "cli/trace/recording.h"

static inline bool inspector_wrote(const struct json_record *record) {
  return json_has(record, FIELD_INSPECTOR_COMM) && json_has(record, FIELD_INSPECTOR_RANKS);
}

MUST_USE enum status inspector_take(const struct json_record *record, struct recording *out);
