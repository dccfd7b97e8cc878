// tutti bench: the table, CSV and JSON. docs/command.md describes the two file formats.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/types.h"
#include "cli/bench/bench.h"
#include "cli/command.h"

#if HAVE_JANSSON
#include <jansson.h>
#endif

enum { JSON_FORMAT_VERSION = 1 };

struct report {
  const struct bench_options *options;
  FILE *table, *csv, *json_file;
  struct json_t *results;  // owned; NULL until the first
  int ranks, nodes, timings;
  long long wrong;
  double total_bus_gbps;
  bool was_forced;
};

struct word {
  char text[32];
};

// As rule files spell it.
static struct word lower_case(const char *name, bool keeps_underscores) {
  struct word out = {""};
  for (size_t used = 0; *name != '\0' && used + 1 < sizeof out.text; name++) {
    if (*name != '_' || keeps_underscores) out.text[used++] = (char)tolower(*name);
  }
  return out;
}

static bool open_output(struct report *report, const char *path, FILE **out) {
  if (path == NULL) return true;
  if (strcmp(path, "-") == 0) report->table = NULL;
  *out = strcmp(path, "-") == 0 ? stdout : fopen(path, "we");
  if (*out == NULL) command_warn("cannot write %s: %s", path, strerror(errno));
  return *out != NULL;
}

bool report_open(const struct bench_options *options, struct report **out) {
  struct report *report = *out = malloc(sizeof *report);
  if (report == NULL) return false;
  *report = (struct report){options, stdout, .results = NULL};
  return open_output(report, options->csv_path, &report->csv) &&
         open_output(report, options->json_path, &report->json_file);
}

void report_begin(struct report *report, const struct rank_identity *ranks, int count) {
  const struct bench_options *options = report->options;
  report->ranks = count;
  for (int rank = 0; rank < count; rank++) {
    int first = 0;
    while (strcmp(ranks[first].host_id, ranks[rank].host_id) != 0) first++;
    report->nodes += first == rank;
  }
  if (report->csv != NULL) {
    fputs("collective,bytes,ranks,nodes,algorithm,protocol,channels,in_place,time_us,"
          "type,op,root,count,algbw_gbps,busbw_gbps,wrong,ran_algorithm,ran_protocol,ran_channels,transport,chooser\n",
          report->csv);
  }
  if (report->table == NULL) return;
  printf("# tutti bench version %s\n# Collective test starting: %s_perf\n", tuttiGetVersion(),
         kind_names[options->kind]);
  if (options->library_path != NULL)
    printf("# Library %s, with NCCL version code %d\n", options->library.ccl.path, options->library.ccl.version);
  printf("# nRanks %d minBytes %zu maxBytes %zu step: %zu(%s) ", count, options->min_bytes, options->max_bytes,
         options->step_factor > 1 ? (size_t)options->step_factor : options->step_bytes,
         options->step_factor > 1 ? "factor" : "bytes");
  printf(options->iterations == AUTOMATIC ? "iters: by size" : "iters: %d", options->iterations);
  printf(" validation: %d\n#\n# Using devices\n", options->checks);
  for (int rank = 0; rank < count; rank++)
    printf("#  Rank %2d Group  0 Pid %6d on %10s device %2d [%s] %s\n", rank, ranks[rank].pid, ranks[rank].host,
           ranks[rank].device, device_names[options->device], ranks[rank].device_name);
  printf("#\n#%74s%31s\n", "out-of-place", "in-place");
  printf("#%11s %13s %9s %7s %7s", "size", "count", "type", "redop", "root");
  for (int i = 0; i < 2; i++) printf(" %8s %7s %7s %7s", "time", "algbw", "busbw", "#wrong");
  if (options->library.get_last_call != NULL) printf(" %8s %7s %10s", "algo", "proto", "nchannels");
  printf("\n#%11s %13s %25s", "(B)", "(elements)", "");
  printf(" %8s %7s %7s %16s %7s %7s\n", "(us)", "(GB/s)", "(GB/s)", "(us)", "(GB/s)", "(GB/s)");
  fflush(stdout);
}

