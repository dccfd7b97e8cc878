// Finds out where the ranks are, and gives those that can share memory an arena. Ranks are on one host only if that
// memory has really been handed over; the others talk over TCP.
// Threads: the one that runs the init job. The result is constant.
#pragma once
#include "base/link_rate.h"
#include "bootstrap/bootstrap.h"
#include "sched/program.h"

struct hosts {
  int count;
  int *starts;              // owned; host h has by_host[starts[h]] up to by_host[starts[h + 1]]
  int *by_host;             // owned; within a host, domain by domain
  struct domains *domains;  // owned; in the order of `by_host`
  int *local_list;          // owned; what `local` lists
  struct local_ranks local;
  int nodes;  // as a tuner counts them: NCCL_SHM_DISABLE makes every rank a host, but not a node
  int fewest_per_node, most_per_node;
  int machine_ranks;           // that share this rank's processors and caches
  int oversubscription;        // ranks per processor here, rounded up
  int worst_oversubscription;  // on any machine, or as TUTTI_RANKS_PER_CORE says
  struct link_rate link_rate;  // that all ranks go by
  int link_rate_rank;          // whose it is
};

// Collective and blocking. Also fills in bootstrap->peers. *arena is NULL for a rank that is alone on its host. On
// failure, *out must still be destroyed. `least_oversubscription` carries over what is known from a larger
// communicator.
MUST_USE enum status hosts_discover(struct bootstrap *bootstrap, bool may_share, int least_oversubscription,
                                    struct hosts *out, struct arena **arena);

// Accepts a zeroed one.
void hosts_destroy(struct hosts *hosts);
