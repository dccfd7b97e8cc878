// tutti plugin check
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "cli/command.h"
#include "cli/plugin/child.h"
#include "cli/plugin/probe.h"

// Ranks and nodes. The last is the user's. With one rank there is an init, but no call.
static int shapes[][2] = {{1, 1}, {2, 1}, {8, 1}, {16, 2}, {6, 6}, {64, 8}, {1024, 128}, {0, 0}};

// The places of those among them that are also scanned at many more sizes.
static const int scanned_shapes[] = {2, 5, COUNT_OF(shapes) - 1};

static const struct probe circumstances[] = {{.pipe_ops = 1},
                                             {.pipe_ops = 1, .is_registered = true},
                                             {.pipe_ops = 2, .features = FEATURE_NVLS | FEATURE_COLLNET},
                                             {.pipe_ops = 4},
                                             {.pipe_ops = 1, .features = FEATURE_RING_ONLY}};

// Each power of two up to 16 GiB, and a size between it and the next.
enum { SIZES = 2 * 35, PROBES_PER_SHAPE = COUNT_OF(circumstances) * TUNED_COLLECTIVES * SIZES };
enum { PROBES = COUNT_OF(shapes) * PROBES_PER_SHAPE, EXAMPLE_BYTES = 400, MOST_RANGES = 5000 };

static struct probe probe_numbered(int number) {
  struct probe probe = circumstances[number % PROBES_PER_SHAPE / (TUNED_COLLECTIVES * SIZES)];
  probe.collective = (enum collective)(number / SIZES % TUNED_COLLECTIVES);
  probe.bytes = (size_t)1 << number % SIZES / 2;
  if (number % 2 != 0) probe.bytes += probe.bytes / 2 + 1;
  return probe;
}

// One child's work. Shared with it.
struct child_job {
  const struct release *release;
  bool has_neighbour;  // a second communicator, of another size, starts after each one
  int pointers_until;  // the probe up to which the table is given as pointers, or -1
  int current;
  bool is_asked[PROBES];
  struct answer answers[PROBES];
  char failed[FINDINGS][sizeof child->doing];  // where init or destroy returned an error
};

static void note_result(struct child_job *job, enum finding finding, int result) {
  if (result != 0 && job->failed[finding][0] == '\0') memcpy(job->failed[finding], child->doing, sizeof child->doing);
}

static void ask_all(struct child_job *job, const struct tuner *tuner, const struct cluster *cluster, int first) {
  child->is_deciding = true;
  for (int number = first; number < first + PROBES_PER_SHAPE; number++) {
    struct probe probe = probe_numbered(number);
    // Old releases let the answer override NCCL_ALGO.
    if ((probe.features & FEATURE_RING_ONLY) && tuner->version < 3) continue;
    job->current = number;
    if (job->pointers_until < 0) {
      job->answers[number] = probe_ask(tuner, cluster, &probe);
      job->is_asked[number] = true;
    } else if (number <= job->pointers_until) {
      probe_ask_with_pointers(tuner, cluster, &probe);
    }
  }
  child->is_deciding = false;
}

static void stop_tuner(struct child_job *job, const struct tuner *tuner, const struct cluster *cluster) {
  child_note("%s for %d ranks on %d nodes", tuner->version < 5 ? "destroy" : "finalize", cluster->ranks,
             cluster->nodes);
  note_result(job, FAULT_END_ERROR, tuner_stop(tuner));
}

static void exercise(struct tuner *loaded, void *context) {
  struct child_job *job = context;
  for (int shape = 0; shape < (int)COUNT_OF(shapes) && shapes[shape][0] > 0; shape++) {
    struct tuner tuner = *loaded, neighbour = *loaded;
    struct cluster cluster, other = {0};
    int result = child_start_tuner(&tuner, job->release, shapes[shape][0], shapes[shape][1], &cluster);
    note_result(job, FAULT_INIT_ERROR, result);
    if (result == 0) {
      bool has_neighbour = job->has_neighbour && child_start_tuner(&neighbour, job->release, 4, 2, &other) == 0;
      if (cluster.ranks > 1) ask_all(job, &tuner, &cluster, shape * PROBES_PER_SHAPE);
      if (has_neighbour) stop_tuner(job, &neighbour, &other);
      stop_tuner(job, &tuner, &cluster);
    }
    cluster_destroy(&cluster);
    cluster_destroy(&other);
  }
}

