#include "cli/tune/noise.h"

#include <math.h>
#include <stdint.h>

#include "base/arithmetic.h"
#include "cli/memory.h"
#include "cli/order.h"

// Relative deviations: below which no timing is trusted, and of one that has neither repeats nor neighbours.
static const double LEAST_NOISE = 0.003, ASSUMED_NOISE = 0.1;
static const double ASSUMED_CORRELATION = 0.15;
static const double MEDIAN_DEVIATION = 0.6745;  // of a normal distribution, in standard deviations

// How many sizes on each side share their repeats, and their roughness.
enum { REPEAT_REACH = 1, ROUGHNESS_REACH = 2 };

double noise_quantile(double *values, size_t count, double share) {
  if (count == 0) return NAN;
  double place = share * (double)(count - 1);
  qsort(values, count, sizeof *values, order_doubles);
  return (values[(size_t)floor(place)] + values[(size_t)ceil(place)]) / 2;
}

// As a share of one value's.
static double median_variance(size_t count) { return count <= 2 ? 1 / (double)count : M_PI / (double)(2 * count + 1); }

// Disturbances only add time. One slow repeat does not move the median, but a fast one shows that the median may be
// off.
static void summarise(struct sample *sample) {
  double *sorted = memcpy(allocate(sample->count, sizeof *sorted), sample->times, sample->count * sizeof *sorted);
  double count = (double)sample->count, squares = 0;
  sample->median = noise_quantile(sorted, sample->count, 0.5);
  for (size_t i = 0; i < sample->count / 2; i++) squares += pow(sample->median - sorted[i], 2);
  sample->spread = count > 1 ? squares / ((count - 2 + count * median_variance(sample->count)) / 2) : 0;
  free(sorted);
}

// The median of two is their mean, which one disturbance spoils. Where a few pairs lie much further apart than the
// others of their size, only their faster timing counts. Where many do, that is the noise.
static void drop_disturbed_halves(const struct samples *samples, double *spreads) {
  const double sigmas = 5, most_share = 0.2;
  size_t rows = samples->setting_count * PLACEMENTS, pairs = 0, apart = 0;
  double *limits = allocate(samples->size_count, sizeof *limits);
  for (size_t size = 0; size < samples->size_count; size++) {
    size_t count = 0;
    for (size_t i = size; i < rows * samples->size_count; i += samples->size_count) {
      if (samples->items[i].count == 2) spreads[count++] = samples->items[i].spread;
    }
    limits[size] =
        pow(sigmas / MEDIAN_DEVIATION, 2) * fmax(noise_quantile(spreads, count, 0.5), LEAST_NOISE * LEAST_NOISE);
    for (size_t i = 0; i < count; i++) apart += spreads[i] > limits[size];
    pairs += count;
  }
  for (size_t size = 0; size < samples->size_count && (double)apart <= most_share * (double)pairs; size++) {
    for (size_t row = 0; row < rows; row++) {
      struct sample *sample = &samples->items[row * samples->size_count + size];
      if (sample->count != 2 || sample->spread <= limits[size]) continue;
      sample->times += sample->times[1] < sample->times[0];
      sample->count = 1;
      summarise(sample);
    }
  }
  free(limits);
}

static const struct sample *next_along(const struct samples *samples, const struct sample *line, size_t size,
                                       int step) {
  for (size += (size_t)step; size < samples->size_count; size += (size_t)step) {
    if (line[size].count > 0) return &line[size];
  }
  return NULL;
}

// A run that is slow at one size is often slow at the next. Signs alone are compared, so that outliers do not hide
// this.
static double find_correlation(const struct samples *samples) {
  double agreement = 0, pairs = 0;
  for (size_t i = 0; i < samples->setting_count * PLACEMENTS * samples->size_count; i++) {
    size_t size = i % samples->size_count;
    const struct sample *here = &samples->items[i];
    const struct sample *next = here->count > 1 ? next_along(samples, here - size, size, 1) : NULL;
    for (size_t k = 1; next != NULL && next->count == here->count && k < here->count; k++) {
      double product = (here->times[k] - here->times[k - 1]) * (next->times[k] - next->times[k - 1]);
      agreement += (product > 0) - (product < 0);
      pairs++;
    }
  }
  if (pairs == 0) return ASSUMED_CORRELATION;
  return sin(M_PI / 2 * fmin(fmax(agreement / pairs + 1 / sqrt(pairs), 0), 1));
}

