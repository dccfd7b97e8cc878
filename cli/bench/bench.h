// This header connects the three parts of tutti bench: options.c reads the arguments and starts the ranks, measure.c
// runs in each rank, and report.c writes rank 0's output.
#pragma once
#include <stdio.h>

#include "cli/bench/library.h"
#include "plugins/readers/names.h"

enum { EVERY = -1, AUTOMATIC = -1 };
enum { DEVICE_HOST, DEVICE_CUDA, DEVICES };
extern const char *const device_names[DEVICES];

// As in the names of nccl-tests' programs.
extern const char *const kind_names[SEND_RECV + 1];

struct bench_options {
  enum pattern_kind kind;
  size_t min_bytes, max_bytes, step_bytes;
  int step_factor;
  int type, op, root;  // or EVERY
  int iterations, warmups;
  int checks;
  int local_ranks;  // from -n, or 0
  int device;
  const char *csv_path, *json_path, *library_path;
  struct library library;
};

struct timing {
  bool is_measured;
  double time_us, algorithm_gbps, bus_gbps;
  long long wrong;  // -1 if unchecked
};

struct row {
  struct pattern pattern;
  size_t bytes;              // of the larger buffer
  struct timing timings[2];  // out of place, then in place
  tuttiCallInfo_t ran;       // its strings are NULL if the library does not tell
};

struct rank_identity {
  int pid, device;
  char host[64], host_id[64], device_name[64];
};

// Takes the options, joins the launcher's job as one rank, and returns the exit status.
int bench_measure(const void *argument);

// Rank 0's output. Opening and closing print an error, and return false, if a file cannot be written.
struct report;
bool report_open(const struct bench_options *options, struct report **out);
void report_begin(struct report *report, const struct rank_identity *ranks, int count);
void report_row(struct report *report, const struct row *row);
bool report_close(struct report *report, bool is_complete);
