#include "cli/document.h"

#include <stdarg.h>

#include <stdlib.h>
#include <string.h>
#include "base/arithmetic.h"
#include "cli/chart/chart.h"
#include "cli/memory.h"

enum { MOST_COLUMNS = 16, LINE_COLUMNS = 110 };

void document_heading(struct document *document, const char *text) {
  if (document->is_html) {
    page_heading(document->stream, "%s", text);
  } else {
    fprintf(document->stream, "\n== %s\n", text);
  }
}

static void write_wrapped(FILE *stream, const char *text) {
  for (size_t length; *text != '\0'; text += length + (text[length] == ' ')) {
    const char *blank = strnlen(text, LINE_COLUMNS + 1) > LINE_COLUMNS ? memrchr(text, ' ', LINE_COLUMNS) : NULL;
    length = blank != NULL ? (size_t)(blank - text) : strlen(text);
    fprintf(stream, "%.*s\n", (int)length, text);
  }
}

static void write_paragraph(struct document *document, char *text, bool wraps) {
  if (document->is_html) {
    page_paragraph(document->stream, "%s", text);
  } else if (wraps) {
    write_wrapped(document->stream, text);
  } else {
    fprintf(document->stream, "%s\n", text);
  }
  free(text);
}

void document_paragraph(struct document *document, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_paragraph(document, format_text_from(format, arguments), true);
  va_end(arguments);
}

void document_unwrapped(struct document *document, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_paragraph(document, format_text_from(format, arguments), false);
  va_end(arguments);
}

void document_lines(struct document *document, const char *lines) {
  if (document->is_html) page_code(document->stream, lines);
  for (size_t length; !document->is_html && *lines != '\0'; lines += length + 1) {
    length = strcspn(lines, "\n");
    fprintf(document->stream, "  %.*s\n", (int)length, lines);
  }
}

void document_table_begin(struct document *document, const char *alignments, const char *const *titles) {
  document->alignments = alignments;
  for (size_t i = 0; alignments[i] != '\0'; i++) document_field(document, "%s", titles[i]);
}

void document_field(struct document *document, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = format_text_from(format, arguments);
  va_end(arguments);
  document->fields = make_room(document->fields, document->field_count, sizeof text);
  document->fields[document->field_count++] = text;
}

static int width_of(const char *text) {
  int width = 0;
  for (; *text != '\0'; text++) width += (*text & 0xc0) != 0x80;
  return width;
}

static void write_text_table(const struct document *document, size_t columns, const bool *is_shown) {
  int widths[MOST_COLUMNS] = {0}, pending = 0;
  for (size_t i = 0; i < document->field_count; i++)
    widths[i % columns] = max_int(widths[i % columns], width_of(document->fields[i]));
  for (size_t i = 0; i < document->field_count; i++) {
    size_t column = i % columns;
    if (is_shown[column]) {
      int padding = widths[column] - width_of(document->fields[i]);
      bool is_right = document->alignments[column] == 'r';
      fprintf(document->stream, "%*s%s", pending + 2 + (is_right ? padding : 0), "", document->fields[i]);
      pending = is_right ? 0 : padding;
    }
    if (column + 1 < columns) continue;
    fputc('\n', document->stream);
    pending = 0;
  }
}

static void write_html_table(const struct document *document, size_t columns, const bool *is_shown) {
  char alignments[MOST_COLUMNS + 1] = "";
  const char *titles[MOST_COLUMNS] = {0};
  for (size_t column = 0, shown = 0; column < columns; column++) {
    if (!is_shown[column]) continue;
    titles[shown] = document->fields[column];
    alignments[shown++] = document->alignments[column];
  }
  struct page_table table = page_table_begin(document->stream, alignments, titles);
  for (size_t i = columns; i < document->field_count; i++) {
    if (is_shown[i % columns]) page_field(&table, "%s", document->fields[i]);
  }
  page_table_end(&table);
}

void document_table_end(struct document *document) {
  size_t columns = strlen(document->alignments);
  bool is_shown[MOST_COLUMNS] = {false};
  for (size_t i = columns; i < document->field_count; i++)
    is_shown[i % columns] |= strcmp(document->fields[i], "-") != 0;
  (document->is_html ? write_html_table : write_text_table)(document, columns, is_shown);
  while (document->field_count > 0) free(document->fields[--document->field_count]);
  free(document->fields);
  document->fields = NULL;
}
