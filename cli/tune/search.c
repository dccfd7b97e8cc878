#include "cli/tune/search.h"

#include <math.h>

#include "base/arithmetic.h"
#include "cli/memory.h"

static const double MOST_LOSS = 0.02;         // at any one size of a rule
static const double RUN_OFFSET = 0.012;       // by which two whole runs are taken to differ, where no repeats show it
static const double MOST_SINGLE_SHARE = 0.8;  // of the evidence, from a size without repeats: it may be an outlier

// Sums over a run of sizes.
struct evidence {
  double sizes, gain, error, score;
  bool is_repeated;
};

static void add_comparison(struct evidence *evidence, const struct comparison *comparison, double sigmas) {
  double score = comparison->gain / comparison->error;
  evidence->is_repeated = comparison->is_repeated && (evidence->is_repeated || evidence->sizes == 0);
  evidence->sizes++;
  evidence->gain += comparison->gain;
  evidence->error += comparison->error;
  evidence->score += comparison->is_repeated ? score : fmin(score, MOST_SINGLE_SHARE * sigmas);
}

static bool convinces(const struct grid *grid, const struct evidence *evidence, double sigmas) {
  double sizes = evidence->sizes;
  return evidence->score >= sigmas * sqrt(sizes + sizes * (sizes - 1) * grid->correlation) &&
         (evidence->is_repeated || evidence->gain / sizes >= sigmas * RUN_OFFSET);
}

bool search_is_beyond_noise(const struct grid *grid, size_t setting, size_t first, size_t last, double sigmas) {
  struct evidence evidence = {0};
  for (size_t size = first; size <= last; size++) {
    if (!isnan(grid_comparison(grid, setting, size)->gain))
      add_comparison(&evidence, grid_comparison(grid, setting, size), sigmas);
  }
  return evidence.sizes > 0 && convinces(grid, &evidence, sigmas);
}

// The more settings and sizes there are, the better the luckiest looks. The factor is set by the simulations of
// make bench-tune.
static double needed_sigmas(const struct grid *grid) {
  return sqrt(2 * log(20 * (double)grid->setting_count * (double)grid->size_count));
}

// The best rules for the sizes before some size, by their last.
struct plan {
  double worth;
  bool ends_in_range;
  struct range range;
};

// A range may pass through a size that gains nothing, but does not begin or end with one.
static bool is_edge(const struct comparison *comparison, double mean, double least_gain) {
  return comparison->gain >= least_gain / 2 && comparison->gain >= fmin(2 * comparison->error, mean / 2);
}

static void try_ranges_ending(const struct grid *grid, size_t setting, size_t last, double least_gain,
                              struct plan *plans) {
  double sigmas = needed_sigmas(grid);
  struct evidence evidence = {0};
  for (size_t first = last + 1; first-- > 0 && grid_comparison(grid, setting, first)->gain >= -MOST_LOSS;) {
    add_comparison(&evidence, grid_comparison(grid, setting, first), sigmas);
    double mean = evidence.gain / evidence.sizes;
    // Each size and each rule has a price, so that rules are short and noise does not split them.
    double price =
        least_gain / 4 * evidence.sizes + least_gain / 2 + 1.5 * fmin(evidence.error / evidence.sizes, mean / 8);
    double worth = plans[first].worth + evidence.gain - price;
    if (mean < least_gain || worth <= plans[last + 1].worth || !convinces(grid, &evidence, sigmas) ||
        !is_edge(grid_comparison(grid, setting, first), mean, least_gain) ||
        !is_edge(grid_comparison(grid, setting, last), mean, least_gain))
      continue;
    plans[last + 1] = (struct plan){worth, true, {grid, setting, first, last, .gain = mean, .verified_gain = NAN}};
  }
}

static double gain_of(const struct range *range, size_t size) {
  return range != NULL ? grid_comparison(range->grid, range->setting, size)->gain : 0;
}

// The last byte of what is chosen at `size`: where it and the choice at the next size cross, on a logarithmic scale.
// NULL is the default, into whose side a rule reaches at most half way.
static size_t find_border(const struct grid *grid, size_t size, const struct range *below, const struct range *above) {
  double lead_below = gain_of(below, size) - gain_of(above, size),
         lead_above = gain_of(above, size + 1) - gain_of(below, size + 1);
  double share = lead_below > 0 && lead_above > 0 ? lead_below / (lead_below + lead_above) : 0.5;
  share = below == NULL ? fmax(share, 0.5) : above == NULL ? fmin(share, 0.5) : share;
  size_t low = grid->sizes[size], high = grid->sizes[size + 1];
  double border = (double)low * pow((double)high / (double)low, share), step = exp2(floor(log2(border)) - 3);
  border = round(border / step) * step;  // for people to read
  return border <= (double)low ? low : border >= (double)high ? high - 1 : (size_t)border;
}

