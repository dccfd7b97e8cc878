// This module writes the log, in NCCL's line format and under NCCL's settings. It owns the file that NCCL_DEBUG_FILE
// names, and keeps the latest warning for ncclGetLastError.
// Threads: any.
#pragma once
#include <stdbool.h>

#include "base/status.h"

// Levels and subsystems have the numbers that NCCL gives plugins.
enum log_level { LOG_NONE, LOG_VERSION, LOG_WARN, LOG_INFO, LOG_ABORT, LOG_TRACE };

enum log_subsystem {
  LOG_INIT = 0x1,
  LOG_COLL = 0x2,
  LOG_P2P = 0x4,
  LOG_SHM = 0x8,
  LOG_NET = 0x10,
  LOG_TUNING = 0x40,
  LOG_ENV = 0x80,
  LOG_BOOTSTRAP = 0x1000,
};

// Subsystems filter INFO and above only.
bool log_wants(enum log_level level, unsigned long subsystems);

void log_write(enum log_level level, struct site site, const char *format, ...) PRINTF_LIKE(3);

#define INFO(subsystems, ...)                                                    \
  do {                                                                           \
    if (log_wants(LOG_INFO, subsystems)) log_write(LOG_INFO, HERE, __VA_ARGS__); \
  } while (0)

// Shown from NCCL_DEBUG=WARN up, and kept for log_last_warning either way.
#define WARN(...) log_write(LOG_WARN, HERE, __VA_ARGS__)

// A warning that the user must act on: shown even without NCCL_DEBUG, and each text once per process.
#define NOTICE(...) log_notice(HERE, __VA_ARGS__)
void log_notice(struct site site, const char *format, ...) PRINTF_LIKE(2);

// This thread's latest warning, or the process's if the thread has had none. Valid until the thread's next one.
const char *log_last_warning(void);

// Sets that text without logging it.
void log_remember(const char *text);

// Reads the settings again at the next use.
void log_reset(void);

// Up to the first dot.
enum { HOST_NAME_BYTES = 64 };
void host_name(char out[HOST_NAME_BYTES]);
