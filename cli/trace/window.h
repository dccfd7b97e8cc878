// A small window that slides over a text file of any size, which may be a pipe. It shows UTF-8 without a byte-order
// mark, however the file was saved.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum { WINDOW_REACH = 8 << 10 };

struct window {
  const char *at, *end;  // a NUL follows the end
  uint64_t line;         // of `at`, from 1
  int error;             // the errno that ended the reading, or 0

  FILE *file;
  enum { WINDOW_UTF8, WINDOW_UTF16_LITTLE, WINDOW_UTF16_BIG } encoding;
  bool is_drained;
  unsigned high_surrogate;
  char text[2 * WINDOW_REACH + 8];
};

// NULL on failure, with errno set. "-" is standard input. Closing accepts NULL.
struct window *window_open(const char *path);
void window_close(struct window *window);

// After these, the window shows at least WINDOW_REACH bytes, or all that is left.
void window_advance(struct window *window, size_t bytes);
void window_skip_blanks(struct window *window);

// Skips blanks, and `text` if that comes next.
bool window_take(struct window *window, const char *text);

// False at the end of the file. The line lacks its ending, has blanks for NULs, and is cut to fit.
bool window_take_line(struct window *window, char line[WINDOW_REACH]);
