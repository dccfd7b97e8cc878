// This module turns the profiler events of one communicator into its trace, which it owns. The host announces a call
// when it is queued. The call's channels report later, with a clock of their own, and not always all of them.
// Threads: one at a time for each communicator.
#pragma once
#include "plugins/profiler/host_library.h"
#include "trace/trace.h"
#include "tutti/profiler_abi.h"

struct calls;

// Calls get the serial numbers that follow `serial`. After a warning, returns NULL.
struct calls *calls_open(const struct trace_owner *owner, const struct host_library *library, uint64_t serial);

// Ends all records with what is known of them, for a process that exits.
void calls_flush(struct calls *calls);

// Returns the last serial number.
uint64_t calls_close(struct calls *calls);

// Notes a collective that the program has called in `group`, so that the trace has it even if the host never announces
// it. Returns its `api_number`, or 0 for none.
uint64_t calls_expect_collective(struct calls *calls, const tuttiProfilerCollApi *event, const void *group);

// These return the call's serial number, or 0 if it is not recorded.
uint64_t calls_add_collective(struct calls *calls, const tuttiProfilerColl *event, uint64_t api_number);
uint64_t calls_add_transfer(struct calls *calls, const tuttiProfilerP2p *event);

// These ignore a call that is over, or that has made way for newer ones. A channel that stops without a time has
// failed.
void calls_start_channel(struct calls *calls, uint64_t serial, uint64_t ticks);
void calls_time_channel(struct calls *calls, uint64_t serial, uint8_t channel, uint64_t ticks);
void calls_stop_channel(struct calls *calls, uint64_t serial);
