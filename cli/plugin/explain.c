// tutti plugin explain
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/plugin/child.h"
#include "cli/plugin/probe.h"
#include "cli/plugin/unused_rules.h"

enum { MOST_RANGES = 20000 };

struct size_range {
  enum collective collective;
  size_t first_bytes;
  struct answer answer;
};

// Shared with the child.
struct explanation {
  const struct plugin_options *options;
  const struct release *release;
  struct probe probe;  // the latest
  int init_result, count;
  struct size_range ranges[MOST_RANGES];
};

static bool add_range(size_t first_bytes, const struct answer *answer, void *context) {
  struct explanation *out = context;
  if (out->count < MOST_RANGES)
    out->ranges[out->count++] = (struct size_range){out->probe.collective, first_bytes, *answer};
  return out->count < MOST_RANGES;
}

static void trace(struct tuner *tuner, void *context) {
  struct explanation *out = context;
  const struct plugin_options *options = out->options;
  struct cluster cluster;
  out->init_result = child_start_tuner(tuner, out->release, options->ranks, options->nodes, &cluster);
  child->is_deciding = true;
  for (enum collective collective = 0; out->init_result == 0 && collective < TUNED_COLLECTIVES; collective++) {
    out->probe = (struct probe){0, collective, options->pipe_ops, options->is_registered, options->features};
    probe_scan(tuner, &cluster, &out->probe, add_range, out);
  }
  child->is_deciding = false;
  child_note("destroy or finalize");
  if (out->init_result == 0) tuner_stop(tuner);
  cluster_destroy(&cluster);
}

struct word {
  char text[32];
};

// Exact, and in K, M or G where that is.
static struct word size_word(size_t bytes) {
  struct word word;
  int unit = 0;
  for (; unit < 3 && bytes >= 1024 && bytes % 1024 == 0; unit++) bytes /= 1024;
  snprintf(word.text, sizeof word.text, "%zu%.*s", bytes, unit > 0, &" KMG"[unit]);
  return word;
}

static void print_range(const struct explanation *explanation, const struct size_range *range) {
  const struct answer *answer = &range->answer;
  const struct size_range *next = range + 1;
  bool is_last = next == explanation->ranges + explanation->count || next->collective != range->collective;
  bool is_tutti = explanation->release == tutti_release;
  struct word algorithm = {"default"}, channels = {"default"};
  if (answer->has_chosen) {
    int row = answer->cell / PROTOCOLS;
    snprintf(algorithm.text, sizeof algorithm.text, is_tutti && row >= ALGORITHM_DIRECT ? "%s (%s)" : "%s",
             row_names[row], algorithm_names[row]);
  }
  if (answer->channels != 0) snprintf(channels.text, sizeof channels.text, "%d", answer->channels);
  printf("%-14s %11s %11s  %-17s %-8s %s", collective_traits[range->collective].name,
         size_word(range->first_bytes).text, is_last ? "any" : size_word(next->first_bytes - 1).text, algorithm.text,
         answer->has_chosen ? protocol_names[answer->cell % PROTOCOLS] : "default", channels.text);
  if (answer->chunk_bytes != 0) printf("  chunks of %s", size_word(answer->chunk_bytes).text);
  if (answer->findings != 0) printf("  (it %s)", finding_texts[__builtin_ctz(answer->findings)]);
  putchar('\n');
}

// These come from reading RCCL's source.
static void print_rccl_limits(const struct plugin_options *options) {
  puts("\nOn some topologies RCCL replaces the algorithm and protocol of AllReduce, whatever a tuner chooses.");
  if (options->nodes == 1)
    puts("With any tuner loaded, RCCL no longer takes TREE and LL for AllReduce of up to 256K on one gfx950 node.");
}

int plugin_explain(const struct plugin_options *options) {
  struct explanation *explanation = child_share(sizeof *explanation);
  explanation->options = options;
  explanation->release = options->release != NULL ? options->release : tutti_release;
  bool is_finished = child_run(options, explanation->release, (struct pose){0}, trace, explanation);
  for (int i = 0; i < child->warnings; i++) command_warn("%s", child->warned[i]);
  if (!is_finished && child->ending[0] != '\0') {
    if (child->is_deciding)
      probe_describe(&explanation->probe, options->ranks, options->nodes, child->doing, sizeof child->doing);
    command_warn("%s %s in %s; tutti plugin check may say why", options->library, child->ending, child->doing);
  } else if (!is_finished) {
    command_warn("%s: %s", options->library, child->load_error);
  } else if (explanation->init_result != 0) {
    command_warn("%s returns error %d from init", options->library, explanation->init_result);
  } else if (explanation->count == MOST_RANGES) {
    command_warn("the answers of %s change more than %d times, so they do not follow from the size", options->library,
                 MOST_RANGES);
  } else {
    printf("%s (v%d) in %s, %d ranks on %d node%s\n\n", child->name, child->version, explanation->release->name,
           options->ranks, options->nodes, options->nodes == 1 ? "" : "s");
    printf("%-14s %11s %11s  %-17s %-8s %s\n", "collective", "from bytes", "to bytes", "algorithm", "protocol",
           "channels");
    for (int i = 0; i < explanation->count; i++) print_range(explanation, &explanation->ranges[i]);
    if (release_is_rccl(explanation->release)) print_rccl_limits(options);
    fflush(stdout);
    if (strcmp(child->name, "csv") == 0) warn_of_unused_rules(options, explanation->release);
    return EXIT_SUCCESS;
  }
  return EXIT_FAILURE;
}
