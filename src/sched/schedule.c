#include "sched/schedule.h"

#include "sched/builder.h"

#define FOR(collective) (1U << COLLECTIVE_##collective)
#define ROOTED (FOR(BROADCAST) | FOR(REDUCE))
#define SYMMETRIC (FOR(ALL_REDUCE) | FOR(ALL_GATHER) | FOR(REDUCE_SCATTER))
#define UNTUNED (FOR(SEND) | FOR(RECV) | FOR(ALL_TO_ALL) | FOR(GATHER) | FOR(SCATTER))

#define ALL (~0U)

enum trait {
  ONE_HOST = 1,       // it serves only ranks that all share memory
  SEVERAL_HOSTS = 2,  // or only ranks that do not
  IN_RANK_ORDER = 4,  // see schedule_reduces_in_rank_order
  BY_HOST = 8,        // see schedule_is_by_host
  PIPELINED = 16,     // see struct critical_path. A collective with a root always is
  NESTED = 32,        // it serves only ranks that form equal groups
};

// On a host of more ranks, AlltoAll uses broadcast FIFOs.
enum { MOST_RANKS_FOR_ALL_PAIRS = 8 };

// Hops of a tile's critical path in all, and how many of them cross between hosts if there are several.
struct hops {
  int all, remote;
};
typedef struct hops count_hops_fn(const struct request *request, int passes);

static struct hops count_tree(const struct request *request, int passes) {
  const struct shape *shape = &request->shape;
  return (struct hops){passes * (floor_log2(shape->ranks - 1) + 1), passes * (ceil_log2(shape->hosts) + 1)};
}

static struct hops count_ring(const struct request *request, int passes) {
  return (struct hops){passes * (request->shape.ranks - 1), passes * request->shape.hosts};
}

static int doubling_hops(int size) { return floor_log2(size) + ((size & (size - 1)) != 0 ? 2 : 0); }

static struct hops count_hier(const struct request *request, int remote) {
  int within_hosts = collective_traits[request->collective].rooted ? 1 : 2;
  return (struct hops){remote + (request->shape.ranks > request->shape.hosts ? within_hosts : 0), remote};
}

static struct hops count_rails(const struct request *request, int passes) {
  return count_hier(request, passes * ceil_log2(request->shape.hosts));
}

static struct hops count_leaders(const struct request *request, int passes) {
  int hosts = request->shape.hosts;
  bool is_rooted = collective_traits[request->collective].rooted;
  return count_hier(request, passes == 2 ? doubling_hops(hosts) : is_rooted ? floor_log2(hosts) : ceil_log2(hosts));
}

static struct hops count_nested(const struct request *request, int passes) {
  int sizes[LEVELS + 1], rounds = 0;
  for (int i = shape_nest_teams(&request->shape, sizes) - 1; i >= 0; i--) rounds += ceil_log2(sizes[i]);
  return (struct hops){passes * rounds, passes * ceil_log2(request->shape.hosts)};
}

static const struct schedule_row {
  const char *name;
  generator_fn *generate;
  enum algorithm algorithm;  // the row of the cost table in which it competes
  unsigned collectives;      // that it serves
  unsigned traits;
  unsigned zcopy, zcopy_in_place;  // those for which schedule_allows_zcopy. 0 is always safe
  count_hops_fn *count_hops;       // NULL if rank 0's own program has the critical path
} catalogue[SCHEDULES] = {
    [SCHEDULE_TREE] = {"tree", generate_tree, ALGORITHM_TREE, ROOTED | FOR(ALL_REDUCE), BY_HOST | PIPELINED, ALL, ALL,
                       count_tree},
    [SCHEDULE_RING] = {"ring", generate_ring, ALGORITHM_RING, ROOTED | SYMMETRIC, BY_HOST, ALL, ALL, count_ring},
    [SCHEDULE_ONE_SHOT] = {"one-shot", generate_one_shot, ALGORITHM_DIRECT, ROOTED | FOR(ALL_REDUCE),
                           ONE_HOST | IN_RANK_ORDER, ALL, ROOTED, NULL},
    [SCHEDULE_TWO_SHOT] = {"two-shot", generate_two_shot, ALGORITHM_DIRECT, SYMMETRIC, ONE_HOST | IN_RANK_ORDER, ALL,
                           ALL, NULL},
    [SCHEDULE_DOUBLING] = {"doubling", generate_doubling, ALGORITHM_HALVING, FOR(ALL_REDUCE), BY_HOST, 0, 0, NULL},
    [SCHEDULE_HALVING] = {"halving", generate_halving, ALGORITHM_HALVING, SYMMETRIC, BY_HOST, ~FOR(ALL_REDUCE),
                          ~FOR(ALL_REDUCE), NULL},
    [SCHEDULE_LEADERS] = {"leaders", generate_leaders, ALGORITHM_HIER, ROOTED | SYMMETRIC, SEVERAL_HOSTS | BY_HOST, 0,
                          0, count_leaders},
    [SCHEDULE_RAILS] = {"rails", generate_rails, ALGORITHM_HIER, FOR(ALL_REDUCE), SEVERAL_HOSTS | BY_HOST, 0, 0,
                        count_rails},
    [SCHEDULE_CHAIN] = {"chain", generate_chain, ALGORITHM_RING, FOR(ALL_REDUCE) | FOR(REDUCE_SCATTER) | FOR(REDUCE),
                        IN_RANK_ORDER | PIPELINED, 0, 0, count_ring},
    [SCHEDULE_EXCHANGE] = {"exchange", generate_exchange, ALGORITHM_P2P, UNTUNED, 0, ALL, ~FOR(ALL_TO_ALL), NULL},
    [SCHEDULE_COPY] = {"copy", generate_copy, ALGORITHM_COPY, (ROOTED | SYMMETRIC | UNTUNED) & ~FOR(SEND) & ~FOR(RECV),
                       IN_RANK_ORDER, 0, 0, NULL},
    [SCHEDULE_NESTED] = {"nested", generate_nested, ALGORITHM_HIER, SYMMETRIC, NESTED | BY_HOST, ~FOR(ALL_REDUCE),
                         ~FOR(ALL_REDUCE), count_nested},
    [SCHEDULE_SHARED_EXCHANGE] = {"shared-exchange", generate_shared_exchange, ALGORITHM_P2P, FOR(ALL_TO_ALL), BY_HOST,
                                  0, 0, NULL},
};

