#include "tune/cost_model.h"

#include "base/signature.h"

// Nanoseconds, and nanoseconds per byte: round figures fitted to `make bench-model`, at 2 to 8 ranks on two cores of
// an AMD EPYC. Only their ratios decide anything.
static const float CALL_NS = 60, TURN_NS = 1500;  // a turn on a shared processor
static const float HOP_NS[PROTOCOLS] = {130, 200, 300}, TCP_HOP_NS = 6000;
static const float FRAME_NS[ROUTES] = {15, 65, 2500};
// A broadcast FIFO is a shade cheaper to write than a pair, so that it takes over long one-way messages.
static const float IN_NS[ROUTES] = {0.05F, 0.05F, 0.12F}, OUT_NS[ROUTES] = {0.05F, 0.049F, 0.15F};
static const float ANSWER_NS = 0.02F, PRIVATE_NS = 0.02F;
static const float STAMPING[PROTOCOLS] = {3.0F, 2.6F, 1};  // the price per byte of a protocol, over Simple's
// On shared processors, a turn between tiles also refills the cache, and a rank with several hops to make idles for a
// share of its work behind a peer that is not running.
static const float TURNS_PER_REFILL = 2, STALLED_SHARE = 0.3F;

enum { SAMPLED_RANKS = 8, PIPELINED_FRAMES = 8, LEAST_PIPELINED_FRAME_BYTES = 32 << 10 };

static float min_float(float a, float b) { return a < b ? a : b; }
static float max_float(float a, float b) { return a > b ? a : b; }

// In frames, and in shares of a tile.
struct traffic {
  float frames[ROUTES], blocks_in[ROUTES], blocks_out[ROUTES];
  float blocks_private;  // read or written in the rank's own memory
};

static void count_side(const struct request *request, const struct step *step, const struct peers *peers,
                       int tile_blocks, struct traffic *traffic) {
  bool is_out = peers == &step->to;
  int host = shape_host_of(&request->shape, request->rank);
  // Rounds with a fixed peer are all alike.
  int rounds = step->peer_stride != 0 ? step->rounds : 1, weight = step->rounds / rounds;
  for (int round = 0; round < rounds; round++) {
    for (int i = 0; i < peers->count; i++) {
      int peer = step_peer(step, peers, i, round);
      if (peer == request->rank && !is_out) continue;
      bool is_local = peer >= request->shape.starts[host] && peer < request->shape.starts[host + 1];
      enum route route = peers->medium == MEDIUM_BCAST ? ROUTE_BCAST : is_local ? ROUTE_PAIR : ROUTE_TCP;
      traffic->frames[route] += (float)weight;
      (is_out ? traffic->blocks_out : traffic->blocks_in)[route] +=
          (float)weight * (float)step->blocks / (float)tile_blocks;
    }
  }
}

static struct tile_cost price(const struct traffic *traffic) {
  // An answer goes into the slot that has just been read, which the rank's cache already holds.
  float answers = min_float(traffic->blocks_in[ROUTE_PAIR], traffic->blocks_out[ROUTE_PAIR]);
  float route_ns[ROUTES] = {[ROUTE_PAIR] = answers * (ANSWER_NS - OUT_NS[ROUTE_PAIR])};
  struct tile_cost tile_cost = {0};
  for (int route = 0; route < ROUTES; route++) {
    tile_cost.per_tile += traffic->frames[route] * FRAME_NS[route];
    route_ns[route] += traffic->blocks_in[route] * IN_NS[route] + traffic->blocks_out[route] * OUT_NS[route];
  }
  for (int protocol = 0; protocol < PROTOCOLS; protocol++) {
    tile_cost.per_byte[protocol] = traffic->blocks_private * PRIVATE_NS + route_ns[ROUTE_TCP] +
                                   (route_ns[ROUTE_PAIR] + route_ns[ROUTE_BCAST]) * STAMPING[protocol];
  }
  return tile_cost;
}

static struct tile_cost tile_cost_of(const struct request *request, const struct program *program) {
  struct traffic traffic = {0};
  int blocks = program->footprint.blocks;
  for (const struct step *step = program->steps; step < program->steps + program->step_count; step++) {
    count_side(request, step, &step->from, blocks, &traffic);
    count_side(request, step, &step->to, blocks, &traffic);
    int buffers = (step->src != BUFFER_NONE) + (step->dst != BUFFER_NONE);
    traffic.blocks_private += (float)buffers * (float)step->rounds * (float)step->blocks / (float)blocks;
  }
  return price(&traffic);
}

