#include "cli/compare/changes.h"

#include <math.h>
#include <stdarg.h>

#include "cli/chart/chart.h"
#include "cli/memory.h"
#include "cli/names.h"
#include "cli/variables.h"

enum { MOST_CHARTS = 8 };

#define TIME(us) (chart_label(us, CHART_MICROSECONDS).text)
#define SIZE(bytes) ((bytes) > 0 ? chart_label(bytes, CHART_BYTES).text : "unknown")

void changes_add(struct changes *changes, struct change change) {
  changes->items = make_room(changes->items, changes->count, sizeof change);
  changes->items[changes->count++] = change;
}

void changes_note(struct text_set *notes, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = format_text_from(format, arguments);
  va_end(arguments);
  text_set_add(notes, text);
  free(text);
}

void changes_note_setups(struct changes *changes, const char *releases[2], const char *variables[2]) {
  if (releases[0] != releases[1]) {
    changes_note(&changes->others, "The library went from %s to %s.",
                 releases[0] != NULL ? releases[0] : "a release not stated",
                 releases[1] != NULL ? releases[1] : "a release not stated");
  }
  char *change = variables_describe_change(variables[0], variables[1]);
  if (*change != '\0') changes_note(&changes->others, "Afterwards the files show %s.", change);
  free(change);
}

const char *test_title(const char *collective, int ranks, int nodes, const char *detail) {
  char shape[64] = "", title[400];
  int used = ranks > 0 ? snprintf(shape, sizeof shape, ", %d rank%s", ranks, ranks > 1 ? "s" : "") : 0;
  if (ranks > 0 && nodes > 0)
    snprintf(shape + used, sizeof shape - (size_t)used, " on %d node%s", nodes, nodes > 1 ? "s" : "");
  snprintf(title, sizeof title, "%s%s%s%s", *collective != '\0' ? collective : "unknown collective", shape,
           *detail != '\0' ? ", " : "", detail);
  return text_intern(title);
}

static double log_ratio(const struct change *change) { return log(change->after_us / change->before_us); }

// The more sizes there are, the further the unluckiest strays.
static double noise_limit(const struct changes *changes, const struct change *change) {
  return sqrt(2 * log(100 * (double)changes->count)) * change->error;
}

// 1 if it got slower, -1 if faster, and 0 if that cannot be said.
static int direction(const struct changes *changes, const struct change *change) {
  double limit = fmax(changes->least_change, noise_limit(changes, change));
  return (log_ratio(change) >= limit) - (log_ratio(change) <= -limit);
}

bool changes_show_regression(const struct changes *changes) {
  for (size_t i = 0; i < changes->count; i++) {
    if (direction(changes, &changes->items[i]) > 0) return true;
  }
  return changes->failures.count > 0;
}

// A sentence for each stretch of sizes that went the same way.
static void write_stretches(struct document *document, const struct changes *changes, const struct change *first,
                            const struct change *last) {
  for (const struct change *from = first, *end = first; from < last; from = end) {
    int way = direction(changes, from);
    double sum = 0;
    for (; end < last && direction(changes, end) == way; end++) sum += log_ratio(end);
    if (way == 0) continue;
    double factor = exp(fabs(sum) / (double)(end - from));
    if (end - from == 1)
      document_paragraph(document, "%.2f times %s at %s.", factor, way > 0 ? "slower" : "faster", SIZE(from->bytes));
    else
      document_paragraph(document, "%.2f times %s from %s to %s.", factor, way > 0 ? "slower" : "faster",
                         SIZE(from->bytes), SIZE(end[-1].bytes));
  }
}

static bool chose_differently(const struct change *change) {
  return change->before_choice != NULL && change->after_choice != NULL && change->before_choice != change->after_choice;
}

