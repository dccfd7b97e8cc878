// The HTML page and its charts.
#include <math.h>
#include <stdlib.h>

#include "cli/chart/scale.h"
#include "support/testing.h"

static char *html;
static size_t html_bytes;

static FILE *open_page(void) {
  free(html);
  return open_memstream(&html, &html_bytes);
}

TEST(every_string_is_escaped) {
  const char *bad = "<script>\"&\xff\x1b";
  FILE *page = open_page();
  page_begin(page, bad);
  page_heading(page, "%s", bad);
  page_paragraph(page, "%s", bad);
  page_warning(page, "%s", bad);
  page_fold_begin(page, "%s", bad);
  page_code(page, bad);
  page_fold_end(page);
  struct page_table table = page_table_begin(page, "lr", (const char *[]){bad, bad});
  page_field(&table, "%s", bad);
  page_table_end(&table);
  struct chart_series series = {bad, &(struct chart_point){1, 2}, 1, CHART_LINE};
  page_line_chart(page, &(struct line_chart){bad, {.title = bad}, {.title = bad}, &series, 1});
  page_bar_chart(page, &(struct bar_chart){bad, CHART_NUMBER, &bad, 1, &(double){1}, &bad, 1});
  page_paragraph(page, "5 µs");
  page_end(page);
  fclose(page);
  assert_lacks(html, "<script");
  assert_null(strpbrk(html, "\xff\x1b"));
  assert_contains(html, "<h1>&#60;script&#62;&#34;&#38;&#xfffd;&#xfffd;</h1>");
  assert_contains(html, "<td class=\"r\"></td></tr>");
  assert_contains(html, "<p>5 µs</p>");
}

TEST(points_that_cannot_be_shown_break_the_line) {
  struct chart_point points[] = {{1, 1}, {2, 10}, {4, 0}, {8, NAN}, {16, INFINITY}, {1024, 100}};
  struct chart_series series = {"a", points, 6, CHART_LINE};
  FILE *page = open_page();
  page_line_chart(page, &(struct line_chart){"", {"", CHART_BYTES, true}, {"", CHART_NUMBER, true}, &series, 1});
  page_line_chart(page, &(struct line_chart){.title = "empty"});
  fclose(page);
  assert_contains(html, "d=\"M84.0 352.0L164.4 183.0M888.0 14.0\"");
  assert_contains(html, "a: 100 at 1 KiB");
  assert_contains(html, "empty</figcaption>\n<p>Nothing to show.");
}

TEST(parts_of_a_bar_are_stacked_to_scale) {
  const char *names[] = {"a", "b"};
  FILE *page = open_page();
  page_bar_chart(page, &(struct bar_chart){"", CHART_MICROSECONDS, names, 2, (double[]){500, 1500, NAN, 0}, names, 2});
  fclose(page);
  assert_contains(html, "x=\"24.0\" y=\"6\" width=\"204.0\"");
  assert_contains(html, "x=\"228.0\" y=\"6\" width=\"612.0\"");
  assert_contains(html, ">2 ms<");
  assert_lacks(html, "nan");
}

TEST(scales_cover_any_range) {
  uint64_t seed = 1;
  for (int i = 0; i < 20000; i++) {
    struct chart_axis axis = {"", (enum chart_unit)random_below(&seed, 4), i % 2 == 0};
    double least = exp(random_below(&seed, 4000) / 50.0 - 30);
    double most = least * (i % 7 == 0 ? 1 : 1 + exp(random_below(&seed, 60) - 30));
    struct scale scale = scale_covering(&axis, least, most);
    assert_true(scale_share(&scale, least) > -1e-5 && scale_share(&scale, most) < 1 + 1e-5);
    assert_in_range(scale.tick_count, 2, 13);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_string_is_escaped), cmocka_unit_test(points_that_cannot_be_shown_break_the_line),
      cmocka_unit_test(parts_of_a_bar_are_stacked_to_scale), cmocka_unit_test(scales_cover_any_range)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
