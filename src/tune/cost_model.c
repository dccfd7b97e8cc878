#include "tune/cost_model.h"

#include "sched/call_fields.h"
#include "sched/crossings.h"

// Nanoseconds, and nanoseconds per byte: round figures fitted to `make bench-model`, at 2 to 8 ranks on two cores.
// Only their ratios decide anything.
static const float CALL_NS = 60, TURN_NS = 1500;  // the wait for a turn on a shared processor
static const float PRIVATE_NS = 0.02F;            // for a byte of the rank's own memory
// On shared processors, a turn between tiles also refills the cache, and a rank with several hops to make idles for a
// share of its work behind a peer that is not running.
static const float TURNS_PER_REFILL = 2, STALLED_SHARE = 0.3F;

// For a byte that enters a domain: cores that share no cache read each other's lines at about 25 GB/s.
static const float CROSSING_NS = 0.04F;

// The wire's constants are fitted to `make bench-network`. Headers take a share of a link's rate, and its cards and
// switch add to each hop.
static const float PAYLOAD_SHARE = 0.95F, WIRE_HOP_NS = 15000;
// Only a ring gives each link one flow. Flows that take turns on a link lose some of it, and those that share it more.
static const float ALTERNATING_FLOWS = 1.05F, SHARING_FLOWS = 1.15F;
// A root's next call can use the wire while a pipeline fills and drains, so only a share of that time counts.
static const float FILLING_SHARE = 1.0F / 6;
// Times on the wire. A shorter frame is not worth its system calls, and behind a longer one acknowledgements come late.
static const float SHORTEST_FRAME_NS = 100000, LONGEST_FRAME_NS = 500000;
enum { LEAST_WIRE_FRAME_BYTES = 14 << 10, FRAMES_PER_HOP = 16 };

enum { SAMPLED_RANKS = 8, SAMPLED_GROUPS = 4, PIPELINED_FRAMES = 4, LEAST_PIPELINED_FRAME_BYTES = 32 << 10 };

static float min_float(float a, float b) { return a < b ? a : b; }
static float max_float(float a, float b) { return a > b ? a : b; }

static float hop_ns(int transport, enum protocol protocol) { return transports[transport]->costs.hop[protocol]; }

// In frames, and in shares of a tile.
struct traffic {
  struct route_traffic {
    float frames, blocks_in, blocks_out;
  } routes[TRANSPORTS][MEDIA];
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
      struct route_traffic *route =
          &traffic
               ->routes[is_local || peers->medium == MEDIUM_BCAST ? TRANSPORT_LOCAL : TRANSPORT_REMOTE][peers->medium];
      float blocks = (float)weight * (float)step->blocks / (float)tile_blocks;
      route->frames += (float)weight;
      route->blocks_in += is_out ? 0 : blocks;
      route->blocks_out += is_out ? blocks : 0;
    }
  }
}

static struct tile_cost price(const struct traffic *traffic) {
  struct tile_cost cost = {0};
  for (int protocol = 0; protocol < PROTOCOLS; protocol++)
    cost.per_byte[protocol] = traffic->blocks_private * PRIVATE_NS;
  for (int transport = TRANSPORTS - 1; transport >= 0; transport--) {
    const struct transport_costs *costs = &transports[transport]->costs;
    const struct route_traffic *routes = traffic->routes[transport];
    float answers = min_float(routes[MEDIUM_PAIR].blocks_in, routes[MEDIUM_PAIR].blocks_out);
    float byte_ns = answers * (costs->byte_answered - costs->byte_out[MEDIUM_PAIR]);
    for (int medium = 0; medium < MEDIA; medium++) {
      cost.per_tile += routes[medium].frames * costs->frame[medium];
      byte_ns +=
          routes[medium].blocks_in * costs->byte_in[medium] + routes[medium].blocks_out * costs->byte_out[medium];
    }
    for (int protocol = 0; protocol < PROTOCOLS; protocol++)
      cost.per_byte[protocol] += byte_ns * costs->protocol_scale[protocol];
  }
  return cost;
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
    struct tile_cost cost = tile_cost_of(&request, &program);
    float weight = i < first ? 1 / (float)first : 0;
    load->busiest.per_tile = max_float(load->busiest.per_tile, cost.per_tile);
    load->mean.per_tile += weight * cost.per_tile;
    for (int protocol = 0; protocol < PROTOCOLS; protocol++) {
      load->busiest.per_byte[protocol] = max_float(load->busiest.per_byte[protocol], cost.per_byte[protocol]);
      load->mean.per_byte[protocol] += weight * cost.per_byte[protocol];
    }
  }
}

