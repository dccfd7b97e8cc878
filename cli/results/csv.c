// Files with a header of column names: our own form, those of rccl-tests, tutti bench and optimize_config.py, and
// nccl-tests' table as people convert it, with every timing column twice.
#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>

#include "base/arithmetic.h"
#include "cli/memory.h"
#include "cli/names.h"
#include "cli/results/reading.h"
#include "cli/results/units.h"
#include "cli/variables.h"
#include "plugins/readers/values.h"

enum column {
  // These can be malformed, and are also kinds of note.
  BYTES,
  COLLECTIVE,
  RANKS,
  NODES,
  GPUS,
  GPUS_PER_RANK,
  ALGORITHM,
  PROTOCOL,
  CHANNELS,
  IN_PLACE,
  RAN_CHANNELS,
  ASKED_CHANNELS,
  PIPE_OPS,
  REG_BUFF,
  CHECK,
  PARSED_COLUMNS,
  TIME = PARSED_COLUMNS,
  WRONG,
  TYPE,
  OP,
  RAN_ALGORITHM,
  RAN_PROTOCOL,
  RANKS_PER_NODE,
  CHOOSER,
  BUSBW,
  LIBRARY,
  SETTINGS,
  HOSTS,
  COLUMNS,
};
_Static_assert(NOTE_FIRST_COLUMN + PARSED_COLUMNS <= WARNING_KINDS, "each column needs a kind of note");

// Sizes and times may also have a unit, and times and counts of errors a placement.
static const char *const spellings[COLUMNS] = {"bytes size nbytes message_size msg_size",
                                               "collective coll",
                                               "ranks nranks",
                                               "nodes nnodes",
                                               "gpus",
                                               "gpusperrank",
                                               "algorithm algo",
                                               "protocol proto",
                                               "channels nchannels",
                                               "in_place",
                                               "ran_channels",
                                               "asked_channels",
                                               "pipe_ops numpipeops",
                                               "reg_buff",
                                               "check",
                                               "time latency avg_time avg_latency",
                                               "wrong nwrong",
                                               "type datatype dtype",
                                               "op redop",
                                               "ran_algorithm",
                                               "ran_protocol",
                                               "rankspernode",
                                               "chooser",
                                               "busbw busbw_gbs",
                                               "library",
                                               "settings",
                                               "hosts"};

enum { HEADER_SEARCH_LINES = 200, HEADER_BYTES = 2048 };

// Times such as 1,234 wait for the rest of the file to show what its decimal mark is.
struct doubt {
  size_t measurement;
  int line;
  char mark;
};

struct csv {
  struct reading *reading;
  int fields[COLUMNS], second_time, second_wrong, width;
  int in_place;                     // of the first time; UNKNOWN unless the header says it
  double size_unit, time_units[2];  // in bytes and microseconds; 0 for a unit that is not known
  struct run run;
  struct measurement previous;
  struct doubt *doubts;
  size_t doubt_count;
  bool has_decimal_point, has_decimal_comma, may_shift, has_shifted;
};

static bool is_named(const char *field, enum column column) {
  if (column == BYTES || column == TIME || column == WRONG) {
    struct title title = title_read(field);
    return name_is(title.quantity, spellings[column]) &&
           (column == BYTES ? unit_bytes : unit_microseconds)(title.unit) > 0;
  }
  char letters[32];
  size_t used = 0;
  for (; *field != '\0' && used + 1 < sizeof letters; field++) {
    if (strchr("()[]?/ ", *field) == NULL) letters[used++] = *field;
  }
  letters[used] = '\0';
  return name_is(letters, spellings[column]);
}

static int find_column(const struct row *row, enum column column, int from) {
  for (int field = from; field < row->count; field++) {
    if (is_named(row->fields[field], column)) return field;
  }
  return NO_FIELD;
}

static bool is_header(const struct row *row) {
  return find_column(row, BYTES, 0) != NO_FIELD && find_column(row, TIME, 0) != NO_FIELD;
}

