// This module gathers how each process of a job was set up: its library's release and variables, and its network. It
// reports a host that fell back to sockets, and what differs between processes.
#pragma once
#include <stdbool.h>
#include <stddef.h>

// Strings are interned, and NULL if not known. See variables.h for the release and the variables.
struct setup {
  const char *host;  // empty if not known
  int pid, global_rank;
  const char *release, *variables, *network;
  bool lacks_infiniband;
  bool tells_variables;  // so one that it does not have was not set
  int most_nodes;        // of its communicators; 0 if not known
};

// It starts zeroed.
struct setups {
  void *tree;
  struct setup **items;  // owned
  size_t count;
};

// The first adds the process if it is new, and the second returns NULL.
struct setup *setups_add(struct setups *setups, const char *host, int pid, int global_rank);
struct setup *setups_find(const struct setups *setups, const char *host, int pid, int global_rank);

// The whole job's: the first release and network that are known, and all variables.
struct setup setups_summarise(const struct setups *setups);

struct diagnosis;
void setups_judge(const struct setups *setups, struct diagnosis *diagnosis);
void setups_destroy(struct setups *setups);
