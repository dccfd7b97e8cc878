// What tutti trace has to say about its input. Remarks go to standard error at once, and are kept for the page.
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

enum { KEPT_REMARKS = 40 };

struct remarks {
  char *texts[KEPT_REMARKS];  // owned; the first ones
  size_t count;
  bool has_error;
};

void remark_warning(struct remarks *remarks, const char *format, ...) PRINTF_LIKE(2);
void remark_error(struct remarks *remarks, const char *format, ...) PRINTF_LIKE(2);
void remarks_destroy(struct remarks *remarks);