static void set_bounds(const struct grid *grid, struct range *ranges, size_t count) {
  for (struct range *range = ranges; range < ranges + count; range++) {
    const struct range *below = range > ranges && range[-1].last + 1 == range->first ? range - 1 : NULL;
    const struct range *above = range + 1 < ranges + count && range[1].first == range->last + 1 ? range + 1 : NULL;
    size_t smallest = grid->sizes[0] <= LATENCY_BOUND_BYTES ? 0 : grid->sizes[0];
    range->min_bytes = range->first == 0 ? smallest : find_border(grid, range->first - 1, below, range) + 1;
    range->max_bytes =
        range->last + 1 == grid->size_count ? grid->sizes[range->last] : find_border(grid, range->last, range, above);
    if (grid->size_count > 1) continue;
    // A job's calls seldom have just the size that was measured.
    range->min_bytes -= range->min_bytes / 5;
    range->max_bytes += range->max_bytes / 4;
  }
}

void search_ranges(const struct grid *grid, double least_gain, struct ranges *out) {
  struct plan *plans = allocate(grid->size_count + 1, sizeof *plans);
  for (size_t last = 0; last < grid->size_count; last++) {
    plans[last + 1].worth = plans[last].worth;
    for (size_t setting = 0; setting < grid->setting_count; setting++)
      try_ranges_ending(grid, setting, last, least_gain, plans);
  }
  struct range *end = (struct range *)allocate(grid->size_count, sizeof *end) + grid->size_count, *first = end;
  for (size_t size = grid->size_count; size > 0;
       size = plans[size].ends_in_range ? plans[size].range.first : size - 1) {
    if (plans[size].ends_in_range) *--first = plans[size].range;
  }
  set_bounds(grid, first, (size_t)(end - first));
  for (; first < end; first++) {
    out->items = make_room(out->items, out->count, sizeof *first);
    out->items[out->count++] = *first;
  }
  free(end - grid->size_count);
  free(plans);
}

// The runs that would prove the gain seen over some sizes, or else one of `least_gain`; 0 if there is no doubt.
static double runs_to_settle(const struct grid *grid, size_t setting, size_t first, size_t end, double least_gain,
                             double *score) {
  struct evidence evidence = {0};
  double repeats = INFINITY;
  for (size_t size = first; size < end; size++) {
    const struct comparison *comparison = grid_comparison(grid, setting, size);
    if (isnan(comparison->gain)) continue;
    add_comparison(&evidence, comparison, 0);
    repeats = fmin(repeats, (double)comparison->repeats);
  }
  if (evidence.sizes == 0) return 0;
  double sizes = evidence.sizes, gain = evidence.gain / sizes;
  double error = evidence.error / sizes * sqrt((1 + (sizes - 1) * grid->correlation) / sizes);
  // There is doubt where the noise could hide the least gain, or keeps one that was seen from getting a rule.
  bool may_hide = 2 * error >= least_gain && gain + 2 * error >= least_gain;
  if (!may_hide && (gain < least_gain || gain >= needed_sigmas(grid) * error)) return 0;
  *score = gain / error;
  return fmax(ceil(repeats * (pow(needed_sigmas(grid) * error / fmax(gain, least_gain), 2) - 1)), 1);
}

// Rules span a few sizes, so windows of that many are tried, and then all sizes. The likeliest gain decides.
size_t search_runs_needed(const struct grid *grid, double least_gain) {
  const size_t window = min_size(5, grid->size_count);
  double best_score = -INFINITY, needed = 0;
  for (size_t setting = 0; setting < grid->setting_count; setting++) {
    for (size_t end = window; end <= grid->size_count + 1; end++) {
      bool is_whole = end > grid->size_count;
      double score = 0, runs = runs_to_settle(grid, setting, is_whole ? 0 : end - window, end - is_whole,
                                              fmax(least_gain, 0.01), &score);
      if (runs > 0 && score > best_score) best_score = score, needed = runs;
    }
  }
  return (size_t)fmin(needed, 1e6);
}

const struct range *ranges_find(const struct ranges *ranges, const struct grid *grid, size_t size) {
  for (size_t i = 0; i < ranges->count; i++) {
    const struct range *range = &ranges->items[i];
    if (range->grid == grid && size >= range->first && size <= range->last) return range;
  }
  return NULL;
}
