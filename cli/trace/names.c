#include "cli/trace/names.h"

#include <search.h>

#include <string.h>
#include "cli/memory.h"

enum { MOST_NAMES = 1 << 14, NAME_BYTES = 160 };

void replace_control_characters(char *text) {
  for (unsigned char *at = (unsigned char *)text; *at != '\0'; at++) {
    if (*at == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) at[0] = at[1] = '?';
    if (*at < ' ' || *at == 0x7f) *at = '?';
  }
}

static int compare_names(const void *a, const void *b) { return strcmp(a, b); }

const char *name_intern(const char *text) {
  static void *tree;
  static size_t count;
  char name[NAME_BYTES + 1];
  size_t length = strnlen(text, NAME_BYTES);
  while (length > 0 && (text[length] & 0xc0) == 0x80) length--;
  *(char *)mempcpy(name, text, length) = '\0';
  replace_control_characters(name);
  char **found = tfind(name, &tree, compare_names);
  if (found != NULL) return *found;
  if (count == MOST_NAMES) return "(other)";
  count++;
  return *(char **)or_exit(tsearch(or_exit(strdup(name)), &tree, compare_names));
}
