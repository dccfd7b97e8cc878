#include "cli/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"

void *or_exit(void *memory) {
  if (memory != NULL) return memory;
  command_warn("out of memory");
  exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t item_bytes) { return or_exit(calloc(count + 1, item_bytes)); }

void *copy_or_exit(const void *original, size_t bytes) { return memcpy(or_exit(malloc(bytes)), original, bytes); }

void *make_room(void *items, size_t count, size_t item_bytes) {
  if (items != NULL && (count & (count - 1)) != 0) return items;
  return or_exit(reallocarray(items, 2 * count + 1, item_bytes));
}

char *format_text_from(const char *format, va_list arguments) {
  char *text;
  return or_exit(vasprintf(&text, format, arguments) >= 0 ? text : NULL);
}

char *format_text(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = format_text_from(format, arguments);
  va_end(arguments);
  return text;
}
