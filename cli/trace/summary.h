// The findings, for a person to read.
#pragma once
#include <stdio.h>

#include "cli/trace/findings.h"

void trace_summary_write(FILE *stream, bool is_html, const struct findings *findings);
