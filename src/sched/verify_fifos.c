#include "sched/verify_fifos.h"

#include <stdlib.h>

bool verify_fifos_create(int ranks, struct verify_fifos *out) {
  *out = (struct verify_fifos){.bucket_count = (size_t)ranks * min_size((size_t)ranks, 4096)};
  out->buckets = calloc(out->bucket_count, sizeof(struct fifo *));
  return out->buckets != NULL;
}

void symbolic_frame_clear(struct symbolic_frame *frame) {
  free(frame->values);
  free(frame->clock);
  free(frame->sent);
  *frame = (struct symbolic_frame){0};
}

void verify_fifos_destroy(struct verify_fifos *verify_fifos) {
  for (struct fifo *fifo = verify_fifos->all, *next; fifo != NULL; fifo = next) {
    next = fifo->next;
    for (int i = 0; i < LINK_FRAMES; i++) symbolic_frame_clear(&fifo->frames[i]);
    free(fifo);
  }
  free(verify_fifos->buckets);
}

static struct fifo **bucket_of(const struct verify_fifos *verify_fifos, int lane, int from, int to) {
  uint64_t hash = hash_mix((uint64_t)lane << 56, (uint64_t)from << 32 | (uint32_t)to);
  return &verify_fifos->buckets[hash % verify_fifos->bucket_count];
}

struct fifo *verify_fifos_find(const struct verify_fifos *verify_fifos, int lane, int from, int to) {
  struct fifo *fifo = *bucket_of(verify_fifos, lane, from, to);
  while (fifo != NULL && (fifo->lane != lane || fifo->from != from || fifo->to != to)) fifo = fifo->next_in_bucket;
  return fifo;
}

struct fifo *verify_fifos_open(struct verify_fifos *verify_fifos, int lane, int from, int to, int readers) {
  struct fifo *fifo = verify_fifos_find(verify_fifos, lane, from, to);
  if (fifo != NULL) return fifo;
  fifo = calloc(1, sizeof *fifo + (size_t)readers * sizeof fifo->readers[0]);
  if (fifo == NULL) return NULL;
  struct fifo **bucket = bucket_of(verify_fifos, lane, from, to);
  *fifo = (struct fifo){lane, from, to, .next_in_bucket = *bucket, .next = verify_fifos->all, .reader_count = readers};
  *bucket = verify_fifos->all = fifo;
  return fifo;
}
