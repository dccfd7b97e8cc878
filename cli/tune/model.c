#include "cli/tune/model.h"

#include <math.h>
#include <stdint.h>

#include "base/arithmetic.h"
#include "cli/memory.h"
#include "cli/tune/noise.h"
#include "cli/tune/regression.h"
#include "plugins/rules/ranking.h"

static const double LEAST_TOLERANCE = 0.02;   // of a piece's residuals; noisy timings get more
static const double NEIGHBOUR_WEIGHT = 0.01;  // other clusters shape the terms, but hardly move the fit at this one
static const double REACH = M_SQRT2;          // to which a fit serves other rank and node counts
enum { MAX_PIECE_SIZES = 12, FOLDS = 32, NO_FOLD = -1 };

static const unsigned SIZE_TERMS = 1U << TERM_US | 1U << TERM_NS_PER_BYTE;
static const unsigned RANK_TERMS =
    1U << TERM_US_PER_RANK | 1U << TERM_US_PER_ROUND | 1U << TERM_NS_PER_RANK_BYTE | 1U << TERM_NS_PER_PEER_BYTE;
static const unsigned NODE_TERMS = 1U << TERM_US_PER_NODE | 1U << TERM_NS_PER_REMOTE_BYTE;

struct point {
  size_t bytes;
  double time_us, noise;
};

struct fitter {
  const struct grids *grids;
  const struct grid *grid;
  double least_error;
  int fold;  // whose sizes are left out
  struct fits fits;
};

// The default comes after the grid's settings.
static struct setting setting_at(const struct grid *grid, size_t place) {
  return place < grid->setting_count ? grid->settings[place] : DEFAULT_SETTING;
}

static size_t place_of(const struct grid *grid, struct setting setting) {
  size_t place = 0;
  while (place <= grid->setting_count && !setting_equals(setting_at(grid, place), setting)) place++;
  return place;
}

// Its time is NaN if it was not measured.
static struct point point_at(const struct grid *grid, size_t place, size_t size) {
  if (place == grid->setting_count) {
    double noise = INFINITY;
    for (size_t setting = 0; setting < grid->setting_count; setting++) {
      if (!isnan(grid_comparison(grid, setting, size)->gain))
        noise = fmin(noise, grid_comparison(grid, setting, size)->error);
    }
    return (struct point){grid->sizes[size], isinf(noise) ? NAN : grid->default_us[size], noise / M_SQRT2};
  }
  const struct comparison *comparison = grid_comparison(grid, place, size);
  return (struct point){grid->sizes[size], grid->default_us[size] * exp(-comparison->gain),
                        comparison->error / M_SQRT2};
}

static bool is_general(const struct grid *grid) { return grid->pipe_ops == UNKNOWN && grid->reg_buff == UNKNOWN; }

// One node says nothing of several.
static bool is_neighbour(const struct grid *grid, const struct grid *other) {
  return other != grid && is_general(other) && other->collective == grid->collective &&
         (other->nodes > 1) == (grid->nodes > 1);
}

static double predict(const double coefficients[FIT_TERMS], const struct grid *grid, size_t bytes) {
  double terms[FIT_TERMS], time_us = 0;
  fit_terms(bytes, (size_t)grid->ranks, (size_t)grid->nodes, terms);
  for (int term = 0; term < FIT_TERMS; term++) time_us += coefficients[term] * terms[term];
  return time_us;
}

static void add_point(struct regression *regression, const struct grid *grid, struct point point, double weight) {
  double terms[FIT_TERMS];
  fit_terms(point.bytes, (size_t)grid->ranks, (size_t)grid->nodes, terms);
  regression_add(regression, terms, point.time_us, weight);
}

// Fits a line to the points but `skipped`, which may be NULL.
static struct regression fit_line(const struct grid *grid, const struct point *first, const struct point *last,
                                  const struct point *skipped, double out[FIT_TERMS]) {
  struct regression regression = {0};
  for (const struct point *point = first; point <= last; point++) {
    if (point != skipped) add_point(&regression, grid, *point, pow(point->time_us, -2));
  }
  regression_solve(&regression, SIZE_TERMS, out);
  return regression;
}

static double miss(const double coefficients[FIT_TERMS], const struct grid *grid, const struct point *point) {
  return fabs(predict(coefficients, grid, point->bytes) / point->time_us - 1);
}

static bool is_straight(const struct grid *grid, const struct point *first, const struct point *last) {
  double line[FIT_TERMS];
  fit_line(grid, first, last, NULL, line);
  for (const struct point *point = first; point <= last; point++) {
    if (miss(line, grid, point) > fmax(LEAST_TOLERANCE, point->noise)) return false;
  }
  return true;
}

