// Times getCollInfo in the shipped tuners, with files of 3,000 rows that all apply, on sizes in random order.
// Usage: tuner_decision LIBRARY_FOLDER
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/hash.h"
#include "tutti/plugin.h"

enum { ROWS = 3000, STEP_BYTES = 4096, SIZES = 1 << 16, ROUNDS = 41, LIMIT_NS = 50 };

static const char *const pairs[] = {"tree,ll", "tree,simple", "ring,ll", "ring,simple"};

static void write_adjacent(FILE *file, int row) {
  fprintf(file, "allreduce,%d,%d,%s,%d,-1,-1\n", row * STEP_BYTES, (row + 1) * STEP_BYTES - 1, pairs[row % 4],
          1 + row % 64);
}

// Each range holds the ones before it, and every other rule asks for what cannot run.
static void write_nested(FILE *file, int row) {
  fprintf(file, "allreduce,%d,%d,%s,%d,-1,-1\n", (ROWS - row) * STEP_BYTES / 2, (ROWS + row) * STEP_BYTES / 2,
          row % 2 ? pairs[row / 2 % 4] : "nvls,simple", 1 + row % 64);
}

static void write_by_pipe_ops(FILE *file, int row) {
  fprintf(file, "allreduce,0,-1,%s,%d,-1,-1,%d\n", pairs[row % 4], 1 + row % 64, ROWS - row);
}

// 120 ranges, each with the default and 24 settings whose lines cross.
static void write_model(FILE *file, int row) {
  int setting = row % 25, first = (row - setting) * STEP_BYTES;
  if (row == 0)
    fputs("tutti-tuner-model,1\ncollective,algorithm,protocol,channels,min_bytes,max_bytes,error,us,ns_per_byte\n",
          file);
  fprintf(file, "allreduce,%s,%d,%d,%d,0.05,%d,%g\n", setting == 0 ? "-1,-1" : pairs[setting % 4],
          setting == 0 ? -1 : setting, first, first + 25 * STEP_BYTES - 1, setting == 0 ? 100000 : setting * setting,
          2.0 / (1 + setting));
}

static const struct scenario {
  const char *name, *plugin, *variable;
  void (*write_row)(FILE *file, int row);
} scenarios[] = {{"basic", "basic", NULL, NULL},
                 {"csv, adjacent ranges", "csv", "NCCL_TUNER_CONFIG_FILE", write_adjacent},
                 {"csv, nested ranges, half unavailable", "csv", "NCCL_TUNER_CONFIG_FILE", write_nested},
                 {"csv, a rule per numPipeOps", "csv", "NCCL_TUNER_CONFIG_FILE", write_by_pipe_ops},
                 {"model", "model", "TUTTI_TUNER_MODEL", write_model}};

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// The median over rounds, which includes refilling the table. Exits if the tuner did not answer.
static double time_calls(void *library, void *context, bool is_v2) {
  static const float fresh[21] = {9, 9, 9, 9, 9, 9, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
  static uint32_t sizes[SIZES];
  for (size_t i = 0; i < SIZES; i++) sizes[i] = (uint32_t)(hash_mix(1, i) % (ROWS * STEP_BYTES));
  const tuttiTunerV2 *v2 = dlsym(library, "ncclTunerPlugin_v2");
  const tuttiTunerV6 *v6 = dlsym(library, "ncclTunerPlugin_v6");
  double times_ns[ROUNDS];
  size_t answered = 0;
  for (int round = 0; round < ROUNDS; round++) {
    int64_t start_ns = clock_now_ns();
    for (size_t i = 0; i < SIZES; i++) {
      float costs[21];
      int algorithm = -1, protocol = -1, channels = 0;
      memcpy(costs, fresh, sizeof costs);
      if (is_v2) {
        v2->getCollInfo(context, TUTTI_ALL_REDUCE, sizes[i], 0, 0, 1, &algorithm, &protocol, &channels);
      } else {
        v6->getCollInfo(context, TUTTI_ALL_REDUCE, sizes[i], 1, (void *)costs, 7, 3, 0, &channels);
      }
      answered += (channels > 0) | (algorithm >= 0) | (costs[5] == 0);
    }
    times_ns[round] = (double)(clock_now_ns() - start_ns) / SIZES;
  }
  if (answered < (size_t)ROUNDS * SIZES * 8 / 10) {
    fprintf(stderr, "the tuner answered only %zu calls\n", answered);
    exit(EXIT_FAILURE);
  }
  qsort(times_ns, ROUNDS, sizeof *times_ns, by_value);
  return times_ns[ROUNDS / 2];
}

static bool run(const char *folder, const struct scenario *scenario) {
  char path[PATH_MAX];
  FILE *file = fdopen(memfd_create("rows", 0), "w");
  if (file == NULL) return perror("cannot create a file"), false;
  for (int row = 0; scenario->write_row != NULL && row < ROWS; row++) scenario->write_row(file, row);
  fflush(file);
  snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
  if (scenario->variable != NULL) setenv(scenario->variable, path, 1);
  snprintf(path, sizeof path, "%s/libnccl-tuner-%s.so", folder, scenario->plugin);
  void *library = dlopen(path, RTLD_NOW), *context;
  if (library == NULL) return fprintf(stderr, "%s\n", dlerror()), fclose(file), false;
  // The kit's versions share one kind of context.
  const tuttiTunerV2 *tuner = dlsym(library, "ncclTunerPlugin_v2");
  int64_t start_ns = clock_now_ns();
  tuner->init(64, 8, NULL, &context);
  double init_ms = clock_seconds(clock_now_ns() - start_ns) * 1000;
  double v6_ns = time_calls(library, context, false), v2_ns = time_calls(library, context, true);
  printf("%-38s %6.1f %6.1f %8.1f\n", scenario->name, v6_ns, v2_ns, init_ms);
  tuner->destroy(context);
  fclose(file);
  return v6_ns < LIMIT_NS && v2_ns < LIMIT_NS;
}

int main(int argc, char **argv) {
  if (argc != 2) return fputs("Usage: tuner_decision LIBRARY_FOLDER\n", stderr), 2;
  printf("%-38s %6s %6s %8s\n", "tuner", "v6 ns", "v2 ns", "init ms");
  bool is_met = true;
  for (size_t i = 0; i < COUNT_OF(scenarios); i++) is_met &= run(argv[1], &scenarios[i]);
  if (!is_met) printf("Not every decision was shown to take under %d ns.\n", LIMIT_NS);
  return is_met ? EXIT_SUCCESS : EXIT_FAILURE;
}
