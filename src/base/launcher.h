// This module reads what a launcher tells a process about its job, from the environment. It knows tutti run, torchrun,
// mpirun, srun, and plain RANK and WORLD_SIZE. The strings that it returns are static.
// Threads: any, while no thread changes the environment.
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

// The names of the variables that each launcher sets. Where one has no local rank, the rank in the job stands in.
enum { LAUNCHERS = 6 };
extern const struct launcher {
  const char *name, *rank, *ranks, *local_rank, *local_ranks;
  bool needs_local_ranks, is_slurm;
} launchers[LAUNCHERS];

struct launch {
  const char *launcher;  // NULL if the environment names no rank
  int rank, ranks;
  bool is_all_local, is_slurm_step;
};

// Set by `tutti run` with one rank, when no other launcher is around it. Its RANK and WORLD_SIZE then give way to a
// launcher that the rank starts, such as mpirun.
#define LAUNCH_SOLE_RANK "TUTTI_RUN_SOLE_RANK"
bool launch_is_sole_rank(void);

// Fails if the variables are malformed or incomplete.
MUST_USE enum status launch_read(struct launch *out);

struct rendezvous {
  char address[300];   // host:port of rank 0
  const char *origin;  // the variable behind it; NULL for loopback
  uint64_t job;        // the same on all ranks, and different between jobs as far as the launcher tells
};

// Fails with what to set if nothing says where rank 0 is.
MUST_USE enum status launch_rendezvous(const struct launch *launch, struct rendezvous *out);
