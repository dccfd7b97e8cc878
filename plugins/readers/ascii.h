// This module loads a file of names and numbers as ASCII. It goes further than base/text.h, whose other users must keep
// the characters in paths and in the names of hosts.
#pragma once
#include <stddef.h>
#include <stdio.h>

// Returns the text, to be freed: without byte-order marks, with \n for every line ending, and with ASCII in place of
// typographic spaces, quotes, minus signs and full-width forms. On failure returns NULL and describes the cause.
char *ascii_load(const char *path, size_t most_bytes, char *cause, size_t cause_bytes);

// The same for what fopen or the like returned, which may be NULL. Closes the file, and leaves errno set if it could
// not be read.
char *ascii_load_file(FILE *file, size_t most_bytes, char *cause, size_t cause_bytes);
