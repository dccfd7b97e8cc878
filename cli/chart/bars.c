// Bar charts.
#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "cli/chart/chart.h"
#include "cli/chart/markup.h"

enum { WIDTH = 920, PITCH = 24, THICKNESS = 17, VALUE_WIDTH = 80, LETTER_WIDTH = 8, MAX_LABEL_BYTES = 44 };

static size_t part_count(const struct bar_chart *chart) { return max_size(chart->parts, 1); }

static double part_value(const struct bar_chart *chart, size_t bar, size_t part) {
  double value = chart->values[bar * part_count(chart) + part];
  return value > 0 && value < 1e100 ? value : 0;
}

static double bar_total(const struct bar_chart *chart, size_t bar) {
  double total = 0;
  for (size_t part = 0; part < part_count(chart); part++) total += part_value(chart, bar, part);
  return total;
}

static void draw_label(FILE *page, const char *label, double x, size_t y) {
  size_t kept = strnlen(label, MAX_LABEL_BYTES);
  while (kept > 0 && (label[kept] & 0xc0) == 0x80) kept--;
  char shown[MAX_LABEL_BYTES + sizeof "…"];
  snprintf(shown, sizeof shown, "%.*s%s", (int)kept, label, label[kept] != '\0' ? "…" : "");
  fprintf(page, "<text class=\"name\" x=\"%.1f\" y=\"%zu\" text-anchor=\"end\">", x, y);
  markup_escape(page, shown);
  fputs("</text>", page);
}

static void draw_bar(FILE *page, const struct bar_chart *chart, size_t bar, double x, double width_per_unit) {
  size_t top = bar * PITCH + 6, baseline = top + THICKNESS - 4;
  draw_label(page, chart->labels[bar], x - 8, baseline);
  for (size_t part = 0; part < part_count(chart); part++) {
    double value = part_value(chart, bar, part);
    fprintf(page, "<rect class=\"c%zu\" x=\"%.1f\" y=\"%zu\" width=\"%.1f\" height=\"%d\"><title>", part % COLOURS, x,
            top, value * width_per_unit, THICKNESS);
    markup_escape(page, chart->parts > 0 ? chart->part_names[part] : chart->labels[bar]);
    fprintf(page, ": %s</title></rect>", chart_label(value, chart->unit).text);
    x += value * width_per_unit;
  }
  fprintf(page, "<text x=\"%.1f\" y=\"%zu\">%s</text>\n", x + 6, baseline,
          chart_label(bar_total(chart, bar), chart->unit).text);
}

static void write_legend(FILE *page, const struct bar_chart *chart) {
  fputs("<ul class=\"legend\">\n", page);
  for (size_t part = 0; part < chart->parts; part++) {
    fprintf(page, "<li class=\"c%zu\"><svg width=\"10\" height=\"10\"><rect width=\"10\" height=\"10\"/></svg><span>",
            part % COLOURS);
    markup_escape(page, chart->part_names[part]);
    fputs("</span></li>\n", page);
  }
  fputs("</ul>\n", page);
}

void page_bar_chart(FILE *page, const struct bar_chart *chart) {
  double longest = 1e-100;
  size_t label_bytes = 0;
  for (size_t bar = 0; bar < chart->count; bar++) {
    longest = fmax(longest, bar_total(chart, bar));
    label_bytes = max_size(label_bytes, strnlen(chart->labels[bar], MAX_LABEL_BYTES));
  }
  markup_figure_begin(page, chart->title);
  if (chart->count > 0) {
    double left = (double)(label_bytes + 2) * LETTER_WIDTH;
    markup_svg_begin(page, chart->title, WIDTH, (int)chart->count * PITCH + 6);
    for (size_t bar = 0; bar < chart->count; bar++)
      draw_bar(page, chart, bar, left, (WIDTH - VALUE_WIDTH - left) / longest);
    fputs("</svg>\n", page);
    if (chart->parts > 0) write_legend(page, chart);
  } else {
    page_paragraph(page, "Nothing to show.");
  }
  fputs("</figure>\n", page);
}
