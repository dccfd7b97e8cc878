#include "base/thread.h"

#include <signal.h>

enum status thread_start(const char *name, void *(*run)(void *), void *argument, pthread_t *out) {
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread;
  int error = pthread_create(&thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  if (error != 0) {
    errno = error;
    return FAIL_ERRNO("cannot start the thread %s (check ulimit -u and ulimit -v)", name);
  }
  pthread_setname_np(thread, name);
  if (out != NULL) {
    *out = thread;
  } else {
    pthread_detach(thread);
  }
  return STATUS_OK;
}