static void take_header(struct csv *csv, const struct row *row) {
  for (enum column column = 0; column < COLUMNS; column++) csv->fields[column] = find_column(row, column, 0);
  csv->second_time = find_column(row, TIME, csv->fields[TIME] + 1);
  csv->second_wrong = find_column(row, WRONG, csv->fields[WRONG] + 1);
  csv->width = row->count;
  struct title time = title_read(row_field(row, csv->fields[TIME]));
  csv->in_place = time.in_place == UNKNOWN && csv->second_time != NO_FIELD ? 0 : time.in_place;
  csv->size_unit = unit_bytes(title_read(row_field(row, csv->fields[BYTES])).unit);
  csv->time_units[0] = unit_microseconds(time.unit);
  csv->time_units[1] = unit_microseconds(title_read(row_field(row, csv->second_time)).unit);
  // rccl-tests writes the node count before the ranks, and leaves it out of the header.
  csv->has_shifted = false;
  csv->may_shift =
      csv->fields[RANKS_PER_NODE] != NO_FIELD && csv->fields[NODES] == NO_FIELD && csv->fields[RANKS] != NO_FIELD;
  csv->reading->reader.separator = row->separator;
  csv->reading->is_tutti |= csv->fields[CHOOSER] != NO_FIELD;
}

static bool is_missing(const char *text) {
  bool is_dashes = *text == '-' && text[strspn(text, "-_ ")] == '\0';
  return *text == '\0' || is_dashes || name_is(text, "n/a #n/a na nan null");
}

static const char *read_count(const char *text, int least, int most, bool takes_any, int *out) {
  const char *cause = value_count(text, least, most, out);
  if (*out == TUTTI_ANY && !takes_any) *out = UNKNOWN;
  return cause;
}

static const char *read_flag(const char *text, int *out) {
  *out = name_is(text, "true yes in_place");
  return *out || name_is(text, "false no out_of_place") ? NULL : read_count(text, 0, 1, false, out);
}

static const char *multiply_ranks(const char *text, int *ranks) {
  int each;
  const char *cause = read_count(text, 1, MAX_MEASURED_RANKS / max_int(*ranks, 1), false, &each);
  if (cause == NULL && *ranks > 0 && each > 0) *ranks *= each;
  return cause;
}

static const char *read_field(enum column column, const char *text, struct measurement *one) {
  if (is_missing(text)) return column == BYTES ? "is missing" : NULL;
  switch (column) {
    case BYTES: {
      const char *cause = value_size(text, &one->bytes);
      return cause == NULL && one->bytes == SIZE_MAX ? "is no size" : cause;
    }
    case COLLECTIVE: return (one->collective = collective_named(text)) == UNKNOWN ? "is no collective" : NULL;
    case RANKS: return read_count(text, 1, MAX_MEASURED_RANKS, false, &one->ranks);
    case NODES: return read_count(text, 1, MAX_MEASURED_RANKS, false, &one->nodes);
    case GPUS: return one->ranks == UNKNOWN ? read_count(text, 1, MAX_MEASURED_RANKS, false, &one->ranks) : NULL;
    case GPUS_PER_RANK: return multiply_ranks(text, &one->ranks);
    case ALGORITHM: return name_is(text, "direct") ? NULL : value_algorithm(text, &one->setting.algorithm);
    case PROTOCOL: return value_protocol(text, &one->setting.protocol);
    case CHANNELS: return read_count(text, 1, MAX_SWEPT_CHANNELS, true, &one->setting.channels);
    case IN_PLACE: return read_flag(text, &one->in_place);
    case RAN_CHANNELS: return read_count(text, 0, MAX_SWEPT_CHANNELS, false, &one->ran.channels);
    case ASKED_CHANNELS: return read_count(text, 1, MAX_SWEPT_CHANNELS, true, &one->asked_channels);
    case PIPE_OPS: return read_count(text, 1, INT_MAX, false, &one->pipe_ops);
    case REG_BUFF: return read_flag(text, &one->reg_buff);
    default:
      one->check = name_is(text, "ok") ? CHECK_OK : CHECK_WRONG;
      return name_is(text, "ok wrong") ? NULL : "is neither ok nor wrong";
  }
}

// A size with a unit of its own keeps that.
static const char *read_scaled_size(const char *text, double unit, size_t *out) {
  double count;
  if (value_real(text, &count) != NULL) return value_size(text, out);
  if (!(count >= 0 && count * unit < 0x1p62)) return "is no size";
  *out = (size_t)llround(count * unit);
  return NULL;
}

