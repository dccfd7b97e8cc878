// Who waits for whom. A stuck rank publishes what it waits for, and sends a probe to that rank. Service threads pass
// the probe on along the published waits, from one communicator to another where one thread uses both, and each adds
// its wait to the probe's text. So this works while ranks compute or sleep, though not while they are stopped.
//
// A probe that comes back to its sender has found a cycle. That alone is no deadlock, since another thread may yet make
// the missing call. It is one if every rank on the way is exclusive: it can start nothing else on the communicator, and
// its call is no counterpart to that of the rank which waits for it.
// Threads: whoever drives the bootstrap. The functions take the service lock, except those for control.c.
#pragma once
#include "bootstrap/bootstrap.h"

// A rank joins in a proof only after waiting this long.
#define WAIT_CHAIN_PROOF_NS SECOND_NS

// What this rank tells probes. Publish anew after each poll of the links, and with `awaited` -1 once it moves again.
void wait_chain_publish(struct bootstrap *bootstrap, struct wait_state waiting);

// Sends a probe for the text alone. The answers to an earlier one are dropped.
void wait_chain_start(struct bootstrap *bootstrap);

// Never waits. Writes what is known so far, as in " in call 3, ..., for rank 2, which waits in ...".
enum chain_state {
  CHAIN_UNANSWERED,  // by the last rank that the text names
  CHAIN_CUT_SHORT,   // the probe has gone on, and may yet find a cycle
  CHAIN_COMPLETE,
};
enum chain_state wait_chain_read(struct bootstrap *bootstrap, char text[MESSAGE_BYTES]);

// Sends a probe that only exclusive ranks pass on. If it comes back, the communicator fails on every rank.
void wait_chain_seek_deadlock(struct bootstrap *bootstrap);

// For control.c, under the service lock. They return false for a malformed message.
bool wait_chain_take_probe(struct bootstrap *bootstrap, int sender, const void *data, size_t bytes);
bool wait_chain_take_answer(const void *data, size_t bytes);
