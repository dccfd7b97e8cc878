// The JSON of nccl-tests (one object), of rccl-tests (an object on each line, or a list) and of tutti bench.
#include <ctype.h>
#include <math.h>

#include "base/arithmetic.h"
#include "cli/libraries.h"
#include "cli/results/reading.h"
#include "cli/variables.h"

// Also passes comment lines, and Markdown's fences.
static const char *skip_blanks(const char *at, int *line) {
  for (; *at != '\0' && strchr(" \t\n,#`/", *at) != NULL; at += strchr("#`/", *at) != NULL ? strcspn(at, "\n") : 1)
    *line += *at == '\n';
  return at;
}

static bool starts_json(const char *at) {
  at = skip_blanks(at, &(int){0});
  if (*at == '[') at += 1 + strspn(at + 1, " \t\n");
  return *at == '{';
}

#if HAVE_JANSSON
#include <jansson.h>

enum { TUTTI_BENCH_VERSION = 1 };

static const char *text_of(const json_t *value) { return json_is_string(value) ? json_string_value(value) : ""; }
static const char *text_in(const json_t *object, const char *key) { return text_of(json_object_get(object, key)); }

// Negative if it is none. A tool that rewrote the file may have made 8 into 8.0.
static json_int_t whole_number(const json_t *value) {
  double real = json_is_real(value) ? json_real_value(value) : -1;
  return json_is_integer(value)                              ? json_integer_value(value)
         : real >= 0 && real < 0x1p53 && real == floor(real) ? (json_int_t)real
                                                             : -1;
}

static int count_in(const json_t *object, const char *key) {
  json_int_t count = whole_number(json_object_get(object, key));
  return count >= 1 && count <= MAX_MEASURED_RANKS ? (int)count : UNKNOWN;
}

// nccl-tests writes booleans as strings.
static int flag_of(const json_t *value) {
  if (json_is_boolean(value)) return json_is_true(value);
  if (name_is(text_of(value), "true 1") || name_is(text_of(value), "false 0")) return name_is(text_of(value), "true 1");
  return json_is_number(value) ? json_number_value(value) != 0 : UNKNOWN;
}

// rccl-tests quotes the count.
static enum check check_of(const json_t *wrong) {
  if (json_is_number(wrong)) return json_number_value(wrong) > 0 ? CHECK_WRONG : CHECK_OK;
  return !isdigit((unsigned char)*text_of(wrong)) ? UNCHECKED
         : strtod(text_of(wrong), NULL) > 0       ? CHECK_WRONG
                                                  : CHECK_OK;
}

static void add(struct reading *reading, struct measurement *one, const json_t *size, const json_t *time) {
  if (whole_number(size) < 0 || !json_is_number(time)) {
    csv_warn(&reading->reader, NOTE_BAD_ROW, "result skipped: its size or its time is missing, or no number");
    return;
  }
  one->bytes = (size_t)whole_number(size);
  one->time_us = json_number_value(time);
  reading_add(reading, one);
}

static void read_tutti_bench(struct reading *reading, const json_t *root, struct run *run) {
  if (count_in(root, "version") != TUTTI_BENCH_VERSION) {
    csv_warn(&reading->reader, NOTE_BAD_HEADER, "only version %d of tutti bench's JSON can be read",
             TUTTI_BENCH_VERSION);
    return;
  }
  if (flag_of(json_object_get(root, "complete")) == 0) {
    csv_warn(&reading->reader, NOTE_FAILED_RUN, "the run failed before its end");
    measurements_add_failure(reading->out, NULL);
  }
  reading->is_tutti = true;
  char banner[80];
  snprintf(banner, sizeof banner, "tutti bench version %s", text_in(root, "tutti"));
  run->release = release_read(banner);
  run->labels = (struct labels){collective_named(text_in(root, "collective")), count_in(root, "ranks"),
                                count_in(root, "nodes"), UNKNOWN_SETTING};
  const json_t *results = json_object_get(root, "results");
  for (size_t i = 0; i < json_array_size(results); i++) {
    const json_t *result = json_array_get(results, i);
    const char *chooser = text_in(result, "chooser");
    struct measurement one = measurement_unknown();
    one.in_place = flag_of(json_object_get(result, "in_place"));
    one.type = word_from(text_in(result, "type"));
    one.op = word_from(text_in(result, "op"));
    one.check = check_of(json_object_get(result, "wrong"));
    one.ran = reading_what_ran(reading, text_in(result, "algorithm"), text_in(result, "protocol"),
                               count_in(result, "channels"));
    one.setting = strcmp(chooser, "model") == 0 || strcmp(chooser, "fallback") == 0 ? DEFAULT_SETTING : one.ran;
    add(reading, &one, json_object_get(result, "bytes"), json_object_get(result, "time_us"));
  }
}

// The devices have an entry for each process, which may drive several ranks.
static void read_cluster(const json_t *config, struct run *run) {
  struct labels *labels = &run->labels;
  const json_t *devices = json_object_get(config, "devices");
  struct text_set hosts = {0};
  long long processes = 0, threads = count_in(config, "nthreads"), gpus = count_in(config, "ngpus");
  for (size_t i = 0; i < json_array_size(devices); i++) {
    const json_t *device = json_array_get(devices, i);
    if (json_integer_value(json_object_get(device, "group")) !=
        json_integer_value(json_object_get(json_array_get(devices, 0), "group")))
      continue;
    text_set_add(&hosts, text_in(device, "hostname"));
    processes++;
  }
  if (processes > 0 && threads > 0 && gpus > 0 && threads * gpus <= MAX_MEASURED_RANKS / processes) {
    labels->ranks = (int)(processes * threads * gpus);
    labels->nodes = (int)hosts.count;
  }
  run->hosts = hosts_join(&hosts);
  text_set_clear(&hosts);
}

