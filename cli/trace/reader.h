// This module reads a text file of any size, which may be a pipe or gzipped, through a small buffer. The buffer holds
// UTF-8 without a byte-order mark, however the file was saved. The reader owns the file.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "base/text.h"

enum { READER_LOOKAHEAD = 8 << 10 };

struct reader {
  const char *at, *end;  // a NUL follows the end
  uint64_t line;         // of `at`, from 1
  int error;             // the errno that ended the reading, or 0; see gzip.h

  struct text_decoder decoder;
  bool is_drained;
  char text[2 * READER_LOOKAHEAD + 1];
};

// NULL on failure, with errno set. "-" is standard input. Closing accepts NULL.
struct reader *reader_open(const char *path);
void reader_close(struct reader *reader);

// After this, the reader shows at least READER_LOOKAHEAD bytes, or all that is left.
void reader_advance(struct reader *reader, size_t bytes);

// False at the end of the file. The line lacks its ending, has blanks for NULs, and is cut to fit.
bool reader_take_line(struct reader *reader, char line[READER_LOOKAHEAD]);
