#include "cli/trace/reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "cli/gzip.h"

static void refill(struct reader *reader) {
  size_t kept = (size_t)(reader->end - reader->at);
  if (kept >= READER_LOOKAHEAD || reader->is_drained) return;
  char *end = (char *)memmove(reader->text, reader->at, kept) + kept, *limit = reader->text + 2 * READER_LOOKAHEAD;
  end += text_read(&reader->decoder, end, (size_t)(limit - end));
  if (ferror(reader->decoder.file) && reader->error == 0) reader->error = errno;
  reader->is_drained = limit - end >= TEXT_CHARACTER_BYTES;
  *end = '\0';
  reader->at = reader->text;
  reader->end = end;
}

struct reader *reader_open(const char *path) {
  FILE *file = gzip_open(path);
  struct reader *reader = file != NULL ? calloc(1, sizeof *reader) : NULL;
  if (reader == NULL || !text_open(file, &reader->decoder)) {
    if (file != NULL) fclose(file);
    free(reader);
    return NULL;
  }
  reader->at = reader->end = reader->text;
  reader->line = 1;
  refill(reader);
  while (strncmp(reader->at, "\xef\xbb\xbf", 3) == 0) reader_advance(reader, 3);
  return reader;
}

void reader_close(struct reader *reader) {
  if (reader == NULL) return;
  text_close(&reader->decoder);
  fclose(reader->decoder.file);
  free(reader);
}

void reader_advance(struct reader *reader, size_t bytes) {
  const char *end = reader->at + bytes;
  for (const char *at = reader->at; (at = memchr(at, '\n', (size_t)(end - at))) != NULL; at++) reader->line++;
  reader->at = end;
  refill(reader);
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