// Only Tutti's own form may have a variable that is not the library's: one that a sweep was told to vary.
static void read_context(const struct csv *csv, const struct row *row, struct measurement *one) {
  const char *settings = row_field(row, csv->fields[SETTINGS]);
  for (struct variable variable; variables_next(&settings, &variable);) {
    if (csv->fields[ASKED_CHANNELS] != NO_FIELD ? !variable_is_secret(variable.name) : variable_is_kept(variable.name))
      one->variables = variables_set(one->variables, variable.name, variable.value);
  }
  char *library = strndupa(row_field(row, csv->fields[LIBRARY]), 40),
       *hosts = strndupa(row_field(row, csv->fields[HOSTS]), 2000);
  for (char *at = library; *at != '\0'; at++) {
    if (!isalnum((unsigned char)*at) && (*at != ' ' || at == library)) *at = at > library ? '.' : '_';
  }
  if (*library != '\0') one->release = name_intern(library);
  struct text_set names = {0};
  for (const char *name; csv->fields[ASKED_CHANNELS] != NO_FIELD && (name = strsep(&hosts, " ")) != NULL;) {
    if (*name != '\0') text_set_add(&names, name);
  }
  one->hosts = hosts_join(&names);
  text_set_clear(&names);
}

static bool read_fields(struct csv *csv, const struct row *row, struct measurement *one) {
  const int *fields = csv->fields;
  for (enum column column = 0; column < PARSED_COLUMNS; column++) {
    if (fields[column] == NO_FIELD) continue;
    const char *text = row_field(row, fields[column]);
    bool is_scaled = column == BYTES && csv->size_unit != 1 && !is_missing(text);
    const char *cause = is_scaled ? read_scaled_size(text, csv->size_unit, &one->bytes) : read_field(column, text, one);
    if (cause == NULL) continue;
    return csv_warn(&csv->reading->reader, NOTE_FIRST_COLUMN + (int)column, "row skipped: %.*s '%.40s' %s",
                    (int)strcspn(spellings[column], " "), spellings[column], text, cause);
  }
  read_context(csv, row, one);
  one->type = word_from(row_field(row, fields[TYPE]));
  one->op = word_from(row_field(row, fields[OP]));
  one->ran = reading_what_ran(csv->reading, row_field(row, fields[RAN_ALGORITHM]), row_field(row, fields[RAN_PROTOCOL]),
                              one->ran.channels);
  if (name_is(row_field(row, fields[ALGORITHM]), "direct")) reading_what_ran(csv->reading, "Direct", "", 0);
  // rccl-tests without MPI counts gpus, and cannot leave its node.
  if (fields[GPUS] != NO_FIELD && fields[NODES] == NO_FIELD && fields[BUSBW] != NO_FIELD &&
      fields[IN_PLACE] != NO_FIELD)
    one->nodes = 1;
  if (setting_is_unknown(one->setting)) return true;
  if (fields[ALGORITHM] == NO_FIELD) {
    csv_warn(&csv->reading->reader, NOTE_UNCLEAR_SETTING,
             "no column names the algorithm, so it is taken to be the library's choice");
    one->setting.algorithm = TUTTI_ANY;
  }
  if (fields[PROTOCOL] == NO_FIELD) one->setting.protocol = TUTTI_ANY;
  if (fields[CHANNELS] == NO_FIELD) one->setting.channels = TUTTI_ANY;
  if (one->setting.algorithm == TUTTI_ANY && one->setting.protocol < 0 && one->setting.channels < 0)
    one->setting = DEFAULT_SETTING;
  return true;
}

// Returns the mark of a number that could be a fraction or a group of thousands, or else 0.
static char weigh_marks(struct csv *csv, const char *text) {
  size_t before = strspn(text, "0123456789");
  const char *last = strrchr(text, '.'), *comma = strrchr(text, ',');
  if (last == NULL || (comma != NULL && comma > last)) last = comma;
  if (last == NULL || strchr(text, *last) != last) return '\0';
  if (last == text + before && before >= 1 && before <= 3 && *text != '0' && strlen(last) == 4 &&
      strspn(last + 1, "0123456789") == 3)
    return *last;
  *(*last == '.' ? &csv->has_decimal_point : &csv->has_decimal_comma) = true;
  return '\0';
}

