// This module writes a file whole or not at all. It writes under another name beside the file, and renames that once
// everything is on disk.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

// It must not move between open and close.
struct whole_file {
  FILE *stream;  // in memory, so that nothing is left behind by a process that is killed while it works
  const char *path;
  char *text;
  size_t bytes;
};

// These print their own errors. A path of "-" is standard output, and a device or pipe is written directly.
bool whole_file_can_write(const char *path);
bool whole_file_open(const char *path, struct whole_file *out);
bool whole_file_close(struct whole_file *file);

// For text that may not fit in memory: `fill` writes straight to the file under its other name.
typedef bool whole_file_fill_fn(FILE *stream, void *context);
bool whole_file_write(const char *path, whole_file_fill_fn *fill, void *context);
