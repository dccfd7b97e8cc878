// How functions fail. The place that fails describes the error for its thread, and callers pass the status up.
// Threads: each has its own latest error. A copy carries one to another thread, or keeps it for later.
#pragma once
#include <errno.h>

#define MUST_USE __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

enum { MESSAGE_BYTES = 1024 };

// The numbers are ncclResult_t's.
enum status {
  STATUS_OK,
  STATUS_CUDA,
  STATUS_SYSTEM,
  STATUS_INTERNAL,
  STATUS_ARGUMENT,
  STATUS_USAGE,
  STATUS_REMOTE,
  STATUS_IN_PROGRESS,
  STATUS_TIMEOUT,
};

struct site {
  const char *file;
  int line;
};
#define HERE ((struct site){__FILE__, __LINE__})

enum { NO_RANK = -1 };

// Code acts on the fields, and never on the message.
struct error {
  enum status status;
  int rank;    // the rank that the message names as the cause, or NO_RANK
  int errnum;  // of the system call that failed, or 0
  struct site site;
  char message[MESSAGE_BYTES];
};

// Sets this thread's error, whose old message may be an argument. A non-zero `error` appends errno's text and a remedy.
__attribute__((cold, noinline)) void status_describe(struct site site, int error, const char *format, ...)
    PRINTF_LIKE(3);

// Puts text in front of the message, and keeps the other fields.
__attribute__((cold)) void status_prefix(const char *format, ...) PRINTF_LIKE(1);
__attribute__((cold)) void status_set_rank(int rank);

#define FAIL_RANK(code, rank, ...) (status_describe(HERE, 0, __VA_ARGS__), status_set_rank(rank), (enum status)(code))
#define FAIL(code, ...) (status_describe(HERE, 0, __VA_ARGS__), (enum status)(code))
#define FAIL_ERRNO(...) (status_describe(HERE, errno, __VA_ARGS__), (enum status)STATUS_SYSTEM)
#define FAIL_NO_MEMORY(what) (status_describe(HERE, ENOMEM, "cannot allocate %s", what), (enum status)STATUS_SYSTEM)

// Use only while holding nothing.
#define TRY(call)                           \
  do {                                      \
    enum status tried_ = (call);            \
    if (tried_ != STATUS_OK) return tried_; \
  } while (0)

const char *status_message(void);
struct site status_site(void);
int status_rank(void);
int status_errnum(void);

void error_save(struct error *out, enum status status);
MUST_USE enum status error_restore(const struct error *error);
