// The legs of a small call, kept so that later calls of its shape need not work them out again.
#pragma once
#include "base/hash.h"
#include "engine/leg.h"

enum { ITINERARY_BITS = 6, ITINERARY_LEGS = 16, ITINERARY_SOURCES = 80, ITINERARY_PIECES = 32 };

struct itinerary {
  struct signature key;
  int users;  // running ops, during which it is not replaced
  const struct leg *end;
  struct leg legs[ITINERARY_LEGS];
  struct link *sources[ITINERARY_SOURCES];
  struct piece pieces[ITINERARY_PIECES];
};

// Zeroed at first.
struct itineraries {
  struct itinerary *slots[1 << ITINERARY_BITS];  // owned; made on first use
};

void itineraries_destroy(struct itineraries *kept);

// All that an op's legs depend on. The signature of a Recv is that of its Send, so the number tells them apart.
static inline struct signature itinerary_key(const struct op *op) {
  return signature_finish(op->plan.signature, 0, op->root, op->collective);
}

static inline struct itinerary **itinerary_slot(struct itineraries *kept, struct signature key) {
  return &kept->slots[hash_slot(key.what + (key.how << 16), ITINERARY_BITS)];
}

// NULL if there is none.
static inline struct itinerary *itinerary_find(struct itineraries *kept, const struct op *op) {
  struct signature key = itinerary_key(op);
  struct itinerary *found = *itinerary_slot(kept, key);
  return found != NULL && signature_equal(found->key, key) && op->window == NULL ? found : NULL;
}

// For an op whose cursors have been placed. *out is NULL unless it is one tile and one stage, and there is room.
MUST_USE enum status itinerary_make(struct itineraries *kept, struct fabric *fabric, const struct op *op,
                                    struct itinerary **out);
