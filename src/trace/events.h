// This module formats records in Chrome's trace-event format: a JSON array, with an event on each line. The caller owns
// the buffer and the `struct event_writer`.
// Threads: one at a time for each writer.
#pragma once
#include "trace/record.h"

enum { EVENT_BYTES = 8192, KNOWN_KIND_BITS = 6 };

// Most of an event's text is the same for every call of its kind.
struct event_kind {
  struct trace_call call;
  const char *protocol, *transport;
  uint16_t bytes;
  char text[326];
};

struct event_writer {
  int pid;
  uint64_t comm;
  struct event_kind kinds[1 << KNOWN_KIND_BITS];
};

// Each writes at most EVENT_BYTES at `at`, and returns their end. The beginning sets up a zeroed writer.
char *event_write_beginning(struct event_writer *writer, char *at, const struct trace_owner *owner);
char *event_write_call(struct event_writer *writer, char *at, const struct trace_record *record, int tid);

// Its length is always the same.
char *event_write_ending(const struct event_writer *writer, char *at, uint64_t dropped, bool is_closed);
