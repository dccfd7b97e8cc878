// The text that nccl-tests, rccl-tests and tutti bench print: runs of a preamble, a table and a footer, any of which
// may be missing, amid the output of launchers, shells and the library's log.
#include <ctype.h>
#include <math.h>

#include "cli/collectives.h"
#include "cli/log_line.h"
#include "cli/results/headings.h"
#include "cli/results/reading.h"
#include "cli/results/table_row.h"
#include "cli/variables.h"

enum { SEVERAL = -3, FAILURE_BYTES = 120 };

// The list under "Using devices". With NCCL_TESTS_SPLIT it has several communicators, of which the first counts.
struct devices {
  int listed, ranks, group;
  bool has_gaps;
  struct text_set hosts;
};

struct table_run {
  struct run run;
  struct devices devices;
  struct table_layout layout;
  int echoed_collective, logged_collective;
  bool has_preamble, has_header, has_rows, has_footer, is_bench, is_chosen, is_idle, is_busy;
  double least_bus_factor, most_bus_factor;  // of busbw over algbw, as far as the digits show
  char failure[FAILURE_BYTES];
};

struct table {
  struct reading *reading;
  struct text_set hosts;
  struct headings headings;
  bool has_had_run;
  struct table_run now;
  struct table_row row;
  int row_line;  // 0 unless a row waits for more fields
  size_t logged_bytes;
  struct setting logged;
};

static void end_row(struct table *table) {
  const struct table_row *row = &table->row;
  struct csv_reader *reader = &table->reading->reader;
  struct table_run *now = &table->now;
  if (table->row_line == 0) return;
  int line = reader->line;
  reader->line = table->row_line;
  table->row_line = 0;
  struct measurement one = measurement_unknown();
  one.bytes = row->bytes, one.type = row->type, one.op = row->op;
  one.ran = reading_what_ran(table->reading, row->algorithm, row->protocol, row->channels);
  // The log gives the size of one rank's part for AllGather and ReduceScatter.
  size_t logged = table->logged_bytes, parts = logged > 0 && row->bytes % logged == 0 ? row->bytes / logged : 0;
  bool is_logged = parts == 1 || (parts > 1 && (now->devices.ranks == 0 || parts == (size_t)now->devices.ranks));
  if (setting_is_unknown(one.ran) && is_logged) one.ran = table->logged;
  if (now->is_chosen) one.setting = one.ran;
  table->logged = UNKNOWN_SETTING;
  if (row->halves == 0 || !row->timings[row->halves - 1].is_whole)
    csv_warn(reader, NOTE_CUT_ROW, "the row for %zu bytes is cut short or garbled", row->bytes);
  for (const struct table_timing *timing = row->timings; timing < row->timings + row->halves; timing++) {
    if (!timing->is_whole || timing->time_us < 0) continue;
    if (!table_timing_is_plausible(timing, row->bytes)) {
      csv_warn(reader, NOTE_IMPLAUSIBLE_ROW, "timing skipped: %zu bytes in %g us do not make %g GB/s", row->bytes,
               timing->time_us, timing->algbw);
      continue;
    }
    one.in_place = timing > row->timings, one.time_us = timing->time_us, one.check = timing->check;
    reading_add(table->reading, &one);
    now->is_idle |= timing->busbw == 0 && timing->algbw > 4 * timing->algbw_step;
    now->is_busy |= timing->busbw > 0;
    if (timing->algbw <= timing->algbw_step || timing->busbw < 0) continue;
    now->least_bus_factor =
        fmax(now->least_bus_factor, (timing->busbw - timing->busbw_step) / (timing->algbw + timing->algbw_step));
    now->most_bus_factor =
        fmin(now->most_bus_factor, (timing->busbw + timing->busbw_step) / (timing->algbw - timing->algbw_step));
  }
  reader->line = line;
}