// Returns the terms that the neighbours can tell.
static unsigned add_neighbours(const struct fitter *fitter, struct setting setting, const double line[FIT_TERMS],
                               size_t min_bytes, size_t max_bytes, struct regression *regression) {
  const struct grid *grid = fitter->grid;
  unsigned terms = SIZE_TERMS;
  for (const struct grid *other = fitter->grids->items; other < fitter->grids->items + fitter->grids->count; other++) {
    size_t place = is_neighbour(grid, other) ? place_of(other, setting) : SIZE_MAX;
    double distance =
        1 + fabs(log2((double)other->ranks / grid->ranks)) + fabs(log2((double)other->nodes / grid->nodes));
    for (size_t size = 0; place <= other->setting_count && size < other->size_count; size++) {
      struct point point = point_at(other, place, size);
      bool is_left_out = (int)(size % FOLDS) == fitter->fold;
      if (isnan(point.time_us) || is_left_out || point.bytes < min_bytes || point.bytes > max_bytes) continue;
      double scale_us = fmax(point.time_us, predict(line, grid, point.bytes));
      add_point(regression, other, point, NEIGHBOUR_WEIGHT / pow(distance * distance * scale_us, 2));
      terms |= (other->ranks != grid->ranks ? RANK_TERMS : 0) | (other->nodes != grid->nodes ? NODE_TERMS : 0);
    }
  }
  return terms;
}

static void leave_room(int own, int other, size_t *least, size_t *most) {
  size_t middle = (size_t)sqrt((double)own * other);
  if (other < own) *least = max_size(*least, middle + 1);
  if (other > own) *most = min_size(*most, middle);
}

// Each measured cluster serves those that are nearer to it than to the others.
static void set_clusters(const struct fitter *fitter, unsigned terms, struct fit *fit) {
  const struct grid *grid = fitter->grid;
  double ranks = terms & RANK_TERMS ? REACH : 1, nodes = terms & NODE_TERMS ? REACH : 1;
  fit->min_ranks = (size_t)ceil(grid->ranks / ranks), fit->max_ranks = (size_t)(grid->ranks * ranks);
  fit->min_nodes = (size_t)ceil(grid->nodes / nodes), fit->max_nodes = (size_t)(grid->nodes * nodes);
  for (const struct grid *other = fitter->grids->items; other < fitter->grids->items + fitter->grids->count; other++) {
    if (!is_neighbour(grid, other)) continue;
    leave_room(grid->nodes, other->nodes, &fit->min_nodes, &fit->max_nodes);
    if (other->nodes == grid->nodes) leave_room(grid->ranks, other->ranks, &fit->min_ranks, &fit->max_ranks);
  }
}

// The root mean square, over the piece's points, of the worst of their noise, their residual, and how far a line that
// was fitted without them misses them.
static double find_error(const struct fitter *fitter, const struct fit *fit, const struct point *points, size_t count,
                         size_t first, size_t last) {
  double squares = 0, line[FIT_TERMS];
  for (size_t i = first; i <= last; i++) {
    double error = fmax(points[i].noise, miss(fit->coefficients, fitter->grid, &points[i]));
    if (i > 0 && i + 1 < count) {
      fit_line(fitter->grid, &points[min_size(first, i - 1)], &points[max_size(last, i + 1)], &points[i], line);
      error = fmax(error, miss(line, fitter->grid, &points[i]));
    }
    squares += error * error;
  }
  return fmin(fmax(sqrt(squares / (double)(last - first + 1)), fitter->least_error), 1);
}

// The pieces at the ends reach a doubling beyond the sizes measured.
static void add_piece(struct fitter *fitter, struct setting setting, const struct point *points, size_t count,
                      size_t first, size_t last) {
  const struct grid *grid = fitter->grid;
  size_t low = points[first].bytes, high = points[last].bytes;
  struct fit fit = {grid->collective,
                    setting.algorithm,
                    setting.protocol,
                    setting.channels,
                    .min_bytes = first > 0                    ? low + 1
                                 : low <= LATENCY_BOUND_BYTES ? 0
                                                              : low / 2,
                    .max_bytes = last + 1 < count || high > SIZE_MAX / 2 ? high : 2 * high};
  double line[FIT_TERMS];
  struct regression regression = fit_line(grid, &points[first], &points[last], NULL, line);
  unsigned terms = add_neighbours(fitter, setting, line, low, high, &regression);
  regression_solve(&regression, terms, fit.coefficients);
  set_clusters(fitter, terms, &fit);
  fit.error = find_error(fitter, &fit, points, count, first, last);
  fitter->fits.items = make_room(fitter->fits.items, fitter->fits.count, sizeof fit);
  fitter->fits.items[fitter->fits.count++] = fit;
}

