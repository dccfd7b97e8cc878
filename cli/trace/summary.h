// This module writes the findings for a person to read, as text or as an HTML page.
#pragma once
#include <stdio.h>

#include "cli/trace/findings.h"

void trace_summary_write(FILE *stream, bool is_html, const struct findings *findings);
