// Loads a text file however an editor or a spreadsheet saved it.
#pragma once
#include <stddef.h>

// Returns the text, to be freed: without byte-order marks, with \n for every line ending, and with ASCII in place of
// typographic spaces, quotes, minus signs and full-width forms. On failure returns NULL and describes the cause.
char *text_load(const char *path, size_t most_bytes, char *cause, size_t cause_bytes);
