// This module writes headings, paragraphs and tables as plain text or as HTML. The caller owns the stream.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#include "base/status.h"

struct document {
  FILE *stream;
  bool is_html;

  // The table that is being filled:
  const char *alignments;
  char **fields;  // owned; the titles come first
  size_t field_count;
};

void document_heading(struct document *document, const char *text);
void document_paragraph(struct document *document, const char *format, ...) PRINTF_LIKE(2);

// A paragraph that stays on one line of text, for scripts that search for it.
void document_unwrapped(struct document *document, const char *format, ...) PRINTF_LIKE(2);

// Each of the lines ends in a newline.
void document_lines(struct document *document, const char *lines);

// `alignments` has 'l' or 'r' for each of the `titles`. Fields fill rows from left to right. A column that has nothing
// but "-" is left out.
void document_table_begin(struct document *document, const char *alignments, const char *const *titles);
void document_field(struct document *document, const char *format, ...) PRINTF_LIKE(2);
void document_table_end(struct document *document);
