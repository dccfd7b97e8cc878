#include "cli/names.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/hash.h"
#include "cli/memory.h"
#include "cli/utf8.h"

enum { MOST_NAMES = 1 << 16, NAME_BYTES = 200 };

struct entry {
  const void *data;
  size_t bytes;
};

// Open addressing, at most half full.
static struct entry *table;
static size_t slots, used;

static struct entry *find_slot(const void *data, size_t bytes) {
  uint64_t hash = bytes;
  for (size_t at = 0; at < bytes; at += sizeof hash) {
    uint64_t word = 0;
    memcpy(&word, (const char *)data + at, min_size(sizeof word, bytes - at));
    hash = hash_mix(hash, word);
  }
  for (;; hash++) {
    struct entry *entry = &table[hash & (slots - 1)];
    if (entry->data == NULL || (entry->bytes == bytes && memcmp(entry->data, data, bytes) == 0)) return entry;
  }
}

static struct entry *find_entry(const void *data, size_t bytes) {
  if (2 * used >= slots) {
    struct entry *old = table;
    size_t old_slots = slots;
    slots = max_size(2 * slots, 256);
    table = allocate(slots, sizeof *table);
    for (size_t i = 0; i < old_slots; i++) {
      if (old[i].data != NULL) *find_slot(old[i].data, old[i].bytes) = old[i];
    }
    free(old);
  }
  return find_slot(data, bytes);
}

const void *bytes_intern(const void *data, size_t bytes) {
  struct entry *entry = find_entry(data, bytes);
  if (entry->data != NULL) return entry->data;
  used++;
  *entry = (struct entry){copy_or_exit(data, bytes), bytes};
  return entry->data;
}

const char *text_intern(const char *text) { return bytes_intern(text, strlen(text) + 1); }

void replace_control_characters(char *text) {
  for (unsigned char *at = (unsigned char *)text; *at != '\0'; at += max_size(utf8_printable_bytes(at), 1)) {
    if (*at == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) at[0] = at[1] = '?';
    if (*at < ' ' || utf8_printable_bytes(at) == 0) *at = '?';
  }
}

const char *name_intern(const char *text) {
  static size_t count;
  char name[NAME_BYTES + 1];
  size_t length = strnlen(text, NAME_BYTES);
  while (length > 0 && (text[length] & 0xc0) == 0x80) length--;
  *(char *)mempcpy(name, text, length) = '\0';
  replace_control_characters(name);
  const char *known = find_entry(name, length + 1)->data;
  if (known != NULL) return known;
  return count++ < MOST_NAMES ? bytes_intern(name, length + 1) : text_intern("(other)");
}
