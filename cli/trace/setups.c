#include "cli/trace/setups.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/memory.h"
#include "cli/names.h"
#include "cli/order.h"
#include "cli/trace/diagnosis.h"
#include "cli/variables.h"

enum { LISTED_PLACES = 6, LISTED_VALUES = 6 };

static int compare_setups(const void *left, const void *right) {
  const struct setup *a = left, *b = right;
  if (a->host != b->host) return strverscmp(a->host, b->host);
  ORDER_BY(a->global_rank, b->global_rank);
  ORDER_BY(a->pid, b->pid);
  return 0;
}

struct setup *setups_find(const struct setups *setups, const char *host, int pid, int global_rank) {
  struct setup **found = tfind(&(struct setup){host, pid, .global_rank = global_rank}, &setups->tree, compare_setups);
  return found != NULL ? *found : NULL;
}

struct setup *setups_add(struct setups *setups, const char *host, int pid, int global_rank) {
  struct setup *setup = setups_find(setups, host, pid, global_rank);
  if (setup != NULL) return setup;
  setup = copy_or_exit(&(struct setup){host, pid, .global_rank = global_rank}, sizeof *setup);
  or_exit(tsearch(setup, &setups->tree, compare_setups));
  setups->items = make_room(setups->items, setups->count, sizeof(struct setup *));
  return setups->items[setups->count++] = setup;
}

struct setup setups_summarise(const struct setups *setups) {
  struct setup all = {0};
  for (size_t i = setups->count; i-- > 0;) {
    const struct setup *one = setups->items[i];
    if (one->release != NULL) all.release = one->release;
    if (one->network != NULL) all.network = one->network;
    if (one->variables != all.variables) all.variables = variables_merge(all.variables, one->variables);
    if (one->most_nodes > all.most_nodes) all.most_nodes = one->most_nodes;
  }
  return all;
}

// The processes, sorted by host, and a value of each: NULL where it does not tell.
struct survey {
  struct setup **setups;
  const char **values;
  size_t count;
};

static bool is_placed(const struct setup *setup) { return *setup->host != '\0' || setup->global_rank >= 0; }

static size_t host_end(const struct survey *survey, size_t first) {
  size_t end = first + 1;
  while (end < survey->count && *survey->setups[first]->host != '\0' &&
         survey->setups[end]->host == survey->setups[first]->host)
    end++;
  return end;
}

// Names the hosts that have the value, and a process where its host has other values too. Returns the first host.
static const char *write_places(FILE *stream, const struct survey *survey, const char *value) {
  const char *first_host = "";
  size_t places = 0;
  for (size_t first = 0, end; first < survey->count; first = end) {
    const struct setup *holder = NULL;
    bool is_mixed = false;
    for (size_t i = end = host_end(survey, first); i-- > first;) {
      if (survey->values[i] == value) holder = survey->setups[i];
      is_mixed |= survey->values[i] != value && survey->values[i] != NULL;
    }
    if (holder == NULL || places++ >= LISTED_PLACES) continue;
    if (places == 1) first_host = holder->host;
    fprintf(stream, "%s%s", places > 1 ? ", " : "", holder->host);
    if (*holder->host == '\0') fprintf(stream, "rank %d", holder->global_rank);
    if (is_mixed) fprintf(stream, " (pid %d)", holder->pid);
  }
  if (places > LISTED_PLACES) fprintf(stream, " and %zu more", places - LISTED_PLACES);
  return first_host;
}

struct share {
  const char *value;
  size_t count;
};

static int rarest_first(const void *a, const void *b) {
  ORDER_BY(((const struct share *)a)->count, ((const struct share *)b)->count);
  return strcmp(((const struct share *)a)->value, ((const struct share *)b)->value);
}

static void report_difference(const struct survey *survey, enum finding_kind kind, const char *what,
                              struct diagnosis *diagnosis) {
  struct share shares[LISTED_VALUES];
  size_t count = 0, bytes;
  bool has_more = false;
  for (size_t i = 0; i < survey->count; i++) {
    size_t place = 0;
    while (place < count && shares[place].value != survey->values[i]) place++;
    has_more |= survey->values[i] != NULL && place == LISTED_VALUES;
    if (survey->values[i] == NULL || place == LISTED_VALUES) continue;
    if (place == count) shares[count++] = (struct share){survey->values[i], 0};
    shares[place].count++;
  }
  if (count < 2) return;
  qsort(shares, count, sizeof *shares, rarest_first);
  struct finding finding = {kind, .global_rank = -1};
  FILE *stream = or_exit(open_memstream(&finding.text, &bytes));
  fprintf(stream, "%s differs between ranks: ", what);
  for (size_t i = 0; i < count; i++) {
    fprintf(stream, "%s%s on ", i > 0 ? "; " : "", shares[i].value);
    const char *host = write_places(stream, survey, shares[i].value);
    if (i == 0) finding.host = host;
  }
  fputs(has_more ? "; and other values." : ".", stream);
  fclose(stream);
  diagnosis_add_finding(diagnosis, finding);
}