// Pieces share their end points, and each is as long as a straight line fits.
static void fit_grid(struct fitter *fitter) {
  const struct grid *grid = fitter->grid;
  struct point *points = allocate(grid->size_count, sizeof *points);
  for (size_t place = grid->setting_count + 1; place-- > 0;) {
    size_t count = 0;
    for (size_t size = 0; size < grid->size_count; size++) {
      points[count] = point_at(grid, place, size);
      count += !isnan(points[count].time_us) && (int)(size % FOLDS) != fitter->fold;
    }
    for (size_t first = 0, last = 1; last < count; first = last++) {
      while (last + 1 < count && last + 1 - first < MAX_PIECE_SIZES &&
             is_straight(grid, &points[first], &points[last + 1]))
        last++;
      add_piece(fitter, setting_at(grid, place), points, count, first, last);
    }
  }
  free(points);
}

struct holdout {
  double *errors;
  size_t error_count;
  double gain_sum, worst_gain;
};

// Decides by the plugin's own code.
static void try_size(const struct fitter *fitter, size_t size, struct holdout *holdout) {
  const struct grid *grid = fitter->grid;
  size_t bytes = grid->sizes[size];
  struct fits here = {allocate(fitter->fits.count, sizeof *here.items), 0};
  for (size_t i = 0; i < fitter->fits.count; i++) {
    struct fit fit = fitter->fits.items[i];
    if (bytes < fit.min_bytes || bytes > fit.max_bytes) continue;
    struct point point =
        point_at(grid, place_of(grid, (struct setting){fit.algorithm, fit.protocol, fit.channels}), size);
    if (isnan(point.time_us)) continue;
    holdout->errors[holdout->error_count++] = miss(fit.coefficients, grid, &point);
    fit.min_bytes = fit.max_bytes = bytes;
    here.items[here.count++] = fit;
  }
  struct rules rules = {0};
  if (rank_fits(&here, (size_t)grid->ranks, (size_t)grid->nodes, &rules, &(struct coverage){0}) && rules.count > 0) {
    struct setting chosen = {rules.items->algorithm, rules.items->protocol, rules.items->channels};
    double gain = grid_comparison(grid, place_of(grid, chosen), size)->gain;
    holdout->gain_sum += gain;
    holdout->worst_gain = fmin(holdout->worst_gain, gain);
  }
  rules_destroy(&rules);
  fits_destroy(&here);
}

static struct model_quality try_model(struct fitter fitter) {
  const struct grid *grid = fitter.grid;
  struct holdout holdout = {allocate(grid->size_count * (grid->setting_count + 1), sizeof *holdout.errors),
                            .error_count = 0};
  for (fitter.fold = 0; fitter.fold < FOLDS && (size_t)fitter.fold < grid->size_count; fitter.fold++) {
    fit_grid(&fitter);
    for (size_t size = (size_t)fitter.fold; size < grid->size_count; size += FOLDS) try_size(&fitter, size, &holdout);
    fits_destroy(&fitter.fits);
  }
  struct model_quality quality = {noise_quantile(holdout.errors, holdout.error_count, 0.5),
                                  noise_quantile(holdout.errors, holdout.error_count, 0.9),
                                  holdout.gain_sum / (double)grid->size_count, holdout.worst_gain};
  free(holdout.errors);
  return quality;
}

static void write_fit(FILE *stream, const struct fit *fit) {
  fprintf(stream, "%s,%s,%s,%d,%zu,%zu,%zu,%zu,%zu,%zu,%.3g", collective_word(fit->collective),
          algorithm_word(fit->algorithm), protocol_word(fit->protocol), fit->channels, fit->min_bytes, fit->max_bytes,
          fit->min_ranks, fit->max_ranks, fit->min_nodes, fit->max_nodes, fit->error);
  for (int term = 0; term < FIT_TERMS; term++) fprintf(stream, ",%.5g", fit->coefficients[term]);
  fputc('\n', stream);
}

void model_write(FILE *stream, const struct grids *grids, double least_gain, struct model_quality *qualities) {
  fprintf(stream, "# Written by tutti tune, for TUTTI_TUNER_MODEL.\ntutti-tuner-model,%d\n", MODEL_FILE_VERSION);
  fputs("collective,algorithm,protocol,channels,min_bytes,max_bytes,min_ranks,max_ranks,min_nodes,max_nodes,error,"
        "us,us_per_rank,us_per_round,us_per_node,ns_per_byte,ns_per_rank_byte,ns_per_peer_byte,ns_per_remote_byte\n",
        stream);
  for (size_t i = 0; i < grids->count; i++) {
    struct fitter fitter = {grids, &grids->items[i], 1 - exp(-least_gain), .fold = NO_FOLD};
    qualities[i].gain = NAN;
    if (!is_general(fitter.grid) || fitter.grid->size_count < 3) continue;
    qualities[i] = try_model(fitter);
    fit_grid(&fitter);
    fprintf(stream, "# %s: the median error on sizes left out is %.1f%%\n", grid_title(fitter.grid).text,
            100 * qualities[i].median_error);
    for (size_t k = 0; k < fitter.fits.count; k++) write_fit(stream, &fitter.fits.items[k]);
    fits_destroy(&fitter.fits);
  }
}
