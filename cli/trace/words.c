#include "cli/trace/words.h"

#include <search.h>

#include <string.h>
#include "cli/memory.h"

enum { MOST_WORDS = 1 << 14, WORD_BYTES = 160 };

void word_disarm(char *text) {
  for (unsigned char *at = (unsigned char *)text; *at != '\0'; at++) {
    if (*at == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) at[0] = at[1] = '?';
    if (*at < ' ' || *at == 0x7f) *at = '?';
  }
}

static int compare_words(const void *a, const void *b) { return strcmp(a, b); }

const char *word_keep(const char *text) {
  static void *tree;
  static size_t count;
  char word[WORD_BYTES + 1];
  size_t length = strnlen(text, WORD_BYTES);
  while (length > 0 && (text[length] & 0xc0) == 0x80) length--;
  *(char *)mempcpy(word, text, length) = '\0';
  word_disarm(word);
  char **found = tfind(word, &tree, compare_words);
  if (found != NULL) return *found;
  if (count == MOST_WORDS) return "(other)";
  count++;
  return *(char **)or_exit(tsearch(or_exit(strdup(word)), &tree, compare_words));
}
