// This module writes a diagnosis as JSON, and strings for the timeline. docs/tracing.md has the format. The caller owns
// the stream.
#pragma once
#include <stdio.h>

#include "cli/trace/diagnosis.h"

void json_report_write(FILE *stream, const struct diagnosis *diagnosis);

// Writes `before` as it is, and then the UTF-8 text as the inside of a JSON string.
void json_put_text(FILE *stream, const char *before, const char *text);
