// The page's frame, text and tables.
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli/chart/chart.h"
#include "cli/chart/markup.h"
#include "cli/utf8.h"

static const char style[] =
    ":root{color-scheme:light dark;--back:#fff;--text:#1c2128;--soft:#59636e;--grid:#e2e6ea;--panel:#f5f7f9;"
    "--faint:#b4bcc5;--c0:#0b6bcb;--c1:#d95f02;--c2:#15926b;--c3:#b5449b;--c4:#a88400;--c5:#6f56d9;--c6:#1b9db8;"
    "--c7:#cf3040}\n"
    "@media(prefers-color-scheme:dark){:root{--back:#14181d;--text:#e3e8ee;--soft:#9aa5b1;--grid:#2b323b;"
    "--panel:#1d232a;--faint:#505a66;--c0:#58a6ff;--c1:#ff9a4d;--c2:#3fcf9f;--c3:#ec86d3;--c4:#e0c040;--c5:#a793ff;"
    "--c6:#56d0e8;--c7:#ff707c}}\n"
    "body{background:var(--back);color:var(--text);font:15px/1.5 system-ui,sans-serif;max-width:960px;"
    "margin:0 auto;padding:16px 20px 48px;overflow-wrap:anywhere}\n"
    "h1{font-size:26px}h2{font-size:19px;margin-top:36px;border-bottom:1px solid var(--grid)}\n"
    "pre,.warning{background:var(--panel);padding:10px 14px;border-radius:4px;overflow-x:auto}\n"
    ".warning{border-left:4px solid var(--c1)}summary{cursor:pointer;color:var(--soft)}details{margin:12px 0}\n"
    ".table{overflow-x:auto;margin:12px 0}table{border-collapse:collapse;font-size:14px;overflow-wrap:normal;"
    "font-variant-numeric:tabular-nums}\n"
    "th,td{padding:3px 8px;text-align:left;border-bottom:1px solid var(--grid)}th{color:var(--soft)}\n"
    ".r{text-align:right;white-space:nowrap}tbody tr:hover{background:var(--panel)}\n"
    "figure{margin:20px 0}figcaption{font-weight:600}figure>svg{width:100%;height:auto;display:block}\n"
    "text{fill:var(--soft);font-size:13px}.grid{stroke:var(--grid)}.name{fill:var(--text)}\n"
    ".c0{color:var(--c0)}.c1{color:var(--c1)}.c2{color:var(--c2)}.c3{color:var(--c3)}.c4{color:var(--c4)}"
    ".c5{color:var(--c5)}.c6{color:var(--c6)}.c7{color:var(--c7)}\n"
    "path{fill:none;stroke:currentColor;stroke-width:1.7;stroke-linejoin:round}circle,rect{fill:currentColor}\n"
    ".again path{stroke-dasharray:2 3}.bold path{stroke-width:3.5}.dots path{stroke:none}\n"
    ".dashed{color:var(--text)}.dashed path{stroke-width:2;stroke-dasharray:7 4}\n"
    ".faint{color:var(--faint)}.faint path{stroke-width:1}.faint circle{fill:transparent}\n"
    "g.faint:hover{color:var(--text)}\n"
    ".legend{display:flex;flex-wrap:wrap;gap:0 16px;list-style:none;margin:4px 0;padding:0;font-size:13px}\n"
    ".legend li{cursor:default}.legend svg{margin-right:5px}.legend span{color:var(--text)}\n"
    "figure:has(li[data-series]:hover) g[data-series]{opacity:.15}\n";

void markup_escape(FILE *page, const char *text) {
  while (text != NULL && *text != '\0') {
    size_t bytes = utf8_printable_bytes((const unsigned char *)text);
    if (bytes == 0) {
      fputs("&#xfffd;", page);
    } else if (strchr("&<>\"'", *text) != NULL) {
      fprintf(page, "&#%d;", *text);
    } else {
      fwrite(text, 1, bytes, page);
    }
    text += bytes > 0 ? bytes : 1;
  }
}

static void write_between(FILE *page, const char *before, const char *text, const char *after) {
  fputs(before, page);
  markup_escape(page, text);
  fputs(after, page);
}

static void format_between(FILE *page, const char *before, const char *format, va_list arguments, const char *after) {
  char *text;
  if (vasprintf(&text, format, arguments) < 0) text = NULL;
  write_between(page, before, text != NULL ? text : "(out of memory)", after);
  free(text);
}

#define FORMAT_BETWEEN(page, before, format, after)         \
  do {                                                      \
    va_list arguments;                                      \
    va_start(arguments, format);                            \
    format_between(page, before, format, arguments, after); \
    va_end(arguments);                                      \
  } while (0)

void markup_figure_begin(FILE *page, const char *title) {
  write_between(page, "<figure><figcaption>", title, "</figcaption>\n");
}

void markup_svg_begin(FILE *page, const char *title, int width, int height) {
  fprintf(page, "<svg viewBox=\"0 0 %d %d\" role=\"img\"", width, height);
  write_between(page, " aria-label=\"", title, "\">\n");
}

void page_begin(FILE *page, const char *title) {
  fputs("<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\"/>\n"
        "<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\"/>\n"
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none';style-src 'unsafe-inline'\"/>\n",
        page);
  write_between(page, "<title>", title, "</title>\n");
  fprintf(page, "<style>\n%s</style></head><body>\n", style);
  write_between(page, "<h1>", title, "</h1>\n");
}

void page_end(FILE *page) { fputs("</body></html>\n", page); }

void page_heading(FILE *page, const char *format, ...) { FORMAT_BETWEEN(page, "<h2>", format, "</h2>\n"); }

void page_paragraph(FILE *page, const char *format, ...) { FORMAT_BETWEEN(page, "<p>", format, "</p>\n"); }

void page_warning(FILE *page, const char *format, ...) {
  FORMAT_BETWEEN(page, "<p class=\"warning\">", format, "</p>\n");
}

void page_code(FILE *page, const char *text) { write_between(page, "<pre>", text, "</pre>\n"); }

void page_fold_begin(FILE *page, const char *format, ...) {
  FORMAT_BETWEEN(page, "<details><summary>", format, "</summary>\n");
}

void page_fold_end(FILE *page) { fputs("</details>\n", page); }

struct page_table page_table_begin(FILE *page, const char *alignments, const char *const *titles) {
  fputs("<div class=\"table\"><table><thead><tr>", page);
  for (size_t i = 0; alignments[i] != '\0'; i++)
    write_between(page, alignments[i] == 'r' ? "<th class=\"r\">" : "<th>", titles[i], "</th>");
  fputs("</tr></thead><tbody>\n", page);
  return (struct page_table){page, alignments, 0};
}

void page_field(struct page_table *table, const char *format, ...) {
  if (table->column == 0) fputs("<tr>", table->page);
  FORMAT_BETWEEN(table->page, table->alignments[table->column] == 'r' ? "<td class=\"r\">" : "<td>", format, "</td>");
  if (table->alignments[++table->column] != '\0') return;
  fputs("</tr>\n", table->page);
  table->column = 0;
}

void page_table_end(struct page_table *table) {
  while (table->column != 0) page_field(table, "%s", "");
  fputs("</tbody></table></div>\n", table->page);
}
