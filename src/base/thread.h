// The library's own threads. They have names, and block signals so that the program's handlers never run on them.
#pragma once
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

#include "base/status.h"

// `name` is a constant of at most 15 characters. With `out` NULL, the thread is detached.
MUST_USE enum status thread_start(const char *name, void *(*run)(void *), void *argument, pthread_t *out);

// Its timed waits take deadlines from clock_now_ns.
void thread_init_condition(pthread_cond_t *condition);

// Between these two, this thread's writes to a pipe that nobody reads fail without raising SIGPIPE.
struct pipe_guard {
  sigset_t mask;
  bool was_pending;
};
struct pipe_guard pipe_guard_begin(void);
void pipe_guard_end(const struct pipe_guard *guard);
