#include "cli/tune/grid.h"

#include <math.h>

#include "base/arithmetic.h"
#include "cli/command.h"
#include "cli/memory.h"
#include "cli/order.h"
#include "cli/tune/context.h"

struct entry {
  const struct measurement *of;
  struct setting setting;  // as a rule would ask for it
};

enum flaw { USABLE, EMPTY, WRONG, ALONE, NO_COLLECTIVE, UNTUNED, NO_CLUSTER, NO_ALGORITHM, FLAWS };

static const char *const flaw_causes[FLAWS] = {
    [WRONG] = "their runs gave wrong results",
    [ALONE] = "their runs had one rank, so nothing was communicated",
    [NO_COLLECTIVE] = "their collective is not known; add --collective",
    [UNTUNED] = "tuners are not asked about their collective",
    [NO_CLUSTER] = "their rank or node count is not known; add --ranks and --nodes",
    [NO_ALGORITHM] = "no rule can name their algorithm",
};

static enum flaw find_flaw(const struct measurement *one) {
  if (one->is_alone || one->ranks == 1) return ALONE;
  if (one->check == CHECK_WRONG) return WRONG;
  if (one->collective == UNKNOWN) return NO_COLLECTIVE;
  if (one->collective >= TUTTI_COLLECTIVES) return UNTUNED;
  if (one->ranks == UNKNOWN || one->nodes == UNKNOWN || one->nodes > one->ranks) return NO_CLUSTER;
  if (one->setting.algorithm == UNKNOWN && !setting_is_unknown(one->setting)) return NO_ALGORITHM;
  return one->bytes == 0 ? EMPTY : USABLE;
}

// A rule's channels are an upper bound, so a run counts for the bound that it was given, whatever it then used.
static struct setting as_asked(const struct measurement *one) {
  struct setting setting = one->setting;
  if (setting_is_unknown(setting)) return setting;
  if (one->asked_channels != UNKNOWN) setting.channels = one->asked_channels;
  return (struct setting){setting.algorithm, max_int(setting.protocol, TUTTI_ANY),
                          max_int(setting.channels, TUTTI_ANY)};
}

static int compare_clusters(const struct measurement *a, const struct measurement *b) {
  ORDER_BY(a->collective, b->collective);
  ORDER_BY(a->nodes, b->nodes);
  ORDER_BY(a->ranks, b->ranks);
  ORDER_BY(b->pipe_ops, a->pipe_ops);  // the first rule that matches wins, so the general ones go last
  ORDER_BY(b->reg_buff, a->reg_buff);
  return 0;
}

static int compare_types(const struct measurement *a, const struct measurement *b) {
  int order = strcmp(a->type.text, b->type.text);
  return order != 0 ? order : strcmp(a->op.text, b->op.text);
}

static int by_grid_position(const void *first, const void *second) {
  const struct entry *a = first, *b = second;
  int order = compare_clusters(a->of, b->of);
  if (order == 0) order = context_compare(a->of, b->of);
  if (order == 0) order = compare_types(a->of, b->of);
  if (order == 0) order = setting_compare(a->setting, b->setting);
  if (order != 0) return order;
  ORDER_BY(a->of->in_place, b->of->in_place);
  ORDER_BY(a->of->bytes, b->of->bytes);
  ORDER_BY(a->of, b->of);
  return 0;
}

static int by_setting(const void *a, const void *b) {
  return setting_compare(*(const struct setting *)a, *(const struct setting *)b);
}

static int by_size(const void *a, const void *b) {
  ORDER_BY(*(const size_t *)a, *(const size_t *)b);
  return 0;
}

static size_t sort_uniquely(void *items, size_t count, size_t bytes, int (*compare)(const void *, const void *)) {
  char *base = items;
  size_t kept = 0;
  qsort(items, count, bytes, compare);
  for (size_t i = 0; i < count; i++) {
    if (kept == 0 || compare(base + (kept - 1) * bytes, base + i * bytes) != 0)
      memmove(base + kept++ * bytes, base + i * bytes, bytes);
  }
  return kept;
}

// Leaves only the entries that the grid will use. An algorithm and protocol that gave wrong results in one run are
// not trusted in the others.
static size_t sift(const struct grid *grid, struct entry *entries, size_t count) {
  bool is_banned[TUTTI_ALGOS + 1][TUTTI_PROTOS + 1] = {{false}}, has_default = false;
  size_t kept = 0, unlabelled = 0;
  for (const struct entry *entry = entries; entry < entries + count; entry++) {
    struct setting setting = entry->setting;
    has_default |= setting_is_default(setting);
    if (entry->of->check != CHECK_WRONG || setting.algorithm == UNKNOWN || setting_is_default(setting)) continue;
    bool *banned = &is_banned[setting.algorithm + 1][setting.protocol + 1];
    setting.channels = TUTTI_ANY;
    if (!*banned)
      command_warn("%s: %s gave wrong results, so no rule will use it", grid_title(grid).text,
                   setting_describe(setting).text);
    *banned = true;
  }
  for (size_t i = 0; i < count; i++) {
    struct entry entry = entries[i];
    if (find_flaw(entry.of) != USABLE) continue;
    unlabelled += setting_is_unknown(entry.setting);
    if (setting_is_unknown(entry.setting) && !has_default) entry.setting = DEFAULT_SETTING;
    if (setting_is_default(entry.setting) ||
        (!setting_is_unknown(entry.setting) && !is_banned[entry.setting.algorithm + 1][entry.setting.protocol + 1]))
      entries[kept++] = entry;
  }
  if (unlabelled > 0) {
    command_warn("%s: %zu measurements of no known setting are %s", grid_title(grid).text, unlabelled,
                 has_default ? "left out" : "taken as the default's");
  }
  qsort(entries, kept, sizeof *entries, by_grid_position);
  return kept;
}

