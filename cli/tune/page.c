// tutti tune --html
#include <math.h>

#include "cli/chart/chart.h"
#include "cli/memory.h"
#include "cli/tune/report.h"

enum { MAX_COLOURED_SETTINGS = 8 };

enum view { BANDWIDTH, SPEED_UP };

// Those of the rules always are, and the others while the colours last.
static bool is_coloured(const struct tuning *tuning, const struct grid *grid, size_t setting) {
  for (size_t i = 0; i < tuning->ranges.count; i++) {
    if (tuning->ranges.items[i].grid == grid && tuning->ranges.items[i].setting == setting) return true;
  }
  return grid->setting_count <= MAX_COLOURED_SETTINGS;
}

// The grid's settings are followed by the default, and then by the rules.
static double gain_in_series(const struct tuning *tuning, const struct grid *grid, size_t series, size_t size) {
  if (series < grid->setting_count) return grid_comparison(grid, series, size)->gain;
  const struct range *range = series > grid->setting_count ? ranges_find(&tuning->ranges, grid, size) : NULL;
  return range != NULL ? grid_comparison(grid, range->setting, size)->gain : 0;
}

static void draw(FILE *page, const struct tuning *tuning, const struct grid *grid, enum view view) {
  size_t settings = grid->setting_count, count = settings + 1;
  for (size_t size = 0; size < grid->size_count; size++) {
    if (ranges_find(&tuning->ranges, grid, size) != NULL) count = settings + 2;
  }
  struct chart_series *series = allocate(count, sizeof *series);
  struct chart_point *points = allocate(count * grid->size_count, sizeof *points), *point = points;
  struct setting_text *names = allocate(count, sizeof *names);
  for (size_t i = 0; i < count; i++) {
    names[i] = i <= settings ? setting_describe(i < settings ? grid->settings[i] : DEFAULT_SETTING)
                             : (struct setting_text){"with the rules"};
    enum chart_stroke stroke = i > settings                   ? CHART_BOLD
                               : i == settings                ? CHART_DASHED
                               : is_coloured(tuning, grid, i) ? CHART_LINE
                                                              : CHART_FAINT;
    series[(i + count - settings) % count] = (struct chart_series){names[i].text, point, grid->size_count, stroke};
    for (size_t size = 0; size < grid->size_count; size++) {
      double bytes = (double)grid->sizes[size], speed_up = exp(gain_in_series(tuning, grid, i, size));
      *point++ =
          (struct chart_point){bytes, view == SPEED_UP ? speed_up : speed_up * bytes / grid->default_us[size] / 1000};
    }
  }
  page_line_chart(page, &(struct line_chart){view == SPEED_UP ? "Speed relative to the default" : "Bandwidth",
                                             {"Size", CHART_BYTES, true},
                                             {view == SPEED_UP ? "Times the default's speed" : "Size / time, GB/s",
                                              CHART_NUMBER, view == BANDWIDTH},
                                             series,
                                             count});
  free(names);
  free(points);
  free(series);
}

static void write_table(FILE *page, const struct tuning *tuning, const struct grid *grid) {
  page_fold_begin(page, "Expected gain by size");
  struct page_table table = page_table_begin(page, "rrlrrrl", report_gain_titles);
  for (size_t size = 0; size < grid->size_count; size++) {
    struct setting_text row[GAIN_COLUMNS];
    report_gain_row(tuning, grid, size, row);
    for (int column = 0; column < GAIN_COLUMNS; column++) page_field(&table, "%s", row[column].text);
  }
  page_table_end(&table);
  page_fold_end(page);
}

static void write_rules(FILE *page, const struct tuning *tuning) {
  char *text = NULL;
  FILE *stream = open_memstream(&text, &(size_t){0});
  if (stream == NULL) return;
  report_rules(stream, tuning);
  fclose(stream);
  page_heading(page, "Rules");
  page_code(page, text);
  free(text);
}

void report_page(FILE *page, const struct tuning *tuning) {
  page_begin(page, "Tuning report");
  char *saving = tuning->workload != NULL ? workload_verdict(tuning->workload, &tuning->grids, &tuning->ranges) : NULL;
  if (saving != NULL) page_paragraph(page, "%s", saving);
  if (tuning->timing != NULL) page_paragraph(page, "%s", tuning->timing);
  free(saving);
  for (const struct grid *grid = tuning->grids.items; grid < tuning->grids.items + tuning->grids.count; grid++) {
    char *verdict = report_verdict(tuning, grid), *model = report_model_verdict(tuning, grid);
    page_heading(page, "%s", grid_title(grid).text);
    page_paragraph(page, "%s", verdict);
    if (model != NULL) page_paragraph(page, "%s", model);
    draw(page, tuning, grid, BANDWIDTH);
    draw(page, tuning, grid, SPEED_UP);
    write_table(page, tuning, grid);
    free(model);
    free(verdict);
  }
  write_rules(page, tuning);
  char *advice = advice_describe(&tuning->advice, tuning->least_gain);
  if (advice != NULL) page_heading(page, "Variables, with nothing forced");
  if (advice != NULL) page_code(page, advice);
  free(advice);
  const char *warnings[MAX_WARNINGS + 1];
  report_find_warnings(tuning, warnings);
  for (const char **warning = warnings; *warning != NULL; warning++) page_warning(page, "%s", *warning);
  page_end(page);
}
