// The time per byte of a 2-rank AllReduce in each type, over float32's. The types take turns in shuffled order, and
// each ratio is taken within a round, since the machine's speed drifts. float32 is timed twice, which shows the noise.
// Usage: tutti run -n 2 -- types sum|prod|max|min|avg...
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "reduce/minifloat.h"
#include "reduce/reduction.h"
#include "tutti/tutti.h"

static const enum datatype types[] = {TYPE_F32,  TYPE_F32, TYPE_BF16, TYPE_F16, TYPE_E4M3,
                                      TYPE_E5M2, TYPE_F64, TYPE_I8,   TYPE_I32, TYPE_I64};
static const size_t sizes[] = {8, 1000, 8 << 10, 32 << 10, 200000, 1 << 20, 16 << 20, 128 << 20};
enum { ENTRIES = sizeof types / sizeof *types, SIZES = sizeof sizes / sizeof *sizes };
enum { MOST_ROUNDS = 101, FEWEST_ROUNDS = 7, SAMPLE_BYTES = 16 << 10 };

static ncclComm_t comm;
static char samples[2][ENTRIES][SAMPLE_BYTES];  // each rank repeats its own
static char *input, *output;
static int rank;

static void require(bool condition, const char *complaint) {
  if (condition) return;
  fprintf(stderr, "types: %s\n", complaint);
  exit(EXIT_FAILURE);
}

static void check(ncclResult_t result) {
  if (result != ncclSuccess) require(false, ncclGetLastError(NULL));
}

// Floats lie evenly between -4 and 4, and integers have random bits.
static void make_sample(enum datatype type, char *sample, unsigned short seed[3]) {
  for (size_t at = 0; at < SAMPLE_BYTES; at += datatype_traits[type].bytes) {
    double value = 8 * erand48(seed) - 4;
    uint64_t bits = (uint64_t)jrand48(seed) * 0x9e3779b97f4a7c15;
    switch (type) {
      case TYPE_F64: memcpy(&bits, &value, sizeof bits); break;
      case TYPE_F32: bits = float_to_bits((float)value); break;
      case TYPE_F16: bits = minifloat_narrow(FORMAT_F16, (float)value); break;
      case TYPE_BF16: bits = minifloat_narrow(FORMAT_BF16, (float)value); break;
      case TYPE_E4M3: bits = minifloat_narrow(FORMAT_E4M3, (float)value); break;
      case TYPE_E5M2: bits = minifloat_narrow(FORMAT_E5M2, (float)value); break;
      default: break;
    }
    memcpy(sample + at, &bits, datatype_traits[type].bytes);
  }
}

static void check_output(int entry, enum redop op, size_t bytes) {
  static char terms[2][SAMPLE_BYTES];
  struct reduction scalar;
  reduction_init(&scalar, &scalar_kernels, types[entry], op, 2, 0);
  for (int i = 0; i < 2; i++) {
    memcpy(terms[i], samples[i][entry], SAMPLE_BYTES);
    if (scalar.scale != NULL) scalar.scale(terms[i], terms[i], &scalar.factor, SAMPLE_BYTES);
  }
  // Max and Min keep whichever of -0 and +0 is folded first, so either order may be the right one for an element.
  static char wanted[2][SAMPLE_BYTES];
  for (int i = 0; i < 2; i++) {
    scalar.combine(wanted[i], terms[i], terms[1 - i], SAMPLE_BYTES);
    if (scalar.divisor != 0) scalar_kernels.divide(types[entry], wanted[i], scalar.divisor, SAMPLE_BYTES);
  }
  for (size_t at = 0; at < bytes; at++)
    require(output[at] == wanted[0][at % SAMPLE_BYTES] || output[at] == wanted[1][at % SAMPLE_BYTES],
            "a result is wrong");
}

// The slower rank's mean. As in real programs, the input is written before each call; only the call is timed.
static double time_type_ns(int entry, enum redop op, size_t bytes) {
  int calls = 1 + (int)min_size(200, (4 << 20) / bytes);
  double total = 0, ready = 0;
  for (int call = 0; call < calls; call++) {
    for (size_t at = 0; at < bytes; at += SAMPLE_BYTES)
      memcpy(input + at, samples[rank][entry], min_size(SAMPLE_BYTES, bytes - at));
    check(ncclAllReduce(&ready, &ready, 1, ncclDouble, ncclMax, comm, NULL));
    int64_t start = clock_now_ns();
    check(ncclAllReduce(input, output, bytes / datatype_traits[types[entry]].bytes, (ncclDataType_t)types[entry],
                        (ncclRedOp_t)op, comm, NULL));
    total += (double)(clock_now_ns() - start);
  }
  check(ncclAllReduce(&total, &total, 1, ncclDouble, ncclMax, comm, NULL));
  return total / calls;
}

static int ascending(const void *left, const void *right) {
  double difference = *(const double *)left - *(const double *)right;
  return (difference > 0) - (difference < 0);
}

static void measure(enum redop op, size_t bytes) {
  int rounds = (int)min_size(MOST_ROUNDS, FEWEST_ROUNDS + (128 << 20) / bytes / 2 * 2), order[ENTRIES];
  double figures[ENTRIES][MOST_ROUNDS];
  unsigned short seed[3] = {0};
  for (int entry = 0; entry < ENTRIES; entry++) {
    order[entry] = entry;
    time_type_ns(entry, op, bytes);
    check_output(entry, op, bytes);
  }
  for (int round = 0; round < rounds; round++) {
    for (int i = 0; i < ENTRIES; i++) {
      int other = i + (int)(nrand48(seed) % (ENTRIES - i)), entry = order[other];
      order[other] = order[i];
      order[i] = entry;
      figures[entry][round] = time_type_ns(entry, op, bytes);
    }
    for (int entry = 1; entry < ENTRIES; entry++) figures[entry][round] /= figures[0][round];
  }
  if (rank != 0) return;
  printf("%-4s %10zu", redop_names[op], bytes);
  for (int entry = 0; entry < ENTRIES; entry++) {
    qsort(figures[entry], (size_t)rounds, sizeof(double), ascending);
    printf(" %10.2f", figures[entry][rounds / 2] / (entry == 0 ? 1000 : 1));
  }
  putchar('\n');
}

int main(int argc, char **argv) {
  int ranks;
  check(tuttiCommInitFromEnv(&comm));
  check(ncclCommUserRank(comm, &rank));
  check(ncclCommCount(comm, &ranks));
  require(ranks == 2 && argc > 1, "usage: tutti run -n 2 -- types sum|prod|max|min|avg...");
  input = malloc(sizes[SIZES - 1]);
  output = malloc(sizes[SIZES - 1]);
  require(input != NULL && output != NULL, "out of memory");
  unsigned short seed[3] = {1};
  for (int i = 0; i < 2 * ENTRIES; i++) make_sample(types[i / 2], samples[i % 2][i / 2], seed);

  if (rank == 0) {
    printf("Medians: float32's microseconds, then each type's time over float32's\n%15s %10s", "bytes", "us");
    for (int entry = 1; entry < ENTRIES; entry++) printf(" %10s", datatype_traits[types[entry]].name);
    putchar('\n');
  }
  for (int i = 1; i < argc; i++) {
    enum redop op = REDOP_SUM;
    while (op <= REDOP_AVG && !name_matches(argv[i], strlen(argv[i]), redop_names[op])) op++;
    require(op <= REDOP_AVG, "the operators are sum, prod, max, min and avg");
    for (int size = 0; size < SIZES; size++) measure(op, sizes[size]);
  }
  check(ncclCommDestroy(comm));
  return EXIT_SUCCESS;
}