// Where runs were set aside for their context, that is the reason for what is missing, and has been said.
static bool find_axes(struct grid *grid, const struct entry *entries, size_t count, bool is_only_context) {
  grid->sizes = allocate(count, sizeof *grid->sizes);
  grid->settings = allocate(count, sizeof *grid->settings);
  for (const struct entry *entry = entries; entry < entries + count; entry++) {
    if (setting_is_default(entry->setting))
      grid->sizes[grid->size_count++] = entry->of->bytes;
    else
      grid->settings[grid->setting_count++] = entry->setting;
  }
  grid->size_count = sort_uniquely(grid->sizes, grid->size_count, sizeof *grid->sizes, by_size);
  grid->setting_count = sort_uniquely(grid->settings, grid->setting_count, sizeof *grid->settings, by_setting);
  if (count == 0 || (!is_only_context && (grid->size_count == 0 || grid->setting_count == 0))) return false;
  if (grid->size_count == 0) {
    command_warn("%s: there is no run of the default to compare with; add one, with \"default\" in its name",
                 grid_title(grid).text);
  } else if (grid->setting_count == 0) {
    command_warn("%s: there is only the default; tutti sweep measures the other settings", grid_title(grid).text);
  } else if (grid->size_count > MAX_GRID_SIZES || grid->setting_count > MAX_GRID_SETTINGS) {
    command_warn("%s: there are more than %d sizes or %d settings", grid_title(grid).text, MAX_GRID_SIZES,
                 MAX_GRID_SETTINGS);
  } else {
    return true;
  }
  return false;
}

// The default comes after the grid's settings.
static void gather_samples(const struct grid *grid, const struct entry *entries, size_t count, double *times,
                           const struct samples *samples) {
  for (size_t i = 0; i < count; i++) {
    const struct measurement *one = entries[i].of;
    const size_t *size = bsearch(&one->bytes, grid->sizes, grid->size_count, sizeof *size, by_size);
    const struct setting *setting =
        bsearch(&entries[i].setting, grid->settings, grid->setting_count, sizeof *setting, by_setting);
    if (size == NULL) continue;
    struct sample *sample =
        samples_at(samples, setting != NULL ? (size_t)(setting - grid->settings) : grid->setting_count,
                   sample_placement(one), (size_t)(size - grid->sizes));
    times[i] = log(one->time_us);
    if (sample->count++ == 0) sample->times = &times[i], sample->ran = one->ran;
    if (!setting_equals(sample->ran, one->ran)) sample->ran = UNKNOWN_SETTING;
  }
}

// Returns how many comparisons it could make.
static size_t add_type(struct grid *grid, const struct entry *entries, size_t count) {
  struct samples samples = {NULL, grid->setting_count + 1, grid->size_count, grid->sizes};
  samples.items = allocate(samples.setting_count * PLACEMENTS * samples.size_count, sizeof *samples.items);
  double *times = allocate(count, sizeof *times);
  gather_samples(grid, entries, count, times, &samples);
  double correlation = noise_estimate(&samples);
  size_t compared = 0;
  for (size_t size = 0; size < grid->size_count; size++) {
    if (grid->default_us[size] == 0) grid->default_us[size] = noise_time_us(&samples, grid->setting_count, size);
    for (size_t setting = 0; setting < grid->setting_count; setting++) {
      struct comparison own = noise_compare(&samples, setting, grid->setting_count, size, correlation),
                        *worst = grid_comparison(grid, setting, size);
      if (isnan(own.gain)) continue;
      if (!(worst->gain < own.gain)) *worst = own;
      grid->has_repeats |= own.is_repeated;
      compared++;
    }
  }
  if (compared > 0) grid->correlation = fmax(grid->correlation, correlation);
  free(times);
  free(samples.items);
  return compared;
}

struct span {
  struct entry *entries;
  size_t count;
  bool has_default, has_unknown, has_forced;
};

static struct span context_at(struct entry *first, const struct entry *end) {
  struct span span = {first, .count = 0};
  for (; first + span.count < end && context_equals(first[span.count].of, first->of); span.count++) {
    struct setting setting = first[span.count].setting;
    span.has_default |= setting_is_default(setting);
    span.has_unknown |= setting_is_unknown(setting);
    span.has_forced |= !setting_is_default(setting) && !setting_is_unknown(setting);
  }
  return span;
}