// Only AllReduce's busbw exceeds its algbw, by 2 (ranks - 1) / ranks.
static void settle_collective(struct table *table) {
  struct table_run *now = &table->now;
  int *collective = &now->run.labels.collective;
  if (*collective == UNKNOWN && now->echoed_collective >= 0) *collective = now->echoed_collective;
  if (*collective == UNKNOWN && now->logged_collective >= 0) *collective = now->logged_collective;
  if (*collective != UNKNOWN || now->least_bus_factor < 1.1 || table->reading->options->flags.collective != UNKNOWN ||
      table->reading->named.collective == TUTTI_ALL_REDUCE)
    return;
  *collective = TUTTI_ALL_REDUCE;
  csv_warn(&table->reading->reader, NOTE_INFERRED_COLLECTIVE,
           "the collective, allreduce, is taken from the ratio of busbw to algbw");
}

static void settle_cluster(struct table *table) {
  struct table_run *now = &table->now;
  struct labels *labels = &now->run.labels;
  int ranks = now->devices.ranks;
  double factor = ranks > 0 ? collective_bus_factor(COLLECTIVE_ALL_REDUCE, ranks) : 0;
  bool is_all_reduce = labels->collective == TUTTI_ALL_REDUCE || now->least_bus_factor >= 1.1;
  if (now->is_idle && !now->is_busy) {
    labels->ranks = labels->nodes = 1;
  } else if (ranks > 0 && (now->devices.has_gaps || (is_all_reduce && (factor < now->least_bus_factor - 0.01 ||
                                                                       factor > now->most_bus_factor + 0.01)))) {
    csv_warn(&table->reading->reader, NOTE_CLUSTER_IN_DOUBT, "%d ranks are listed, but %s, so the list is not used",
             ranks, now->devices.has_gaps ? "with gaps" : "busbw shows another number");
  } else if (ranks > 0) {
    labels->ranks = ranks;
    labels->nodes = (int)now->devices.hosts.count;
  }
}

static void begin_run(struct table *table) {
  table->now = (struct table_run){NEW_RUN, .echoed_collective = UNKNOWN, .logged_collective = UNKNOWN,
                                  .most_bus_factor = INFINITY};
  table->logged = UNKNOWN_SETTING;
}

static void end_run(struct table *table) {
  struct reading *reading = table->reading;
  struct table_run *now = &table->now;
  end_row(table);
  int line = reading->reader.line;
  reading->reader.line = now->run.line;
  now->run.hosts = hosts_join(&now->devices.hosts);
  if (*now->failure != '\0' || (now->has_header && !now->has_rows))
    measurements_add_failure(reading->out, now->run.hosts);
  if (now->has_header || now->has_rows) {
    headings_apply(&table->headings, &now->run.assignments);
    table->has_had_run = true;
  }
  if (reading->out->count > reading->first_of_run) {
    if (*now->failure != '\0')
      csv_warn(&reading->reader, NOTE_FAILED_RUN, "this run failed part of the way: %s", now->failure);
    settle_collective(table);
    settle_cluster(table);
    now->run.is_unforced = now->is_bench;
    reading_end_run(reading, &now->run);
  } else if (now->run.line > 0 && !now->has_rows) {
    csv_warn(&reading->reader, NOTE_NO_ROWS, "this run has no rows: %s",
             *now->failure != '\0' ? now->failure
             : now->has_header     ? "it ends after the table's header"
                                   : "it ends before its table");
  }
  reading->reader.line = line;
  text_set_clear(&now->devices.hosts);
}

static void mark_start(struct table *table) {
  if (table->now.run.line == 0) table->now.run.line = table->reading->reader.line;
}

static void next_run(struct table *table) {
  end_run(table);
  begin_run(table);
}

static void take_header(struct table *table, const struct table_layout *layout) {
  struct table_run *now = &table->now;
  // Processes that each take themselves for the only rank print their tables through each other.
  if (now->has_rows && now->devices.ranks != 1) next_run(table);
  end_row(table);
  mark_start(table);
  now->layout = *layout;
  now->has_header = true;
  now->has_footer = false;
  if (layout->has_cpu_time)
    csv_warn(&table->reading->reader, NOTE_BAD_HEADER, "cputime is not the collective's time; run without -C");
}