static void read_environment(const json_t *variables, struct run *run) {
  static const char tuner[] = "NCCL_TUNER_PLUGIN=";
  run->is_unforced = json_is_array(variables);
  for (size_t i = 0; i < json_array_size(variables); i++) {
    const char *variable = text_of(json_array_get(variables, i));
    if (strncmp(variable, "NCCL_ALGO=", 10) == 0 || strncmp(variable, "NCCL_PROTO=", 11) == 0)
      assignments_read(&run->assignments, variable);
    run->assignments.variables = variables_read_entry(run->assignments.variables, variable);
    if (strncmp(variable, tuner, strlen(tuner)) == 0 && strcasecmp(variable + strlen(tuner), "none") != 0)
      run->is_unforced = false;
  }
}

static void read_nccl_tests(struct reading *reading, const json_t *root, struct run *run) {
  run->labels.collective = collective_named(text_of(json_array_get(json_object_get(root, "args"), 0)));
  const json_t *bounds = json_object_get(root, "out_of_bounds");
  run->is_wrong =
      flag_of(json_object_get(bounds, "okay")) == 0 || check_of(json_object_get(bounds, "count")) == CHECK_WRONG;
  run->release = release_from_code(whole_number(json_object_get(root, "nccl_version")));
  read_cluster(json_object_get(root, "config"), run);
  read_environment(json_object_get(root, "env"), run);
  const json_t *results = json_object_get(root, "results");
  for (size_t i = 0; i < json_array_size(results); i++) {
    const json_t *result = json_array_get(results, i);
    for (int in_place = 0; in_place < 2; in_place++) {
      const json_t *timing = json_object_get(result, in_place ? "in_place" : "out_of_place");
      if (!json_is_object(timing)) continue;
      if (json_object_get(timing, "cpu_time") != NULL) {
        csv_warn(&reading->reader, NOTE_BAD_HEADER, "cpu_time is not the collective's time; run without -C");
        continue;
      }
      struct measurement one = measurement_unknown();
      one.in_place = in_place;
      one.type = word_from(text_in(result, "type"));
      one.op = word_from(text_in(result, "redop"));
      one.check = check_of(json_object_get(timing, "nwrong"));
      add(reading, &one, json_object_get(result, "size"), json_object_get(timing, "time"));
    }
  }
}

static void read_rccl_row(struct reading *reading, const json_t *row) {
  struct measurement one = measurement_unknown();
  int processes = count_in(row, "ranks"), each = max_int(count_in(row, "gpusPerRank"), 1);
  one.collective = collective_named(text_in(row, "name"));
  one.ranks = processes > 0 && each <= MAX_MEASURED_RANKS / processes ? processes * each : count_in(row, "gpus");
  one.nodes = count_in(row, "gpus") > 0 ? 1 : count_in(row, "nodes");
  if (processes > 1) reading_doubt_nodes(reading, &one);
  one.in_place = flag_of(json_object_get(row, "inPlace"));
  one.type = word_from(text_in(row, "type"));
  one.op = word_from(text_in(row, "redop"));
  one.check = check_of(json_object_get(row, "wrong"));
  add(reading, &one, json_object_get(row, "size"), json_object_get(row, "time"));
}

// rccl-tests' rows gather in one run, which the caller ends.
static void read_object(struct reading *reading, const json_t *root) {
  if (json_object_get(root, "results") == NULL) {
    if (json_object_get(root, "size") != NULL)
      read_rccl_row(reading, root);
    else
      csv_warn(&reading->reader, NOTE_BAD_HEADER, "this is not the JSON of nccl-tests, rccl-tests or tutti bench");
    return;
  }
  struct run run = NEW_RUN;
  reading_end_run(reading, &run);
  run.line = reading->reader.line;
  (strcmp(text_in(root, "format"), "tutti-bench") == 0 ? read_tutti_bench : read_nccl_tests)(reading, root, &run);
  if (reading->out->count == reading->first_of_run) csv_warn(&reading->reader, NOTE_NO_ROWS, "the run has no results");
  reading_end_run(reading, &run);
}

bool read_json(struct reading *reading) {
  struct csv_reader *reader = &reading->reader;
  if (!starts_json(reader->text)) return false;
  const char *at = reader->text, *end = at + strlen(at);
  if (end - at > MAX_JSON_BYTES)
    return !csv_warn(reader, NOTE_BAD_HEADER, "its JSON is larger than %d MiB", MAX_JSON_BYTES >> 20);
  for (reader->line = 1; (at = skip_blanks(at, &reader->line)) < end;) {
    json_error_t error;
    json_t *root = json_loadb(at, (size_t)(end - at), JSON_DISABLE_EOF_CHECK, &error);
    if (root == NULL) {
      reader->line += max_int(error.line, 1) - 1;
      csv_warn(reader, NOTE_CUT_ROW, "the JSON is broken or cut short here, as after a failed run: %s", error.text);
      break;
    }
    if (json_is_object(root)) read_object(reading, root);
    for (size_t i = 0; i < json_array_size(root); i++) read_object(reading, json_array_get(root, i));
    json_decref(root);
    for (const char *next = at + error.position; at < next; at++) reader->line += *at == '\n';
  }
  reading_end_run(reading, &NEW_RUN);
  return true;
}
#else
bool read_json(struct reading *reading) {
  return starts_json(reading->reader.text) &&
         !csv_warn(&reading->reader, NOTE_BAD_HEADER, "it is JSON, and " LACKS_JANSSON);
}
#endif
