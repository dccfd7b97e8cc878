// This module turns the profiler events of one communicator into its trace, which it owns. The host announces a call
// when it is queued. The call's channels report later, with a clock of their own, and not always all of them.
// Threads: one at a time for each communicator.
#pragma once
#include "trace/trace.h"
#include "tutti/profiler_abi.h"

struct calls;

// Calls get the serial numbers that follow `serial`. After a warning, returns NULL.
struct calls *calls_open(const struct trace_owner *owner, uint64_t serial);

// Returns the last serial number.
uint64_t calls_close(struct calls *calls);

// These return the call's serial number, or 0 if it is not recorded.
uint64_t calls_add_collective(struct calls *calls, const tuttiProfilerColl *event);
uint64_t calls_add_transfer(struct calls *calls, const tuttiProfilerP2p *event);

// These ignore a call that is over, or that has made way for newer ones. A channel that stops without a time has
// failed.
void calls_start_channel(struct calls *calls, uint64_t serial, uint64_t timer_ns);
void calls_time_channel(struct calls *calls, uint64_t serial, uint64_t timer_ns);
void calls_stop_channel(struct calls *calls, uint64_t serial);
