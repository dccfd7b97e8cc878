// Corrupts a file of each form and reads it. Whatever comes out must be in range, read back the same from our own form,
// and give rules and a model that the plugins' readers take without a warning.
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "cli/command.h"
#include "cli/memory.h"
#include "cli/results/input.h"
#include "cli/tune/report.h"
#include "plugins/readers/model_file.h"
#include "plugins/readers/rule_file.h"
#include "support/testing.h"

enum { TEXT_BYTES = 1 << 13 };

static uint64_t first_seed = 1;
static int rounds = 4000, complaints;

void command_warn(const char *format, ...) { (void)format, complaints++; }
int usage_error(const char *format, ...) { return (void)format, EXIT_USAGE; }
bool parse_number_option(const char *option, const char *text, int least, int most, int *out) {
  return (void)option, (void)text, (void)least, (void)most, (void)out, false;
}

#define OURS(label, a, b, c, d)                                                                            \
  "allreduce,8,4,2," label ",0," a "\nallreduce,64,4,2," label ",0," b "\nallreduce,1K,4,2," label ",0," c \
  "\nallreduce,65536,4,2," label ",0," d "\n"

static const char *const samples[] = {
    "$ NCCL_ALGO=Tree ./all_reduce_perf\n# Collective test starting: all_reduce_perf\n# nThread 1 nGpus 1\n"
    "#  Rank  0 Group  0 Pid 7 on 1a device  0\n#  Rank  1 Group  0 Pid 8 on b.x device  0\n"
    "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong algo proto nchannels timestamp\n"
    " 0:  1048576 262144 float sum -1 0:  50.25 20.87 20.87 0 51.50 20.36 20.36 N/A RING LL 4\n"
    "[1,0]<stdout>:  2097152 524288 float sum -11a:7:7 [0] NCCL INFO AllReduce: 2097152 Bytes -> Algo RING proto LL "
    "channel{Lo..Hi}={0..3}\n  80.50 26.05 26.05 0\n  1.8e+02 11.65 11.65 3e+07 Direct SIMPLE 8\n"
    "# Out of bounds values : 1 FAILED\n### PROTO=LL\n  64 16 half 3 9.10 0.01 0.01 2e-07\nb: Test NCCL failure x\n",
    "collective,bytes,ranks,nodes,algorithm,protocol,channels,in_place,time_us\n" OURS(
        "default,default,-1", "20", "21", "22.5", "40") OURS("tree,ll,2", "10", "11", "12.5", "80")
        OURS("default,default,-1", "20.1", "21.1", "22.4", "41") OURS("tree,ll,2", "10.1", "11.1", "12.4", "81"),
    "Title\nsize;count;type;time;algbw;#wrong;time;algbw;#wrong;pipeOps;regBuff\n8;2;float;7,93;0;0;1.234;0;N/A;2;1\n",
    "numCycle,collective,ranks,rankspernode,gpusperrank,size,type,redop,inplace,time,algbw,busbw,#wrong\n"
    "0,\"Broadcast\",1,8,8,2,4096,\"float\",\"none\",0,15.189,0.26,0.26,\"0\"\n",
    "{\"args\":[\"reduce_perf\"],\"env\":[\"NCCL_PROTO=LL\"],\"config\":{\"nthreads\":1,\"ngpus\":4,\"devices\":[{"
    "\"hostname\":\"a\"}]},\"results\":[{\"size\":8,\"type\":\"float\",\"in_place\":{\"time\":5.5,\"nwrong\":0}}]}\n"
    "{\"name\":\"AllGather\",\"nodes\":1,\"ranks\":16,\"gpusPerRank\":2,\"size\":64,\"inPlace\":1,\"time\":9}\n",
    "{\"format\":\"tutti-bench\",\"version\":1,\"collective\":\"allreduce\",\"ranks\":2,\"nodes\":1,\"results\":[{"
    "\"bytes\":8,"
    "\"in_place\":true,\"time_us\":0.3,\"algorithm\":\"DIRECT\",\"protocol\":\"LL\",\"channels\":1,\"chooser\":\"csv\"}"
    "]}",
};

static const char *const pieces[] = {"\n",
                                     ",",
                                     ";",
                                     "\t",
                                     " ",
                                     "\"",
                                     "#",
                                     ":",
                                     ".",
                                     "0",
                                     "1",
                                     "9",
                                     "-1",
                                     "N/A",
                                     "1e999",
                                     "1e-300",
                                     "99999999999999999999",
                                     "2147483648",
                                     "inf",
                                     "\033[",
                                     "NCCL INFO ",
                                     "Rank 0 Pid 1 on x ",
                                     "# nThread ",
                                     "{",
                                     "]",
                                     "default",
                                     " 8 2 float ",
                                     "_perf"};

static const char *const names[] = {"out", "default", "2x8/ring_ll_4ch.1.csv", "all_gather/9999x99-auto"};

static void insert(char *text, size_t at, const char *piece, size_t bytes) {
  char copy[TEXT_BYTES];
  if (strlen(text) + bytes >= TEXT_BYTES) return;
  memcpy(copy, piece, bytes);
  memmove(text + at + bytes, text + at, strlen(text + at) + 1);
  memcpy(text + at, copy, bytes);
}

