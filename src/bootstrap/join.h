// The ways into a control network: through a unique id, or from an existing communicator. Either way the bootstrap can
// then use exchange_all, and hosts_discover comes next.
// Threads: the one that runs the init job.
#pragma once
#include "bootstrap/bootstrap.h"
#include "bootstrap/root.h"

// Under `tutti run`, see bootstrap/broker.h. Elsewhere it follows NCCL_COMM_ID, or starts a root on the chosen
// interface.
MUST_USE enum status job_id_create(struct job_id *out);

// The id that every process makes from the same `host:port` and TUTTI_SECRET. `origin` is the variable that
// the address came from, and `job` tells apart jobs that happen to choose one port.
MUST_USE enum status job_id_fix(const char *address, const char *origin, uint64_t job, struct job_id *out);

// Blocks until every rank has come. All ranks pass the same ids.
MUST_USE enum status join_by_ids(struct bootstrap *bootstrap, int rank, int ranks, const struct job_id *ids,
                                 int id_count);

// Tells the roots that the control tree stands.
void join_finish(struct bootstrap *bootstrap);

// Needs no communication. `ranks` lists the parent's ranks in their new order, or is NULL for all of them. Every one of
// them passes the same list and `child_id`, which must differ from that of the parent's other children that are
// alive.
MUST_USE enum status join_from_parent(struct bootstrap *bootstrap, const struct bootstrap *parent, const int *ranks,
                                      int count, uint64_t child_id);
