// Helpers for the body of a rank that run_job has started: waiting for results, a checked AllReduce, and counting what
// the library holds. Any thread of a rank may call them.
#pragma once
#include "support/job.h"

// Polls a non-blocking communicator for the outcome of a call that returned `result`.
ncclResult_t await_result(ncclComm_t comm, ncclResult_t result);

// Polls until the communicator has an error, and returns it.
ncclResult_t await_error(ncclComm_t comm);

// Starts to make self->comm as a non-blocking communicator.
ncclResult_t init_without_blocking(struct rank *self);

// Runs an AllReduce of `count` integers. If it succeeds, its result must be right.
ncclResult_t sum_ranks(ncclComm_t comm, size_t count);

// How the library's messages name a rank of the job, followed by `rest`. Valid until this thread's next call.
const char *rank_text(int rank, const char *rest);

int count_descriptors(void);
int count_library_threads(void);

// Fails unless this process soon has as many descriptors as before, and no thread, mapping or heap block of the
// library's.
void check_nothing_is_left(int rank, int descriptors_before);
