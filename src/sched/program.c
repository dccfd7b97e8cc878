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