static void add_timing(struct csv *csv, struct measurement one, const char *time, double unit, const char *wrong) {
  struct reading *reading = csv->reading;
  double wrong_count = 0;
  const char *cause = is_missing(time) ? "is missing" : value_real(time, &one.time_us);
  if (cause != NULL) {
    csv_warn(&reading->reader, NOTE_BAD_TIME, "row skipped: time '%.40s' %s", time, cause);
  } else if (!is_missing(wrong) && (cause = value_real(wrong, &wrong_count)) != NULL) {
    csv_warn(&reading->reader, NOTE_BAD_ROW, "row skipped: wrong '%.40s' %s", wrong, cause);
  } else {
    if (!is_missing(wrong) && one.check != CHECK_WRONG) one.check = wrong_count > 0 ? CHECK_WRONG : CHECK_OK;
    struct doubt doubt = {reading->out->count, reading->reader.line, weigh_marks(csv, time)};
    one.time_us *= unit;
    reading_add(reading, &one);
    if (doubt.mark == '\0' || reading->out->count == doubt.measurement) return;
    csv->doubts = make_room(csv->doubts, csv->doubt_count, sizeof doubt);
    csv->doubts[csv->doubt_count++] = doubt;
  }
}

// A run is a stretch of rows of one setting. Our own form has the verdict on its run in every row.
static void follow_runs(struct csv *csv, const struct measurement *one, bool is_new) {
  const struct measurement *previous = &csv->previous;
  if (is_new || one->collective != previous->collective || one->ranks != previous->ranks ||
      one->nodes != previous->nodes || !setting_equals(one->setting, previous->setting) ||
      one->check != previous->check) {
    reading_end_run(csv->reading, &csv->run);
    csv->run.line = csv->reading->reader.line;
  }
  csv->previous = *one;
}

static void take_row(struct csv *csv, struct row *row) {
  struct measurement one = measurement_unknown();
  int ranks = csv->fields[RANKS];
  bool is_shifted = csv->may_shift && row->count == csv->width + 1 &&
                    read_count(row->fields[ranks], 1, MAX_MEASURED_RANKS, false, &one.nodes) == NULL;
  if (is_shifted)
    memmove(&row->fields[ranks], &row->fields[ranks + 1], (size_t)(--row->count - ranks) * sizeof *row->fields);
  csv->has_shifted |= is_shifted;
  if (row->count > csv->width) {
    csv_warn(&csv->reading->reader, NOTE_CUT_ROW, "row skipped: it has %d fields, and the header has %d", row->count,
             csv->width);
    return;
  }
  // A row of rccl-tests that was cut short would be read one column off.
  if (csv->may_shift && (row->count < csv->width || is_shifted != csv->has_shifted)) {
    csv_warn(&csv->reading->reader, NOTE_BAD_ROW, "row skipped: it is cut short");
    return;
  }
  if (csv->size_unit == 0 || csv->time_units[0] == 0 || csv->time_units[1] == 0) {
    csv_warn(&csv->reading->reader, NOTE_BAD_HEADER, "row skipped: the unit of its size or its time is not known");
    return;
  }
  if (!read_fields(csv, row, &one)) return;
  if (csv->fields[RANKS_PER_NODE] != NO_FIELD && strcmp(row_field(row, ranks), "1") != 0)
    reading_doubt_nodes(csv->reading, &one);
  follow_runs(csv, &one, false);
  const char *second = row_field(row, csv->second_time);
  if (csv->in_place != UNKNOWN) one.in_place = csv->in_place;
  add_timing(csv, one, row_field(row, csv->fields[TIME]), csv->time_units[0], row_field(row, csv->fields[WRONG]));
  one.in_place = !one.in_place;
  if (!is_missing(second)) add_timing(csv, one, second, csv->time_units[1], row_field(row, csv->second_wrong));
}

static void settle_doubts(struct csv *csv, size_t first) {
  struct measurements *out = csv->reading->out;
  struct csv_reader *reader = &csv->reading->reader;
  for (const struct doubt *doubt = csv->doubts; doubt != NULL && doubt < csv->doubts + csv->doubt_count; doubt++) {
    bool is_comma = doubt->mark == ',';
    bool is_fraction = is_comma ? csv->has_decimal_comma : csv->has_decimal_point;
    bool is_group = is_comma ? csv->has_decimal_point : csv->has_decimal_comma;
    if (!is_fraction && !is_group) is_fraction = !is_comma || reader->separator != ',';
    double *time_us = &out->items[doubt->measurement].time_us;
    *time_us = is_fraction == is_group ? 0 : is_group ? *time_us * 1000 : *time_us;
    reader->line = doubt->line;
    if (*time_us == 0)
      csv_warn(reader, NOTE_IMPLAUSIBLE_ROW,
               "row skipped: the '%c' in its time could start a fraction or set off thousands", doubt->mark);
  }
  size_t kept = first;
  for (size_t i = first; i < out->count; i++) {
    if (out->items[i].time_us > 0) out->items[kept++] = out->items[i];
  }
  out->count = kept;
}