// Another child's work, which is to find faults between the sizes of the probes. Shared with it.
struct scan_job {
  const struct release *release;
  int shape, ranges;
  struct probe probe;  // the latest
  struct {
    int shape;
    struct probe probe;  // with no bytes if there is none
    int cell;
  } first[FINDINGS];
};

static bool note_range(size_t first_bytes, const struct answer *answer, void *context) {
  struct scan_job *job = context;
  for (unsigned rest = answer->findings; rest != 0; rest &= rest - 1) {
    int finding = __builtin_ctz(rest);
    if (job->first[finding].probe.bytes != 0) continue;
    job->first[finding].shape = job->shape;
    job->first[finding].probe = job->probe;
    job->first[finding].probe.bytes = first_bytes;
    job->first[finding].cell = answer->flawed_cell;
  }
  return ++job->ranges < MOST_RANGES;
}

static void scan(struct tuner *loaded, void *context) {
  struct scan_job *job = context;
  for (size_t i = 0; i < COUNT_OF(scanned_shapes) && shapes[job->shape = scanned_shapes[i]][0] > 0; i++) {
    struct tuner tuner = *loaded;
    struct cluster cluster;
    if (child_start_tuner(&tuner, job->release, shapes[job->shape][0], shapes[job->shape][1], &cluster) == 0) {
      child->is_deciding = true;
      for (enum collective collective = 0; collective < TUNED_COLLECTIVES; collective++) {
        job->probe = (struct probe){.collective = collective, .pipe_ops = 1};
        job->ranges = 0;
        probe_scan(&tuner, &cluster, &job->probe, note_range, job);
      }
      child->is_deciding = false;
      child_note("destroy or finalize");
      tuner_stop(&tuner);
    }
    cluster_destroy(&cluster);
  }
}

struct report {
  const struct plugin_options *options;
  const struct release *release;    // being tried
  struct child_job *first, *other;  // rank 0's, and the one to compare with it
  struct scan_job *scan;
  bool has_hung;
  struct {
    unsigned releases;  // a bit for each
    char text[sizeof child->ending], example[EXAMPLE_BYTES];
  } findings[FINDINGS];
};

// Keeps the first example of each finding.
static void record(struct report *report, enum finding finding, const char *example) {
  if (report->findings[finding].releases == 0) {
    snprintf(report->findings[finding].example, EXAMPLE_BYTES, "%s, %s", report->release->name, example);
    memcpy(report->findings[finding].text, child->ending, sizeof child->ending);
  }
  report->findings[finding].releases |= 1U << (report->release - releases);
}

static void record_call(struct report *report, enum finding finding, const struct probe *probe, const int shape[2],
                        int cell) {
  char example[EXAMPLE_BYTES] = "";
  if (report->findings[finding].releases == 0) {
    probe_describe(probe, shape[0], shape[1], example, sizeof example);
    size_t used = strlen(example);
    if (cell != NO_CELL)
      snprintf(example + used, sizeof example - used, ": %s/%s", row_names[cell / PROTOCOLS],
               protocol_names[cell % PROTOCOLS]);
  }
  record(report, finding, example);
}

static void record_probe(struct report *report, enum finding finding, int number, int cell) {
  struct probe probe = probe_numbered(number);
  record_call(report, finding, &probe, shapes[number / PROBES_PER_SHAPE], cell);
}

