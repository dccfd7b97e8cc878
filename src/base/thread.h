// The library's own threads. They have names, and block signals so that the program's handlers never run on them.
#pragma once
#include <pthread.h>

#include "base/status.h"

// `name` is a constant of at most 15 characters. With `out` NULL, the thread is detached.
MUST_USE enum status thread_start(const char *name, void *(*run)(void *), void *argument, pthread_t *out);
