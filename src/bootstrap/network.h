// The choice of the transport between hosts, and the start of one that has endpoints of its own.
// Threads: any, except for network_connect, which is for the one that runs the init job.
#pragma once
#include "bootstrap/hosts.h"

// From TUTTI_NET.
MUST_USE enum status network_read_setting(enum network *out);

// Fails unless the two are the same. The numbers are as they came from the ranks.
MUST_USE enum status network_compare(int32_t of_rank_0, int rank, int32_t of_rank);

struct network_text {
  char text[160];
};

// What a rank with this address would use. Puts the fabric's own rate in *rate, if it has one and no setting overrides
// that.
MUST_USE enum status network_describe(enum network network, const union address *address, struct link_rate *rate,
                                      struct network_text *out);

// Collective and blocking. Gives the table the network in `hosts`, whose link rate it replaces in the same way.
MUST_USE enum status network_connect(struct bootstrap *bootstrap, struct hosts *hosts, struct link_table *links);
