#include "cli/chart/scale.h"

#include <math.h>

#include "base/arithmetic.h"

static struct chart_label label_in_steps(double value, double step, const char *const *suffixes, size_t count) {
  struct chart_label label;
  size_t index = 0;
  for (; index + 1 < count && fabs(value) >= step; index++) value /= step;
  bool is_whole = fabs(value) >= 100 && fabs(value) < 1e6;
  snprintf(label.text, sizeof label.text, is_whole ? "%.0f%s" : "%.3g%s", value, suffixes[index]);
  return label;
}

struct chart_label chart_label(double value, enum chart_unit unit) {
  static const char *const numbers[] = {"", "k", "M", "G", "T"}, *const times[] = {" µs", " ms", " s"};
  static const char *const sizes[] = {" B", " KiB", " MiB", " GiB", " TiB", " PiB"}, *const percent[] = {"%"};
  switch (unit) {
    case CHART_BYTES: return label_in_steps(value, 1024, sizes, COUNT_OF(sizes));
    case CHART_MICROSECONDS: return label_in_steps(value, 1000, times, COUNT_OF(times));
    case CHART_PERCENT: return label_in_steps(value, 1, percent, 1);
    default: return label_in_steps(value, 1000, numbers, fabs(value) < 1e4 ? 1 : COUNT_OF(numbers));
  }
}

bool scale_can_show(const struct chart_axis *axis, double value) {
  return fabs(value) < 1e100 && (!axis->is_log || value > 1e-100);
}

static void add_tick(struct scale *scale, double value) {
  if (scale->tick_count < MAX_TICKS) scale->ticks[scale->tick_count++] = value;
}

static struct scale log_scale(double base, double least, double most) {
  int first = (int)floor(log2(least) / log2(base) + 1e-9), last = (int)ceil(log2(most) / log2(base) - 1e-9);
  last = max_int(last, first + 1);
  struct scale scale = {true, first * log2(base), last * log2(base), .tick_count = 0};
  int stride = (last - first + 10) / 11;
  for (int power = first; power <= last; power += stride) {
    add_tick(&scale, pow(base, power));
    if (base != 10 || last - first > 3 || power == last) continue;
    add_tick(&scale, 2 * pow(base, power));
    add_tick(&scale, 5 * pow(base, power));
  }
  return scale;
}

static double round_step(enum chart_unit unit, double least_step) {
  if (unit == CHART_BYTES) return exp2(ceil(log2(least_step)));
  double power = pow(10, floor(log10(least_step))), ratio = least_step / power;
  return power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
}

struct scale scale_covering(const struct chart_axis *axis, double least, double most) {
  if (axis->is_log) return log_scale(axis->unit == CHART_BYTES ? 2 : 10, least, most);
  if (most - least <= fabs(most) * 1e-9 + 1e-100) most = least + fmax(1, fabs(least));
  double step = round_step(axis->unit, (most - least) / 8), first = floor(least / step);
  int steps = (int)(ceil(most / step) - first);
  struct scale scale = {false, first * step, (first + steps) * step, .tick_count = 0};
  for (int i = 0; i <= steps; i++) add_tick(&scale, (first + i) * step);
  return scale;
}

double scale_share(const struct scale *scale, double value) {
  return ((scale->is_log ? log2(value) : value) - scale->low) / (scale->high - scale->low);
}
