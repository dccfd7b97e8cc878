#include "support/skips.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Whether `text` starts with `name`, followed by a space or the end.
static bool starts_with_word(const char *text, const char *name, size_t length) {
  return strncmp(text, name, length) == 0 && strchr(" \n", text[length]) != NULL;
}

static bool is_listed(const char *name, size_t length) {
  FILE *file = fopen(TESTS_DIR "/expected-skips.txt", "r");
  if (file == NULL) return false;
  bool is_found = false;
  for (char line[256]; fgets(line, sizeof line, file) != NULL;)
    is_found |= line[0] != '#' && starts_with_word(line, name, length);
  fclose(file);
  return is_found;
}

static bool is_forbidden(const char *name, size_t length) {
  for (const char *at = getenv("TUTTI_TEST_FORBID_SKIPS"); at != NULL; at = strchr(at, ' ')) {
    at += strspn(at, " ");
    if (starts_with_word(at, name, length)) return true;
  }
  return false;
}

bool skip_is_expected(const char *reason) {
  size_t length = strcspn(reason, ":");
  bool is_expected = length > 0 && reason[length] == ':' && is_listed(reason, length) && !is_forbidden(reason, length);
  printf(is_expected ? "skipped: %s\n" : "unexpected skip (see tests/expected-skips.txt): %s\n", reason);
  return is_expected;
}
