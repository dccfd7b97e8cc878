#include "comm/registry.h"

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/hash.h"

enum entry_kind { ENTRY_OPERATOR, ENTRY_BUFFER, ENTRY_CHILD_ID };
enum { FIRST_OPERATOR = 1 << 20, OPERATORS = 1 << 30 };

struct registry_entry {
  enum entry_kind kind;
  uint64_t key;
  union {
    struct pre_mul_sum op;
    struct {
      uintptr_t start;
      size_t bytes;
      LIST_ENTRY(registry_entry) link;
    } buffer;
    uint64_t uses;
  };
};

struct registry {
  pthread_mutex_t mutex;
  void *entries;  // owned; a search tree
  LIST_HEAD(, registry_entry) buffers;
  uint32_t next_operator;
};

enum status registry_create(struct registry **out) {
  // Each numbers its operators from another start, so those of one communicator are unlikely to be valid in another.
  static atomic_uint made;
  if ((*out = calloc(1, sizeof **out)) == NULL) return FAIL_NO_MEMORY("a communicator");
  (*out)->next_operator = (uint32_t)hash_mix(0, atomic_fetch_add_explicit(&made, 1, memory_order_relaxed));
  pthread_mutex_init(&(*out)->mutex, NULL);
  return STATUS_OK;
}

void registry_destroy(struct registry *registry) {
  if (registry == NULL) return;
  tdestroy(registry->entries, free);
  pthread_mutex_destroy(&registry->mutex);
  free(registry);
}

static int compare_entries(const void *left, const void *right) {
  const struct registry_entry *a = left, *b = right;
  return a->kind != b->kind ? (int)a->kind - (int)b->kind : (a->key > b->key) - (a->key < b->key);
}

// These two run under the mutex.

static struct registry_entry *find(struct registry *registry, enum entry_kind kind, uint64_t key) {
  struct registry_entry **found =
      tfind(&(struct registry_entry){.kind = kind, .key = key}, &registry->entries, compare_entries);
  return found != NULL ? *found : NULL;
}

// A buffer's key is the address of its entry.
static struct registry_entry *add(struct registry *registry, struct registry_entry contents) {
  struct registry_entry *entry = malloc(sizeof *entry);
  if (entry == NULL) return NULL;
  *entry = contents;
  if (entry->kind == ENTRY_BUFFER) entry->key = (uintptr_t)entry;
  if (tsearch(entry, &registry->entries, compare_entries) != NULL) return entry;
  free(entry);
  return NULL;
}

static bool remove_entry(struct registry *registry, enum entry_kind kind, uint64_t key) {
  pthread_mutex_lock(&registry->mutex);
  struct registry_entry *entry = find(registry, kind, key);
  bool exists = entry != NULL;
  if (exists) tdelete(entry, &registry->entries, compare_entries);
  if (exists && kind == ENTRY_BUFFER) LIST_REMOVE(entry, buffer.link);
  pthread_mutex_unlock(&registry->mutex);
  free(entry);
  return exists;
}

enum status registry_add_operator(struct registry *registry, const struct pre_mul_sum *op, int *out) {
  pthread_mutex_lock(&registry->mutex);
  uint32_t key = FIRST_OPERATOR + registry->next_operator++ % OPERATORS;
  bool is_added = add(registry, (struct registry_entry){.kind = ENTRY_OPERATOR, .key = key, .op = *op}) != NULL;
  pthread_mutex_unlock(&registry->mutex);
  *out = (int)key;
  return is_added ? STATUS_OK : FAIL_NO_MEMORY("an operator");
}

bool registry_find_operator(struct registry *registry, int op, struct pre_mul_sum *out) {
  pthread_mutex_lock(&registry->mutex);
  const struct registry_entry *entry = find(registry, ENTRY_OPERATOR, (uint64_t)op);
  if (entry != NULL) *out = entry->op;
  pthread_mutex_unlock(&registry->mutex);
  return entry != NULL;
}

bool registry_remove_operator(struct registry *registry, int op) {
  return remove_entry(registry, ENTRY_OPERATOR, (uint64_t)op);
}

enum status registry_add_buffer(struct registry *registry, const void *start, size_t bytes, void **out) {
  pthread_mutex_lock(&registry->mutex);
  struct registry_entry *entry = add(
      registry, (struct registry_entry){.kind = ENTRY_BUFFER, .buffer = {.start = (uintptr_t)start, .bytes = bytes}});
  if (entry != NULL) LIST_INSERT_HEAD(&registry->buffers, entry, buffer.link);
  pthread_mutex_unlock(&registry->mutex);
  if (entry == NULL) return FAIL_NO_MEMORY("a registration");
  *out = entry;
  return STATUS_OK;
}

bool registry_covers(struct registry *registry, const void *start, size_t bytes) {
  bool is_covered = false;
  pthread_mutex_lock(&registry->mutex);
  for (const struct registry_entry *entry = LIST_FIRST(&registry->buffers); entry != NULL && !is_covered;
       entry = LIST_NEXT(entry, buffer.link)) {
    is_covered = bytes <= entry->buffer.bytes && (uintptr_t)start - entry->buffer.start <= entry->buffer.bytes - bytes;
  }
  pthread_mutex_unlock(&registry->mutex);
  return is_covered;
}

bool registry_remove_buffer(struct registry *registry, const void *registration) {
  return remove_entry(registry, ENTRY_BUFFER, (uintptr_t)registration);
}

enum status registry_next_child_id(struct registry *registry, uint64_t kind, uint64_t *out) {
  pthread_mutex_lock(&registry->mutex);
  struct registry_entry *entry = find(registry, ENTRY_CHILD_ID, kind);
  if (entry == NULL) entry = add(registry, (struct registry_entry){.kind = ENTRY_CHILD_ID, .key = kind, .uses = 0});
  // Not hash_mix, which has fixed points among small numbers: a first split's gathering and its colour 1 would be one.
  if (entry != NULL) *out = hash_keyed(&(struct secret){{kind, ++entry->uses}}, "", 0);
  pthread_mutex_unlock(&registry->mutex);
  return entry != NULL ? STATUS_OK : FAIL_NO_MEMORY("a communicator");
}