static void take_row(struct table *table, char *line, char *size) {
  struct table_run *now = &table->now;
  end_row(table);
  mark_start(table);
  now->has_rows = true;
  if (now->layout.has_cpu_time) return;
  log_line_drop_prefix_copies(line, (size_t)(size - line));
  table_row_begin(&table->row, now->has_header ? &now->layout : NULL, size);
  table->row_line = table->reading->reader.line;
}

static bool take_device(struct table *table, const char *line) {
  const char *rank = strstr(line, "Rank "), *pid = rank != NULL ? strstr(rank, " Pid ") : NULL;
  const char *on = pid != NULL ? strstr(pid, " on ") : NULL, *group = on != NULL ? strstr(rank, " Group ") : NULL;
  char host[256];
  if (on == NULL || sscanf(on, " on %255s", host) != 1) return false;
  long number = strtol(rank + 5, NULL, 10);
  if (number == 0 && table->now.has_rows && table->now.devices.ranks != 1) next_run(table);
  struct devices *devices = &table->now.devices;
  int own_group = group != NULL ? (int)strtol(group + 7, NULL, 10) : 0;
  if (number == 0) {
    text_set_clear(&devices->hosts);
    *devices = (struct devices){.group = own_group};
  }
  devices->has_gaps |= number != devices->listed++;
  if (own_group == devices->group && devices->ranks < MAX_MEASURED_RANKS) {
    devices->ranks++;
    text_set_add(&devices->hosts, host);
  }
  host[strcspn(host, ".")] = '\0';  // as the log has it
  text_set_add(&table->hosts, host);
  mark_start(table);
  return true;
}

static void note_collective(int *known, int collective) {
  if (collective != UNKNOWN) *known = *known == UNKNOWN || *known == collective ? collective : SEVERAL;
}

// By the program's name, as in ./build/all_reduce_perf.
static int find_program(const char *line) {
  const char *end = strstr(line, "_perf"), *start = end;
  if (end == NULL) return UNKNOWN;
  while (start > line && end - start < 24 && (isalnum((unsigned char)start[-1]) || start[-1] == '_')) start--;
  return collective_named(strndupa(start, (size_t)(end - start)));
}

// The library's banner may come before the benchmark's preamble.
static void take_release(struct table *table, const char *line) {
  const char *release = release_read(line);
  if (release != NULL && table->now.has_footer) next_run(table);
  if (table->now.run.release == NULL) table->now.run.release = release;
}

static bool take_preamble(struct table *table, const char *line) {
  struct table_run *now = &table->now;
  bool is_bench = strstr(line, "# tutti bench version") != NULL,
       names_test = strstr(line, "Collective test starting") != NULL;
  bool has_options = strstr(line, "# nThread ") != NULL;
  if (!is_bench && !names_test && !has_options && strstr(line, "# nccl-tests version") == NULL) return false;
  // After a crash, the next run begins with no table in between.
  if (now->has_header || now->has_rows || (now->has_preamble && (now->devices.ranks > 1 || *now->failure != '\0')))
    next_run(table);
  mark_start(table);
  if (release_read(line) != NULL) now->run.release = release_read(line);
  now->has_preamble |= has_options;
  now->is_bench |= is_bench;
  table->reading->is_tutti |= is_bench;
  if (names_test) now->run.labels.collective = find_program(line);
  return true;
}

static bool take_footer(struct table *table, const char *line) {
  struct table_run *now = &table->now;
  const char *verdict = strstr(line, "Out of bounds values");
  bool names_test = strstr(line, "Collective test concluded") != NULL;
  if (verdict == NULL && !names_test && strstr(line, "Avg bus bandwidth") == NULL) return false;
  end_row(table);
  now->has_footer = true;
  now->run.is_wrong |= verdict != NULL && strstr(verdict, "FAILED") != NULL;
  if (names_test && now->run.labels.collective == UNKNOWN) now->run.labels.collective = find_program(line);
  return true;
}