// The spread of all settings' repeats near a size, enlarged as Student's t is where they are few.
static double pool_repeats(const struct samples *samples, size_t size, double correlation) {
  double sum = 0, freedom = 0, independent = 0;
  for (size_t setting = 0; setting < samples->setting_count; setting++) {
    double own = 0, comparisons = 0;
    for (size_t near = size - min_size(size, REPEAT_REACH); near <= size + REPEAT_REACH && near < samples->size_count;
         near++) {
      for (int placement = 0; placement < PLACEMENTS; placement++) {
        const struct sample *sample = samples_at(samples, setting, placement, near);
        double weight = floor((double)sample->count / 2);
        sum += weight * sample->spread;
        own += weight;
        comparisons += weight > 0;
      }
    }
    freedom += own;
    if (comparisons > 0) independent += own / (1 + (comparisons - 1) * correlation * correlation);
  }
  return freedom > 0 ? sum / freedom * pow(1 + 3 / independent, 2) : NAN;
}

// Time is nearly linear in size, so a timing's distance from the line through its neighbours is noise or a bend.
static double find_roughness(const struct samples *samples, size_t size, double *deviations) {
  size_t count = 0;
  for (size_t row = 0; row < samples->setting_count * PLACEMENTS; row++) {
    const struct sample *line = &samples->items[row * samples->size_count];
    for (size_t near = size - min_size(size, ROUGHNESS_REACH);
         near <= size + ROUGHNESS_REACH && near < samples->size_count; near++) {
      const struct sample *before = line[near].count > 0 ? next_along(samples, line, near, -1) : NULL;
      const struct sample *after = before != NULL ? next_along(samples, line, near, 1) : NULL;
      if (after == NULL) continue;
      size_t low = samples->sizes[before - line], high = samples->sizes[after - line];
      double share = (double)(samples->sizes[near] - low) / (double)(high - low);
      double left = (1 - share) * exp(before->median), right = share * exp(after->median);
      double weights = 1 + (left * left + right * right) / pow(left + right, 2);
      deviations[count++] = fabs(line[near].median - log(left + right)) / sqrt(weights);
    }
  }
  // A median of overlapping residuals is itself uncertain, the more so the fewer they are.
  return pow(noise_quantile(deviations, count, 0.5) / MEDIAN_DEVIATION * (1 + 10 / (double)max_size(count, 4)), 2);
}

double noise_estimate(const struct samples *samples) {
  size_t rows = samples->setting_count * PLACEMENTS;
  for (size_t i = 0; i < rows * samples->size_count; i++) {
    if (samples->items[i].count > 0) summarise(&samples->items[i]);
  }
  double *deviations = allocate(rows * (2 * ROUGHNESS_REACH + 1), sizeof *deviations);
  drop_disturbed_halves(samples, deviations);
  double correlation = find_correlation(samples);
  for (size_t size = 0; size < samples->size_count; size++) {
    double pooled = pool_repeats(samples, size, correlation),
           single = fmax(pooled, find_roughness(samples, size, deviations));
    if (isnan(single)) single = ASSUMED_NOISE * ASSUMED_NOISE;
    for (size_t row = 0; row < rows; row++) {
      struct sample *sample = &samples->items[row * samples->size_count + size];
      if (sample->count == 0) continue;
      double variance = sample->count > 1 ? fmax(pooled, sample->spread) : single;
      sample->variance = fmax(variance, LEAST_NOISE * LEAST_NOISE) * median_variance(sample->count);
    }
  }
  free(deviations);
  return correlation;
}

struct comparison noise_compare(const struct samples *samples, size_t setting, size_t usual_setting, size_t size,
                                double correlation) {
  double least = INFINITY, most = -INFINITY, sum = 0, variance = 0, count = 0;
  size_t repeats = SIZE_MAX;
  for (int placement = 0; placement < PLACEMENTS; placement++) {
    const struct sample *own = samples_at(samples, setting, placement, size);
    const struct sample *usual = samples_at(samples, usual_setting, placement, size);
    if (own->count == 0 || usual->count == 0) continue;
    // Where both ran the same, any difference is noise.
    bool is_same = own->ran.algorithm >= 0 && own->ran.channels > 0 && setting_equals(own->ran, usual->ran);
    double gain = is_same ? 0 : usual->median - own->median;
    least = fmin(least, gain), most = fmax(most, gain), sum += gain, count++;
    variance += own->variance + usual->variance;
    repeats = min_size(repeats, min_size(own->count, usual->count));
  }
  if (count == 0) return (struct comparison){.gain = NAN};
  // The placements are timed one right after the other, so they count for less than two repeats.
  double error = sqrt(variance / count * (1 + (count - 1) * fmax(correlation, 0.5)) / count);
  // Without repeats, their difference is all that tells an outlier.
  return (struct comparison){sum / count, repeats > 1 ? error : fmax(error, (most - least) / 2), repeats > 1, repeats};
}

double noise_time_us(const struct samples *samples, size_t setting, size_t size) {
  double sum = 0, count = 0;
  for (int placement = 0; placement < PLACEMENTS; placement++) {
    const struct sample *sample = samples_at(samples, setting, placement, size);
    if (sample->count > 0) sum += sample->median, count++;
  }
  return count > 0 ? exp(sum / count) : 0;
}
