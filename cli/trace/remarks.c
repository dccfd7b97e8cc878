#include "cli/trace/remarks.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/memory.h"
#include "cli/trace/words.h"

// A killed job of thousands of ranks has as many warnings, but every error is shown.
static void remark(struct remarks *remarks, bool is_error, const char *format, va_list arguments) {
  char text[2 * MESSAGE_BYTES];
  vsnprintf(text, sizeof text, format, arguments);
  word_disarm(text);
  if (is_error || remarks->count < KEPT_REMARKS) complain("%s%s", is_error ? "" : "warning: ", text);
  if (!is_error && remarks->count == KEPT_REMARKS) complain("warning: further warnings are not shown");
  if (remarks->count < KEPT_REMARKS) remarks->texts[remarks->count] = or_exit(strdup(text));
  remarks->count++;
  remarks->has_error |= is_error;
}

void remark_warning(struct remarks *remarks, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  remark(remarks, false, format, arguments);
  va_end(arguments);
}

void remark_error(struct remarks *remarks, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  remark(remarks, true, format, arguments);
  va_end(arguments);
}

void remarks_destroy(struct remarks *remarks) {
  for (size_t i = 0; i < KEPT_REMARKS; i++) free(remarks->texts[i]);
}