static void write_table(struct document *document, const struct changes *changes, const struct change *first,
                        const struct change *last) {
  static const char *const titles[] = {"size", "before", "after", "ratio", "noise", "verdict", "what ran"};
  document_table_begin(document, "rrrrrll", titles);
  for (const struct change *change = first; change < last; change++) {
    int way = direction(changes, change);
    if (way == 0 && !chose_differently(change)) continue;
    document_field(document, "%s", SIZE(change->bytes));
    document_field(document, "%s", TIME(change->before_us));
    document_field(document, "%s", TIME(change->after_us));
    document_field(document, "%.2fx", change->after_us / change->before_us);
    document_field(document, "%.1f%%", 100 * change->error);
    document_field(document, "%s", way > 0 ? "slower" : way < 0 ? "faster" : "same");
    if (chose_differently(change)) document_field(document, "%s -> %s", change->before_choice, change->after_choice);
    if (!chose_differently(change)) document_field(document, "-");
  }
  document_table_end(document);
}

static void draw_lines(FILE *page, const struct change *first, size_t count) {
  struct chart_point *points = allocate(2 * count, sizeof *points);
  for (size_t i = 0; i < count; i++) {
    points[i] = (struct chart_point){first[i].bytes, first[i].before_us};
    points[count + i] = (struct chart_point){first[i].bytes, first[i].after_us};
  }
  struct chart_series series[] = {{"before", points, count, CHART_DASHED},
                                  {"after", points + count, count, CHART_LINE}};
  page_line_chart(
      page, &(struct line_chart){
                first->test, {"size", CHART_BYTES, true}, {"time of a call", CHART_MICROSECONDS, true}, series, 2});
  free(points);
}

static void draw(FILE *page, const struct change *first, size_t count) {
  static const char *const labels[] = {"before", "after"};
  if (count > 1) draw_lines(page, first, count);
  if (count == 1)
    page_bar_chart(page, &(struct bar_chart){first->test, CHART_MICROSECONDS, labels, 2,
                                             .values = (double[]){first->before_us, first->after_us}});
}

static void write_verdict(struct document *document, const struct changes *changes) {
  size_t slower = 0, faster = 0, doubtful = 0;
  for (size_t i = 0; i < changes->count; i++) {
    const struct change *change = &changes->items[i];
    int way = direction(changes, change);
    slower += way > 0, faster += way < 0;
    doubtful += way == 0 && log_ratio(change) >= changes->least_change;
  }
  if (changes->count > 0 || changes->failures.count > 0) {
    document_paragraph(document,
                       "%s: of %zu size%s compared, %zu got slower and %zu faster, by %g%% and more than the noise.",
                       changes_show_regression(changes) ? "Regression" : "No regression", changes->count,
                       changes->count == 1 ? "" : "s", slower, faster, 100 * expm1(changes->least_change));
  }
  for (size_t i = 0; i < changes->failures.count; i++) document_paragraph(document, "%s", changes->failures.texts[i]);
  if (doubtful > 0)
    document_paragraph(document, "At %zu size%s it looks slower, but is too noisy to tell. Repeat the runs.", doubtful,
                       doubtful > 1 ? "s" : "");
}

void changes_write(struct document *document, const struct changes *changes) {
  write_verdict(document, changes);
  if (changes->others.count > 0) document_heading(document, "What else differs");
  for (size_t i = 0; i < changes->others.count; i++) document_paragraph(document, "%s", changes->others.texts[i]);
  for (size_t first = 0, end = 0, charts = 0; first < changes->count; first = end) {
    bool differs = false;
    for (; end < changes->count && changes->items[end].test == changes->items[first].test; end++)
      differs |= direction(changes, &changes->items[end]) != 0 || chose_differently(&changes->items[end]);
    bool is_drawn = document->is_html && (differs || charts++ < MOST_CHARTS);
    if (differs || is_drawn) document_heading(document, changes->items[first].test);
    write_stretches(document, changes, &changes->items[first], &changes->items[end]);
    if (is_drawn) draw(document->stream, &changes->items[first], end - first);
    if (differs) write_table(document, changes, &changes->items[first], &changes->items[end]);
  }
}

void changes_destroy(struct changes *changes) {
  free(changes->items);
  text_set_clear(&changes->others);
  text_set_clear(&changes->failures);
}
