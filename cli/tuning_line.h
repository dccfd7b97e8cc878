// The lines in which NCCL, RCCL and Tutti log a call's algorithm and protocol, under NCCL_DEBUG_SUBSYS=TUNING:
//   64 Bytes -> Algo 0 proto 0 time 49.675526                                  up to NCCL 2.22
//   AllReduce: 64 Bytes -> Algo 0 proto 0 time 49.675526                       2.23
//   AllReduce: 1024 Bytes -> Algo RING proto LL channel{Lo..Hi}={0..3}         from 2.24
//   AllReduce [Symmetric]: 1024 Bytes -> Kernel NAME nchannels 4 nthreads ...  from 2.27
#pragma once
#include <stdbool.h>
#include <stdint.h>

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

// Anything may come before the message, since programs print into the same stream.
enum tuning_verdict tuning_line_read(const char *line, struct tuning_line *out);
