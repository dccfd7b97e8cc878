#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

// UTF-16 starts with its byte-order mark or else with an ASCII character, half of which is zero.
static const char *encoding_of(const char *start) {
  if (memcmp(start, "\xff\xfe", 2) == 0 || (start[0] != 0 && start[1] == 0)) return "UTF-16LE";
  return memcmp(start, "\xfe\xff", 2) == 0 || (start[0] == 0 && start[1] != 0) ? "UTF-16BE" : NULL;
}

bool text_open(FILE *file, struct text_decoder *out) {
  *out = (struct text_decoder){.file = file};
  out->file_bytes = out->held = fread(out->raw, 1, 2, file);
  const char *encoding = out->held == 2 ? encoding_of(out->raw) : NULL;
  if (encoding != NULL) out->converter = iconv_open("UTF-8", encoding);
  return out->converter != (iconv_t)-1;  // NOLINT(performance-no-int-to-ptr)
}

void text_close(struct text_decoder *decoder) {
  if (decoder->converter != NULL) iconv_close(decoder->converter);
}

static size_t read_bytes(struct text_decoder *decoder, char *out, size_t room) {
  size_t bytes = fread(out, 1, room, decoder->file);
  decoder->file_bytes += bytes;
  return bytes;
}

size_t text_read(struct text_decoder *decoder, char *out, size_t room) {
  char *end = out;
  if (decoder->converter == NULL) {
    end = mempcpy(out, decoder->raw, decoder->held);
    decoder->held = 0;
    return (size_t)(end - out) + read_bytes(decoder, end, room - (size_t)(end - out));
  }
  for (char *in = NULL; in != decoder->raw && room >= TEXT_CHARACTER_BYTES;) {
    in = decoder->raw;
    decoder->held += read_bytes(decoder, in + decoder->held, sizeof decoder->raw - decoder->held);
    if (ferror(decoder->file)) break;
    if (iconv(decoder->converter, &in, &decoder->held, &end, &room) == (size_t)-1 && errno == EILSEQ && room > 0) {
      *end++ = '?';  // for half of a surrogate pair
      room--, in += 2, decoder->held -= 2;
    }
    memmove(decoder->raw, in, decoder->held);
  }
  return (size_t)(end - out);
}

static char *read_all(struct text_decoder *decoder, size_t most_bytes, size_t *bytes) {
  char *text = NULL, *larger;
  *bytes = 0;
  for (size_t room = 1 << 16; (larger = realloc(text, room + 1)) != NULL; room *= 2) {
    text = larger;
    *bytes += text_read(decoder, text + *bytes, room - *bytes);
    if (decoder->file_bytes > most_bytes) errno = EFBIG;
    if (decoder->file_bytes > most_bytes || ferror(decoder->file)) break;
    if (room - *bytes >= TEXT_CHARACTER_BYTES) return text;
  }
  free(text);
  return NULL;
}

char *text_load(const char *path, size_t most_bytes, size_t *out_bytes) {
  return text_load_file(fopen(path, "re"), most_bytes, out_bytes);
}

char *text_load_file(FILE *file, size_t most_bytes, size_t *out_bytes) {
  struct text_decoder decoder;
  if (file == NULL) return NULL;
  bool is_open = text_open(file, &decoder);
  char *text = is_open ? read_all(&decoder, most_bytes, out_bytes) : NULL;
  int error = errno;
  if (is_open) text_close(&decoder);
  fclose(file);
  errno = error;
  return text;
}

void text_simplify(char *text, size_t bytes) {
  const char *end = text + bytes;
  char previous = '\0';
  for (const char *in = text; in < end; in++) {
    if (end - in >= 3 && memcmp(in, "\xef\xbb\xbf", 3) == 0) {
      in += 2;
    } else if (end - in >= 2 && memcmp(in, "\xc2\xa0", 2) == 0) {
      in++;
      *text++ = previous = ' ';
    } else if (end - in >= 3 && memcmp(in, "\xe2\x80", 2) == 0 && ((unsigned char)in[2] & ~5) == 0x98) {
      in += 2;  // one of the four curly quotes
      *text++ = previous = *in & 4 ? '"' : '\'';
    } else if (*in != '\0') {
      bool is_second_half = *in == '\n' && previous == '\r';
      previous = *in;
      if (!is_second_half) *text++ = (char)(previous == '\r' ? '\n' : previous);
    }
  }
  *text = '\0';
}
