// This module declares every setting once, and reads the library's from the environment and the configuration files. A
// text that it returns belongs to the environment.
// Threads: any.
#pragma once
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

// TEXT(name), INTEGER(name, default, least, most) or SECONDS(name, default), where 0 seconds means never.
// docs/settings.md describes each, and a test keeps the two in step.
#define SETTINGS(TEXT, INTEGER, SECONDS)         \
  TEXT(NCCL_DEBUG)                               \
  TEXT(NCCL_DEBUG_SUBSYS)                        \
  TEXT(NCCL_DEBUG_FILE)                          \
  TEXT(NCCL_CONF_FILE)                           \
  TEXT(NCCL_TUNER_PLUGIN)                        \
  TEXT(NCCL_PROFILER_PLUGIN)                     \
  TEXT(TUTTI_TRACE)                              \
  TEXT(NCCL_ALGO)                                \
  TEXT(NCCL_PROTO)                               \
  INTEGER(NCCL_MIN_NCHANNELS, -2, 0, INT_MAX)    \
  INTEGER(NCCL_MAX_NCHANNELS, -2, 1, INT_MAX)    \
  INTEGER(NCCL_MIN_CTAS, 0, 0, INT_MAX)          \
  INTEGER(NCCL_MAX_CTAS, 0, 0, INT_MAX)          \
  TEXT(NCCL_COMM_ID)                             \
  TEXT(NCCL_SOCKET_IFNAME)                       \
  TEXT(NCCL_SOCKET_FAMILY)                       \
  TEXT(NCCL_HOSTID)                              \
  INTEGER(NCCL_SHM_DISABLE, 0, 0, 1)             \
  INTEGER(NCCL_COMM_BLOCKING, -1, 0, 1)          \
  INTEGER(NCCL_MULTI_RANK_GPU_ENABLE, 0, 0, 1)   \
  INTEGER(TUTTI_LINK_MBITS, 0, 1, 10000000)      \
  INTEGER(TUTTI_RANKS_PER_CORE, 0, 1, 65536)     \
  INTEGER(TUTTI_CACHE_DOMAIN, -1, 0, INT_MAX)    \
  TEXT(TUTTI_TCP_CONGESTION)                     \
  TEXT(TUTTI_SECRET)                             \
  SECONDS(TUTTI_INIT_TIMEOUT, 600)               \
  SECONDS(TUTTI_HOST_TIMEOUT, 30)                \
  SECONDS(TUTTI_STALL_WARNING, 60)               \
  SECONDS(TUTTI_TIMEOUT, 0)                      \
  INTEGER(TUTTI_DETERMINISTIC, 0, 0, 1)          \
  INTEGER(TUTTI_CUDA_STAGING_MIB, 16, 1, 65536)  \
  SECONDS(TUTTI_CUDA_HOLD, 10)                   \
  INTEGER(TUTTI_SHARE_BUFFERS, 1, 0, 1)          \
  INTEGER(TUTTI_ZERO_COPY_KIB, 4096, 8, INT_MAX) \
  TEXT(TUTTI_COPY)                               \
  TEXT(TUTTI_SIMD)                               \
  INTEGER(TUTTI_NCCL_VERSION, 23007, 2000, INT_MAX)

// The variables that the plugins, the fake GPUs and the Python package read for themselves, since they cannot call this
// module. tutti doctor shows them, and the same test covers them.
#define EXTERNAL_SETTINGS(TEXT) \
  TEXT(NCCL_TUNER_CONFIG_FILE)  \
  TEXT(TUTTI_TUNER_MODEL)       \
  TEXT(TUTTI_TUNER_ALLOW_LL128) \
  TEXT(NCCL_ALLGATHERV_ENABLE)  \
  TEXT(NCCL_WIN_ENABLE)         \
  TEXT(TUTTI_FAKE_GPUS)         \
  TEXT(TUTTI_FAKE_GPUS_STRICT)  \
  TEXT(TUTTI_LIBRARY)           \
  TEXT(TUTTI_TORCH_REPLACE)     \
  TEXT(TUTTI_VLLM)

#define SETTING_ID(name, ...) SETTING_##name,
#define SETTING_TEXT_ID(name) SETTING_##name,
enum setting { SETTINGS(SETTING_TEXT_ID, SETTING_ID, SETTING_ID) SETTING_COUNT };

enum setting_kind { SETTING_IS_TEXT, SETTING_IS_INTEGER, SETTING_IS_SECONDS };

struct setting_traits {
  const char *name;
  enum setting_kind kind;
  int fallback, least, most;
};
extern const struct setting_traits setting_traits[SETTING_COUNT];

// NULL if unset or empty.
const char *setting_text(enum setting setting);

struct setting_quote {
  char text[MESSAGE_BYTES / 2];
};

// For messages: `NAME=value (from the environment)`, or from a file and line. Takes any variable's name.
struct setting_quote setting_quote(const char *name);
#define QUOTE(setting) (setting_quote(#setting).text)

// The default if unset. A malformed value is an error that names the setting.
MUST_USE enum status setting_integer(enum setting setting, int *out);
MUST_USE enum status setting_duration(enum setting setting, int64_t *out_ns);

// For NCCL's own integer settings. A malformed value gets a warning, and is read as NCCL reads it.
int setting_nccl_integer(enum setting setting);

// Parses all of `text` as an integer in `base` (0 for C's rules), blanks around it allowed.
bool parse_integer(const char *text, int base, long long *out);
