// This module writes the diagnosis for a person to read, as text or as an HTML page.
#pragma once
#include <stdio.h>

#include "cli/trace/diagnosis.h"

// The page always has the arrivals, folded away.
void trace_summary_write(FILE *stream, bool is_html, bool shows_arrivals, const struct diagnosis *diagnosis);
