// Runs a function as every rank of a job, in a child process of the test so that a crash or a hang is a plain failure.
#pragma once
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "tutti/tutti.h"

struct rank {
  int rank, ranks;
  ncclUniqueId id;
  ncclComm_t comm;  // destroyed after the body, unless that sets it to NULL
  const void *context;
};

struct job {
  int ranks;
  void (*body)(struct rank *self);
  const void *context;
  bool as_threads;              // otherwise each rank is a process
  bool joins_itself;            // the body calls init with self->id
  const char *hosts;            // for processes: a letter per rank, such as "aab"; different letters talk over TCP
  const char *const *settings;  // "NAME=value", up to a NULL
};

#define SETTINGS_OF(...) ((const char *const[]){__VA_ARGS__, NULL})

// Fails the test unless every rank succeeds in time. Returns all that they printed, valid until the next job.
const char *run_job(const struct job *job);

// How often `part` occurs in `text`.
int count_of(const char *text, const char *part);

// In a rank, where cmocka's assertions cannot be used.
_Noreturn void check_failed(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));
void check_result(const char *file, int line, const char *call, ncclResult_t got, ncclResult_t wanted,
                  const char *text);

#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, "%s", #condition))
#define CHECK_OK(call) check_result(__FILE__, __LINE__, #call, call, ncclSuccess, NULL)

// `text` must be part of ncclGetLastError's.
#define CHECK_FAILS(call, result, text) check_result(__FILE__, __LINE__, #call, call, result, text)
