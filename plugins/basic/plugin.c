// A tuner to copy and change. It loads in NCCL, RCCL and Tutti. Build it anywhere:
//   cc -O2 -shared -fPIC -I TUTTI/include plugin.c -o libnccl-tuner-mine.so
#include <tutti/plugin.h>

// Called before each collective, on every rank; all ranks must decide alike. Whatever this leaves alone, or asks for
// and cannot have, stays as the library would have chosen it. The thresholds are examples, not measurements.
static void decide(tuttiTunerCall *call) {
  if (call->collective != TUTTI_ALL_REDUCE) return;

  if (call->bytes <= 4096) {
    // Small messages wait on latency: few hops, the lightest protocol and one channel.
    if (tuttiTunerPrefer(call, TUTTI_ALGO_TREE, TUTTI_PROTO_LL)) tuttiTunerSetChannels(call, 1);
  } else if (call->bytes >= 1 << 20) {
    // Large ones wait on bandwidth.
    tuttiTunerPrefer(call, TUTTI_ALGO_RING, TUTTI_PROTO_SIMPLE);
  } else if (call->tuner->nodes > 1 && call->hasCosts) {
    // In between, only tilt the library's own estimates: Tree wins if it comes within a fifth.
    float cost = tuttiTunerCost(call, TUTTI_ALGO_TREE, TUTTI_PROTO_SIMPLE);
    tuttiTunerSetCost(call, TUTTI_ALGO_TREE, TUTTI_PROTO_SIMPLE, cost / 1.2F);
  }
}

TUTTI_TUNER_PLUGIN("basic", decide)