static int usefulness(struct span span) {
  int baseline = span.has_default ? 2 : span.has_unknown;
  return baseline > 0 && span.has_forced ? 2 + baseline : baseline;
}

// A rule file has no condition on a release or a variable, so one context must serve for a cluster: the first that has
// both the default and a setting.
static struct span choose_context(const struct grid *grid, struct entry *entries, size_t count) {
  struct span chosen = context_at(entries, entries + count), other;
  for (size_t at = 0; at < count; at += other.count) {
    other = context_at(entries + at, entries + count);
    if (usefulness(other) > usefulness(chosen)) chosen = other;
  }
  for (size_t at = 0; at < count; at += other.count) {
    other = context_at(entries + at, entries + count);
    // Unforced runs that differ only in variables are compared for the advice on those.
    if (other.entries == chosen.entries ||
        (!other.has_forced && other.entries->of->release == chosen.entries->of->release))
      continue;
    char *change = context_describe_change(chosen.entries->of, other.entries->of);
    struct setting example = other.entries[other.count - 1].setting;
    command_warn("%s: %zu measurements%s%s are left out, since unlike the others they have %s; "
                 "measure them again, or allow that with --ignore",
                 grid_title(grid).text, other.count, setting_is_unknown(example) ? "" : " of ",
                 setting_is_unknown(example) ? "" : setting_describe(example).text, change);
    free(change);
  }
  return chosen;
}

static bool fill(struct grid *grid, struct entry *entries, size_t count) {
  struct span context = choose_context(grid, entries, count);
  bool is_only_context = context.count == count;
  entries = context.entries;
  count = sift(grid, entries, context.count);
  if (!find_axes(grid, entries, count, is_only_context)) return false;
  grid->default_us = allocate(grid->size_count, sizeof *grid->default_us);
  grid->comparisons = allocate(grid->setting_count * grid->size_count, sizeof *grid->comparisons);
  for (size_t i = 0; i < grid->setting_count * grid->size_count; i++) grid->comparisons[i].gain = NAN;
  int types = 0;
  for (size_t first = 0, end = 0; first < count; first = end) {
    while (end < count && compare_types(entries[first].of, entries[end].of) == 0) end++;
    if (add_type(grid, entries + first, end - first) > 0) {
      types++;
    } else {
      command_warn("%s: %zu measurements of type '%s' and operator '%s' are left out: the default and a setting never "
                   "share a size and a placement there",
                   grid_title(grid).text, end - first, entries[first].of->type.text, entries[first].of->op.text);
    }
  }
  grid->has_several_types = types > 1;
  return types > 0;
}

static void grid_destroy(struct grid *grid) {
  free(grid->sizes);
  free(grid->default_us);
  free(grid->settings);
  free(grid->comparisons);
}

struct grids grids_create(const struct measurements *measurements) {
  struct entry *entries = allocate(measurements->count, sizeof *entries);
  size_t count = 0, flawed[FLAWS] = {0};
  for (size_t i = 0; i < measurements->count; i++) {
    const struct measurement *one = &measurements->items[i];
    enum flaw flaw = find_flaw(one);
    flawed[flaw]++;
    if (flaw == USABLE || (flaw == WRONG && one->collective != UNKNOWN && one->ranks > 0 && one->nodes > 0))
      entries[count++] = (struct entry){one, as_asked(one)};
  }
  for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
    if (flawed[flaw] > 0 && flaw_causes[flaw] != NULL)
      command_warn("%zu measurements are left out: %s", flawed[flaw], flaw_causes[flaw]);
  }
  qsort(entries, count, sizeof *entries, by_grid_position);
  struct grids grids = {0};
  for (size_t first = 0, end = 0; first < count; first = end) {
    const struct measurement *one = entries[first].of;
    while (end < count && compare_clusters(one, entries[end].of) == 0) end++;
    struct grid grid = {one->collective, one->ranks, one->nodes, one->pipe_ops, one->reg_buff, .size_count = 0};
    if (fill(&grid, entries + first, end - first)) {
      grids.items = make_room(grids.items, grids.count, sizeof grid);
      grids.items[grids.count++] = grid;
    } else {
      grid_destroy(&grid);
    }
  }
  free(entries);
  return grids;
}

void grids_destroy(struct grids *grids) {
  for (size_t i = 0; i < grids->count; i++) grid_destroy(&grids->items[i]);
  free(grids->items);
  *grids = (struct grids){0};
}

struct grid_title grid_title(const struct grid *grid) {
  struct grid_title title;
  char pipe_ops[32] = "";
  if (grid->pipe_ops != UNKNOWN) snprintf(pipe_ops, sizeof pipe_ops, ", numPipeOps %d", grid->pipe_ops);
  snprintf(title.text, sizeof title.text, "%s, %d ranks on %d node%s%s%s", collective_word(grid->collective),
           grid->ranks, grid->nodes, grid->nodes > 1 ? "s" : "", pipe_ops,
           grid->reg_buff == UNKNOWN ? ""
           : grid->reg_buff          ? ", registered"
                                     : ", not registered");
  return title;
}