// The first groups and the last stand for all. Where a domain is one rank or the whole host, schedules have nothing to
// gain by it.
static float count_most_crossing(enum schedule schedule, enum collective collective, const struct shape *shape,
                                 enum level level) {
  float most = 0;
  for (int i = 0, rank = 0; i <= SAMPLED_GROUPS && rank < shape->ranks; i++) {
    struct range group = shape_group_of(shape, level, i < SAMPLED_GROUPS ? rank : shape->ranks - 1);
    rank = group.first + group.count;
    int around = level < LEVEL_HOST ? shape_group_of(shape, level + 1, group.first).count : shape->ranks;
    if (group.count == around || (group.count == 1 && level < LEVEL_HOST)) continue;
    struct crossings crossings = crossings_count(schedule, collective, shape, group);
    most = max_float(most, max_float(crossings.in, crossings.out));
  }
  return most;
}

void cost_model_init(struct cost_model *out, const struct topology *topology) {
  const struct shape *shape = &topology->shape;
  *out = (struct cost_model){.topology = *topology, .shares_memory = shape->hosts < shape->ranks};
  if (shape->hosts > 1 && topology->link_mbits > 0) out->wire_ns = 8000 / (PAYLOAD_SHARE * (float)topology->link_mbits);
  int host_ranks = shape_largest_host(shape);  // whose frames are the shortest
  for (int transport = 0; transport < TRANSPORTS; transport++) {
    for (int i = 0; i < MEDIA * PROTOCOLS; i++)
      out->frame_bytes[transport][i / PROTOCOLS][i % PROTOCOLS] =
          transports[transport]->frame_bytes((enum medium)(i / PROTOCOLS), (enum protocol)(i % PROTOCOLS), host_ranks);
  }
  for (enum collective collective = 0; collective < COLLECTIVES; collective++) {
    for (enum schedule schedule = 0; schedule < SCHEDULES; schedule++) {
      struct workload *load = &out->workloads[collective][schedule];
      load->is_served = schedule_serves(schedule, collective, shape);
      if (!load->is_served) continue;
      count_tile_costs(schedule, collective, shape, load);
      if (shape->ranks > 1) load->path = schedule_critical_path(schedule, collective, shape);
      for (enum level level = 0; level < LEVELS; level++)
        load->crossing[level] = count_most_crossing(schedule, collective, shape, level);
    }
  }
}

static size_t wire_frame_bytes(const struct cost_model *model, enum collective collective, const struct workload *load,
                               size_t bytes) {
  float ns = LONGEST_FRAME_NS;
  if (collective == COLLECTIVE_ALL_TO_ALL) {
    ns /= 2;  // frames to all peers wait in one queue
  } else if (load->path.is_pipelined && load->path.remote_hops > 1) {
    // Each host on the way holds a frame until all of it has come.
    float frames = FRAMES_PER_HOP * load->path.remote_hops * (float)load->footprint.blocks;
    ns = min_float(ns / 2, max_float((float)bytes * model->wire_ns / frames, SHORTEST_FRAME_NS));
  } else if (load->path.is_pipelined) {
    return SIZE_MAX;
  }
  return max_size((size_t)(ns / model->wire_ns), LEAST_WIRE_FRAME_BYTES);
}

