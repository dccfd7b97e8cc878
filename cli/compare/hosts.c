#include "cli/compare/hosts.h"

#include <math.h>

#include "base/arithmetic.h"
#include "cli/chart/chart.h"
#include "cli/command.h"
#include "cli/memory.h"
#include "cli/names.h"
#include "cli/order.h"
#include "cli/tune/difference.h"
#include "cli/tune/noise.h"

// Half of all pairs may have a bad node, so the usual time is that which a quarter of the groups beat.
static const double USUAL_SHARE = 0.25;

// How far beyond the spread of the faster groups a bad one lies, and the share of a bad node's groups that are bad.
static const double SIGMAS = 6, LEAST_BAD_SHARE = 0.7;

// A fault may show only in latency or only in bandwidth, so each is judged by itself.
enum { LEAST_LARGE_BYTES = 1 << 20, SMALL = 0, LARGE = 1, LISTED = 24 };

struct sums {
  double slowdown[2], count[2];
};

static int by_hosts(const void *a, const void *b) {
  return strverscmp(((const struct host_group *)a)->hosts, ((const struct host_group *)b)->hosts);
}

static struct host_group *find_group(const struct host_survey *survey, const char *hosts) {
  return bsearch(&(struct host_group){.hosts = hosts}, survey->groups, survey->group_count, sizeof *survey->groups,
                 by_hosts);
}

static void list_groups(const struct measurements *measurements, struct host_survey *survey) {
  struct text_set all = {0};
  for (size_t i = 0; i < measurements->count + measurements->failure_count; i++) {
    const char *hosts =
        i < measurements->count ? measurements->items[i].hosts : measurements->failures[i - measurements->count];
    if (hosts != NULL) text_set_add(&all, hosts);
  }
  survey->groups = allocate(all.count, sizeof *survey->groups);
  for (size_t i = 0; i < all.count; i++)
    survey->groups[i] = (struct host_group){text_intern(all.texts[i]), .slowdown = NAN};
  qsort(survey->groups, survey->group_count = all.count, sizeof *survey->groups, by_hosts);
  text_set_clear(&all);
  for (size_t i = 0; i < measurements->failure_count; i++) {
    if (measurements->failures[i] != NULL) find_group(survey, measurements->failures[i])->has_failed = true;
  }
}

static int compare_points(const struct measurement *a, const struct measurement *b) {
  int order = measurement_compare_tests(a, b);
  if (order == 0) order = setting_compare(a->asked, b->asked);
  if (order != 0) return order;
  ORDER_BY(a->bytes, b->bytes);
  return 0;
}

static int by_point(const void *left, const void *right) {
  const struct measurement *a = *(void *const *)left, *b = *(void *const *)right;
  ORDER_BY(compare_points(a, b), 0);
  ORDER_BY((uintptr_t)a->hosts, (uintptr_t)b->hosts);
  return 0;
}

// The runs are of one test and size, by their hosts.
static void add_point(const struct host_survey *survey, struct selection runs, struct sums *sums) {
  double *times = allocate(3 * runs.count, sizeof *times), *medians = times + runs.count,
         *sorted = medians + runs.count;
  size_t *groups = allocate(runs.count, sizeof *groups), count = 0;
  for (size_t first = 0, end = 0; first < runs.count; first = end, count++) {
    for (; end < runs.count && runs.items[end]->hosts == runs.items[first]->hosts; end++)
      times[end] = log(runs.items[end]->time_us);
    sorted[count] = medians[count] = noise_quantile(times + first, end - first, 0.5);
    groups[count] = (size_t)(find_group(survey, runs.items[first]->hosts) - survey->groups);
  }
  qsort(sorted, count, sizeof *sorted, order_doubles);
  double usual = sorted[(size_t)(USUAL_SHARE * (double)(count - 1))];
  int part = (*runs.items)->bytes >= LEAST_LARGE_BYTES ? LARGE : SMALL;
  for (size_t i = 0; i < count && count > 1; i++)
    sums[groups[i]].slowdown[part] += medians[i] - usual, sums[groups[i]].count[part]++;
  free(groups);
  free(times);
}

