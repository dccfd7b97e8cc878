// Runs one step of a program on real memory.
#pragma once
#include "engine/engine.h"

// Sets *ran if the step ran; if not, the cursor says what it waits for. Sets *moved if part of a frame came.
MUST_USE enum status step_try(struct engine *engine, struct op *op, struct cursor *cursor, bool *ran, bool *moved);
