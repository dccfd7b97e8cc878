#include "cli/trace/charts.h"

#include <stdlib.h>
#include <string.h>
#include "base/arithmetic.h"
#include "cli/chart/chart.h"
#include "cli/memory.h"

enum { MOST_BARS = 14, MOST_LINES = 8, MOST_CHARTS = 8, LABEL_BYTES = 200 };

struct size_label label_sizes(const struct tally_row *row) {
  struct size_label label = {"-"};
  if (row->lacks_size) return label;
  struct chart_label least = chart_label((double)row->least_bytes, CHART_BYTES);
  struct chart_label most = chart_label((double)row->most_bytes, CHART_BYTES);
  bool is_one = strcmp(least.text, most.text) == 0;
  snprintf(label.text, sizeof label.text, "%s%s%s", least.text, is_one ? "" : "-", is_one ? "" : most.text);
  return label;
}

static int heaviest_first(const void *left, const void *right) {
  const struct tally_row *a = *(void *const *)left, *b = *(void *const *)right;
  if (a->rank_time_ns != b->rank_time_ns) return a->rank_time_ns > b->rank_time_ns ? -1 : 1;
  return a->calls != b->calls ? (a->calls > b->calls ? -1 : 1) : (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

// The last bar stands for all the rows that do not fit.
static void chart_heaviest(FILE *page, const struct tally *tally, size_t processes, struct bar_chart chart) {
  struct tally_row **rows = copy_or_exit(tally->rows, tally->count * sizeof(struct tally_row *));
  qsort(rows, tally->count, sizeof(struct tally_row *), heaviest_first);
  char texts[MOST_BARS][LABEL_BYTES];
  const char *labels[MOST_BARS];
  double values[2 * MOST_BARS] = {0};
  chart.count = min_size(tally->count, MOST_BARS);
  for (size_t i = 0; i < tally->count; i++) {
    size_t bar = min_size(i, MOST_BARS - 1);
    const struct tally_row *row = rows[i];
    snprintf(texts[bar], LABEL_BYTES, "%s %s %s/%s", row->collective, label_sizes(row).text, row->algorithm,
             row->protocol);
    if (i > bar) snprintf(texts[bar], LABEL_BYTES, "%zu other kinds", i - bar + 1);
    labels[bar] = texts[bar];
    if (chart.parts == 0) {
      values[bar] += (double)row->calls;
    } else {
      double waiting = row->time_ns > 0 ? row->waiting_ns / row->time_ns : 0;
      values[2 * bar] += (1 - waiting) * row->rank_time_ns / 1000 / (double)processes;
      values[2 * bar + 1] += waiting * row->rank_time_ns / 1000 / (double)processes;
    }
  }
  chart.labels = labels;
  chart.values = values;
  page_bar_chart(page, &chart);
  free(rows);
}

void chart_traced_time(FILE *page, const struct tally *tally, size_t processes) {
  static const char *const parts[] = {"communicating", "waiting for the last rank"};
  chart_heaviest(page, tally, processes,
                 (struct bar_chart){"Where the time goes", CHART_MICROSECONDS, .part_names = parts, .parts = 2});
}

void chart_logged_calls(FILE *page, const struct tally *tally) {
  chart_heaviest(page, tally, 1, (struct bar_chart){"The most frequent calls", .unit = CHART_NUMBER});
}

// The rows are of one collective on one number of ranks, by size. Returns false if they make no chart.
static bool chart_sizes(FILE *page, struct tally_row *const *rows, size_t count) {
  char names[MOST_LINES][LABEL_BYTES], title[LABEL_BYTES + 80];
  struct chart_series series[MOST_LINES];
  struct chart_point *points = or_exit(calloc(MOST_LINES * count, sizeof *points));
  size_t lines = 0, shown = 0;
  for (size_t i = 0; i < count; i++) {
    char name[LABEL_BYTES];
    snprintf(name, sizeof name, "%s/%s", rows[i]->algorithm, rows[i]->protocol);
    size_t line = 0;
    while (line < lines && strcmp(names[line], name) != 0) line++;
    double bandwidth = tally_bus_bandwidth(rows[i]);
    if (line == MOST_LINES || bandwidth <= 0) continue;
    if (line == lines)
      series[lines++] = (struct chart_series){memcpy(names[line], name, sizeof name), .points = &points[line * count]};
    points[line * count + series[line].count++] =
        (struct chart_point){rows[i]->bytes / (double)rows[i]->calls, bandwidth};
    shown++;
  }
  snprintf(title, sizeof title, "Bandwidth of %s on %d ranks", rows[0]->collective, rows[0]->ranks);
  if (shown > 2) {
    page_line_chart(
        page, &(struct line_chart){
                  title, {"size", CHART_BYTES, true}, {"bus bandwidth, GB/s", CHART_NUMBER, true}, series, lines});
  }
  free(points);
  return shown > 2;
}

void chart_traced_bandwidth(FILE *page, const struct tally *tally) {
  struct tally_row *const *rows = tally->rows;
  for (size_t first = 0, end = 0, charts = 0; first < tally->count && charts < MOST_CHARTS; first = end) {
    while (end < tally->count && rows[end]->collective == rows[first]->collective &&
           rows[end]->ranks == rows[first]->ranks && rows[end]->nodes == rows[first]->nodes)
      end++;
    charts += chart_sizes(page, &rows[first], end - first);
  }
}

static void chart_periods(FILE *page, const struct arrivals *arrivals) {
  struct chart_point times[PERIODS], waits[PERIODS];
  size_t count = 0;
  for (size_t i = 0; i < PERIODS; i++) {
    const struct period *period = &arrivals->periods[i];
    if (period->calls == 0) continue;
    double number = (double)(i * arrivals->calls_per_period + 1), calls = (double)period->calls;
    times[count] = (struct chart_point){number, period->time_ns / calls / 1000};
    waits[count++] = (struct chart_point){number, period->waiting_ns / calls / 1000};
  }
  if (count < 3) return;
  struct chart_series series[] = {{"in the call", times, count, CHART_LINE},
                                  {"of which waiting for the last rank", waits, count, CHART_LINE}};
  page_line_chart(page, &(struct line_chart){"Through the run",
                                             {"call number", CHART_NUMBER, false},
                                             {"mean time of a call", CHART_MICROSECONDS, false},
                                             series,
                                             2});
}

void chart_arrivals(FILE *page, const struct arrivals *arrivals) {
  char texts[LISTED_RANKS][LABEL_BYTES];
  const char *labels[LISTED_RANKS];
  double values[LISTED_RANKS];
  for (size_t i = 0; i < arrivals->listed; i++) {
    const struct late_rank *late = &arrivals->late_ranks[i];
    snprintf(texts[i], LABEL_BYTES, "rank %d on %s", late->rank, late->host);
    labels[i] = texts[i];
    values[i] = late->waiting_ns / 1000;
  }
  page_bar_chart(page, &(struct bar_chart){"Time lost waiting for each rank", CHART_MICROSECONDS, labels,
                                           arrivals->listed, .values = values});
  chart_periods(page, arrivals);
}