// An answer goes into the slot last read, and is slow where a shorter frame has left part of that in the other's cache.
static size_t even_chunk_bytes(size_t chunk, size_t bytes, size_t blocks) {
  if (bytes <= chunk * blocks) return chunk;
  size_t chunks = round_up(divide_up(bytes, chunk), blocks);
  return round_up(divide_up(bytes, chunks), CACHE_LINE_BYTES);
}

size_t cost_model_chunk_bytes(const struct cost_model *model, enum collective collective, enum schedule schedule,
                              enum protocol protocol, size_t bytes) {
  const struct workload *load = &model->workloads[collective][schedule];
  const struct footprint *footprint = &load->footprint;
  size_t chunk = MAX_CHUNK_BYTES;
  for (int medium = 0; medium < MEDIA; medium++) {
    bool is_remote = !model->shares_memory || (medium == MEDIUM_PAIR && footprint->pairs_are_remote);
    size_t frame = model->frame_bytes[is_remote ? TRANSPORT_REMOTE : TRANSPORT_LOCAL][medium][protocol];
    // A reader with a processor of its own works beside the writer, once it has its first frame.
    if (!is_remote && load->path.is_pipelined && model->topology.oversubscription == 1)
      frame = min_size(
          frame, max_size(round_up(divide_up(bytes, PIPELINED_FRAMES), CACHE_LINE_BYTES), LEAST_PIPELINED_FRAME_BYTES));
    if (model->wire_ns > 0 && (is_remote || medium == MEDIUM_PAIR))
      frame = min_size(frame, wire_frame_bytes(model, collective, load, bytes));
    if (footprint->widest[medium] > 0) chunk = min_size(chunk, frame / (size_t)footprint->widest[medium]);
  }
  if (chunk < 16 * (size_t)CACHE_LINE_BYTES || protocol != PROTOCOL_SIMPLE) return chunk - chunk % CHUNK_UNIT_BYTES;
  chunk -= chunk % CACHE_LINE_BYTES;
  if (model->topology.shape.hosts > 1 || footprint->widest[MEDIUM_PAIR] == 0) return chunk;
  return even_chunk_bytes(chunk, bytes, collective_has_parts(collective) ? 1 : (size_t)footprint->blocks);
}

