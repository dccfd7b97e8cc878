// This module is the launcher's side of bootstrap/broker.h. It decides which of the ranks in init belong to one
// communicator, and starts a root for them.
//
// Ranks that show the same id belong together. The process that made an id is held back until another shows it too,
// since its program may instead have every rank make its own. That is taken to be so when those held back form exactly
// one communicator, and they are the whole job, so that nobody is left who could have been given one of their ids.
// Threads: the broker has its own, which lasts as long as the process. One thread calls these.
#pragma once
#include <stdbool.h>

// Listens where this process's environment says. Returns the socket, or prints an error and returns -1.
int broker_listen(void);

// Call after the last fork. Prints an error if it fails.
bool broker_start(int listener);

// Whether a process of the job has said that it loaded the CUDA runtime.
bool broker_has_seen_cuda_runtime(void);
