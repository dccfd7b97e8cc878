// The changes between two sets of benchmark runs.
#include <math.h>

#include "cli/compare/changes.h"
#include "cli/memory.h"
#include "cli/names.h"
#include "cli/tune/context.h"
#include "cli/tune/difference.h"

// Runs that may be pooled: those of one test, setting and context.
struct pools {
  struct selection *items;  // owned; they point into `all`
  size_t count;
  struct selection all;
};

// A run that does not tell its setting most likely had none forced.
static struct setting setting_of(const struct measurement *one) {
  struct setting setting = setting_is_unknown(one->asked) ? one->setting : one->asked;
  if (setting_is_default(one->setting) || one->is_unlabelled) return DEFAULT_SETTING;
  if (one->asked_channels != UNKNOWN) setting.channels = one->asked_channels;
  return setting;
}

static int compare_pools(const struct measurement *a, const struct measurement *b) {
  int order = measurement_compare_tests(a, b);
  if (order == 0) order = setting_compare(setting_of(a), setting_of(b));
  return order != 0 ? order : context_compare(a, b);
}

static int by_pool(const void *a, const void *b) { return compare_pools(*(void *const *)a, *(void *const *)b); }

static struct pools find_pools(const struct measurements *measurements) {
  struct pools pools = {0};
  for (size_t i = 0; i < measurements->count; i++) selection_add(&pools.all, &measurements->items[i]);
  if (pools.all.count == 0) return pools;
  const struct measurement **all = pools.all.items;
  qsort(all, pools.all.count, sizeof(struct measurement *), by_pool);
  for (size_t first = 0, end = 0; first < pools.all.count; first = end) {
    while (end < pools.all.count && compare_pools(all[first], all[end]) == 0) end++;
    pools.items = make_room(pools.items, pools.count, sizeof *pools.items);
    pools.items[pools.count++] = (struct selection){all + first, end - first};
  }
  return pools;
}

enum likeness { SAME_TEST, SAME_SETTING, SAME_VARIABLES, SAME_RELEASE, LIKENESSES };

static bool are_alike(const struct measurement *a, const struct measurement *b, enum likeness likeness) {
  return measurement_compare_tests(a, b) == 0 &&
         (likeness < SAME_SETTING || setting_equals(setting_of(a), setting_of(b))) &&
         (likeness < SAME_VARIABLES || a->variables == b->variables) &&
         (likeness < SAME_RELEASE || a->release == b->release);
}

static size_t count_alike(const struct pools *pools, const struct measurement *one, enum likeness likeness,
                          size_t *last) {
  size_t count = 0;
  for (size_t i = 0; i < pools->count; i++) {
    if (are_alike(*pools->items[i].items, one, likeness)) count++, *last = i;
  }
  return count;
}

// Two pools are partners if nothing else on either side is as like them. NULL if there is none.
static const struct selection *find_partner(const struct pools *own, const struct pools *other,
                                            const struct measurement *one) {
  for (enum likeness likeness = 0; likeness < LIKENESSES; likeness++) {
    size_t place = 0, own_count = count_alike(own, one, likeness, &place);
    if (count_alike(other, one, likeness, &place) == 1 && own_count == 1) return &other->items[place];
  }
  return NULL;
}

// Siblings are other pools of the test, and twins are those of the setting too.
static const char *title_of(const struct measurement *one, bool has_siblings, bool has_twins) {
  char detail[300];
  bool shows_variables = has_twins && one->variables != NULL, shows_release = has_twins && one->release != NULL;
  snprintf(detail, sizeof detail, "%s%s%s%s%s%s%.30s%s%.150s", one->type.text,
           *one->type.text && *one->op.text ? " " : "", one->op.text, has_siblings && *one->type.text ? ", " : "",
           has_siblings ? setting_describe(setting_of(one)).text : "", shows_release ? ", " : "",
           shows_release ? one->release : "", shows_variables ? ", " : "", shows_variables ? one->variables : "");
  return test_title(collective_word(one->collective), one->ranks, one->nodes, detail);
}