static void count_tile_costs(enum schedule schedule, enum collective collective, const struct shape *shape,
                             struct workload *load) {
  // The first ranks stand for all. They hold a root and every kind of tree node, but not always a host's ends.
  int first = min_int(shape->ranks, SAMPLED_RANKS), ends[] = {shape->starts[1] - 1, shape->starts[1], shape->ranks - 1};
  for (int i = 0; i < first + (int)COUNT_OF(ends); i++) {
    struct request request = {collective, *shape, i < first ? i : ends[i - first], 0};
    if (request.rank >= shape->ranks || (i >= first && request.rank < first)) continue;
    struct program program;
    schedule_generate(schedule, &request, &program);
    load->footprint = program.footprint;
    struct tile_cost tile_cost = tile_cost_of(&request, &program);
    float weight = i < first ? 1 / (float)first : 0;
    load->busiest.per_tile = max_float(load->busiest.per_tile, tile_cost.per_tile);
    load->mean.per_tile += weight * tile_cost.per_tile;
    for (int protocol = 0; protocol < PROTOCOLS; protocol++) {
      load->busiest.per_byte[protocol] = max_float(load->busiest.per_byte[protocol], tile_cost.per_byte[protocol]);
      load->mean.per_byte[protocol] += weight * tile_cost.per_byte[protocol];
    }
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
      is_rooted || schedule == SCHEDULE_TREE || schedule == SCHEDULE_CHAIN || collective_is_p2p(collective);
}

void cost_model_init(struct cost_model *out, const struct topology *topology) {
  const struct shape *shape = &topology->shape;
  *out = (struct cost_model){.topology = *topology, .shares_memory = shape->hosts < shape->ranks};
  for (enum collective collective = 0; collective < COLLECTIVES; collective++) {
    for (enum schedule schedule = 0; schedule < SCHEDULES; schedule++) {
      struct workload *load = &out->workloads[collective][schedule];
      load->is_served = schedule_serves(schedule, collective, shape);
      if (load->is_served) count_tile_costs(schedule, collective, shape, load);
      if (load->is_served && shape->ranks > 1) count_hops(schedule, collective, shape, load);
    }
  }
}

size_t cost_model_chunk_bytes(const struct cost_model *cost_model, enum collective collective, enum schedule schedule,
                              enum protocol protocol, size_t bytes) {
  const struct workload *load = &cost_model->workloads[collective][schedule];
  const struct footprint *footprint = &load->footprint;
  size_t chunk = MAX_CHUNK_BYTES;
  for (int medium = 0; medium < MEDIA; medium++) {
    bool is_tcp = !cost_model->shares_memory || (medium == MEDIUM_PAIR && footprint->pairs_are_remote);
    size_t frame =
        is_tcp ? cost_model->topology.tcp_frame_bytes : cost_model->topology.shared_frame_bytes[medium][protocol];
    // A reader with a processor of its own works beside the writer, once it has its first frame.
    if (!is_tcp && load->is_pipelined && cost_model->topology.oversubscription == 1)
      frame = min_size(frame, max_size(bytes / PIPELINED_FRAMES, LEAST_PIPELINED_FRAME_BYTES));
    if (footprint->widest[medium] > 0) chunk = min_size(chunk, frame / (size_t)footprint->widest[medium]);
  }
  return chunk - chunk % (chunk >= 16 * (size_t)CACHE_LINE_BYTES && protocol == PROTOCOL_SIMPLE ? CACHE_LINE_BYTES
                                                                                                : CHUNK_UNIT_BYTES);
}

float cost_model_estimate(const struct cost_model *cost_model, enum collective collective, enum schedule schedule,
                          enum protocol protocol, size_t bytes) {
  const struct workload *load = &cost_model->workloads[collective][schedule];
  size_t chunk = load->is_served ? cost_model_chunk_bytes(cost_model, collective, schedule, protocol, bytes) : 0;
  if (chunk == 0) return -1;
  float blocks = (float)load->footprint.blocks, oversubscription = (float)cost_model->topology.oversubscription;
  float total = (float)bytes * (collective_has_parts(collective) ? blocks : 1);
  float tiles = max_float(1, total / ((float)chunk * blocks));

  // Ranks that share a processor fill each other's idle time, so there the sum of their work counts too.
  float busiest_ns = tiles * load->busiest.per_tile + total * load->busiest.per_byte[protocol];
  float work_ns =
      max_float(busiest_ns, oversubscription * (tiles * load->mean.per_tile + total * load->mean.per_byte[protocol]));
  float turn_ns = oversubscription > 1 ? oversubscription * TURN_NS : 0, hops = load->local_hops + load->remote_hops;
  float wait_ns = load->local_hops * HOP_NS[protocol] + load->remote_hops * TCP_HOP_NS + hops * turn_ns;
  float refill_ns = TURNS_PER_REFILL * turn_ns;
  if (load->is_pipelined) {
    // It pays its depth once, but must fill, and on shared processors each link's worth of tiles costs a turn.
    wait_ns += max_float(hops - 1, 0) * busiest_ns / tiles + (tiles - 1) * refill_ns;
  } else {
    // Once frames are large, most of a hop hides behind the copying; a turn does not.
    wait_ns += (tiles - 1) * (hops * refill_ns + 0.2F * (wait_ns - hops * turn_ns));
    if (oversubscription > 1) wait_ns += STALLED_SHARE * (1 - 1 / max_float(hops, 1)) * work_ns;
  }
  // Where TCP carries everything, the protocols are one and the same; Simple stands for it.
  float tie_break_ns = !cost_model->shares_memory && protocol != PROTOCOL_SIMPLE ? work_ns / 1000 : 0;
  return (CALL_NS + work_ns + wait_ns + tie_break_ns) / 1000;
}

int cost_model_channels(const struct cost_model *cost_model, enum collective collective, enum schedule schedule,
                        size_t bytes) {
  const struct workload *load = &cost_model->workloads[collective][schedule];
  bool waits_on_network = load->remote_hops > 0 && !load->is_pipelined && cost_model->topology.oversubscription == 1;
  return waits_on_network && bytes >= 4 * cost_model->topology.tcp_frame_bytes ? 2 : 1;
}

void cost_model_describe(tuttiTunerConstants *out) {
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
      double simple = 1 / (IN_NS[route] + (nodes == 0 ? ANSWER_NS : OUT_NS[route])),
             ll128 = nodes == 0 ? simple / STAMPING[PROTOCOL_LL128] : simple;
      out->llMaxBws[generation][nodes] = nodes == 0 ? simple / STAMPING[PROTOCOL_LL] : simple;
      out->perChMaxRingLL128Bws[generation][nodes] = out->perChMaxTreeLL128Bws[generation][nodes] = ll128;
      out->perChMaxTreeBws[generation][nodes] = out->perChMaxNVLSTreeBws[generation][nodes] = simple;
    }
  }
}