// "#wrong" is a name and no comment.
static void uncomment_names(char *text) {
  for (char *at = text; (at = strchr(at, '#')) != NULL; at++) {
    if (strncasecmp(at + 1, "wrong", 5) == 0 && strchr(",;|\t\"\n", at[6 + strspn(at + 6, " ")]) != NULL) *at = ' ';
  }
}

// Titles may come first, and a header may be a comment. One with blanks between its names is a benchmark's own.
static char *find_header(char *text, int *lines_before) {
  for (*lines_before = 0; *text != '\0' && *lines_before < HEADER_SEARCH_LINES; ++*lines_before) {
    char copy[HEADER_BYTES];
    size_t length = strcspn(text, "\n"), mark = text[strspn(text, " ")] == '#' ? strspn(text, " #") : 0;
    snprintf(copy, sizeof copy, "%.*s", (int)min_size(length - mark, sizeof copy), text + mark);
    uncomment_names(copy);
    bool has_busbw = strstr(copy, "busbw") != NULL;
    struct row row;
    if (csv_next(&(struct csv_reader){.rest = copy}, &row) && is_header(&row)) {
      bool is_table = has_busbw && (row.separator == ' ' || (mark > 0 && row.separator == '\t'));
      if (is_table) return NULL;
      if (row.separator != ' ' || (mark == 0 && find_column(&row, COLLECTIVE, 0) != NO_FIELD)) return text + mark;
    }
    text += length + (text[length] == '\n');
  }
  return NULL;
}

static void take_unit(const char *text, double (*convert)(const char *), double *out) {
  char *unit = strndupa(text + strspn(text, "([ "), 20);
  unit[strcspn(unit, ")]")] = '\0';
  if (*unit != '\0') *out = convert(unit);
}

// A row of units under the header, as nccl-tests has, or the rule under Markdown's.
static bool take_decoration(struct csv *csv, const struct row *row) {
  const char *size = row_field(row, csv->fields[BYTES]), *time = row_field(row, csv->fields[TIME]);
  if (strlen(size) > 1 && size[strspn(size, ":-")] == '\0') return true;
  if (strpbrk(size, "0123456789") != NULL || strpbrk(time, "0123456789") != NULL) return false;
  if (strpbrk(size, "([") == NULL && strpbrk(time, "([") == NULL && (*time == '\0' || unit_microseconds(time) == 0))
    return false;
  take_unit(size, unit_bytes, &csv->size_unit);
  take_unit(time, unit_microseconds, &csv->time_units[0]);
  take_unit(row_field(row, csv->second_time), unit_microseconds, &csv->time_units[1]);
  return true;
}

bool read_csv(struct reading *reading) {
  int lines_before;
  char *header = find_header(reading->reader.text, &lines_before);
  if (header == NULL) return false;
  uncomment_names(header);
  reading->reader.rest = header;
  reading->reader.line = lines_before;
  struct csv csv = {reading, .run = NEW_RUN};
  size_t first = reading->out->count;
  for (struct row row; csv_next(&reading->reader, &row);) {
    if (csv.width == 0 || (strpbrk(row_field(&row, csv.fields[BYTES]), "0123456789") == NULL && is_header(&row))) {
      struct measurement none = measurement_unknown();
      follow_runs(&csv, &none, true);
      take_header(&csv, &row);
    } else if (!take_decoration(&csv, &row)) {
      take_row(&csv, &row);
    }
  }
  reading_end_run(reading, &csv.run);
  settle_doubts(&csv, first);
  free(csv.doubts);
  reading->reader.line = lines_before + 1;
  if (reading->out->count == first) csv_warn(&reading->reader, NOTE_NO_ROWS, "no measurements follow the header");
  return true;
}
