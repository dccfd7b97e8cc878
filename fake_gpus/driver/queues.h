// The simulated hardware: queues of commands, and the worker threads that run them.
//
// Commands that take no time run on whichever thread makes them ready. Copies and host functions run on workers, of
// which there are as many as ever were busy at once, so a host function that blocks holds up its own queue alone.
// Threads: any. The functions take simulated_mutex.
#pragma once
#include "fake_gpus/driver/contexts.h"

struct queue;

// A device's NULL stream waits for all earlier work on its blocking streams, and they for all earlier work on it.
enum queue_kind { QUEUE_NULL_STREAM, QUEUE_BLOCKING, QUEUE_NON_BLOCKING };

// Reached once the queue has run this many commands. A zeroed one is reached from the start.
struct mark {
  struct queue *queue;
  uint64_t commands;
};

struct command {
  enum {
    WAIT_FOR_MARK,  // `mark`
    WAIT_FOR_WORD,  // `word` reaches `value`
    WRITE_WORD,
    CALL_AT_ONCE,  // `function`, under simulated_mutex
    COPY,          // `copy`; `argument` is then freed
    CALL,
  } kind;
  struct mark mark;
  _Atomic uint32_t *word;
  uint32_t value;
  struct copy copy;
  void (*function)(void *argument);
  void *argument;
  struct command *next;
};

// A queue is never freed, so marks stay valid. Once released and empty, it serves another stream.
struct queue *queue_acquire(CUcontext context, enum queue_kind kind);
void queue_release(struct queue *queue);

// Returns the mark that follows the command.
struct mark queue_add(struct queue *queue, struct command command);

// For the NULL stream, this and queue_synchronize cover the blocking streams too.
bool queue_is_idle(const struct queue *queue);
bool mark_is_reached(struct mark mark);

// These fail if the GPU crashes. A NULL context stands for all.
unsigned queue_synchronize(struct queue *queue);
unsigned mark_await(struct mark mark);
unsigned queues_synchronize(CUcontext context);
