#include "plugins/rules/ranking.h"

#include <stdint.h>

#include "tutti/plugin.h"

// Either half of a setting may be left to the host.
enum { PAIRS = (TUTTI_ALGOS + 1) * (TUTTI_PROTOS + 1) };

static const uint64_t MIXER = 0x9e3779b97f4a7c15, LARGEST_BYTES = (uint64_t)1 << 44;

// A fit with the cluster's size put in, which makes its time a straight line over the bytes.
struct time_line {
  const struct fit *fit;
  double latency_us, us_per_byte;
};

struct time_lines {
  struct time_line *items;
  size_t count;
};

struct ranking {
  const struct time_line *lines[PAIRS + 1];  // up to a NULL
  const struct time_line *baseline;
  uint64_t fingerprint;  // of which lines predict, and which of those beat the baseline
};

static bool is_default(const struct fit *fit) {
  return fit->algorithm == TUTTI_ANY && fit->protocol == TUTTI_ANY && fit->channels == TUTTI_ANY;
}

static double time_us(const struct time_line *line, size_t bytes) {
  return line->latency_us + line->us_per_byte * (double)bytes;
}

// A fit that predicts no time at all has been stretched too far.
static bool predicts(const struct time_line *line, size_t bytes) {
  return bytes >= line->fit->min_bytes && bytes <= line->fit->max_bytes && time_us(line, bytes) > 0;
}

// By differences, because two rounded times that are nearly equal could trade places at every byte.
static bool is_below(const struct time_line *line, const struct time_line *other, double share, size_t bytes) {
  return (line->us_per_byte - share * other->us_per_byte) * (double)bytes <
         share * other->latency_us - line->latency_us;
}

static bool is_faster(const struct time_line *line, const struct time_line *other, size_t bytes) {
  return other == NULL || is_below(line, other, 1, bytes);
}

static struct ranking rank_at(const struct time_lines *lines, size_t bytes) {
  const struct time_line *best[PAIRS] = {NULL}, *end = lines->items + lines->count;
  struct ranking ranking = {.baseline = NULL};
  for (const struct time_line *line = lines->items; line < end; line++) {
    if (!predicts(line, bytes)) continue;
    ranking.fingerprint = ranking.fingerprint * MIXER + (uint64_t)(end - line);
    if (is_default(line->fit) && is_faster(line, ranking.baseline, bytes)) ranking.baseline = line;
  }
  for (const struct time_line *line = lines->items; ranking.baseline != NULL && line < end; line++) {
    const struct fit *fit = line->fit;
    double error = fit->error > ranking.baseline->fit->error ? fit->error : ranking.baseline->fit->error;
    if (!predicts(line, bytes) || !is_below(line, ranking.baseline, 1 - error, bytes)) continue;
    ranking.fingerprint = ranking.fingerprint * MIXER + (uint64_t)(end - line);
    int pair = (fit->algorithm + 1) * (TUTTI_PROTOS + 1) + fit->protocol + 1;
    if (is_faster(line, best[pair], bytes)) best[pair] = line;
  }
  for (int pair = 0, count = 0; pair < PAIRS; pair++) {
    if (best[pair] == NULL) continue;
    int place = count++;
    for (; place > 0 && is_faster(best[pair], ranking.lines[place - 1], bytes); place--)
      ranking.lines[place] = ranking.lines[place - 1];
    ranking.lines[place] = best[pair];
  }
  return ranking;
}

static bool holds_at(const struct ranking *ranking, const struct time_lines *lines, size_t bytes) {
  struct ranking there = rank_at(lines, bytes);
  return memcmp(ranking, &there, sizeof there) == 0;
}

// The last size, from `first` on, up to which the ranking holds. Until a fit begins or ends, the times are straight
// lines, which cross only once: a ranking that holds at two sizes holds between them.
static size_t find_end(const struct ranking *ranking, const struct time_lines *lines, size_t first) {
  size_t low = first, high = LARGEST_BYTES;
  for (size_t i = 0; i < lines->count; i++) {
    const struct fit *fit = lines->items[i].fit;
    if (fit->min_bytes > first && fit->min_bytes <= high) high = fit->min_bytes - 1;
    if (fit->max_bytes >= first && fit->max_bytes < high) high = fit->max_bytes;
  }
  if (holds_at(ranking, lines, high)) return high;
  while (high - low > 1) {
    size_t middle = low + (high - low) / 2;
    if (holds_at(ranking, lines, middle)) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

static bool append_rankings(const struct time_lines *lines, struct rules *rules) {
  struct ranking previous = {.baseline = NULL};
  for (size_t first = 0, last = 0; last < LARGEST_BYTES; first = last + 1) {
    struct ranking ranking = rank_at(lines, first);
    last = find_end(&ranking, lines, first);
    bool is_unchanged = memcmp(ranking.lines, previous.lines, sizeof ranking.lines) == 0;
    for (size_t i = 0; ranking.lines[i] != NULL; i++) {
      const struct fit *fit = ranking.lines[i]->fit;
      struct rule rule = {fit->collective, first,     last,      fit->algorithm, fit->protocol, fit->channels,
                          TUTTI_ANY,       TUTTI_ANY, TUTTI_ANY, TUTTI_ANY,      fit->line};
      if (is_unchanged) {
        rules->items[rules->count - 1 - i].max_bytes = last;
      } else if (!rules_append(rules, &rule)) {
        return false;
      }
    }
    previous = ranking;
  }
  return true;
}

static struct time_line line_of(const struct fit *fit, size_t ranks, size_t nodes) {
  double terms[FIT_TERMS];
  fit_terms(1, ranks, nodes, terms);
  struct time_line line = {fit, 0, 0};
  for (int term = 0; term < TERM_NS_PER_BYTE; term++) line.latency_us += fit->coefficients[term] * terms[term];
  for (int term = TERM_NS_PER_BYTE; term < FIT_TERMS; term++) line.us_per_byte += fit->coefficients[term] * terms[term];
  return line;
}

bool rank_fits(const struct fits *fits, size_t ranks, size_t nodes, struct rules *rules, struct coverage *coverage) {
  struct time_lines lines = {calloc(fits->count + 1, sizeof *lines.items), 0};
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
