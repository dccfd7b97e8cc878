#include "plugins/readers/ascii.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { DROPPED = -1 };

static int plain_form(unsigned code) {
  if (code == 0x200b || code == 0x1a) return DROPPED;  // a zero-width space, and DOS's end of file
  if (code == 0xa0 || code == 0x2009 || code == 0x202f) return ' ';
  if (code == 0x2013 || code == 0x2212) return '-';
  if (code >= 0xff01 && code <= 0xff5e) return (int)code - 0xff01 + '!';  // full width, from East Asian keyboards
  return code < 0x80 ? (int)code : '?';                                   // no name or number holds anything else
}

// A byte that starts no UTF-8 sequence stands for itself, which keeps the no-break space of a Latin-1 spreadsheet.
static unsigned take_utf8(const unsigned char *bytes, size_t length, size_t *at) {
  unsigned lead = bytes[(*at)++];
  size_t more = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : lead >= 0xc2 ? 1 : 0;
  unsigned code = lead & (0x3fU >> more);
  for (size_t i = 0; i < more; i++) {
    if (*at + i >= length || (bytes[*at + i] & 0xc0) != 0x80) return lead;
    code = code << 6 | (bytes[*at + i] & 0x3fU);
  }
  *at += more;
  return more > 0 ? code : lead;
}

static void fold(unsigned char *text) {
  size_t kept = 0;
  for (size_t at = 0, length = strlen((char *)text); at < length;) {
    int plain = plain_form(take_utf8(text, length, &at));
    if (plain != DROPPED) text[kept++] = (unsigned char)plain;
  }
  text[kept] = '\0';
}

char *ascii_load(const char *path, size_t most_bytes, char *cause, size_t cause_bytes) {
  return ascii_load_file(fopen(path, "re"), most_bytes, cause, cause_bytes);
}

char *ascii_load_file(FILE *file, size_t most_bytes, char *cause, size_t cause_bytes) {
  size_t bytes;
  char *text = text_load_file(file, most_bytes, &bytes), buffer[128];
  if (text == NULL && errno == EFBIG) {
    snprintf(cause, cause_bytes, "it is larger than %zu MiB", most_bytes >> 20);
  } else if (text == NULL) {
    snprintf(cause, cause_bytes, "%s", strerror_r(errno, buffer, sizeof buffer));
  } else if (memchr(text, '\0', bytes) != NULL) {
    snprintf(cause, cause_bytes, "it is not text; save it as CSV");
  } else {
    text_simplify(text, bytes);
    fold((unsigned char *)text);
    return text;
  }
  free(text);
  return NULL;
}
