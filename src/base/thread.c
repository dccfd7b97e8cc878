#include "base/thread.h"

#include <signal.h>
#include <stdlib.h>

struct thread_arguments {
  const char *name;
  void *(*run)(void *);
  void *argument;
};

// A detached thread may be gone before its maker could name it.
static void *begin(void *owned) {
  struct thread_arguments arguments = *(struct thread_arguments *)owned;
  free(owned);
  pthread_setname_np(pthread_self(), arguments.name);
  return arguments.run(arguments.argument);
}

enum status thread_start(const char *name, void *(*run)(void *), void *argument, pthread_t *out) {
  struct thread_arguments *arguments = malloc(sizeof *arguments);
  if (arguments == NULL) return FAIL_NO_MEMORY("a thread");
  *arguments = (struct thread_arguments){name, run, argument};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, out != NULL ? PTHREAD_CREATE_JOINABLE : PTHREAD_CREATE_DETACHED);
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t unwanted;
  int error = pthread_create(out != NULL ? out : &unwanted, &attributes, begin, arguments);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  pthread_attr_destroy(&attributes);
  if (error == 0) return STATUS_OK;
  free(arguments);
  errno = error;
  return FAIL_ERRNO("cannot start the thread %s (check ulimit -u and ulimit -v)", name);
}

static sigset_t only_sigpipe(void) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGPIPE);
  return set;
}

struct pipe_guard pipe_guard_begin(void) {
  struct pipe_guard guard;
  sigset_t sigpipe = only_sigpipe(), pending;
  pthread_sigmask(SIG_BLOCK, &sigpipe, &guard.mask);
  guard.was_pending = sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE);
  return guard;
}

void pipe_guard_end(const struct pipe_guard *guard) {
  sigset_t sigpipe = only_sigpipe();
  if (!guard->was_pending) sigtimedwait(&sigpipe, NULL, &(struct timespec){0});
  pthread_sigmask(SIG_SETMASK, &guard->mask, NULL);
}
