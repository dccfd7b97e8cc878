// TREE: two binary trees hang below the root, and each carries half of the data. The leaves of one are the inner nodes
// of the other, which evens out the load. AllReduce goes up to rank 0 and comes back down.
#include "sched/builder.h"

struct family {
  struct peers parent, children;
};

// The nodes 1 to `nodes` are numbered in order, so a node's lowest set bit gives its height. 0 is the root above them.
static int parent_of(int node, int nodes) {
  int bit = node & -node;
  if (bit == node && 2 * bit > nodes) return 0;
  int above = (node ^ bit) | 2 * bit;
  return above <= nodes ? above : node ^ bit;
}

// 0 if there is none.
static int child_of(int node, int nodes, bool right) {
  if (node == 0) return right ? 1 << floor_log2(nodes) : 0;
  int reach = (node & -node) / 2;
  while (right && node + reach > nodes) reach /= 2;
  return reach == 0 ? 0 : right ? node + reach : node - reach;
}

// The second tree mirrors the first, or shifts it where mirroring would map leaves to leaves.
static int relabel(int tree, int node, int nodes, int direction) {
  if (tree == 0 || node == 0) return node;
  return nodes % 2 == 0 ? nodes + 1 - node : wrap(node - 1 + direction, nodes) + 1;
}

static struct family family_in(int tree, const struct request *request) {
  int ranks = request->shape.ranks, nodes = ranks - 1;
  int node = relabel(tree, wrap(request->rank - request->root, ranks), nodes, -1);
  int relatives[3] = {node == 0 ? 0 : parent_of(node, nodes), child_of(node, nodes, false),
                      child_of(node, nodes, true)};
  bool has_left = relatives[1] != 0, has_right = relatives[2] != 0;
  for (int i = 0; i < 3; i++) relatives[i] = wrap(relabel(tree, relatives[i], nodes, 1) + request->root, ranks);

  struct family family = {.parent = node == 0 ? NOBODY : peer(relatives[0])};
  if (has_left && has_right) {
    family.children = both(relatives[1], relatives[2]);
  } else if (has_left || has_right) {
    family.children = peer(relatives[has_left ? 1 : 2]);
  }
  return family;
}

void generate_tree(const struct request *request, struct program *program) {
  bool is_root = request->rank == request->root;
  bool goes_up = request->collective != COLLECTIVE_BROADCAST, goes_down = request->collective != COLLECTIVE_REDUCE;
  program->footprint = (struct footprint){.blocks = 2, .widest[MEDIUM_PAIR] = 1};
  for (int tree = 0; tree < 2; tree++) {
    struct family family = family_in(tree, request);
    int stage = begin_stage(program, tree, NO_STAGE);
    if (is_root) {
      emit(program, (struct step){.from = goes_up ? family.children : NOBODY,
                                  .src = BUFFER_INPUT,
                                  .dst = BUFFER_OUTPUT,
                                  .to = goes_down ? family.children : NOBODY,
                                  .block = tree,
                                  .finishes = goes_up});
      continue;
    }
    if (goes_up) {
      emit(program, (struct step){.from = family.children, .src = BUFFER_INPUT, .to = family.parent, .block = tree});
    }
    if (goes_up && goes_down) begin_stage(program, tree, stage);
    if (goes_down) {
      emit(program, (struct step){.from = family.parent, .dst = BUFFER_OUTPUT, .to = family.children, .block = tree});
    }
  }
}