static const char *op_name(const struct row *row) {
  return pattern_reduces(row->pattern.kind) ? file_op_names[row->pattern.op] : "none";
}

static bool is_forced(const tuttiCallInfo_t *ran) {
  return ran->chooser != NULL && strcmp(ran->chooser, "model") != 0 && strcmp(ran->chooser, "fallback") != 0;
}

static void print_row(const struct row *row) {
  printf("%12zu %13zu %9s %7s %7d", row->bytes, row->pattern.count, file_type_names[row->pattern.type], op_name(row),
         row->pattern.root);
  for (const struct timing *timing = row->timings; timing < row->timings + 2; timing++) {
    if (timing->is_measured) {
      printf(" %8.*f %7.2f %7.2f",
             timing->time_us < 1e4   ? 2
             : timing->time_us < 1e5 ? 1
                                     : 0,
             timing->time_us, timing->algorithm_gbps, timing->bus_gbps);
    } else {
      printf(" %8s %7s %7s", "N/A", "N/A", "N/A");
    }
    printf(timing->is_measured && timing->wrong >= 0 ? " %7lld" : "     N/A", timing->wrong);
  }
  if (row->ran.algorithm != NULL) printf(" %8s %7s %10d", row->ran.algorithm, row->ran.protocol, row->ran.channels);
  putchar('\n');
  fflush(stdout);
}

static bool may_be_forced(void) {
  static const char *const names[] = {"NCCL_ALGO",     "NCCL_PROTO",    "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS",
                                      "NCCL_MIN_CTAS", "NCCL_MAX_CTAS", "NCCL_TUNER_PLUGIN"};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    const char *value = getenv(names[i]);
    if (value != NULL && value[0] != '\0' && strcasecmp(value, "none") != 0) return true;
  }
  return false;
}

static void write_setting(FILE *csv, const tuttiCallInfo_t *ran) {
  if (ran->algorithm == NULL) {
    fputs(may_be_forced() ? ",,," : "default,default,-1,", csv);
    return;
  }
  bool forced = is_forced(ran);
  const char *algorithm = forced ? "" : "default";
  for (int i = 0; i < TABLE_ROWS && forced; i++) {
    if (strcmp(ran->algorithm, algorithm_names[i]) == 0) algorithm = row_names[i];
  }
  const char *protocol = !forced ? "default" : strncmp(ran->transport, "SHM", 3) == 0 ? ran->protocol : "";
  fprintf(csv, "%s,%s,%d,", lower_case(algorithm, true).text, lower_case(protocol, true).text,
          forced ? ran->channels : -1);
}

static void write_what_ran(FILE *csv, const tuttiCallInfo_t *ran) {
  if (ran->algorithm == NULL) {
    fputs(",,,,,", csv);
    return;
  }
  fprintf(csv, ",%s,%s,%d,%s,", ran->algorithm, ran->protocol, ran->channels, ran->transport);
  for (const char *c = ran->chooser; *c != '\0'; c++)
    fputc(strchr(",\"\r\n", *c) != NULL ? ' ' : *c, csv);  // a plugin's name is free text
}

// The first nine columns say what was asked for, in a rule file's words; those at the end say what ran.
static void write_csv(const struct report *report, const struct row *row, int in_place) {
  const struct timing *timing = &row->timings[in_place];
  fprintf(report->csv, "%s,%zu,%d,%d,", lower_case(kind_names[row->pattern.kind], false).text, row->bytes,
          report->ranks, report->nodes);
  write_setting(report->csv, &row->ran);
  fprintf(report->csv, "%d,%.3f,%s,%s,%d,%zu,%.4f,%.4f,", in_place, timing->time_us, file_type_names[row->pattern.type],
          op_name(row), row->pattern.root, row->pattern.count, timing->algorithm_gbps, timing->bus_gbps);
  if (timing->wrong >= 0) fprintf(report->csv, "%lld", timing->wrong);
  write_what_ran(report->csv, &row->ran);
  fputc('\n', report->csv);
  fflush(report->csv);
}

