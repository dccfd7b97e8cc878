#include "tune/model.h"

#include "base/signature.h"

// Nanoseconds, and nanoseconds per byte: round figures from `tutti bench` under each forced choice, at 2 to 8 ranks on
// two cores of an AMD EPYC. Only their ratios decide anything.
static const float CALL_NS = 60, TURN_NS = 1500;  // a turn on a shared processor
static const float HOP_NS[PROTOCOLS] = {130, 170, 260}, TCP_HOP_NS = 6000;
static const float FRAME_NS[ROUTES] = {25, 28, 2500};
static const float IN_NS[ROUTES] = {0.05F, 0.05F, 0.12F}, OUT_NS[ROUTES] = {0.03F, 0.07F, 0.15F}, PRIVATE_NS = 0.02F;
static const float STAMPING[PROTOCOLS] = {3.0F, 2.6F, 1};  // the price per byte of a protocol, over Simple's

enum { PIPELINED_FRAMES = 8, LEAST_PIPELINED_FRAME_BYTES = 32 << 10 };

static float max_float(float a, float b) { return a > b ? a : b; }

static void count_side(const struct request *request, const struct step *step, const struct peers *peers,
                       int tile_blocks, struct workload *load) {
  bool is_out = peers == &step->to;
  int host = shape_host_of(&request->shape, request->rank);
  // Rounds with a fixed peer are all alike.
  int rounds = step->peer_stride != 0 ? step->rounds : 1, weight = step->rounds / rounds;
  for (int round = 0; round < rounds; round++) {
    for (int i = 0; i < peers->count; i++) {
      int peer = step_peer(step, peers, i, round);
      if (peer == request->rank && !is_out) continue;
      bool is_local = peer >= request->shape.starts[host] && peer < request->shape.starts[host + 1];
      enum route route = peers->medium == MEDIUM_BOARD ? ROUTE_BOARD : is_local ? ROUTE_PAIR : ROUTE_TCP;
      load->frames[route] += (float)weight;
      (is_out ? load->blocks_out : load->blocks_in)[route] += (float)weight * (float)step->blocks / (float)tile_blocks;
    }
  }
}

static void count_rank(enum schedule schedule, const struct request *request, struct workload *most) {
  struct program program;
  schedule_generate(schedule, request, &program);
  struct workload load = {0};
  int blocks = program.footprint.blocks;
  for (const struct step *step = program.steps; step < program.steps + program.step_count; step++) {
    count_side(request, step, &step->from, blocks, &load);
    count_side(request, step, &step->to, blocks, &load);
    int buffers = (step->src != BUFFER_NONE) + (step->dst != BUFFER_NONE);
    load.blocks_private += (float)buffers * (float)step->rounds * (float)step->blocks / (float)blocks;
  }
  most->footprint = program.footprint;
  most->blocks_private = max_float(most->blocks_private, load.blocks_private);
  for (int route = 0; route < ROUTES; route++) {
    most->frames[route] = max_float(most->frames[route], load.frames[route]);
    most->blocks_in[route] = max_float(most->blocks_in[route], load.blocks_in[route]);
    most->blocks_out[route] = max_float(most->blocks_out[route], load.blocks_out[route]);
  }
}

static int doubling_hops(int size) { return floor_log2(size) + ((size & (size - 1)) != 0 ? 2 : 0); }

static void count_hops(enum schedule schedule, enum collective collective, const struct shape *shape,
                       struct workload *load) {
  int ranks = shape->ranks, hosts = shape->hosts, passes = collective == COLLECTIVE_ALL_REDUCE ? 2 : 1;
  bool is_rooted = collective_traits[collective].rooted;
  int hops = 1, remote = hosts > 1 ? MAX_RANKS : 0, within_hosts = ranks == hosts ? 0 : is_rooted ? 1 : 2;
  switch (schedule) {
    case SCHEDULE_TREE:
      hops = passes * (floor_log2(ranks - 1) + 1);
      remote = min_int(remote, passes * (ceil_log2(hosts) + 1));
      break;
    case SCHEDULE_RING:
    case SCHEDULE_CHAIN:
      hops = passes * (ranks - 1);
      remote = min_int(remote, passes * hosts);
      break;
    case SCHEDULE_TWO_SHOT: hops = passes; break;
    case SCHEDULE_DOUBLING: hops = doubling_hops(ranks); break;
    case SCHEDULE_HALVING: hops = passes * ceil_log2(ranks); break;
    case SCHEDULE_LEADERS:
    case SCHEDULE_RAILS:
      remote = schedule == SCHEDULE_LEADERS && passes == 2 ? doubling_hops(hosts)
               : is_rooted                                 ? floor_log2(hosts)
                                                           : passes * ceil_log2(hosts);
      hops = remote + within_hosts;
      break;
    default: break;
  }
  load->remote_hops = (float)min_int(remote, hops);
  load->local_hops = (float)hops - load->remote_hops;
  load->is_pipelined =
      is_rooted || schedule == SCHEDULE_TREE || schedule == SCHEDULE_CHAIN || collective_is_point_to_point(collective);
}

void model_init(struct model *out, const struct topology *topology) {
  const struct shape *shape = &topology->shape;
  *out = (struct model){.topology = *topology, .shares_memory = shape->hosts < shape->ranks};
  // A root, both kinds of tree node, and both ends of a host.
  int samples[] = {0, 1, 2, shape->starts[1] - 1, shape->starts[1], shape->ranks - 1};
  for (enum collective collective = 0; collective < COLLECTIVES; collective++) {
    for (enum schedule schedule = 0; schedule < SCHEDULES; schedule++) {
      struct workload *load = &out->workloads[collective][schedule];
      load->is_served = schedule_serves(schedule, collective, shape);
      for (size_t i = 0; load->is_served && i < COUNT_OF(samples); i++) {
        if (samples[i] < shape->ranks) count_rank(schedule, &(struct request){collective, *shape, samples[i], 0}, load);
      }
      if (load->is_served && shape->ranks > 1) count_hops(schedule, collective, shape, load);
    }
  }
}

