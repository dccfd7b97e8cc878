// Line charts.
#include <math.h>

#include "cli/chart/markup.h"
#include "cli/chart/scale.h"

enum { WIDTH = 920, HEIGHT = 400, LEFT = 84, RIGHT = WIDTH - 32, TOP = 14, BOTTOM = HEIGHT - 48 };
enum { MAX_MARKED_POINTS = 80 };  // more would merge into a thick line

struct plot {
  FILE *page;
  const struct line_chart *chart;
  struct scale x, y;
};

static bool is_shown(const struct line_chart *chart, struct chart_point point) {
  return scale_can_show(&chart->x, point.x) && scale_can_show(&chart->y, point.y);
}

static double place_x(const struct plot *plot, double x) { return LEFT + (RIGHT - LEFT) * scale_share(&plot->x, x); }
static double place_y(const struct plot *plot, double y) { return BOTTOM - (BOTTOM - TOP) * scale_share(&plot->y, y); }

// False if there is nothing to show.
static bool choose_scales(struct plot *plot) {
  const struct line_chart *chart = plot->chart;
  struct chart_point least = {INFINITY, INFINITY}, most = {-INFINITY, -INFINITY};
  for (size_t s = 0; s < chart->count; s++) {
    for (size_t i = 0; i < chart->series[s].count; i++) {
      struct chart_point point = chart->series[s].points[i];
      if (!is_shown(chart, point)) continue;
      least = (struct chart_point){fmin(least.x, point.x), fmin(least.y, point.y)};
      most = (struct chart_point){fmax(most.x, point.x), fmax(most.y, point.y)};
    }
  }
  if (least.x > most.x) return false;
  if (!chart->y.is_log) least.y = fmin(least.y, 0), most.y = fmax(most.y, 0);
  plot->x = scale_covering(&chart->x, least.x, most.x);
  plot->y = scale_covering(&chart->y, least.y, most.y);
  return true;
}

static void draw_axes(const struct plot *plot) {
  FILE *page = plot->page;
  for (int i = 0; i < plot->x.tick_count; i++) {
    double x = place_x(plot, plot->x.ticks[i]);
    fprintf(page, "<line class=\"grid\" x1=\"%.1f\" x2=\"%.1f\" y1=\"%d\" y2=\"%d\"/>", x, x, TOP, BOTTOM);
    fprintf(page, "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%s</text>\n", x, BOTTOM + 19,
            chart_label(plot->x.ticks[i], plot->chart->x.unit).text);
  }
  for (int i = 0; i < plot->y.tick_count; i++) {
    double y = place_y(plot, plot->y.ticks[i]);
    fprintf(page, "<line class=\"grid\" x1=\"%d\" x2=\"%d\" y1=\"%.1f\" y2=\"%.1f\"/>", LEFT, RIGHT, y, y);
    fprintf(page, "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%s</text>\n", LEFT - 8, y + 4,
            chart_label(plot->y.ticks[i], plot->chart->y.unit).text);
  }
  fprintf(page, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">", (LEFT + RIGHT) / 2, HEIGHT - 6);
  markup_escape(page, plot->chart->x.title);
  fprintf(page, "</text><text transform=\"translate(13 %d) rotate(-90)\" text-anchor=\"middle\">", (TOP + BOTTOM) / 2);
  markup_escape(page, plot->chart->y.title);
  fputs("</text>\n", page);
}

static bool is_coloured(enum chart_stroke stroke) { return stroke != CHART_FAINT && stroke != CHART_DASHED; }

static void write_class(const struct plot *plot, size_t index) {
  static const char *const strokes[] = {"line", "dots", "faint", "dashed", "bold"};
  const struct chart_series *series = plot->chart->series;
  size_t colour = 0;
  for (size_t i = 0; i < index; i++) colour += is_coloured(series[i].stroke);
  fprintf(plot->page, " data-series=\"%zu\" class=\"%s", index, strokes[series[index].stroke]);
  if (is_coloured(series[index].stroke))
    fprintf(plot->page, " c%zu%s", colour % COLOURS, colour / COLOURS % 2 == 1 ? " again" : "");
  fputc('"', plot->page);
}

static void draw_series(const struct plot *plot, size_t index) {
  const struct line_chart *chart = plot->chart;
  const struct chart_series *series = &chart->series[index];
  FILE *page = plot->page;
  fputs("<g", page);
  write_class(plot, index);
  fputs("><title>", page);
  markup_escape(page, series->name);
  fputs("</title><path d=\"", page);
  for (size_t i = 0; i < series->count; i++) {
    struct chart_point point = series->points[i];
    if (!is_shown(chart, point)) continue;
    bool continues = i > 0 && is_shown(chart, series->points[i - 1]);
    fprintf(page, "%c%.1f %.1f", continues ? 'L' : 'M', place_x(plot, point.x), place_y(plot, point.y));
  }
  fputs("\"/>\n", page);
  for (size_t i = 0; i < series->count && (series->count <= MAX_MARKED_POINTS || series->stroke == CHART_DOTS); i++) {
    struct chart_point point = series->points[i];
    if (!is_shown(chart, point)) continue;
    fprintf(page, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"%s\"><title>", place_x(plot, point.x), place_y(plot, point.y),
            series->stroke == CHART_BOLD || series->stroke == CHART_DOTS ? "3.5" : "2.5");
    markup_escape(page, series->name);
    fprintf(page, ": %s at %s</title></circle>\n", chart_label(point.y, chart->y.unit).text,
            chart_label(point.x, chart->x.unit).text);
  }
  fputs("</g>\n", page);
}

static void write_legend(const struct plot *plot) {
  FILE *page = plot->page;
  fputs("<ul class=\"legend\">\n", page);
  for (size_t i = 0; i < plot->chart->count; i++) {
    fputs("<li", page);
    write_class(plot, i);
    fputs("><svg width=\"24\" height=\"10\"><path d=\"M0 5H24\"/><circle cx=\"12\" cy=\"5\" r=\"3\"/></svg><span>",
          page);
    markup_escape(page, plot->chart->series[i].name);
    fputs("</span></li>\n", page);
  }
  fputs("</ul><style>", page);
  for (size_t i = 0; i < plot->chart->count; i++)
    fprintf(page, "%sfigure:has(li[data-series=\"%zu\"]:hover) g[data-series=\"%zu\"]", i > 0 ? "," : "", i, i);
  fputs("{opacity:1;--faint:var(--text)}</style>\n", page);
}

void page_line_chart(FILE *page, const struct line_chart *chart) {
  static const enum chart_stroke back_to_front[] = {CHART_FAINT, CHART_BOLD, CHART_LINE, CHART_DOTS, CHART_DASHED};
  struct plot plot = {page, .chart = chart};
  markup_figure_begin(page, chart->title);
  if (choose_scales(&plot)) {
    markup_svg_begin(page, chart->title, WIDTH, HEIGHT);
    draw_axes(&plot);
    for (size_t layer = 0; layer < sizeof back_to_front / sizeof *back_to_front; layer++) {
      for (size_t i = 0; i < chart->count; i++) {
        if (chart->series[i].stroke == back_to_front[layer]) draw_series(&plot, i);
      }
    }
    fputs("</svg>\n", page);
    write_legend(&plot);
  } else {
    page_paragraph(page, "Nothing to show.");
  }
  fputs("</figure>\n", page);
}
