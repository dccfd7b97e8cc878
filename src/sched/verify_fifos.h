// The verifier's links: bounded FIFOs of symbolic frames, made on first use.
// Threads: the one that runs the verifier.
#pragma once
#include "sched/symbolic.h"

enum { TO_THE_HOST = -1 };

struct symbolic_frame {
  struct value *values;  // owned
  int block, blocks;
  uint32_t *clock;          // owned; the sender's, or NULL
  struct sent_block *sent;  // owned; what a zero-copy send would expose
  int sent_count;
  int unread;  // readers who have yet to release it
};

// Frees what it owns.
void symbolic_frame_clear(struct symbolic_frame *frame);

struct fifo_reader {
  int taken;
  int stage;  // the one stage that reads here, plus one
};

struct fifo {
  int lane, from, to;
  int sent;
  int stage;  // the one stage that writes here, plus one
  struct symbolic_frame frames[LINK_FRAMES];
  struct fifo *next_in_bucket, *next;
  int reader_count;
  struct fifo_reader readers[];  // one, or for a broadcast FIFO one per rank of the host
};

struct verify_fifos {
  struct fifo **buckets;
  size_t bucket_count;
  struct fifo *all;
};

bool verify_fifos_create(int ranks, struct verify_fifos *out);
void verify_fifos_destroy(struct verify_fifos *verify_fifos);

// NULL if there is none.
struct fifo *verify_fifos_find(const struct verify_fifos *verify_fifos, int lane, int from, int to);

// NULL if memory runs out.
struct fifo *verify_fifos_open(struct verify_fifos *verify_fifos, int lane, int from, int to, int readers);
