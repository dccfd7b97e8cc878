// This module sets the variables through which a job's processes find their libraries and each other. It sets them in
// this process, so that its children inherit them. Each function prints an error if it fails.
#pragma once
#include <stdbool.h>

void environment_set_number(const char *name, int value);

// Puts Tutti in place of NCCL.
bool environment_use_drop_in(void);

// Puts the stand-ins in place of CUDA's runtime and driver.
bool environment_use_fake_gpus(int devices);

// Sets all but each rank's own number. Returns a socket that keeps NCCL_COMM_ID's port from other programs, though not
// from rank 0, or -1.
int environment_describe_job(int ranks);
