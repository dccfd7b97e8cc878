#include "cli/tune/workload_sweep.h"

#include <math.h>

#include "base/arithmetic.h"
#include "cli/command.h"
#include "cli/launch/launch.h"
#include "cli/memory.h"

// Each size costs a launch for each setting, so one that takes less of the collectives' time is not measured.
static const double LEAST_SHARE = 0.01;

// Without times, a call is taken to cost a latency and a bandwidth that are equal at this size.
static const double EVEN_BYTES = 1 << 20;

static double weight_of(const struct workload *workload, const struct demand *demand) {
  return workload->span_us > 0 ? demand->time_us : demand->calls * (EVEN_BYTES + (double)demand->bytes);
}

static void write_command(FILE *stream, const char *benchmark, const struct demand *demand) {
  static const char *const programs[TUTTI_COLLECTIVES] = {"broadcast", "reduce", "all_gather", "reduce_scatter",
                                                          "all_reduce"};
  static const char *const fields[] = {"{collective}", "{ranks}", "{nodes}", "{bytes}"};
  const size_t values[] = {0, (size_t)demand->ranks, (size_t)demand->nodes, demand->bytes};
  while (*benchmark != '\0') {
    size_t field = 0;
    while (field < COUNT_OF(fields) && strncmp(benchmark, fields[field], strlen(fields[field])) != 0) field++;
    if (field == COUNT_OF(fields)) {
      fputc(*benchmark++, stream);
      continue;
    }
    if (field == 0) fputs(programs[demand->collective], stream);
    if (field > 0) fprintf(stream, "%zu", values[field]);
    benchmark += strlen(fields[field]);
  }
}

// The demands are of one shape. Returns a script that measures those that matter, to be freed, or NULL.
static char *write_script(const struct workload *workload, const struct demand *first, const struct demand *end,
                          const char *benchmark) {
  double total = 0;
  for (size_t i = 0; i < workload->count; i++) total += weight_of(workload, &workload->demands[i]);
  char *script;
  size_t bytes, sizes = 0;
  FILE *stream = or_exit(open_memstream(&script, &bytes));
  for (; first < end; first++) {
    if (weight_of(workload, first) < LEAST_SHARE * total) continue;
    fputs(sizes++ > 0 ? " && (" : "(", stream);
    write_command(stream, benchmark, first);
    fputc(')', stream);
  }
  fclose(stream);
  if (sizes > 0) return or_exit(script);
  free(script);
  return NULL;
}

static bool can_measure(const struct workload *workload, const char *benchmark) {
  for (const struct demand *demand = workload->demands; demand < workload->demands + workload->count; demand++) {
    if (benchmark == NULL && (!workload->is_tutti || demand->nodes > 1 || demand->ranks > MAX_LOCAL_RANKS)) {
      usage_error("the job did not run on Tutti on one node, so name its measurements, or say how to make them, as in: "
                  "--bench 'srun -N {nodes} -n {ranks} {collective}_perf -b {bytes} -e {bytes}'");
      return false;
    }
    if (benchmark != NULL && demand->nodes == UNKNOWN && strstr(benchmark, "{nodes}") != NULL) {
      usage_error("the job's files do not tell how many nodes its %d ranks are on; add --nodes, or leave {nodes} out",
                  demand->ranks);
      return false;
    }
  }
  return true;
}

static int sweep_shape(const struct demand *shape, char *script, struct sweep_options options) {
  char *program = or_exit(realpath("/proc/self/exe", NULL));
  char *command[] = {"sh", "-c", script, program, NULL};
  char *folder = format_text("%s/%s-%d-ranks-%d-nodes", options.folder, collective_word(shape->collective),
                             shape->ranks, max_int(shape->nodes, 0));
  fprintf(stderr, "Sweeping %s on %d ranks\n", collective_word(shape->collective), shape->ranks);
  options.folder = folder;
  options.command = command;
  options.flags.collective = shape->collective;
  int status = sweep_run(&options);
  free(folder);
  free(program);
  return status;
}

static const struct demand *shape_end(const struct workload *workload, const struct demand *first) {
  const struct demand *end = first;
  while (end < workload->demands + workload->count && end->collective == first->collective &&
         end->ranks == first->ranks && end->nodes == first->nodes)
    end++;
  return end;
}

int workload_sweep(const struct workload *workload, const char *benchmark, const struct sweep_options *options) {
  if (!can_measure(workload, benchmark)) return EXIT_USAGE;
  if (benchmark == NULL) benchmark = "\"$0\" bench {collective} -n {ranks} -b {bytes} -e {bytes} --csv -";
  const struct demand *last = workload->demands + workload->count;
  struct sweep_options each = *options;
  size_t shapes = 0;
  for (const struct demand *first = workload->demands; first < last; first = shape_end(workload, first)) shapes++;
  each.budget_s /= (double)max_size(shapes, 1);
  int status = EXIT_SUCCESS;
  for (const struct demand *first = workload->demands; first < last && status == EXIT_SUCCESS;
       first = shape_end(workload, first)) {
    char *script = write_script(workload, first, shape_end(workload, first), benchmark);
    if (script != NULL) status = sweep_shape(first, script, each);
    free(script);
  }
  return status;
}
