// The library's process-wide locks. fork() takes them all, so a child never inherits one that another thread holds.
#pragma once
#include <pthread.h>

// A thread may take a lock while it holds one listed earlier, and never the reverse.
enum lock {
  LOCK_PROGRESS,
  LOCK_SERVICE,
  LOCK_HANDLES,
  LOCK_ARENAS,
  LOCK_MEMORY,
  LOCK_CUDA,
  LOCK_LOG,
  LOCK_DESCRIPTORS,
  LOCKS
};

void lock_take(enum lock lock);
void lock_drop(enum lock lock);

// For waiting on a condition variable while holding the lock.
pthread_mutex_t *lock_mutex(enum lock lock);

// In a forked child, `reset` drops the parent's state that the lock guards. Call while holding the lock.
void lock_on_fork(enum lock lock, void (*reset)(void));

// The same for `prepare`, which runs in the parent just before a fork, with every lock held.
void lock_before_fork(enum lock lock, void (*prepare)(void));
