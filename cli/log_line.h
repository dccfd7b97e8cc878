// This module reads the lines of NCCL's log, for tutti results and tutti trace. It finds the prefix of a message,
// separates a benchmark's output from what launchers and the log put into it, and reads TUNING messages. The caller
// owns the line, which is edited in place.
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "cli/text_set.h"

// Where the parts of `host:pid:tid [device]` lie. The host's name may be glued to other output, so only its end is
// known.
struct log_prefix {
  const char *host_end, *pid_end;  // the two colons
  const char *device;              // the bracket
};

// Finds the last text of that shape before `end`, without checking the numbers in it.
bool log_line_find_prefix(const char *line, const char *end, struct log_prefix *out);

// Removes terminal colours, and mpirun's tags wherever they stand. Tabs become blanks.
void log_line_clean(char *line);

// Cuts the line before a message of NCCL's log, and returns that message's text, or NULL if there is none. A message
// starts with a host's name and may be glued to a field. `hosts` is a set of names that tells where the field ends, and
// learns from the lines that it can. Where it cannot tell, the field ends in LOG_LINE_SPOILT.
const char *log_line_split(char *line, struct text_set *hosts);
enum { LOG_LINE_SPOILT = '?' };

// Removes later copies of the line's first `length` bytes, which a launcher repeats wherever output was flushed.
void log_line_drop_prefix_copies(char *line, size_t length);

// Below are the lines in which NCCL, RCCL and Tutti log a call's algorithm and protocol, under
// NCCL_DEBUG_SUBSYS=TUNING:
//   64 Bytes -> Algo 0 proto 0 time 49.675526                                  up to NCCL 2.22
//   AllReduce: 64 Bytes -> Algo 0 proto 0 time 49.675526                       2.23
//   AllReduce: 1024 Bytes -> Algo RING proto LL channel{Lo..Hi}={0..3}         from 2.24
//   AllReduce [Symmetric]: 1024 Bytes -> Kernel NAME nchannels 4 nthreads ...  from 2.27
//   AllGather [Copy Engine]: 1024 Bytes -> cudaMemcpy                          from 2.28
enum { TUNING_NAME_BYTES = 64 };

// Names hold only letters, digits and underscores, and are empty where the line has none. Numbers become NCCL's names.
struct tuning_line {
  char collective[TUNING_NAME_BYTES], algorithm[TUNING_NAME_BYTES], protocol[TUNING_NAME_BYTES];
  uint64_t bytes;
  bool counts_all_ranks;  // old lines give the whole size of an AllGather or a ReduceScatter, and new ones a rank's
  int channels;           // or 0
  double predicted_us;    // or negative
};

enum tuning_verdict { TUNING_OTHER_LINE, TUNING_READ, TUNING_GARBLED };

// Anything may come before the message, since programs print into the same stream. `is_whole` says that the
// line had its ending; if not, a last word of LL could be an LL128 that was cut short.
enum tuning_verdict tuning_line_read(const char *line, bool is_whole, struct tuning_line *out);
