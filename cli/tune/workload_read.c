// The part of the workload module that reads traces.
#include <math.h>

#include "base/arithmetic.h"
#include "base/descriptor.h"
#include "cli/collectives.h"
#include "cli/command.h"
#include "cli/memory.h"
#include "cli/trace/walk.h"
#include "cli/tune/workload.h"

// False if a tuner is asked about the row's calls, but their size or their rank count is not known.
static bool add_demand(struct workload *workload, const struct tally_row *row, const struct labels *flags,
                       double processes) {
  enum collective collective = collective_from_log_name(row->collective);
  int ranks = row->ranks > 0 ? row->ranks : flags->ranks;
  if (collective >= TUNED_COLLECTIVES || ranks == 1 || (row->most_bytes == 0 && !row->lacks_size) ||
      (flags->collective != UNKNOWN && flags->collective != (int)collective))
    return strcmp(row->collective, "unknown") != 0;
  if (row->lacks_size || ranks == UNKNOWN) return false;
  size_t parts = collective_has_parts(collective) ? (size_t)ranks : 1;
  if (row->most_bytes > (SIZE_MAX >> 2) / parts) return false;
  double calls = (double)row->rank_calls / processes;
  // A mean is rounded to whole elements of any type, so that a benchmark can run it.
  size_t mean =
      row->least_bytes == row->most_bytes ? row->most_bytes : round_up((size_t)(row->bytes / (double)row->calls), 8);
  workload->demands = make_room(workload->demands, workload->count, sizeof *workload->demands);
  workload->demands[workload->count++] =
      (struct demand){(int)collective,
                      ranks,
                      row->nodes > 0 ? row->nodes : flags->nodes,
                      mean * parts,
                      row->least_bytes * parts,
                      row->most_bytes * parts,
                      calls,
                      calls * row->moving_ns / fmax((double)row->timed_calls, 1) / 1000};
  return true;
}

static bool add_demands(struct workload *workload, const struct diagnosis *diagnosis, const struct labels *flags) {
  bool is_timed = diagnosis->traced.count > 0;
  struct tally shapes = tally_by_shape(is_timed ? &diagnosis->traced : &diagnosis->logged);
  size_t vague = 0;
  for (size_t i = 0; i < shapes.count; i++)
    vague += !add_demand(workload, shapes.rows[i], flags, is_timed ? (double)diagnosis->processes : 1);
  workload->span_us = is_timed ? diagnosis->span_ns / 1000 : 0;
  if (vague > 0) {
    command_warn("%s of the job's calls do not tell their collective, size or rank count, and cannot be weighed; "
                 "--ranks gives the last",
                 workload->count > 0 ? "some" : "most");
  }
  if (shapes.count == 0) command_warn("the job's files hold no calls");
  bool is_usable = shapes.count > 0 && (workload->count > 0 || vague == 0);
  tally_destroy(&shapes);
  return is_usable;
}

bool workload_read(char **paths, int count, const struct labels *flags, struct workload *out) {
  struct trace_inputs inputs = {0};
  struct diagnosis diagnosis = {0};
  *out = (struct workload){0};
  descriptor_raise_limit();
  inputs_gather(&inputs, paths, count, &diagnosis);
  bool is_read = inputs_are_usable(&inputs, &diagnosis);
  if (is_read) walk_traces(&inputs, NULL, &diagnosis);
  is_read = is_read && !diagnosis.warnings.has_error && add_demands(out, &diagnosis, flags);
  out->is_tutti = inputs.count > 0;
  for (size_t i = 0; i < inputs.count; i++)
    out->is_tutti &= !inputs.files[i].heading.is_foreign && !inputs.files[i].heading.is_plugin;
  inputs_destroy(&inputs);
  diagnosis_destroy(&diagnosis);
  return is_read;
}
