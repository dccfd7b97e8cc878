// This module finds a plugin's shared library where NCCL would look, and also beside Tutti's own. It also provides the
// logging function that plugins are given.
// Threads: any.
#pragma once
#include <stdbool.h>

#include "base/status.h"

// `kind` is "tuner" or "profiler"; `name` is a short name, a file name or a path, or NULL for the default library.
// The failure's message lists what was tried. A library that opens is never closed: its threads may outlive its users.
MUST_USE enum status plugin_open(const char *kind, const char *name, void **out);

// While set, what a plugin warns of on this thread is shown even without NCCL_DEBUG.
void plugin_log_aloud(bool is_aloud);

// The logger that plugins are given.
void plugin_log(int level, unsigned long subsystems, const char *file, int line, const char *format, ...)
    PRINTF_LIKE(5);
