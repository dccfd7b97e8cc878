#include "plugins/readers/text.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DROPPED = -1 };

static int plain_form(unsigned code) {
  if (code == 0xfeff || code == 0x200b || code == 0x1a) return DROPPED;  // marks, and DOS's end of file
  if (code == 0xa0 || code == 0x2009 || code == 0x202f) return ' ';
  if (code == 0x2013 || code == 0x2212) return '-';
  if (code == 0x201c || code == 0x201d) return '"';
  if (code == 0x2018 || code == 0x2019) return '\'';
  if (code >= 0xff01 && code <= 0xff5e) return (int)code - 0xff01 + '!';  // full width, from East Asian keyboards
  return code < 0x80 ? (int)code : '?';                                   // no name or number holds anything else
}

// A byte that starts no UTF-8 sequence is taken as Latin-1.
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

// In place. False if the bytes are no text.
static bool simplify(unsigned char *bytes, size_t length) {
  bool is_little = length >= 2 && ((bytes[0] == 0xff && bytes[1] == 0xfe) || (bytes[0] != 0 && bytes[1] == 0));
  bool is_big = length >= 2 && ((bytes[0] == 0xfe && bytes[1] == 0xff) || (bytes[0] == 0 && bytes[1] != 0));
  bool is_utf16 = is_little || is_big;
  size_t kept = 0;
  unsigned previous = 0;
  for (size_t at = 0; at + is_utf16 < length;) {
    unsigned code =
        is_utf16 ? (unsigned)bytes[at + is_little] << 8 | bytes[at + is_big] : take_utf8(bytes, length, &at);
    at += is_utf16 ? 2 : 0;
    if (code == 0) return false;
    int plain = code == '\r' ? '\n' : code == '\n' && previous == '\r' ? DROPPED : plain_form(code);
    if (plain != DROPPED) bytes[kept++] = (unsigned char)plain;
    previous = code;
  }
  bytes[kept] = '\0';
  return true;
}

// Stops once past the limit. Leaves room for a terminator.
static char *read_all(FILE *file, size_t most_bytes, size_t *length) {
  char *bytes = NULL;
  *length = 0;
  for (size_t room = 1 << 16;; room *= 2) {
    char *larger = realloc(bytes, room + 2);
    if (larger == NULL) break;
    bytes = larger;
    *length += fread(bytes + *length, 1, room + 1 - *length, file);
    if (ferror(file)) break;
    if (*length <= room || *length > most_bytes) return bytes;
  }
  free(bytes);
  return NULL;
}

char *text_load(const char *path, size_t most_bytes, char *cause, size_t cause_bytes) {
  size_t length = 0;
  FILE *file = fopen(path, "re");
  char *text = file != NULL ? read_all(file, most_bytes, &length) : NULL, buffer[128];
  if (text == NULL) snprintf(cause, cause_bytes, "%s", strerror_r(errno, buffer, sizeof buffer));
  if (file != NULL) fclose(file);
  if (text == NULL) return NULL;
  if (length > most_bytes) {
    snprintf(cause, cause_bytes, "it is larger than %zu MiB", most_bytes >> 20);
  } else if (!simplify((unsigned char *)text, length)) {
    snprintf(cause, cause_bytes, "it is not text; save it as CSV");
  } else {
    return text;
  }
  free(text);
  return NULL;
}