// A label or an echoed command describes the run that follows it.
static void take_comment(struct table *table, const char *line) {
  struct table_run *now = &table->now;
  const char *failure = strstr(line, "Test NCCL failure"), *chooser = strstr(line, "# Chosen by: ");
  if (failure == NULL) failure = strstr(line, "Test CUDA failure");
  if (failure == NULL) failure = strstr(line, "Test timeout");
  if (failure != NULL && *now->failure == '\0')
    snprintf(now->failure, sizeof now->failure, "%.*s", FAILURE_BYTES - 1, failure);
  if (chooser != NULL) now->is_chosen = strcmp(chooser + 13, "model") != 0 && strcmp(chooser + 13, "fallback") != 0;
  table->reading->is_tutti |= strstr(line, "+tutti") != NULL;
  take_release(table, line);
  struct assignments own = NO_ASSIGNMENTS;
  bool assigns = assignments_read(&own, line), is_label = strstr(line, "###") != NULL;
  int program = find_program(line), level = heading_level(line, assigns);
  if (!assigns && program == UNKNOWN && level == NO_HEADING) return;
  bool is_under_way = now->has_rows || now->has_header || *now->failure != '\0';
  if (now->has_footer || (is_under_way && assigns) || (now->has_rows && level != NO_HEADING) ||
      (is_label && now->run.line > 0 && (assigns || program != UNKNOWN)))
    next_run(table);
  if (is_label && (assigns || program != UNKNOWN)) mark_start(table);
  // A listing of the environment at the top holds for all runs.
  bool forces = own.algorithms != NULL || own.protocols != NULL || strstr(line, "CHANNELS") != NULL;
  if (level == NO_HEADING && assigns && !forces && !table->has_had_run && strchr(line + strspn(line, " "), ' ') == NULL)
    level = 0;
  if (level != NO_HEADING) headings_take(&table->headings, level, line);
  if (level == NO_HEADING) assignments_merge(&now->run.assignments, &own);
  if (!now->has_rows) note_collective(&now->echoed_collective, program);
}

static void take_log_message(struct table *table, const char *message) {
  struct tuning_line choice;
  char name[MAX_WORD_BYTES];
  bool is_choice = tuning_line_read(message, false, &choice) == TUNING_READ;
  bool is_call = table->row_line > 0 && (is_choice || strstr(message, ": opCount ") != NULL);
  if (is_call && sscanf(message, "%39[A-Za-z]", name) == 1)
    note_collective(&table->now.logged_collective, collective_named(name));
  if (is_choice) {
    table->logged_bytes = choice.bytes;
    table->logged = reading_what_ran(table->reading, choice.algorithm, choice.protocol, choice.channels);
  } else if (strstr(message, " set by environment") != NULL || strstr(message, " set to ") != NULL) {
    assignments_read(&table->now.run.assignments, message);
  } else {
    table->reading->is_tutti |= strstr(message, "+tutti") != NULL;
    take_release(table, message);
  }
}

static void take_text(struct table *table, const char *line) {
  struct table_layout layout;
  if (table_layout_read(line, &layout)) {
    take_header(table, &layout);
  } else if (!take_device(table, line) && !take_preamble(table, line) && !take_footer(table, line)) {
    take_comment(table, line);
  }
}

static void take_line(struct table *table, char *line) {
  log_line_clean(line);
  const char *message = log_line_split(line, &table->hosts);
  char *size = table_row_find(line);
  if (size != NULL && memchr(line, '#', (size_t)(size - line)) == NULL)
    take_row(table, line, size);
  else if (*line != '\0' && !(table->row_line > 0 && table_row_continue(&table->row, line)))
    take_text(table, line);
  if (table->row_line > 0 && table_row_is_complete(&table->row)) end_row(table);
  if (message != NULL) take_log_message(table, message);
}

void read_table(struct reading *reading) {
  struct table table = {reading, .row_line = 0};
  headings_clear(&table.headings);
  begin_run(&table);
  while (reading->reader.rest != NULL) {
    reading->reader.line++;
    take_line(&table, strsep(&reading->reader.rest, "\n"));
  }
  end_run(&table);
  text_set_clear(&table.hosts);
}