size_t model_chunk_bytes(const struct model *model, enum collective collective, enum schedule schedule,
                         enum protocol protocol, size_t bytes) {
  const struct workload *load = &model->workloads[collective][schedule];
  const struct footprint *footprint = &load->footprint;
  size_t chunk = MAX_CHUNK_BYTES;
  for (int medium = 0; medium < MEDIA; medium++) {
    bool is_tcp = !model->shares_memory || (medium == MEDIUM_PAIR && footprint->pairs_are_remote);
    size_t frame = is_tcp ? model->topology.tcp_frame_bytes : model->topology.shared_frame_bytes[medium][protocol];
    // A reader with a processor of its own works beside the writer, once it has its first frame.
    if (!is_tcp && load->is_pipelined && model->topology.crowding == 1)
      frame = min_size(frame, max_size(bytes / PIPELINED_FRAMES, LEAST_PIPELINED_FRAME_BYTES));
    if (footprint->widest[medium] > 0) chunk = min_size(chunk, frame / (size_t)footprint->widest[medium]);
  }
  return chunk - chunk % (chunk >= 16 * (size_t)CACHE_LINE_BYTES && protocol == PROTOCOL_SIMPLE ? CACHE_LINE_BYTES
                                                                                                : CHUNK_UNIT_BYTES);
}

float model_cost(const struct model *model, enum collective collective, enum schedule schedule, enum protocol protocol,
                 size_t bytes) {
  const struct workload *load = &model->workloads[collective][schedule];
  size_t chunk = load->is_served ? model_chunk_bytes(model, collective, schedule, protocol, bytes) : 0;
  if (chunk == 0) return -1;
  float blocks = (float)load->footprint.blocks, crowding = (float)model->topology.crowding;
  float total = (float)bytes * (collective_has_parts(collective) ? blocks : 1);
  float tiles = max_float(1, total / ((float)chunk * blocks));

  float frame_ns = 0, byte_ns = load->blocks_private * PRIVATE_NS;
  for (int route = 0; route < ROUTES; route++) {
    frame_ns += load->frames[route] * FRAME_NS[route];
    byte_ns += (load->blocks_in[route] * IN_NS[route] + load->blocks_out[route] * OUT_NS[route]) *
               (route == ROUTE_TCP ? 1 : STAMPING[protocol]);
  }
  float work_ns = crowding * (tiles * frame_ns + total * byte_ns);
  float turn_ns = crowding > 1 ? crowding * TURN_NS : 0, hops = load->local_hops + load->remote_hops;
  float wait_ns = load->local_hops * HOP_NS[protocol] + load->remote_hops * TCP_HOP_NS + hops * turn_ns;
  if (load->is_pipelined) {
    // It pays its depth once, but must fill, and on shared processors each link's worth of tiles costs a turn.
    wait_ns += max_float(hops - 1, 0) * work_ns / tiles / crowding + (tiles - 1) * turn_ns / 2;
  } else {
    // Once frames are large, most of a hop hides behind the copying; a turn does not.
    wait_ns += (tiles - 1) * (hops * turn_ns + 0.2F * (wait_ns - hops * turn_ns));
  }
  // Where TCP carries everything, the protocols are one and the same; Simple stands for it.
  float tie_break_ns = !model->shares_memory && protocol != PROTOCOL_SIMPLE ? work_ns / 1000 : 0;
  return (CALL_NS + work_ns + wait_ns + tie_break_ns) / 1000;
}

int model_channels(const struct model *model, enum collective collective, enum schedule schedule, size_t bytes) {
  const struct workload *load = &model->workloads[collective][schedule];
  bool waits_on_network = load->remote_hops > 0 && !load->is_pipelined && model->topology.crowding == 1;
  return waits_on_network && bytes >= 4 * model->topology.tcp_frame_bytes ? 2 : 1;
}

void model_describe(tuttiTunerConstants *out) {
  for (int protocol = 0; protocol < PROTOCOLS; protocol++) {
    for (int row = 0; row < TABLE_ROWS; row++) {
      out->baseLatencies[row][protocol] = CALL_NS / 1000;
      out->hwLatencies[0][row][protocol] = out->hwLatencies[1][row][protocol] = HOP_NS[protocol] / 1000;
      out->hwLatencies[2][row][protocol] = TCP_HOP_NS / 1000;
    }
  }
  for (int generation = 0; generation < 4; generation++) {
    for (int nodes = 0; nodes < 3; nodes++) {
      enum route route = nodes == 0 ? ROUTE_PAIR : ROUTE_TCP;
      double simple = 1 / (IN_NS[route] + OUT_NS[route]),
             ll128 = nodes == 0 ? simple / STAMPING[PROTOCOL_LL128] : simple;
      out->llMaxBws[generation][nodes] = nodes == 0 ? simple / STAMPING[PROTOCOL_LL] : simple;
      out->perChMaxRingLL128Bws[generation][nodes] = out->perChMaxTreeLL128Bws[generation][nodes] = ll128;
      out->perChMaxTreeBws[generation][nodes] = out->perChMaxNVLSTreeBws[generation][nodes] = simple;
    }
  }
}
