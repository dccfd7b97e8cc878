// This function checks text from users' files before it is printed.
#pragma once
#include <stdbool.h>
#include <stddef.h>

// The length of the character at `at`, or 0 if it is an ASCII control other than a newline or a tab, or is not UTF-8.
static inline size_t utf8_printable_bytes(const unsigned char *at) {
  if (*at < 0x80) return (*at >= ' ' && *at != 0x7f) || *at == '\n' || *at == '\t';
  size_t bytes = *at > 0xf4 ? 0 : *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : *at >= 0xc2 ? 2 : 0;
  for (size_t i = 1; i < bytes; i++) {
    if ((at[i] & 0xc0) != 0x80) return 0;
  }
  bool is_overlong = (*at == 0xe0 && at[1] < 0xa0) || (*at == 0xf0 && at[1] < 0x90);
  bool is_no_character = (*at == 0xed && at[1] >= 0xa0) || (*at == 0xf4 && at[1] >= 0x90);
  return is_overlong || is_no_character ? 0 : bytes;
}
