#include "cli/tune/difference.h"

#include <math.h>

#include "cli/memory.h"
#include "cli/order.h"
#include "cli/tune/noise.h"

enum { BEFORE, AFTER, SIDES };

void selection_add(struct selection *selection, const struct measurement *one) {
  selection->items = make_room(selection->items, selection->count, sizeof(struct measurement *));
  selection->items[selection->count++] = one;
}

int measurement_compare_tests(const struct measurement *a, const struct measurement *b) {
  ORDER_BY(a->collective, b->collective);
  ORDER_BY(a->ranks, b->ranks);
  ORDER_BY(a->nodes, b->nodes);
  int order = strcmp(a->type.text, b->type.text);
  return order != 0 ? order : strcmp(a->op.text, b->op.text);
}

static int by_position(const void *left, const void *right) {
  const struct measurement *a = *(void *const *)left, *b = *(void *const *)right;
  int order = measurement_compare_tests(a, b);
  if (order != 0) return order;
  ORDER_BY(a->bytes, b->bytes);
  ORDER_BY(a->in_place, b->in_place);
  ORDER_BY(a, b);
  return 0;
}

// Fills one side's samples, and notes a measurement for each size. `times` has room for the side.
static void gather(const struct samples *samples, int side, struct selection runs, double *times,
                   const struct measurement **examples) {
  for (size_t i = 0, size = 0; i < runs.count; i++) {
    const struct measurement *one = runs.items[i];
    while (size < samples->size_count && samples->sizes[size] < one->bytes) size++;
    if (size == samples->size_count || samples->sizes[size] != one->bytes) continue;
    struct sample *sample = samples_at(samples, (size_t)side, sample_placement(one), size);
    times[i] = log(one->time_us);
    if (sample->count++ == 0) sample->times = &times[i], sample->ran = UNKNOWN_SETTING;
    examples[size * SIDES + (size_t)side] = one;
  }
}

static void add_test(struct differences *out, struct selection before, struct selection after) {
  size_t *sizes = allocate(before.count, sizeof *sizes), count = 0;
  for (size_t i = 0; i < before.count; i++) {
    size_t bytes = before.items[i]->bytes;
    if (bytes > 0 && (count == 0 || sizes[count - 1] != bytes)) sizes[count++] = bytes;
  }
  struct samples samples = {allocate(count * SIDES * PLACEMENTS, sizeof *samples.items), SIDES, count, sizes};
  double *times = allocate(before.count + after.count, sizeof *times);
  const struct measurement **examples = allocate(count * SIDES, sizeof(struct measurement *));
  gather(&samples, BEFORE, before, times, examples);
  gather(&samples, AFTER, after, times + before.count, examples);
  double correlation = noise_estimate(&samples);
  for (size_t size = 0; size < count; size++) {
    struct comparison comparison = noise_compare(&samples, AFTER, BEFORE, size, correlation);
    if (isnan(comparison.gain)) continue;
    out->correlation = fmax(out->correlation, correlation);
    out->items = make_room(out->items, out->count, sizeof *out->items);
    out->items[out->count++] = (struct difference){examples[size * SIDES + BEFORE],
                                                   examples[size * SIDES + AFTER],
                                                   noise_time_us(&samples, BEFORE, size),
                                                   -comparison.gain,
                                                   comparison.error,
                                                   comparison.is_repeated};
  }
  free(examples);
  free(times);
  free(samples.items);
  free(sizes);
}

// Moves the leading measurements of that test out of `rest`.
static struct selection take_test(struct selection *rest, const struct measurement *test) {
  struct selection taken = {rest->items, 0};
  while (taken.count < rest->count && measurement_compare_tests(rest->items[taken.count], test) == 0) taken.count++;
  *rest = (struct selection){rest->items + taken.count, rest->count - taken.count};
  return taken;
}

void differences_add(struct differences *out, struct selection before, struct selection after) {
  if (before.count == 0 || after.count == 0) return;
  qsort(before.items, before.count, sizeof(struct measurement *), by_position);
  qsort(after.items, after.count, sizeof(struct measurement *), by_position);
  while (before.count > 0 && after.count > 0) {
    const struct measurement *test =
        measurement_compare_tests(*before.items, *after.items) < 0 ? *before.items : *after.items;
    struct selection old = take_test(&before, test), new = take_test(&after, test);
    if (old.count > 0 && new.count > 0) add_test(out, old, new);
  }
}