#if HAVE_JANSSON
static json_t *to_json(const struct row *row, int in_place) {
  const struct timing *timing = &row->timings[in_place];
  return json_pack("{sI sI ss ss si sb sf sf sf so ss? ss? so? ss? so?}", "bytes", (json_int_t)row->bytes, "count",
                   (json_int_t)row->pattern.count, "type", file_type_names[row->pattern.type], "op", op_name(row),
                   "root", row->pattern.root, "in_place", in_place, "time_us", timing->time_us, "algbw_gbps",
                   timing->algorithm_gbps, "busbw_gbps", timing->bus_gbps, "wrong",
                   timing->wrong >= 0 ? json_integer(timing->wrong) : json_null(), "algorithm", row->ran.algorithm,
                   "protocol", row->ran.protocol, "channels",
                   row->ran.algorithm != NULL ? json_integer(row->ran.channels) : NULL, "transport", row->ran.transport,
                   "chooser", json_string(row->ran.chooser));
}

static void add_json(struct report *report, const struct row *row, int in_place) {
  if (report->results == NULL) report->results = json_array();
  json_array_append_new(report->results, to_json(row, in_place));
}

static void write_json(const struct report *report, bool is_complete) {
  const struct bench_options *options = report->options;
  json_t *all = json_pack(
      "{ss si ss so? ss ss si si sb so}", "format", "tutti-bench", "version", JSON_FORMAT_VERSION, "tutti",
      tuttiGetVersion(), "library", options->library_path != NULL ? json_string(options->library.ccl.path) : NULL,
      "device", device_names[options->device], "collective", lower_case(kind_names[options->kind], false).text, "ranks",
      report->ranks, "nodes", report->nodes, "complete", is_complete, "results",
      report->results != NULL ? report->results : json_array());
  json_dumpf(all, report->json_file, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
  fputc('\n', report->json_file);
  json_decref(all);
}
#else
// The options refuse --json in such a build.
static void add_json(struct report *report, const struct row *row, int in_place) {
  (void)report, (void)row, (void)in_place;
}
static void write_json(const struct report *report, bool is_complete) { (void)report, (void)is_complete; }
#endif

void report_row(struct report *report, const struct row *row) {
  if (report->table != NULL && is_forced(&row->ran) != report->was_forced) {
    report->was_forced = !report->was_forced;
    printf("# Chosen by: %s\n", row->ran.chooser);
  }
  if (report->table != NULL) print_row(row);
  for (int in_place = 0; in_place < 2 && row->timings[in_place].is_measured; in_place++) {
    report->timings++;
    report->total_bus_gbps += row->timings[in_place].bus_gbps;
    if (row->timings[in_place].wrong > 0) report->wrong += row->timings[in_place].wrong;
    if (report->csv != NULL) write_csv(report, row, in_place);
    if (report->json_file != NULL) add_json(report, row, in_place);
  }
}

static bool close_output(FILE *file, const char *path) {
  if (file == NULL) return true;
  bool is_written = fflush(file) == 0 && !ferror(file);
  is_written &= file == stdout || fclose(file) == 0;
  if (!is_written) command_warn("cannot write %s: %s", path, strerror(errno));
  return is_written;
}

bool report_close(struct report *report, bool is_complete) {
  const struct bench_options *options = report->options;
  if (report->table != NULL && is_complete) {
    printf(options->checks > 0 ? "# Out of bounds values : %lld %s\n" : "# Out of bounds values : not checked\n",
           report->wrong, report->wrong == 0 ? "OK" : "FAILED");
    printf("# Avg bus bandwidth    : %g\n#\n", report->total_bus_gbps / report->timings);
    printf("# Collective test concluded: %s_perf\n", kind_names[options->kind]);
  }
  if (report->wrong > 0) command_warn("%lld elements were wrong", report->wrong);
  if (report->json_file != NULL) write_json(report, is_complete);
  bool is_written = close_output(report->csv, options->csv_path);
  is_written &= close_output(report->json_file, options->json_path);
  is_written &= close_output(report->table, "the table");
  free(report);
  return is_written;
}