static const char *choice_of(const struct measurement *one) {
  return one->ran.algorithm >= 0 ? text_intern(setting_describe(one->ran).text) : NULL;
}

static bool is_wrong(struct selection runs) {
  for (size_t i = 0; i < runs.count; i++) {
    if (runs.items[i]->check == CHECK_WRONG) return true;
  }
  return false;
}

// The selection is sorted by size.
static size_t count_sizes(struct selection runs) {
  size_t count = 0;
  for (size_t i = 0; i < runs.count; i++)
    count += runs.items[i]->bytes > 0 && (i == 0 || runs.items[i]->bytes != runs.items[i - 1]->bytes);
  return count;
}

static void compare_partners(struct changes *changes, struct selection before, struct selection after,
                             const char *title) {
  const struct measurement *old = *before.items, *new = *after.items;
  changes_note_setups(changes, (const char *[]){old->release, new->release},
                      (const char *[]){old->variables, new->variables});
  if (!setting_equals(setting_of(old), setting_of(new))) {
    changes_note(&changes->others, "The algorithm and protocol went from %s to %s.",
                 setting_describe(setting_of(old)).text, setting_describe(setting_of(new)).text);
  }
  if (old->hosts != new->hosts && old->hosts != NULL &&new->hosts != NULL)
    changes_note(&changes->others, "The hosts went from %s to %s.", old->hosts, new->hosts);
  if (is_wrong(after) && !is_wrong(before))
    changes_note(&changes->failures, "Afterwards %s gave wrong results.", title);
  struct differences differences = {0};
  differences_add(&differences, before, after);
  for (size_t i = 0; i < differences.count; i++) {
    const struct difference *one = &differences.items[i];
    changes_add(changes,
                (struct change){title, (double)one->before->bytes, one->before_us, one->before_us * exp(one->change),
                                one->error, choice_of(one->before), choice_of(one->after)});
  }
  size_t lost = count_sizes(before) - differences.count, gained = count_sizes(after) - differences.count;
  if (lost + gained > 0)
    changes_note(&changes->others, "Of %s, %zu sizes were measured only before, and %zu only afterwards.", title, lost,
                 gained);
  free(differences.items);
}

void changes_from_results(struct changes *changes, struct measurements sides[2]) {
  struct pools pools[2];
  for (int side = 0; side < 2; side++) {
    contexts_settle(&sides[side], NULL);
    pools[side] = find_pools(&sides[side]);
  }
  for (int side = 0; side < 2; side++) {
    for (size_t i = 0, place; i < pools[side].count; i++) {
      const struct measurement *one = *pools[side].items[i].items;
      const struct selection *partner = find_partner(&pools[side], &pools[1 - side], one);
      const char *title = title_of(one, count_alike(&pools[side], one, SAME_TEST, &place) > 1,
                                   count_alike(&pools[side], one, SAME_SETTING, &place) > 1);
      if (partner != NULL && side == 0) compare_partners(changes, pools[0].items[i], *partner, title);
      if (partner != NULL) continue;
      bool has_test = count_alike(&pools[1 - side], one, SAME_TEST, &place) > 0;
      changes_note(&changes->others, "Not compared: %s, %s.", title,
                   has_test    ? side == 0 ? "before, since the runs afterwards have several setups, or another"
                                           : "afterwards, since the runs before have several setups, or another"
                   : side == 0 ? "which ran only before"
                               : "which ran only afterwards");
    }
  }
  if (sides[1].failure_count > 0 && sides[0].failure_count == 0)
    changes_note(&changes->failures, "Afterwards %zu run%s failed.", sides[1].failure_count,
                 sides[1].failure_count > 1 ? "s" : "");
  for (int side = 0; side < 2; side++) {
    free(pools[side].items);
    free(pools[side].all.items);
  }
}
