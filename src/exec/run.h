// From a call to an op for the engine, and back to a result. The caller drives the communicator.
#pragma once
#include "comm/comm.h"
#include "tutti/tutti.h"

// `grouped` counts the communicator's collectives in the group. *cost is the estimate in microseconds.
MUST_USE enum status run_prepare(struct comm *comm, const struct call *call, int grouped, struct op *op, float *cost);

// Notes how a finished op ran.
void run_record(struct comm *comm, const struct op *op);

// After the engine has failed: tells the other ranks, and adds the call to this thread's message.
MUST_USE enum status run_report_failure(struct comm *comm, enum status status);

// Runs one call to its end, on this thread and its stack.
MUST_USE enum status run_alone(struct comm *comm, const struct call *call);

// False if no call has finished yet.
bool run_describe_last(const struct comm *comm, tuttiCallInfo_t *out);
