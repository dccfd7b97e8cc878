#include "plugins/rules/ranking.h"

#include <stdint.h>

#include "tutti/plugin.h"

// Either half of a setting may be left to the host.
enum { PAIRS = (TUTTI_ALGOS + 1) * (TUTTI_PROTOS + 1) };

// A fit with the cluster's size put in.
struct line {
  const struct fit *fit;
  double latency_us, us_per_byte;
};

struct lines {
  struct line *items;
  size_t count;
};

struct ranking {
  const struct line *lines[PAIRS + 1];  // up to a NULL
};

static bool is_default(const struct fit *fit) {
  return fit->algorithm == TUTTI_ANY && fit->protocol == TUTTI_ANY && fit->channels == TUTTI_ANY;
}

static double time_us(const struct line *line, size_t bytes) {
  return line->latency_us + line->us_per_byte * (double)bytes;
}

// A fit that predicts no time at all has been stretched too far.
static bool predicts(const struct line *line, size_t bytes) {
  return bytes >= line->fit->min_bytes && bytes <= line->fit->max_bytes && time_us(line, bytes) > 0;
}

static bool is_faster(const struct line *line, const struct line *other, size_t bytes) {
  return other == NULL || time_us(line, bytes) < time_us(other, bytes);
}

static struct ranking rank_at(const struct lines *lines, size_t bytes) {
  const struct line *baseline = NULL, *best[PAIRS] = {NULL}, *end = lines->items + lines->count;
  for (const struct line *line = lines->items; line < end; line++) {
    if (is_default(line->fit) && predicts(line, bytes) && is_faster(line, baseline, bytes)) baseline = line;
  }
  for (const struct line *line = lines->items; baseline != NULL && line < end; line++) {
    if (!predicts(line, bytes)) continue;
    const struct fit *fit = line->fit;
    double error = fit->error > baseline->fit->error ? fit->error : baseline->fit->error;
    int pair = (fit->algorithm + 1) * (TUTTI_PROTOS + 1) + fit->protocol + 1;
    if (time_us(line, bytes) < time_us(baseline, bytes) * (1 - error) && is_faster(line, best[pair], bytes))
      best[pair] = line;
  }
  struct ranking ranking = {{NULL}};
  for (int pair = 0, count = 0; pair < PAIRS; pair++) {
    if (best[pair] == NULL) continue;
    int place = count++;
    for (; place > 0 && is_faster(best[pair], ranking.lines[place - 1], bytes); place--)
      ranking.lines[place] = ranking.lines[place - 1];
    ranking.lines[place] = best[pair];
  }
  return ranking;
}

static bool holds_at(const struct ranking *ranking, const struct lines *lines, size_t bytes) {
  struct ranking there = rank_at(lines, bytes);
  return memcmp(ranking, &there, sizeof there) == 0;
}

// The next size to look at: the nearest at which a fit begins or ends, and at most an eighth further.
static size_t next_probe(const struct lines *lines, size_t bytes) {
  size_t step = bytes / 8 + 1, probe = bytes < SIZE_MAX - step ? bytes + step : SIZE_MAX;
  for (size_t i = 0; i < lines->count; i++) {
    const struct fit *fit = lines->items[i].fit;
    if (fit->min_bytes > bytes && fit->min_bytes < probe) probe = fit->min_bytes;
    if (fit->max_bytes >= bytes && fit->max_bytes < probe) probe = fit->max_bytes + 1;
  }
  return probe;
}

// The last size, from `first` on, up to which the ranking holds.
static size_t find_end(const struct ranking *ranking, const struct lines *lines, size_t first) {
  size_t low = first, high;
  while (holds_at(ranking, lines, high = next_probe(lines, low))) {
    if (high == SIZE_MAX) return high;
    low = high;
  }
  if (holds_at(ranking, lines, high - 1)) return high - 1;
  while (high - low > 1) {
    size_t middle = low + (high - low) / 2;
    *(holds_at(ranking, lines, middle) ? &low : &high) = middle;
  }
  return low;
}

static bool append_rankings(const struct lines *lines, struct rules *rules) {
  // No call is larger, and far beyond it rounding would make nearly equal lines cross again and again.
  const size_t largest = (size_t)1 << 44;
  for (size_t first = 0, last = 0; last < largest; first = last + 1) {
    struct ranking ranking = rank_at(lines, first);
    last = find_end(&ranking, lines, first);
    for (const struct line *const *line = ranking.lines; *line != NULL; line++) {
      const struct fit *fit = (*line)->fit;
      struct rule rule = {fit->collective, first,     last,      fit->algorithm, fit->protocol, fit->channels,
                          TUTTI_ANY,       TUTTI_ANY, TUTTI_ANY, TUTTI_ANY,      fit->line};
      if (!rules_append(rules, &rule)) return false;
    }
  }
  return true;
}

static struct line line_of(const struct fit *fit, size_t ranks, size_t nodes) {
  double terms[FIT_TERMS];
  fit_terms(1, ranks, nodes, terms);
  struct line line = {fit, 0, 0};
  for (int term = 0; term < FIT_TERMS; term++)
    *(term < TERM_NS_PER_BYTE ? &line.latency_us : &line.us_per_byte) += fit->coefficients[term] * terms[term];
  return line;
}

bool rank_fits(const struct fits *fits, size_t ranks, size_t nodes, struct rules *rules, struct coverage *coverage) {
  struct lines lines = {calloc(fits->count + 1, sizeof *lines.items), 0};
  bool is_done = lines.items != NULL;
  *coverage = (struct coverage){0};
  for (int collective = 0; is_done && collective < TUTTI_COLLECTIVES; collective++) {
    lines.count = 0;
    for (size_t i = 0; i < fits->count; i++) {
      const struct fit *fit = &fits->items[i];
      if (fit->collective != collective || ranks < fit->min_ranks || ranks > fit->max_ranks || nodes < fit->min_nodes ||
          nodes > fit->max_nodes)
        continue;
      lines.items[lines.count++] = line_of(fit, ranks, nodes);
      coverage->defaults += is_default(fit);
    }
    coverage->covered += lines.count;
    is_done = append_rankings(&lines, rules);
  }
  free(lines.items);
  return is_done;
}
