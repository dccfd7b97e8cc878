#include "sched/mailroom.h"

#include <stdlib.h>

bool mailroom_create(int ranks, struct mailroom *out) {
  *out = (struct mailroom){.bucket_count = (size_t)ranks * min_size((size_t)ranks, 4096)};
  out->buckets = calloc(out->bucket_count, sizeof(struct fifo *));
  return out->buckets != NULL;
}

void mailroom_destroy(struct mailroom *mailroom) {
  for (struct fifo *fifo = mailroom->all, *next; fifo != NULL; fifo = next) {
    next = fifo->next;
    for (int i = 0; i < LINK_FRAMES; i++) free(fifo->frames[i].values);
    free(fifo);
  }
  free(mailroom->buckets);
}

static struct fifo **bucket_of(const struct mailroom *mailroom, int lane, int from, int to) {
  uint64_t hash = hash_mix((uint64_t)lane << 56, (uint64_t)from << 32 | (uint32_t)to);
  return &mailroom->buckets[hash % mailroom->bucket_count];
}

struct fifo *mailroom_find(const struct mailroom *mailroom, int lane, int from, int to) {
  struct fifo *fifo = *bucket_of(mailroom, lane, from, to);
  while (fifo != NULL && (fifo->lane != lane || fifo->from != from || fifo->to != to)) fifo = fifo->next_in_bucket;
  return fifo;
}

struct fifo *mailroom_open(struct mailroom *mailroom, int lane, int from, int to, int readers) {
  struct fifo *fifo = mailroom_find(mailroom, lane, from, to);
  if (fifo != NULL) return fifo;
  fifo = calloc(1, sizeof *fifo + (size_t)readers * sizeof fifo->readers[0]);
  if (fifo == NULL) return NULL;
  struct fifo **bucket = bucket_of(mailroom, lane, from, to);
  *fifo = (struct fifo){lane, from, to, .next_in_bucket = *bucket, .next = mailroom->all, .reader_count = readers};
  *bucket = mailroom->all = fifo;
  return fifo;
}