static bool run_job(struct report *report, struct child_job *job, struct pose pose, bool has_neighbour,
                    int pointers_until) {
  memset(job, 0, sizeof *job);
  job->release = report->release;
  job->has_neighbour = has_neighbour;
  job->pointers_until = pointers_until;
  return child_run(report->options, report->release, pose, exercise, job);
}

// Returns whether that was all there is to say: the child has ended well, or not while it was deciding.
static bool record_ending_outside_calls(struct report *report) {
  if (child->ending[0] == '\0') return true;
  report->has_hung = strstr(child->ending, "hangs") != NULL;
  if (child->is_deciding) return false;
  char example[EXAMPLE_BYTES];
  snprintf(example, sizeof example, "in %s", child->doing);
  record(report, FAULT_ENDS, example);
  return true;
}

// A crash that goes away when the table really is made of pointers has that one cause.
static void record_ending(struct report *report, const struct child_job *job, struct pose pose) {
  if (record_ending_outside_calls(report)) return;
  int number = job->current;
  char ending[sizeof child->ending];
  memcpy(ending, child->ending, sizeof ending);
  bool is_cured =
      !report->has_hung && child->version >= 3 && run_job(report, report->other, pose, job->has_neighbour, number);
  memcpy(child->ending, ending, sizeof ending);
  record_probe(report, is_cured ? FAULT_POINTERS : FAULT_ENDS, number, NO_CELL);
}

static void record_answers(struct report *report, const struct child_job *job) {
  for (enum finding finding = 0; finding < FINDINGS; finding++) {
    if (job->failed[finding][0] != '\0') record(report, finding, job->failed[finding]);
  }
  for (int first = 0; first < PROBES; first += PROBES_PER_SHAPE) {
    bool is_always_forced = job->is_asked[first];
    for (int number = first; number < first + PROBES_PER_SHAPE; number++) {
      const struct answer *answer = &job->answers[number];
      is_always_forced &= !job->is_asked[number] || answer->channels > 0;
      for (unsigned rest = answer->findings; rest != 0; rest &= rest - 1)
        record_probe(report, (enum finding)__builtin_ctz(rest), number, answer->flawed_cell);
    }
    if (!is_always_forced) continue;
    char example[EXAMPLE_BYTES];
    const int *shape = shapes[first / PROBES_PER_SHAPE];
    snprintf(example, sizeof example, "%d ranks on %d nodes", shape[0], shape[1]);
    record(report, WARNING_FORCED_CHANNELS, example);
  }
}

static bool try_pose(struct report *report, struct child_job *job, struct pose pose, bool has_neighbour) {
  bool is_finished = run_job(report, job, pose, has_neighbour, -1);
  record_answers(report, job);
  if (!is_finished) record_ending(report, job, pose);
  return is_finished;
}

static bool compare(struct report *report, enum finding finding) {
  const struct child_job *a = report->first, *b = report->other;
  for (int number = 0; number < PROBES; number++) {
    if (a->is_asked[number] == b->is_asked[number] && answers_agree(&a->answers[number], &b->answers[number])) continue;
    record_probe(report, finding, number, NO_CELL);
    return false;
  }
  return true;
}

static void try_scan(struct report *report) {
  struct scan_job *job = report->scan;
  *job = (struct scan_job){.release = report->release};
  child_run(report->options, report->release, (struct pose){0}, scan, job);
  if (!record_ending_outside_calls(report)) record_call(report, FAULT_ENDS, &job->probe, shapes[job->shape], NO_CELL);
  for (enum finding finding = 0; finding < FINDINGS; finding++) {
    if (job->first[finding].probe.bytes == 0) continue;
    record_call(report, finding, &job->first[finding].probe, shapes[job->first[finding].shape],
                job->first[finding].cell);
  }
}

static bool agrees_in_pose(struct report *report, struct pose pose, enum finding otherwise) {
  return try_pose(report, report->other, pose, false) && compare(report, otherwise);
}