const char *schedule_name(enum schedule schedule) { return catalogue[schedule].name; }

enum algorithm schedule_algorithm(enum schedule schedule) { return catalogue[schedule].algorithm; }

bool schedule_serves(enum schedule schedule, enum collective collective, const struct shape *shape) {
  if (catalogue[schedule].traits & (shape->hosts > 1 ? ONE_HOST : SEVERAL_HOSTS)) return false;
  if (!(catalogue[schedule].collectives >> collective & 1) || (schedule == SCHEDULE_COPY) != (shape->ranks == 1))
    return false;
  if (collective == COLLECTIVE_ALL_TO_ALL)
    return (schedule == SCHEDULE_SHARED_EXCHANGE) == (shape_largest_host(shape) > MOST_RANKS_FOR_ALL_PAIRS);
  int sizes[LEVELS + 1];
  return !(catalogue[schedule].traits & NESTED) || shape_nest_teams(shape, sizes) > 1;
}

bool schedule_is_by_host(enum schedule schedule) { return catalogue[schedule].traits & BY_HOST; }

bool schedule_reduces_in_rank_order(enum schedule schedule) { return catalogue[schedule].traits & IN_RANK_ORDER; }

bool schedule_allows_zcopy(enum schedule schedule, enum collective collective, bool is_in_place) {
  return (is_in_place ? catalogue[schedule].zcopy_in_place : catalogue[schedule].zcopy) >> collective & 1;
}

// Where all ranks run alike, a hop is a receive that follows a send, or a send at the end.
static struct hops count_from_program(enum schedule schedule, const struct request *request) {
  struct program program;
  schedule_generate(schedule, request, &program);
  int hops = 0;
  bool has_sent = true;
  for (const struct step *step = program.steps; step < program.steps + program.step_count; step++) {
    if (step->from.count > 0) hops += has_sent + (step->to.count > 0 ? step->rounds - 1 : 0);
    has_sent = step->to.count > 0 || (has_sent && step->from.count == 0);
  }
  return (struct hops){hops + has_sent, MAX_RANKS};
}

struct critical_path schedule_critical_path(enum schedule schedule, enum collective collective,
                                            const struct shape *shape) {
  struct request request = {collective, *shape, 0, 0};
  count_hops_fn *count = catalogue[schedule].count_hops;
  struct hops hops = count != NULL ? count(&request, collective == COLLECTIVE_ALL_REDUCE ? 2 : 1)
                                   : count_from_program(schedule, &request);
  int remote = shape->hosts > 1 ? min_int(hops.remote, hops.all) : 0;
  bool is_one_way = collective_traits[collective].rooted || collective_is_p2p(collective);
  return (struct critical_path){(float)(hops.all - remote), (float)remote,
                                is_one_way || (catalogue[schedule].traits & PIPELINED)};
}

void schedule_generate(enum schedule schedule, const struct request *request, struct program *out) {
  out->stage_count = out->step_count = 0;
  catalogue[schedule].generate(request, out);
}
