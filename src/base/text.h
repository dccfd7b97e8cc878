// This module turns the bytes of a file into UTF-8, for every reader of text in the library, the plugins and the
// command. It needs nothing but libc, so the tuner plugins compile it in. The caller owns the file.
// Threads: one at a time for each decoder.
#pragma once
#include <iconv.h>
#include <stdbool.h>
#include <stdio.h>

struct text_decoder {
  FILE *file;
  iconv_t converter;  // owned; NULL if the file is UTF-8 already
  size_t file_bytes;  // read so far
  size_t held;        // bytes of `raw` that have not been decoded
  char raw[1024];
};

// Reads the start of the file to choose its encoding. False on failure, with errno set.
bool text_open(FILE *file, struct text_decoder *out);
void text_close(struct text_decoder *decoder);

// Returns the bytes written. They leave less than TEXT_CHARACTER_BYTES of `room` free, unless the file ends or fails.
// `room` is at least that large.
enum { TEXT_CHARACTER_BYTES = 4 };
size_t text_read(struct text_decoder *decoder, char *out, size_t room);

// Returns the whole text, which the caller frees. On failure returns NULL, with errno EFBIG if the file is too large.
char *text_load(const char *path, size_t most_bytes, size_t *out_bytes);

// The same for what fopen or the like returned, which may be NULL. Closes the file.
char *text_load_file(FILE *file, size_t most_bytes, size_t *out_bytes);

// Undoes, in place, what editors and web pages do to plain text: line ends become \n, no-break spaces and curly quotes
// become ASCII, and byte-order marks and zero bytes go. Ends the text with a zero, for which text_load leaves room.
void text_simplify(char *text, size_t bytes);
