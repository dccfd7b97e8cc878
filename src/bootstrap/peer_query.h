// Asking other ranks what they have called. Their service threads answer, so this works while
// they compute or sleep, though not while they are stopped.
// Threads: any. The first two functions take the service lock, and the others need it.
#pragma once
#include "bootstrap/bootstrap.h"

// Never waits. Returns true with the rank's latest answer, if it has given one since the last call, and asks again.
bool peer_query_poll(struct bootstrap *bootstrap, int rank, uint64_t number, struct answer *out);

// Fails if a rank that has left made a call that differs from this rank's.
MUST_USE enum status peer_query_check_goodbyes(struct bootstrap *bootstrap);

// Fails if the signature is not that of this rank's collective with the number, if it remembers one.
MUST_USE enum status peer_query_compare(const struct bootstrap *bootstrap, int rank, uint64_t number,
                                        struct signature signature);

// For control.c, under the service lock. They return false for a malformed message.
bool peer_query_answer(struct bootstrap *bootstrap, struct connection *connection, const void *data, size_t bytes);
bool peer_query_take_report(struct bootstrap *bootstrap, int rank, const void *data, size_t bytes);
void peer_query_take_goodbye(struct bootstrap *bootstrap, int rank, const struct goodbye *goodbye);

// For a stuck rank: asks, and tells how long its question has been open.
int64_t peer_query_silence_ns(struct bootstrap *bootstrap, int rank);
