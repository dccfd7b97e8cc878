#include "cli/trace/window.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"

static char *put_unit(struct window *window, char *out, int first, int second) {
  unsigned code = (unsigned)(window->encoding == WINDOW_UTF16_BIG ? first << 8 | second : second << 8 | first);
  unsigned high = window->high_surrogate;
  window->high_surrogate = code >> 10 == 0x36 ? code : 0;
  if (window->high_surrogate != 0) return out;
  if (code >> 10 == 0x37) code = high != 0 ? 0x10000 + ((high & 0x3ff) << 10) + (code & 0x3ff) : 0xfffd;
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *out++ = (char)(more > 0 ? 0xff80U >> more | code >> 6 * more : code);
  while (more-- > 0) *out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
  return out;
}

static void refill(struct window *window) {
  size_t kept = (size_t)(window->end - window->at);
  if (kept >= WINDOW_REACH || window->is_drained) return;
  char *end = (char *)memmove(window->text, window->at, kept) + kept, *limit = window->text + 2 * WINDOW_REACH;
  if (window->encoding == WINDOW_UTF8) {
    end += fread(end, 1, (size_t)(limit - end), window->file);
  } else {
    for (int first, second; end < limit && (first = getc(window->file)) != EOF && (second = getc(window->file)) != EOF;)
      end = put_unit(window, end, first, second);
  }
  if (ferror(window->file)) window->error = errno;
  window->is_drained = end < limit;
  *end = '\0';
  window->at = window->text;
  window->end = end;
}

struct window *window_open(const char *path) {
  FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
  struct window *window = file != NULL ? calloc(1, sizeof *window) : NULL;
  if (window == NULL) {
    if (file != NULL) fclose(file);
    return NULL;
  }
  unsigned char first[2];
  size_t bytes = fread(first, 1, 2, file);
  if (bytes == 2 && ((first[0] == 0xff && first[1] == 0xfe) || (first[0] != 0 && first[1] == 0)))
    window->encoding = WINDOW_UTF16_LITTLE;
  if (bytes == 2 && ((first[0] == 0xfe && first[1] == 0xff) || (first[0] == 0 && first[1] != 0)))
    window->encoding = WINDOW_UTF16_BIG;
  window->at = window->text;
  window->end = window->encoding == WINDOW_UTF8 ? mempcpy(window->text, first, bytes)
                                                : put_unit(window, window->text, first[0], first[1]);
  window->file = file;
  window->line = 1;
  refill(window);
  while (strncmp(window->at, "\xef\xbb\xbf", 3) == 0) window_advance(window, 3);
  return window;
}

void window_close(struct window *window) {
  if (window != NULL && window->file != stdin) fclose(window->file);
  free(window);
}

void window_advance(struct window *window, size_t bytes) {
  const char *end = window->at + bytes;
  for (const char *at = window->at; (at = memchr(at, '\n', (size_t)(end - at))) != NULL; at++) window->line++;
  window->at = end;
  refill(window);
}

void window_skip_blanks(struct window *window) {
  for (size_t blanks; (blanks = strspn(window->at, " \t\r\n")) > 0;) window_advance(window, blanks);
}

bool window_take(struct window *window, const char *text) {
  window_skip_blanks(window);
  if (strncmp(window->at, text, strlen(text)) != 0) return false;
  window_advance(window, strlen(text));
  return true;
}

bool window_take_line(struct window *window, char line[WINDOW_REACH]) {
  if (window->at == window->end) return false;
  size_t length = 0;
  while (window->at < window->end && *window->at != '\n' && *window->at != '\r') {
    size_t bytes = strcspn(window->at, "\r\n"), copied = min_size(bytes, WINDOW_REACH - 1 - length);
    memcpy(line + length, window->at, copied);
    length += copied;
    if (bytes == 0 && length < WINDOW_REACH - 1) line[length++] = ' ';
    window_advance(window, max_size(bytes, 1));
  }
  line[length] = '\0';
  if (window->at == window->end) return true;
  size_t ending = strncmp(window->at, "\r\n", 2) == 0 ? 2 : 1;
  window->line += ending == 1 && *window->at == '\r';
  window_advance(window, ending);
  return true;
}
