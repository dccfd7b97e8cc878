// What the service thread does for a bootstrap: admitting peers, reading their messages, and judging why a connection
// ended. An end without a goodbye is a death.
// Threads: under the service lock.
#pragma once
#include "bootstrap/bootstrap.h"

extern const struct endpoint_ops control_ops;
