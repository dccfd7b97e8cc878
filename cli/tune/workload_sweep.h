// This module sweeps the collectives, clusters and sizes that a job uses, and no others.
#pragma once
#include "cli/sweep/sweep.h"
#include "cli/tune/workload.h"

// `benchmark` is a shell command for one size, in which {collective}, {ranks}, {nodes} and {bytes} are replaced. If it
// is NULL, tutti bench measures Tutti on this machine. Each shape gets a folder within that of `options`, whose command
// is not used. Returns the exit status. Call trials_begin first.
int workload_sweep(const struct workload *workload, const char *benchmark, const struct sweep_options *options);