// Returns the version that the release would load, or 0.
static int try_release(struct report *report) {
  bool goes_on = try_pose(report, report->first, (struct pose){0}, false);
  int version = child->version;
  struct pose_reads reads = child->reads;
  for (int i = 1; goes_on && i < POSES; i++)
    goes_on = agrees_in_pose(report, (struct pose){.rank = i}, FAULT_RANKS_DIFFER);
  for (int i = 1; goes_on && reads.host && i < POSES; i++)
    goes_on = agrees_in_pose(report, (struct pose){.host = i}, FAULT_HOSTS_DIFFER);
  for (int i = 1; goes_on && reads.time && i < POSES; i++)
    goes_on = agrees_in_pose(report, (struct pose){.time = i}, FAULT_TIMES_DIFFER);
  // Version 1 has no context to keep state in.
  if (goes_on && version > 1 && (goes_on = try_pose(report, report->other, (struct pose){0}, true)))
    compare(report, WARNING_SHARED_STATE);
  if (goes_on) try_scan(report);
  return version;
}

static int count_findings(const struct report *report, enum finding first, enum finding end, unsigned in_releases) {
  int count = 0;
  for (enum finding finding = first; finding < end; finding++)
    count += (report->findings[finding].releases & in_releases) != 0;
  return count;
}

static void print_release(const struct report *report, int version) {
  const struct release *release = report->release;
  unsigned bit = 1U << (release - releases);
  const char *verdict = count_findings(report, 0, FIRST_WARNING, bit) > 0          ? "FAULT"
                        : count_findings(report, FIRST_WARNING, FINDINGS, bit) > 0 ? "warning"
                                                                                   : "ok";
  if (version > 0) {
    printf("%-25s loads v%d  %s\n", release->name, version, verdict);
  } else {
    printf("%-25s does not load it: %s\n", release->name, child->load_error[0] != '\0' ? child->load_error : verdict);
  }
}

static void print_findings(const struct report *report) {
  for (enum finding finding = 0; finding < FINDINGS; finding++) {
    if (report->findings[finding].releases == 0) continue;
    printf("\n%s: it %s\n  first seen: %s\n", finding < FIRST_WARNING ? "FAULT" : "warning",
           finding == FAULT_ENDS ? report->findings[finding].text : finding_texts[finding],
           report->findings[finding].example);
  }
  for (int i = 0; i < child->warnings; i++) printf("%sit logs: %s\n", i == 0 ? "\n" : "", child->warned[i]);
}

int plugin_check(const struct plugin_options *options) {
  static struct report report;
  report = (struct report){options, .first = child_share(sizeof(struct child_job)),
                           child_share(sizeof(struct child_job)), child_share(sizeof(struct scan_job))};
  shapes[COUNT_OF(shapes) - 1][0] = options->ranks;
  shapes[COUNT_OF(shapes) - 1][1] = options->nodes;
  int tried = 0, loading = 0;
  for (report.release = releases; report.release < releases + RELEASES && !report.has_hung; report.release++) {
    if (options->release != NULL && options->release != report.release) continue;
    int version = try_release(&report);
    if (child->is_finished && !child->is_opened) {
      command_warn("%s: %s", options->library, child->load_error);
      return EXIT_FAILURE;
    }
    print_release(&report, version);
    tried++;
    loading += version > 0;
  }
  if (report.has_hung && report.release < releases + RELEASES) puts("After a hang, no further release is tried.");
  print_findings(&report);
  if (loading == 0) puts("\nFAULT: no release loads it");
  int faults = count_findings(&report, 0, FIRST_WARNING, ~0U) + (loading == 0);
  int warnings = count_findings(&report, FIRST_WARNING, FINDINGS, ~0U);
  printf("\n%s loads in %d of %d: %d fault%s, %d warning%s\n", child->name[0] != '\0' ? child->name : options->library,
         loading, tried, faults, faults == 1 ? "" : "s", warnings, warnings == 1 ? "" : "s");
  return faults > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
