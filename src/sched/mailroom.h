// The verifier's links: bounded FIFOs of symbolic frames, made on first use.
#pragma once
#include "sched/symbolic.h"

enum { TO_THE_HOST = -1 };

struct symbolic_frame {
  struct value *values;  // owned
  int block, blocks;
  int unread;  // readers who have yet to release it
};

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
  struct fifo_reader readers[];  // one, or for a board one per rank of the host
};

struct mailroom {
  struct fifo **buckets;
  size_t bucket_count;
  struct fifo *all;
};

bool mailroom_create(int ranks, struct mailroom *out);
void mailroom_destroy(struct mailroom *mailroom);

// NULL if there is none.
struct fifo *mailroom_find(const struct mailroom *mailroom, int lane, int from, int to);

// NULL if memory runs out.
struct fifo *mailroom_open(struct mailroom *mailroom, int lane, int from, int to, int readers);
