// What the service thread does for a member: admitting peers, reading their messages, and judging why a connection
// ended. An end without a goodbye is a death.
// Threads: under the service lock.
#pragma once
#include "boot/member.h"

extern const struct recipient_ops control_ops;

// Says goodbye, once.
void control_leave(struct member *member, enum absence why);

// Returns how many bytes of the report to send.
size_t control_write_report(const struct failure *failure, struct fault_report *out);
