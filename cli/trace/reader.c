#include "cli/trace/reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"

static char *put_unit(struct reader *reader, char *out, int first, int second) {
  unsigned code = (unsigned)(reader->encoding == READER_UTF16_BIG ? first << 8 | second : second << 8 | first);
  unsigned high = reader->high_surrogate;
  reader->high_surrogate = code >> 10 == 0x36 ? code : 0;
  if (reader->high_surrogate != 0) return out;
  if (code >> 10 == 0x37) code = high != 0 ? 0x10000 + ((high & 0x3ff) << 10) + (code & 0x3ff) : 0xfffd;
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *out++ = (char)(more > 0 ? 0xff80U >> more | code >> 6 * more : code);
  while (more-- > 0) *out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
  return out;
}

static void refill(struct reader *reader) {
  size_t kept = (size_t)(reader->end - reader->at);
  if (kept >= READER_LOOKAHEAD || reader->is_drained) return;
  char *end = (char *)memmove(reader->text, reader->at, kept) + kept, *limit = reader->text + 2 * READER_LOOKAHEAD;
  if (reader->encoding == READER_UTF8) {
    end += fread(end, 1, (size_t)(limit - end), reader->file);
  } else {
    for (int first, second; end < limit && (first = getc(reader->file)) != EOF && (second = getc(reader->file)) != EOF;)
      end = put_unit(reader, end, first, second);
  }
  if (ferror(reader->file)) reader->error = errno;
  reader->is_drained = end < limit;
  *end = '\0';
  reader->at = reader->text;
  reader->end = end;
}

struct reader *reader_open(const char *path) {
  FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
  struct reader *reader = file != NULL ? calloc(1, sizeof *reader) : NULL;
  if (reader == NULL) {
    if (file != NULL) fclose(file);
    return NULL;
  }
  unsigned char first[2];
  size_t bytes = fread(first, 1, 2, file);
  if (bytes == 2 && ((first[0] == 0xff && first[1] == 0xfe) || (first[0] != 0 && first[1] == 0)))
    reader->encoding = READER_UTF16_LITTLE;
  if (bytes == 2 && ((first[0] == 0xfe && first[1] == 0xff) || (first[0] == 0 && first[1] != 0)))
    reader->encoding = READER_UTF16_BIG;
  reader->at = reader->text;
  reader->end = reader->encoding == READER_UTF8 ? mempcpy(reader->text, first, bytes)
                                                : put_unit(reader, reader->text, first[0], first[1]);
  reader->file = file;
  reader->line = 1;
  refill(reader);
  while (strncmp(reader->at, "\xef\xbb\xbf", 3) == 0) reader_advance(reader, 3);
  return reader;
}

void reader_close(struct reader *reader) {
  if (reader != NULL && reader->file != stdin) fclose(reader->file);
  free(reader);
}

void reader_advance(struct reader *reader, size_t bytes) {
  const char *end = reader->at + bytes;
  for (const char *at = reader->at; (at = memchr(at, '\n', (size_t)(end - at))) != NULL; at++) reader->line++;
  reader->at = end;
  refill(reader);
}

void reader_skip_blanks(struct reader *reader) {
  for (size_t blanks; (blanks = strspn(reader->at, " \t\r\n")) > 0;) reader_advance(reader, blanks);
}

bool reader_take(struct reader *reader, const char *text) {
  reader_skip_blanks(reader);
  if (strncmp(reader->at, text, strlen(text)) != 0) return false;
  reader_advance(reader, strlen(text));
  return true;
}

bool reader_take_line(struct reader *reader, char line[READER_LOOKAHEAD]) {
  if (reader->at == reader->end) return false;
  size_t length = 0;
  while (reader->at < reader->end && *reader->at != '\n' && *reader->at != '\r') {
    size_t bytes = strcspn(reader->at, "\r\n"), copied = min_size(bytes, READER_LOOKAHEAD - 1 - length);
    memcpy(line + length, reader->at, copied);
    length += copied;
    if (bytes == 0 && length < READER_LOOKAHEAD - 1) line[length++] = ' ';
    reader_advance(reader, max_size(bytes, 1));
  }
  line[length] = '\0';
  if (reader->at == reader->end) return true;
  size_t ending = strncmp(reader->at, "\r\n", 2) == 0 ? 2 : 1;
  reader->line += ending == 1 && *reader->at == '\r';
  reader_advance(reader, ending);
  return true;
}
