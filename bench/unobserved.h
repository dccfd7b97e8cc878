// Forced into every file of a build that trace_cost.c compares the library with. It takes the engine's hooks out.
#pragma once
#if __has_include("engine/engine.h")
#include "engine/engine.h"

#define engine_is_observed(engine) false
#endif