static void measure_groups(const struct measurements *measurements, struct host_survey *survey) {
  struct selection runs = {0};
  for (size_t i = 0; i < measurements->count; i++) {
    const struct measurement *one = &measurements->items[i];
    if (one->hosts != NULL && one->check == CHECK_WRONG) find_group(survey, one->hosts)->has_failed = true;
    if (one->hosts != NULL && one->bytes > 0 && !one->is_alone) selection_add(&runs, one);
  }
  if (runs.count > 0) qsort(runs.items, runs.count, sizeof(struct measurement *), by_point);
  struct sums *sums = allocate(survey->group_count, sizeof *sums);
  for (size_t first = 0, end = 0; first < runs.count; first = end) {
    while (end < runs.count && compare_points(runs.items[first], runs.items[end]) == 0) end++;
    add_point(survey, (struct selection){runs.items + first, end - first}, sums);
  }
  for (size_t i = 0; i < survey->group_count; i++) {
    for (int part = SMALL; part <= LARGE; part++) {
      if (sums[i].count[part] > 0)
        survey->groups[i].slowdown = fmax(survey->groups[i].slowdown, sums[i].slowdown[part] / sums[i].count[part]);
    }
  }
  free(sums);
  free(runs.items);
}

// Returns how many groups were measured.
static size_t judge_groups(struct host_survey *survey, double least_change) {
  double *slowdowns = allocate(survey->group_count, sizeof *slowdowns);
  size_t count = 0;
  for (size_t i = 0; i < survey->group_count; i++) {
    if (!isnan(survey->groups[i].slowdown)) slowdowns[count++] = survey->groups[i].slowdown;
  }
  qsort(slowdowns, count, sizeof *slowdowns, order_doubles);
  // In a normal distribution, the 5th and the 45th percentile lie 1.5 standard deviations apart.
  double low = count > 0 ? slowdowns[(size_t)(0.05 * (double)(count - 1))] : 0;
  double high = count > 0 ? slowdowns[(size_t)(0.45 * (double)(count - 1))] : 0;
  survey->limit = high + fmax(least_change, SIGMAS * (high - low) / 1.5);
  for (size_t i = 0; i < survey->group_count; i++)
    survey->groups[i].is_bad = survey->groups[i].has_failed || survey->groups[i].slowdown >= survey->limit;
  free(slowdowns);
  return count;
}

static bool has_host(const struct host_group *group, const char *name) {
  size_t length = strlen(name);
  for (const char *at = group->hosts; (at = strstr(at, name)) != NULL; at++) {
    if ((at == group->hosts || at[-1] == ' ') && (at[length] == '\0' || at[length] == ' ')) return true;
  }
  return false;
}

static void list_hosts(struct host_survey *survey) {
  struct text_set names = {0};
  for (size_t i = 0; i < survey->group_count; i++) {
    char *copy = format_text("%s", survey->groups[i].hosts), *rest = copy;
    while (rest != NULL) text_set_add(&names, strsep(&rest, " "));
    free(copy);
  }
  survey->hosts = allocate(survey->host_count = names.count, sizeof *survey->hosts);
  for (size_t i = 0; i < names.count; i++) survey->hosts[i].name = text_intern(names.texts[i]);
  text_set_clear(&names);
}

static void count_groups(const struct host_survey *survey, struct host *host, double *scratch) {
  size_t measured = 0;
  *host = (struct host){.name = host->name};
  for (const struct host_group *group = survey->groups; group < survey->groups + survey->group_count; group++) {
    if (group->is_explained || (isnan(group->slowdown) && !group->has_failed) || !has_host(group, host->name)) continue;
    host->groups++, host->bad_groups += group->is_bad, host->failed_groups += group->has_failed;
    if (!isnan(group->slowdown)) scratch[measured++] = group->slowdown;
  }
  host->slowdown = noise_quantile(scratch, measured, 0.5);
}

// A single bad pair does not tell which of its hosts is at fault, or whether the link is.
static bool is_suspect(const struct host_survey *survey, const struct host *host) {
  bool ran_alone = find_group(survey, host->name) != NULL && find_group(survey, host->name)->is_bad;
  return !host->is_bad && host->bad_groups >= (ran_alone ? 1U : 2U) &&
         (double)host->bad_groups >= LEAST_BAD_SHARE * (double)host->groups;
}

