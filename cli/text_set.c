#include "cli/text_set.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "cli/memory.h"

static int compare_texts(const void *a, const void *b) { return strcmp(a, b); }

bool text_set_has(const struct text_set *set, const char *text) {
  return tfind(text, &set->tree, compare_texts) != NULL;
}

void text_set_add(struct text_set *set, const char *text) {
  if (text_set_has(set, text)) return;
  set->texts = make_room(set->texts, set->count, sizeof *set->texts);
  set->texts[set->count] = or_exit(strdup(text));
  or_exit(tsearch(set->texts[set->count++], &set->tree, compare_texts));
}

void text_set_clear(struct text_set *set) {
  tdestroy(set->tree, free);
  free(set->texts);
  *set = (struct text_set){0};
}
