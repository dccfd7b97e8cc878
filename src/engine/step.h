// Runs the resolved steps of a program on real memory.
#pragma once
#include "engine/engine.h"

// Moves the cursor's resolved step on towards `end`. If it stops short, the cursor says what it waits for. Sets *moved
// if a resolved step ran or part of a frame came.
MUST_USE enum status step_run(struct engine *engine, struct op *op, struct cursor *cursor,
                              const struct resolved_step *end, bool *moved);