// Takes out the host with the most bad groups, and looks again, so that its partners are not blamed.
static void find_bad_hosts(struct host_survey *survey) {
  double *scratch = allocate(survey->group_count, sizeof *scratch);
  for (;;) {
    struct host *worst = NULL;
    for (struct host *host = survey->hosts; host < survey->hosts + survey->host_count; host++) {
      if (!host->is_bad) count_groups(survey, host, scratch);
      if (is_suspect(survey, host) && (worst == NULL || host->bad_groups > worst->bad_groups)) worst = host;
    }
    if (worst == NULL) break;
    worst->is_bad = true;
    for (size_t i = 0; i < survey->group_count; i++)
      survey->groups[i].is_explained |= has_host(&survey->groups[i], worst->name);
  }
  free(scratch);
}

static int slowest_first(const void *left, const void *right) {
  const struct host *a = left, *b = right;
  ORDER_BY(b->is_bad, a->is_bad);
  ORDER_BY(fmax(b->slowdown, -1), fmax(a->slowdown, -1));
  return strverscmp(a->name, b->name);
}

bool host_survey_create(const struct measurements *measurements, double least_change, struct host_survey *out) {
  *out = (struct host_survey){0};
  list_groups(measurements, out);
  measure_groups(measurements, out);
  if (judge_groups(out, least_change) < 2) {
    command_warn(
        "--hosts needs runs of one benchmark on several groups of up to %d hosts, each with its list of devices",
        MAX_LISTED_HOSTS);
    return false;
  }
  list_hosts(out);
  find_bad_hosts(out);
  qsort(out->hosts, out->host_count, sizeof *out->hosts, slowest_first);
  return true;
}

bool host_survey_shows_fault(const struct host_survey *survey) {
  for (size_t i = 0; i < survey->group_count; i++) {
    if (survey->groups[i].is_bad) return true;
  }
  return false;
}

static void write_bad_host(struct document *document, const struct host *host, const char *noun) {
  char *count = host->bad_groups == host->groups ? format_text("all %zu", host->groups)
                                                 : format_text("%zu of the %zu", host->bad_groups, host->groups);
  if (host->failed_groups == host->bad_groups) {
    document_paragraph(document, "Bad node: %s. Runs fail or give wrong results in %s %s with it.", host->name, count,
                       noun);
  } else {
    document_paragraph(document, "Bad node: %s. Compared with the others, %s %s with it are %.2f times slower%s.",
                       host->name, count, noun, exp(host->slowdown), host->failed_groups > 0 ? ", or fail" : "");
  }
  free(count);
}

static void draw(FILE *page, const struct host_survey *survey) {
  const char *labels[LISTED];
  double values[LISTED];
  size_t count = min_size(survey->host_count, LISTED);
  for (size_t i = 0; i < count; i++) labels[i] = survey->hosts[i].name, values[i] = exp(survey->hosts[i].slowdown);
  page_bar_chart(page, &(struct bar_chart){"Time of each host's runs, relative to the usual", CHART_NUMBER, labels,
                                           count, .values = values});
}

void host_survey_write(struct document *document, const struct host_survey *survey) {
  bool are_pairs = true;
  for (size_t i = 0; i < survey->group_count; i++) {
    const char *blank = strchr(survey->groups[i].hosts, ' ');
    are_pairs &= blank != NULL && strchr(blank + 1, ' ') == NULL;
  }
  const char *noun = are_pairs ? "pairs" : "groups";
  document_paragraph(document, "%zu %s of %zu hosts. One counts as slow from %.2f times the usual time.",
                     survey->group_count, noun, survey->host_count, exp(survey->limit));
  for (size_t i = 0; i < survey->host_count && survey->hosts[i].is_bad; i++)
    write_bad_host(document, &survey->hosts[i], noun);
  size_t unexplained = 0;
  for (const struct host_group *group = survey->groups; group < survey->groups + survey->group_count; group++) {
    if (!group->is_bad || group->is_explained || unexplained++ >= LISTED) continue;
    if (group->has_failed) document_paragraph(document, "Failed or gave wrong results: %s.", group->hosts);
    if (!group->has_failed) document_paragraph(document, "%.2f times slower: %s.", exp(group->slowdown), group->hosts);
  }
  if (unexplained > LISTED) document_paragraph(document, "And %zu more.", unexplained - LISTED);
  if (unexplained > 0)
    document_paragraph(document,
                       "No single host explains %s: suspect the link, or run those hosts with other partners.",
                       unexplained > 1 ? "these" : "that");
  if (!host_survey_shows_fault(survey)) document_paragraph(document, "No bad node.");
  if (document->is_html) draw(document->stream, survey);
}

void host_survey_destroy(struct host_survey *survey) {
  free(survey->groups);
  free(survey->hosts);
}
