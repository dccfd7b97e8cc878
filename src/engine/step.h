// Runs the legs of a program on real memory.
#pragma once
#include "engine/engine.h"

// Moves the cursor's leg on towards `end`. If it stops short, the cursor says what it waits for. Sets *moved if a leg
// ran or part of a frame came.
MUST_USE enum status step_run_legs(struct engine *engine, struct op *op, struct cursor *cursor, const struct leg *end,
                                   bool *moved);
