// This module adds up calls by kind, in rows that it owns. Sizes that round up to the same power of two are one kind,
// which bounds the number of rows.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Strings are interned: see names.h.
struct tally_row {
  const char *collective, *algorithm, *protocol, *chooser;
  int ranks;  // or 0
  uint64_t least_bytes, most_bytes;
  int fewest_channels, most_channels;

  // Sums over the calls:
  uint64_t calls, predictions;
  double bytes;
  double time_ns, waiting_ns;  // means over the ranks
  double moving_ns;            // from the last rank's arrival to the end
  double predicted_us;
  bool knows_waiting;
};

struct tally {
  void *tree;
  struct tally_row **rows;  // owned
  size_t count;
};

void tally_add(struct tally *tally, const struct tally_row *call);

// By collective, ranks, size and the rest.
void tally_sort(struct tally *tally);
void tally_destroy(struct tally *tally);

// As nccl-tests defines them, in GB/s; 0 if unknown.
double tally_algorithm_bandwidth(const struct tally_row *row);
double tally_bus_bandwidth(const struct tally_row *row);
