// A set of strings, which it copies. It starts zeroed.
#pragma once
#include <stdbool.h>
#include <stddef.h>

struct text_set {
  void *tree;
  char **texts;  // owned; in the order of their adding
  size_t count;
};

void text_set_add(struct text_set *set, const char *text);
bool text_set_has(const struct text_set *set, const char *text);

// Frees everything, and leaves the set empty.
void text_set_clear(struct text_set *set);
