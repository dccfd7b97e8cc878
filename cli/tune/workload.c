#include "cli/tune/workload.h"

#include <math.h>

#include "base/arithmetic.h"
#include "cli/chart/chart.h"
#include "cli/memory.h"

// A measurement speaks for sizes up to this factor away.
static const double REACH = 1.5;

static bool is_near(double a, double b) { return a <= REACH * b && b <= REACH * a; }

double workload_weight(const struct workload *workload, const struct measurement *one, double time_us) {
  double weight = 0;
  for (const struct demand *demand = workload->demands; demand < workload->demands + workload->count; demand++) {
    if (demand_is_for(demand, one->collective, one->ranks, one->nodes) &&
        is_near((double)demand->bytes, (double)one->bytes))
      weight += workload->span_us > 0 ? demand->time_us : demand->calls * time_us;
  }
  return weight;
}

void workload_keep_measurements(const struct workload *workload, struct measurements *measurements) {
  size_t kept = 0;
  for (size_t i = 0; i < measurements->count; i++) {
    const struct measurement *one = &measurements->items[i];
    // Those that do not tell are left for the grids to complain about.
    bool is_used = one->collective == UNKNOWN || one->ranks == UNKNOWN || one->nodes == UNKNOWN;
    for (size_t k = 0; k < workload->count && !is_used; k++)
      is_used = demand_is_for(&workload->demands[k], one->collective, one->ranks, one->nodes);
    if (is_used) measurements->items[kept++] = *one;
  }
  measurements->count = kept;
}

static bool is_of(const struct demand *demand, const struct grid *grid) {
  return demand_is_for(demand, grid->collective, grid->ranks, grid->nodes);
}

// A rule at the edge of the sizes measured is stretched over the job's sizes nearby.
static void stretch(struct range *range, const struct demand *demand) {
  const struct grid *grid = range->grid;
  size_t smallest = grid->sizes[0], largest = grid->sizes[grid->size_count - 1];
  if (range->first == 0 && demand->least_bytes < smallest && is_near((double)demand->most_bytes, (double)smallest))
    range->min_bytes = min_size(range->min_bytes, demand->least_bytes);
  if (range->last + 1 == grid->size_count && demand->most_bytes > largest &&
      is_near((double)demand->least_bytes, (double)largest))
    range->max_bytes = max_size(range->max_bytes, demand->most_bytes);
}

void workload_keep_ranges(const struct workload *workload, struct ranges *ranges) {
  size_t kept = 0;
  for (size_t i = 0; i < ranges->count; i++) {
    struct range range = ranges->items[i];
    bool is_used = false;
    for (const struct demand *demand = workload->demands; demand < workload->demands + workload->count; demand++) {
      if (!is_of(demand, range.grid)) continue;
      stretch(&range, demand);
      is_used |= demand->least_bytes <= range.max_bytes && demand->most_bytes >= range.min_bytes;
    }
    if (is_used) ranges->items[kept++] = range;
  }
  ranges->count = kept;
}

// Where `bytes` lies among some of the grid's sizes, on a logarithmic scale: a share of the way from one to the next.
struct place {
  size_t below, above;
  double share;
};

static struct place locate(const struct grid *grid, size_t first, size_t last, size_t bytes) {
  while (first < last && grid->sizes[first + 1] <= bytes) first++;
  if (first == last || bytes <= grid->sizes[first]) return (struct place){first, first, 0};
  double low = (double)grid->sizes[first];
  return (struct place){first, first + 1, log((double)bytes / low) / log((double)grid->sizes[first + 1] / low)};
}

static bool covers(const struct grid *grid, size_t bytes) {
  return (double)bytes <= REACH * (double)grid->sizes[grid->size_count - 1] &&
         (REACH * (double)bytes >= (double)grid->sizes[0] || grid->sizes[0] <= LATENCY_BOUND_BYTES);
}

static double gain_for(const struct ranges *ranges, const struct grid *grid, size_t bytes) {
  for (const struct range *range = ranges->items; ranges->count > 0 && range < ranges->items + ranges->count; range++) {
    if (range->grid != grid || bytes < range->min_bytes || bytes > range->max_bytes) continue;
    struct place at = locate(grid, range->first, range->last, bytes);
    return (1 - at.share) * grid_comparison(grid, range->setting, at.below)->gain +
           at.share * grid_comparison(grid, range->setting, at.above)->gain;
  }
  return 0;
}

struct saving {
  double saved_us, measured_us, unmeasured_us;
  const struct demand *heaviest_unmeasured;
};

static void weigh(const struct workload *workload, const struct demand *demand, const struct grids *grids,
                  const struct ranges *ranges, struct saving *saving) {
  for (size_t i = 0; i < grids->count; i++) {
    const struct grid *grid = &grids->items[i];
    if (!is_of(demand, grid) || !covers(grid, demand->bytes)) continue;
    struct place at = locate(grid, 0, grid->size_count - 1, demand->bytes);
    double each_us = pow(grid->default_us[at.below], 1 - at.share) * pow(grid->default_us[at.above], at.share);
    double time_us = workload->span_us > 0 ? demand->time_us : demand->calls * each_us;
    saving->measured_us += time_us;
    saving->saved_us += time_us * -expm1(-gain_for(ranges, grid, demand->bytes));
    return;
  }
  const struct demand *heaviest = saving->heaviest_unmeasured;
  saving->unmeasured_us += demand->time_us;
  if (heaviest == NULL || demand->time_us > heaviest->time_us) saving->heaviest_unmeasured = demand;
}

#define TIME(us) (chart_label(us, CHART_MICROSECONDS).text)

char *workload_verdict(const struct workload *workload, const struct grids *grids, const struct ranges *ranges) {
  struct saving saving = {0};
  for (size_t i = 0; i < workload->count; i++) weigh(workload, &workload->demands[i], grids, ranges, &saving);
  char *text;
  size_t bytes;
  FILE *stream = or_exit(open_memstream(&text, &bytes));
  double span_us = workload->span_us, tuned_us = saving.measured_us + saving.unmeasured_us;
  if (saving.saved_us <= 0) {
    fputs("Rules would save nothing: 0% of the job's time.", stream);
  } else if (span_us > 0) {
    fprintf(stream, "The rules would save %.1f%% of the job's time: %s of %s, or less where calls overlap computation.",
            fmin(100 * saving.saved_us / span_us, 100), TIME(saving.saved_us), TIME(span_us));
  } else {
    fprintf(stream,
            "The rules would save %.1f%% of the job's time in the collectives that were measured. A log does not "
            "tell what share of the job that is.",
            100 * saving.saved_us / saving.measured_us);
  }
  if (span_us > 0)
    fprintf(stream, " Collectives that a tuner can steer take %.1f%% of it.", fmin(100 * tuned_us / span_us, 100));
  const struct demand *missed = saving.heaviest_unmeasured;
  if (missed != NULL) {
    fputs(" No measurement covers some of the job's calls", stream);
    if (span_us > 0)
      fprintf(stream, ", which take %.1f%% of its time", fmin(100 * saving.unmeasured_us / span_us, 100));
    fprintf(stream, ", such as %s of %s on %d ranks.", collective_word(missed->collective),
            chart_label((double)missed->bytes, CHART_BYTES).text, missed->ranks);
  }
  fclose(stream);
  return or_exit(text);
}
