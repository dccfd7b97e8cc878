#include "sched/program.h"

int shape_host_of(const struct shape *shape, int rank) {
  int low = 0, high = shape->hosts;
  while (high - low > 1) {
    int middle = (low + high) / 2;
    if (shape->starts[middle] <= rank) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

int shape_smallest_host(const struct shape *shape) {
  int size = shape->ranks;
  for (int host = 0; host < shape->hosts; host++) size = min_int(size, shape_host_size(shape, host));
  return size;
}

int shape_largest_host(const struct shape *shape) {
  int size = 1;
  for (int host = 0; host < shape->hosts; host++) size = max_int(size, shape_host_size(shape, host));
  return size;
}

static bool share_domain(const struct shape *shape, enum level level, int a, int b) {
  for (; level < LEVEL_HOST; level++) {
    if (shape->domains[a].ids[level] != shape->domains[b].ids[level]) return false;
  }
  return true;
}

struct range shape_group_of(const struct shape *shape, enum level level, int rank) {
  int host = shape_host_of(shape, rank), first = rank, end = rank + 1;
  if (level == LEVEL_HOST || shape->domains == NULL)
    return (struct range){shape->starts[host], shape_host_size(shape, host)};
  while (first > shape->starts[host] && share_domain(shape, level, rank, first - 1)) first--;
  while (end < shape->starts[host + 1] && share_domain(shape, level, rank, end)) end++;
  return (struct range){first, end - first};
}

int shape_nest_teams(const struct shape *shape, int sizes[LEVELS + 1]) {
  int teams = 0, inner = 1;
  for (enum level level = 0; level <= LEVELS; level++) {
    int size = level < LEVELS ? shape_group_of(shape, level, 0).count : shape->ranks, rank = size;
    while (rank < shape->ranks && shape_group_of(shape, level, rank).count == size) rank += size;
    sizes[level] = 0;
    if (rank < shape->ranks || size == inner) continue;
    sizes[teams++] = size / inner;
    inner = size;
  }
  return teams;
}
