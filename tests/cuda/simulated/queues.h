// The simulated hardware: queues of commands, and the thread that runs them.
#pragma once
#include "simulated.h"

struct queue;

// Reached once the queue has run this many commands. A zeroed one is reached from the start.
struct mark {
  struct queue *queue;
  uint64_t commands;
};

// It waits for `mark` and for `word` to reach `value`, or it does one of the other things.
struct command {
  enum { WAIT_FOR_MARK, WAIT_FOR_WORD, WRITE_WORD, COPY, CALL } kind;
  struct mark mark;
  _Atomic uint32_t *word;
  uint32_t value;
  void *to;
  const void *from;
  size_t bytes;
  void (*function)(void *argument);
  void *argument;
  struct command *next;
};

// Lasts as long as the process. It may be shared.
struct queue *queue_for_stream(void);

void queue_add(struct queue *queue, struct command command);
struct mark queue_end(struct queue *queue);
bool mark_is_reached(struct mark mark);

// Returns early if the GPU crashes.
void mark_await(struct mark mark);