// The library logs a variable only in the ranks that read it, so it counts as unset only on a whole host.
static void survey_variable(const struct survey *survey, const char *name) {
  for (size_t first = 0, end; first < survey->count; first = end) {
    bool is_set = false;
    end = host_end(survey, first);
    for (size_t i = first; i < end; i++)
      is_set |= (survey->values[i] = variables_get(survey->setups[i]->variables, name)) != NULL;
    for (size_t i = first; i < end && !is_set; i++)
      survey->values[i] = survey->setups[i]->tells_variables ? text_intern("not set") : NULL;
  }
}

static const char *socket_cause(const struct setup *setup, bool has_faster_peers) {
  const char *disabled = variables_get(setup->variables, "NCCL_IB_DISABLE");
  const char *asked = variables_get(setup->variables, "NCCL_NET");
  if (setup->network == NULL || strcasecmp(setup->network, "Socket") != 0) return NULL;
  if ((disabled != NULL && strcmp(disabled, "0") != 0) || (asked != NULL && strcasecmp(asked, "Socket") == 0))
    return has_faster_peers ? "has InfiniBand turned off by a variable, and uses sockets" : NULL;
  if (setup->lacks_infiniband) return "found no InfiniBand device, and uses sockets";
  return has_faster_peers ? "fell back to sockets" : NULL;
}

// On a single node the network carries no data.
static void report_sockets(const struct survey *survey, int most_nodes, struct diagnosis *diagnosis) {
  const char *faster = NULL;
  for (size_t i = 0; i < survey->count; i++) {
    const char *network = survey->setups[i]->network;
    if (network != NULL && strcasecmp(network, "Socket") != 0) faster = network;
  }
  if (most_nodes == 1) return;
  for (size_t i = 0; i < survey->count; i++) survey->values[i] = socket_cause(survey->setups[i], faster != NULL);
  for (size_t i = 0, bytes; i < survey->count; i++) {
    const char *cause = survey->values[i];
    if (cause == NULL) continue;
    struct finding finding = {FINDING_SOCKETS, .global_rank = -1};
    FILE *stream = or_exit(open_memstream(&finding.text, &bytes));
    finding.host = write_places(stream, survey, cause);
    fprintf(stream, " %s%s%s.", cause, faster != NULL ? ", where others use " : "", faster != NULL ? faster : "");
    fclose(stream);
    diagnosis_add_finding(diagnosis, finding);
    for (size_t k = i; k < survey->count; k++)
      survey->values[k] = survey->values[k] != cause ? survey->values[k] : NULL;
  }
}

static int by_host(const void *a, const void *b) { return compare_setups(*(void *const *)a, *(void *const *)b); }

void setups_judge(const struct setups *setups, struct diagnosis *diagnosis) {
  struct survey survey = {allocate(setups->count, sizeof(struct setup *)), allocate(setups->count, sizeof(char *)), 0};
  for (size_t i = 0; i < setups->count; i++) {
    if (is_placed(setups->items[i])) survey.setups[survey.count++] = setups->items[i];
  }
  qsort(survey.setups, survey.count, sizeof(struct setup *), by_host);
  struct setup all = setups_summarise(setups);
  report_sockets(&survey, all.most_nodes, diagnosis);
  for (size_t i = 0; i < survey.count; i++) survey.values[i] = survey.setups[i]->release;
  report_difference(&survey, FINDING_RELEASES_DIFFER, "The library's version", diagnosis);
  for (struct variable one; variables_next(&all.variables, &one);) {
    survey_variable(&survey, one.name);
    report_difference(&survey, FINDING_SETTINGS_DIFFER, one.name, diagnosis);
  }
  free(survey.setups);
  free(survey.values);
}

void setups_destroy(struct setups *setups) {
  tdestroy(setups->tree, free);
  free(setups->items);
}
