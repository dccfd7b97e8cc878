// The calling thread's group. Work submitted inside one waits for the outermost end; outside, it runs at once.
// Threads: each has its own.
#pragma once
#include "comm/init_job.h"

struct task;

void group_start(void);
MUST_USE enum status group_end(void);

// Ends a group without running it. *cost is left alone unless the outermost group ends and has calls.
MUST_USE enum status group_simulate_end(float *cost);

bool group_is_open(void);

// Inside a group, remembers this thread's failure for the outermost end, which then runs nothing.
void group_note_failure(enum status status);

// The caller must not hold the handle.
MUST_USE enum status group_submit_task(const struct task *task);

// Takes over the init job.
MUST_USE enum status group_submit_init_job(struct init_job *job);

// Closes the handle once the group has run and other threads' calls have ended. The caller must not hold it.
MUST_USE enum status group_submit_closing(ncclComm_t handle, enum absence why);
