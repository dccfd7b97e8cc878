// Asking other ranks what they have called. Their service threads answer, so this works while
// they compute or sleep, though not while they are stopped.
#pragma once
#include "boot/member.h"

// Never waits. Returns true with the rank's latest answer, if it has given one since the last call, and asks again.
bool inquiry_poll(struct member *member, int rank, uint64_t number, struct answer *out);

// Fails if a rank that has left made a call that differs from this rank's.
MUST_USE enum status inquiry_check_goodbyes(struct member *member);

// Fails if the signature is not that of this rank's collective with the number, if it remembers one.
MUST_USE enum status inquiry_compare(const struct member *member, int rank, uint64_t number,
                                     struct signature signature);

// For control.c, under the service lock. They return false for a malformed message.
bool inquiry_answer(struct member *member, struct connection *connection, const void *data, size_t bytes);
bool inquiry_take_report(struct member *member, int rank, const void *data, size_t bytes);
void inquiry_take_goodbye(struct member *member, int rank, const struct goodbye *goodbye);
