#include "engine/itinerary.h"

#include <stdlib.h>

void itineraries_destroy(struct itineraries *kept) {
  for (size_t i = 0; i < COUNT_OF(kept->slots); i++) free(kept->slots[i]);
}

static bool fits(const struct op *op) {
  const struct cursor *cursor = op->cursors;
  if (op->cursor_count != 1 || cursor->length != cursor->end || op->window != NULL || op->streaming) return false;
  size_t legs = 0, sources = 0, pieces = 0;
  for (const struct step *step = cursor->step; step < cursor->step + cursor->stage->steps; step++) {
    legs += (size_t)step->rounds;
    sources += (size_t)step->rounds * (size_t)(step->from.count + 1);
    pieces += (size_t)step->rounds * (size_t)(op->has_parts ? step->blocks : min_int(step->blocks, 2));
  }
  return legs <= ITINERARY_LEGS && sources <= ITINERARY_SOURCES && pieces <= ITINERARY_PIECES;
}

static enum status resolve_all(struct fabric *fabric, const struct op *op, struct itinerary *itinerary) {
  struct cursor cursor = op->cursors[0];
  struct leg *leg = itinerary->legs;
  struct link **sources = itinerary->sources;
  struct piece *pieces = itinerary->pieces;
  for (const struct step *end = cursor.step + cursor.stage->steps; cursor.step < end; cursor_pass_round(&cursor)) {
    leg->sources = sources;
    leg->pieces = pieces;
    TRY(leg_resolve(fabric, op, &cursor, leg));
    sources += leg->source_count;
    pieces += leg->piece_count;
    leg++;
  }
  itinerary->end = leg;
  return STATUS_OK;
}

enum status itinerary_make(struct itineraries *kept, struct fabric *fabric, const struct op *op,
                           struct itinerary **out) {
  struct itinerary **slot = itinerary_slot(kept, itinerary_key(op));
  *out = NULL;
  if (!fits(op) || (*slot != NULL && (*slot)->users > 0)) return STATUS_OK;
  if (*slot == NULL && (*slot = calloc(1, sizeof **slot)) == NULL) return FAIL_NO_MEMORY("the legs of a call");
  (*slot)->key = itinerary_key(op);
  TRY(resolve_all(fabric, op, *slot));
  *out = *slot;
  return STATUS_OK;
}
