// Separates what a benchmark printed from what launchers and the library's log put around it, and into it.
#pragma once
#include <jansson.h>
#include <stdbool.h>

// Removes terminal colours, and mpirun's tags wherever they stand. Tabs become blanks.
void log_line_clean(char *line);

// Cuts the line before a message of NCCL's log, and returns that message's text, or NULL if there is none. A message
// starts with a host's name and may be glued to a field. `hosts` is a set of names that tells where the field ends, and
// learns from the lines that it can. Where it cannot tell, the field ends in LOG_LINE_SPOILT.
const char *log_line_split(char *line, json_t *hosts);
enum { LOG_LINE_SPOILT = '?' };

// Removes later copies of the line's first `length` bytes, which a launcher repeats wherever output was flushed.
void log_line_drop_prefix_copies(char *line, size_t length);
