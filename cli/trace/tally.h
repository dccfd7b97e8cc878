// This module adds up calls by kind, in rows that it owns. Sizes that round up to the same power of two are one kind,
// which bounds the number of rows.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Strings are interned: see names.h.
struct tally_row {
  const char *collective, *algorithm, *protocol, *chooser;
  int ranks, nodes;  // or 0
  bool lacks_size, is_inferred;
  uint64_t least_bytes, most_bytes;
  int fewest_channels, most_channels;

  // Sums over the calls. A collective counts once, except in those that start with "rank".
  uint64_t calls, timed_calls, rank_calls, predictions;
  double bytes;
  double time_ns, waiting_ns;  // means over the ranks
  double squared_ns;           // of time_ns
  double rank_time_ns;
  double moving_ns;               // from the last rank's arrival to the end
  double log_ns, squared_log_ns;  // of moving_ns
  double predicted_us;
  bool knows_waiting;
};

struct tally {
  void *tree;
  struct tally_row **rows;  // owned
  size_t count;
};

void tally_add(struct tally *tally, const struct tally_row *call);

// By collective, ranks, nodes and size, whatever was chosen.
int tally_compare_shapes(const struct tally_row *a, const struct tally_row *b);

// From a sorted tally, makes one to be destroyed that has a row for each shape, with its most frequent choice.
struct tally tally_by_shape(const struct tally *tally);

// By shape, and then by the rest.
void tally_sort(struct tally *tally);
void tally_destroy(struct tally *tally);

// As nccl-tests defines them, in GB/s; 0 if unknown.
double tally_algorithm_bandwidth(const struct tally_row *row);
double tally_bus_bandwidth(const struct tally_row *row);