float cost_model_estimate(const struct cost_model *model, enum collective collective, enum schedule schedule,
                          enum protocol protocol, size_t bytes) {
  const struct workload *load = &model->workloads[collective][schedule];
  size_t chunk = load->is_served ? cost_model_chunk_bytes(model, collective, schedule, protocol, bytes) : 0;
  if (chunk == 0) return -1;
  float blocks = (float)load->footprint.blocks, oversubscription = (float)model->topology.oversubscription;
  float total = (float)bytes * (collective_has_parts(collective) ? blocks : 1);
  float tiles = max_float(1, total / ((float)chunk * blocks));

  // Ranks that share a processor fill each other's idle time, so there the sum of their work counts too.
  float busiest_ns = tiles * load->busiest.per_tile + total * load->busiest.per_byte[protocol];
  float work_ns =
      max_float(busiest_ns, oversubscription * (tiles * load->mean.per_tile + total * load->mean.per_byte[protocol]));
  work_ns += total * (load->crossing[LEVEL_CACHE] + load->crossing[LEVEL_NUMA]) * CROSSING_NS;
  float turn_ns = oversubscription > 1 ? oversubscription * TURN_NS : 0,
        hops = load->path.local_hops + load->path.remote_hops;
  float wait_ns = load->path.local_hops * hop_ns(TRANSPORT_LOCAL, protocol) +
                  load->path.remote_hops * hop_ns(TRANSPORT_REMOTE, protocol) + hops * turn_ns;
  // The wire works beside the processors. Where it sets the pace, the lesser work still decides between equals.
  float wire_ns = total * load->crossing[LEVEL_HOST] * model->wire_ns;
  float flows = schedule == SCHEDULE_RING ? 1 : load->path.is_pipelined ? SHARING_FLOWS : ALTERNATING_FLOWS;
  if (model->wire_ns > 0) wait_ns += load->path.remote_hops * WIRE_HOP_NS;
  work_ns = max_float(work_ns, flows * wire_ns) + min_float(work_ns, wire_ns) / 8;
  float refill_ns = TURNS_PER_REFILL * turn_ns;
  if (load->path.is_pipelined) {
    // It pays its depth once, but must fill, and on shared processors each link's worth of tiles costs a turn.
    float frame_ns = min_float(wire_ns, max_float(wire_ns / tiles, LEAST_WIRE_FRAME_BYTES * model->wire_ns));
    wait_ns += max_float(hops - 1, 0) * busiest_ns / tiles + max_float(load->path.remote_hops - 1, 0) * frame_ns;
    if (model->wire_ns > 0 && collective_traits[collective].rooted) wait_ns *= FILLING_SHARE;
    wait_ns += (tiles - 1) * refill_ns;
  } else {
    // Once frames are large, most of a hop hides behind the copying; a turn does not.
    // Behind the wire, all of it does.
    float exposed = wire_ns > busiest_ns ? 0 : 0.2F;
    wait_ns += (tiles - 1) * (hops * refill_ns + exposed * (wait_ns - hops * turn_ns));
    if (oversubscription > 1) wait_ns += STALLED_SHARE * (1 - 1 / max_float(hops, 1)) * work_ns;
  }
  // Where no host has two ranks, the protocols are one and the same; Simple stands for it.
  float tie_break_ns = !model->shares_memory && protocol != PROTOCOL_SIMPLE ? work_ns / 1000 : 0;
  return (CALL_NS + work_ns + wait_ns + tie_break_ns) / 1000;
}

int cost_model_channels(const struct cost_model *model, enum collective collective, enum schedule schedule,
                        size_t bytes) {
  const struct workload *load = &model->workloads[collective][schedule];
  bool waits_on_network =
      load->path.remote_hops > 0 && !load->path.is_pipelined && model->topology.oversubscription == 1;
  size_t least = 4 * model->frame_bytes[TRANSPORT_REMOTE][MEDIUM_PAIR][PROTOCOL_SIMPLE];
  if (waits_on_network && model->wire_ns > 0)
    least = min_size(least, 8 * wire_frame_bytes(model, collective, load, bytes));
  return waits_on_network && bytes >= least ? 2 : 1;
}

void cost_model_describe(tuttiTunerConstants *out) {
  for (enum protocol protocol = 0; protocol < PROTOCOLS; protocol++) {
    for (int row = 0; row < TABLE_ROWS; row++) {
      out->baseLatencies[row][protocol] = CALL_NS / 1000;
      out->hwLatencies[0][row][protocol] = out->hwLatencies[1][row][protocol] =
          hop_ns(TRANSPORT_LOCAL, protocol) / 1000;
      out->hwLatencies[2][row][protocol] = hop_ns(TRANSPORT_REMOTE, protocol) / 1000;
    }
  }
  for (int generation = 0; generation < 4; generation++) {
    for (int nodes = 0; nodes < 3; nodes++) {
      const struct transport_costs *costs = &transports[nodes == 0 ? TRANSPORT_LOCAL : TRANSPORT_REMOTE]->costs;
      double simple = 1 / (costs->byte_in[MEDIUM_PAIR] + costs->byte_answered);
      double ll128 = simple / costs->protocol_scale[PROTOCOL_LL128];
      out->llMaxBws[generation][nodes] = simple / costs->protocol_scale[PROTOCOL_LL];
      out->perChMaxRingLL128Bws[generation][nodes] = out->perChMaxTreeLL128Bws[generation][nodes] = ll128;
      out->perChMaxTreeBws[generation][nodes] = out->perChMaxNVLSTreeBws[generation][nodes] = simple;
    }
  }
}
