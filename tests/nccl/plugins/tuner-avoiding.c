// A tuner that avoids Ring, even where there is nothing else.
#include "tutti/plugin.h"

static void decide(tuttiTunerCall *call) { tuttiTunerAvoid(call, TUTTI_ALGO_RING, TUTTI_ANY); }

TUTTI_TUNER_PLUGIN("avoiding", decide)
