// Collectives by the names that traces and logs give them.
#pragma once
#include <string.h>

#include "base/types.h"

// COLLECTIVES if there is none of that name.
static inline enum collective collective_named(const char *name) {
  enum collective collective = 0;
  while (collective < COLLECTIVES &&
         (collective_traits[collective].name == NULL || strcmp(collective_traits[collective].name, name) != 0))
    collective++;
  return collective;
}
