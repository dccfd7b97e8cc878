#include "cli/trace/tally.h"

#include <search.h>

#include <stdlib.h>
#include <string.h>
#include "base/arithmetic.h"
#include "cli/collectives.h"
#include "cli/memory.h"

enum { MOST_ROWS = 20000 };

static int size_class(uint64_t bytes) { return bytes > 1 ? 65 - __builtin_clzll(bytes - 1) : (int)bytes; }

static int compare_names(const char *a, const char *b) { return a == b ? 0 : strcmp(a, b); }

int tally_compare_shapes(const struct tally_row *a, const struct tally_row *b) {
  int order = compare_names(a->collective, b->collective);
  if (order == 0) order = a->ranks - b->ranks;
  if (order == 0) order = a->nodes - b->nodes;
  if (order == 0) order = a->lacks_size - b->lacks_size;
  return order != 0 ? order : size_class(a->most_bytes) - size_class(b->most_bytes);
}

static int compare_kinds(const void *left, const void *right) {
  const struct tally_row *a = left, *b = right;
  int order = tally_compare_shapes(a, b);
  if (order == 0) order = a->is_inferred - b->is_inferred;
  if (order == 0) order = compare_names(a->algorithm, b->algorithm);
  if (order == 0) order = compare_names(a->protocol, b->protocol);
  return order != 0 ? order : compare_names(a->chooser, b->chooser);
}

void tally_add(struct tally *tally, const struct tally_row *call) {
  struct tally_row other, **found = tfind(call, &tally->tree, compare_kinds);
  if (found == NULL && tally->count >= MOST_ROWS) {
    other = *call;
    other.collective = other.algorithm = other.protocol = other.chooser = "(other)";
    other.ranks = other.nodes = 0;
    found = tfind(call = &other, &tally->tree, compare_kinds);
  }
  if (found == NULL) {
    tally->rows = make_room(tally->rows, tally->count, sizeof(struct tally_row *));
    tally->rows[tally->count] = copy_or_exit(call, sizeof *call);
    or_exit(tsearch(tally->rows[tally->count++], &tally->tree, compare_kinds));
    return;
  }
  struct tally_row *row = *found;
  row->least_bytes = min_size(row->least_bytes, call->least_bytes);
  row->most_bytes = max_size(row->most_bytes, call->most_bytes);
  row->fewest_channels = min_int(row->fewest_channels, call->fewest_channels);
  row->most_channels = max_int(row->most_channels, call->most_channels);
  row->calls += call->calls;
  row->timed_calls += call->timed_calls;
  row->rank_calls += call->rank_calls;
  row->squared_ns += call->squared_ns;
  row->rank_time_ns += call->rank_time_ns;
  row->log_ns += call->log_ns;
  row->squared_log_ns += call->squared_log_ns;
  row->predictions += call->predictions;
  row->bytes += call->bytes;
  row->time_ns += call->time_ns;
  row->waiting_ns += call->waiting_ns;
  row->moving_ns += call->moving_ns;
  row->predicted_us += call->predicted_us;
  row->knows_waiting |= call->knows_waiting;
}

static int compare_rows(const void *a, const void *b) { return compare_kinds(*(void *const *)a, *(void *const *)b); }

void tally_sort(struct tally *tally) {
  if (tally->count > 0) qsort(tally->rows, tally->count, sizeof(struct tally_row *), compare_rows);
}

struct tally tally_by_shape(const struct tally *tally) {
  struct tally out = {0};
  for (size_t first = 0, end = 0; first < tally->count; first = end) {
    const struct tally_row *usual = tally->rows[first];
    for (; end < tally->count && tally_compare_shapes(tally->rows[first], tally->rows[end]) == 0; end++) {
      if (tally->rows[end]->rank_calls > usual->rank_calls) usual = tally->rows[end];
    }
    for (size_t i = first; i < end; i++) {
      struct tally_row row = *tally->rows[i];
      row.algorithm = usual->algorithm, row.protocol = usual->protocol, row.chooser = usual->chooser;
      row.is_inferred = usual->is_inferred;
      tally_add(&out, &row);
    }
  }
  return out;
}

void tally_destroy(struct tally *tally) {
  tdestroy(tally->tree, free);
  free(tally->rows);
}

double tally_algorithm_bandwidth(const struct tally_row *row) {
  enum collective collective = collective_from_log_name(row->collective);
  if (collective == COLLECTIVES || row->moving_ns <= 0) return 0;
  double timed_bytes = row->bytes * (double)row->timed_calls / (double)row->calls;
  return timed_bytes * (collective_has_parts(collective) ? row->ranks : 1) / row->moving_ns;
}

double tally_bus_bandwidth(const struct tally_row *row) {
  enum collective collective = collective_from_log_name(row->collective);
  if (collective == COLLECTIVES || row->ranks == 0) return 0;
  return tally_algorithm_bandwidth(row) * collective_bus_factor(collective, row->ranks);
}
