#include "base/lock.h"

static pthread_mutex_t mutexes[LOCKS];
static void (*preparations[LOCKS])(void), (*resets[LOCKS])(void);
static pthread_once_t once = PTHREAD_ONCE_INIT;

static void take_all(void) {
  for (int lock = 0; lock < LOCKS; lock++) pthread_mutex_lock(&mutexes[lock]);
  for (int lock = 0; lock < LOCKS; lock++) {
    if (preparations[lock] != NULL) preparations[lock]();
  }
}

static void drop_all(void) {
  for (int lock = LOCKS - 1; lock >= 0; lock--) pthread_mutex_unlock(&mutexes[lock]);
}

static void reset_and_drop_all(void) {
  for (int lock = 0; lock < LOCKS; lock++) {
    if (resets[lock] != NULL) resets[lock]();
  }
  drop_all();
}

static void initialize(void) {
  for (int lock = 0; lock < LOCKS; lock++) pthread_mutex_init(&mutexes[lock], NULL);
  pthread_atfork(take_all, drop_all, reset_and_drop_all);
}

void lock_take(enum lock lock) {
  pthread_once(&once, initialize);
  pthread_mutex_lock(&mutexes[lock]);
}

void lock_drop(enum lock lock) { pthread_mutex_unlock(&mutexes[lock]); }

pthread_mutex_t *lock_mutex(enum lock lock) { return &mutexes[lock]; }

void lock_on_fork(enum lock lock, void (*reset)(void)) { resets[lock] = reset; }

void lock_before_fork(enum lock lock, void (*prepare)(void)) { preparations[lock] = prepare; }
