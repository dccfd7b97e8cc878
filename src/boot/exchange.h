// Blocking exchanges over the control tree, for setting up. They end at the member's deadline, or when it breaks.
#pragma once
#include "boot/member.h"

// Every rank gives `bytes`, and gets everyone's in rank order. `all` holds this rank's part already.
MUST_USE enum status exchange_all(struct member *member, void *all, size_t bytes);

// Under the service lock. `sender` is a rank or from_root(index).
MUST_USE enum status exchange_receive(struct member *member, int sender, void *out, size_t bytes);