static void corrupt(char *text, uint64_t *seed) {
  size_t length = strlen(text), at = next_random(seed) % (length + 1);
  const char *piece = pieces[random_below(seed, COUNT_OF(pieces))],
             *other = samples[random_below(seed, COUNT_OF(samples))];
  size_t span = 1 + next_random(seed) % (random_below(seed, 4) ? 4 : 300), cut = min_size(span, length - at);
  other += next_random(seed) % strlen(other);
  switch (random_below(seed, 6)) {
    case 0: memmove(text + at, text + at + cut, length - at - cut + 1); break;
    case 1: insert(text, at, other, min_size(span, strlen(other))); break;
    case 2: insert(text, next_random(seed) % (length + 1), text + at, cut); break;
    case 3: text[at] = (char)(at < length ? 1 + random_below(seed, 127) : 0); break;
    default: insert(text, at, piece, strlen(piece));
  }
}

static struct measurements read_text(const char *name, const char *text) {
  struct measurements list = {0};
  complaints = 0;
  input_read_text(name, format_text("%s", text), &PLAIN_INPUT, &list, &(bool){false});
  assert_true(list.count > 0 || complaints > 0);
  return list;
}

static void check_round_trip(const struct measurements *list) {
  char *text;
  FILE *stream = open_memstream(&text, &(size_t){0});
  measurements_write(stream, list);
  fclose(stream);
  struct measurements again = read_text("out", text);
  if (again.count != list->count) fail_msg("%zu rows are read back from:\n%s", again.count, text);
  for (size_t i = 0; i < list->count; i++) {
    const struct measurement *a = &list->items[i], *b = &again.items[i];
    assert_true(a->time_us > 0 && fabs(b->time_us / a->time_us - 1) < 1e-9);
    assert_true(a->bytes == b->bytes && a->collective == b->collective && a->ranks == b->ranks && a->nodes == b->nodes);
    assert_true(a->in_place == b->in_place && a->check == b->check && setting_equals(a->ran, b->ran));
    if (!setting_equals(a->setting, b->setting)) fail_msg("the setting of row %zu changes in:\n%s", i + 1, text);
    assert_string_equal(a->type.text, b->type.text);
  }
  measurements_destroy(&again);
  free(text);
}

static void refuse_warning(void *context, const char *message) {
  (void)context;
  fail_msg("%s", message);
}

// Returns the number of rules.
static size_t check_tuning(const struct measurements *list) {
  struct tuning tuning = {grids_create(list), .least_gain = 0.05};
  tuning.qualities = allocate(tuning.grids.count, sizeof *tuning.qualities);
  for (size_t i = 0; i < tuning.grids.count; i++)
    search_ranges(&tuning.grids.items[i], tuning.least_gain, &tuning.ranges);
  for (int output = 0; output < 3 && tuning.grids.count > 0; output++) {
    FILE *file = fdopen(memfd_create("output", 0), "w");
    char *path = format_text("/proc/self/fd/%d", fileno(file));
    struct rules rules = {0};
    struct fits fits = {0};
    if (output == 0) report_rules(file, &tuning);
    if (output == 1) model_write(file, &tuning.grids, tuning.least_gain, tuning.qualities);
    if (output == 2) report_page(file, &tuning);
    fflush(file);
    if (output == 0)
      assert_true(rule_file_read(path, (struct warner){refuse_warning, NULL}, &rules) &&
                  rules.count == tuning.ranges.count);
    if (output == 1) assert_true(model_file_read(path, (struct warner){refuse_warning, NULL}, &fits));
    rules_destroy(&rules);
    fits_destroy(&fits);
    free(path);
    fclose(file);
  }
  free(tuning.qualities);
  free(tuning.ranges.items);
  grids_destroy(&tuning.grids);
  return tuning.ranges.count;
}

TEST(the_samples_are_read) {
  static const size_t rows[COUNT_OF(samples)] = {5, 16, 2, 1, 2, 1};
  for (size_t i = 0; i < COUNT_OF(samples); i++) {
    struct measurements list = read_text("out", samples[i]);
    assert_int_equal(list.count, rows[i]);
    assert_int_equal(check_tuning(&list), i == 1);
    measurements_destroy(&list);
  }
}

TEST(corrupt_files_give_sound_rows_or_a_message) {
  uint64_t seed = first_seed;
  for (int round = 0; round < rounds; round++) {
    char text[TEXT_BYTES];
    snprintf(text, sizeof text, "%s", samples[random_below(&seed, COUNT_OF(samples))]);
    for (int count = 1 + random_below(&seed, 1 << random_below(&seed, 6)); count > 0; count--) corrupt(text, &seed);
    struct measurements list = read_text(names[random_below(&seed, COUNT_OF(names))], text);
    check_round_trip(&list);
    check_tuning(&list);
    measurements_destroy(&list);
  }
}

int main(int argc, char **argv) {
  if (argc > 1) first_seed = strtoull(argv[1], NULL, 10);
  if (argc > 2) rounds = (int)strtol(argv[2], NULL, 10);
  printf("To repeat: %s %llu %d\n", argv[0], (unsigned long long)first_seed, rounds);
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_samples_are_read),
                                     cmocka_unit_test(corrupt_files_give_sound_rows_or_a_message)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
