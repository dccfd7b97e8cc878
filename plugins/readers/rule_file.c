#include "plugins/readers/rule_file.h"

#include <limits.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "plugins/readers/values.h"

// The columns are also kinds of warning.
enum column {
  COLLECTIVE,
  MIN_BYTES,
  MAX_BYTES,
  ALGORITHM,
  PROTOCOL,
  CHANNELS,
  NODES,
  RANKS,
  PIPE_OPS,
  REG_BUFF,
  COLUMNS
};
enum { REQUIRED_COLUMNS = PIPE_OPS };
enum { TOO_SHORT = COLUMNS, TOO_LONG, NEVER_ASKED, EMPTY_RANGE, MANY_CHANNELS, NUMBER_IN_NOTES, WHOLE_FILE };

static const struct {
  const char *name, *spellings;
} columns[COLUMNS] = {{"collective", "collective collectivetype colltype coll"},
                      {"min_bytes", "minbytes minsize min"},
                      {"max_bytes", "maxbytes maxsize max"},
                      {"algorithm", "algorithm algo"},
                      {"protocol", "protocol proto"},
                      {"channels", "channels nchannels numchannels"},
                      {"nNodes", "nnodes nodes numnodes"},
                      {"nRanks", "nranks ranks numranks"},
                      {"numPipeOps", "numpipeops pipeops"},
                      {"regBuff", "regbuff"}};

// Which field holds each column.
struct layout {
  int fields[COLUMNS], width;
  int notes;  // the field with notes that stands where numPipeOps could, or 0
};

static struct layout standard_layout(int first) {
  struct layout layout = {.width = first + COLUMNS};
  for (int column = 0; column < COLUMNS; column++) layout.fields[column] = first + column;
  return layout;
}

static int count_numbers(const struct row *row) {
  int count = 0;
  size_t size;
  for (int index = 0; index < row->count; index++) count += value_size(row->fields[index], &size) == NULL;
  return count;
}

static bool mentions(const struct row *row, int field, const char *word) {
  return strcasestr(row_field(row, field), word) != NULL;
}

// A required column under a name of its author's own keeps its standard place, if the known ones keep theirs. Further
// columns are notes, unless their names are like those of the two optional ones.
static bool read_header(const struct row *row, struct layout *out) {
  struct layout named = {.width = row->count};
  int known = 0, first = 0;
  bool is_standard = true;
  for (int column = 0; column < COLUMNS; column++) {
    int field = named.fields[column] = row_find(row, columns[column].spellings);
    if (field == NO_FIELD) continue;
    if (known++ == 0) first = field - column;
    is_standard &= first >= 0 && field == first + column;
  }
  if (known < 3 || count_numbers(row) > 0) return false;
  *out = is_standard ? standard_layout(first) : named;
  for (int column = PIPE_OPS; is_standard && column < COLUMNS; column++) {
    int field = first + column;
    bool is_condition = named.fields[column] == field || *row_field(row, field) == '\0' ||
                        (column == PIPE_OPS ? mentions(row, field, "pipe")
                                            : mentions(row, field, "buf") || mentions(row, field, "regist"));
    if (is_condition) continue;
    out->fields[column] = NO_FIELD;
    if (column == PIPE_OPS) out->notes = field;
  }
  if (row->count > out->width) out->width = row->count;
  return true;
}

// A rule that a stray quote or separator has spoiled is no title, and deserves its warning.
static bool is_title(const struct row *row) {
  int collective, separators = 0;
  for (int index = 0; index < row->count; index++) {
    for (const char *at = row->fields[index]; (at = strpbrk(at, ",;\t")) != NULL; at++) separators++;
  }
  return separators < REQUIRED_COLUMNS - 2 && count_numbers(row) < 2 &&
         (row->count == 1 || value_collective(row->fields[0], &collective) != NULL);
}

static const char *read_field(enum column column, const char *text, struct rule *rule) {
  if (*text == '\0') return column < (int)REQUIRED_COLUMNS ? "is empty" : NULL;
  switch (column) {
    case COLLECTIVE: return value_collective(text, &rule->collective);
    case MIN_BYTES: return value_is_any(text) ? "would match no size; write 0" : value_size(text, &rule->min_bytes);
    case MAX_BYTES: return value_size(text, &rule->max_bytes);
    case ALGORITHM: return value_algorithm(text, &rule->algorithm);
    case PROTOCOL: return value_protocol(text, &rule->protocol);
    case CHANNELS: return value_count(text, 0, INT_MAX, &rule->channels);
    case NODES: return value_count(text, 1, INT_MAX, &rule->nodes);
    case RANKS: return value_count(text, 1, INT_MAX, &rule->ranks);
    case PIPE_OPS: return value_count(text, 1, INT_MAX, &rule->pipe_ops);
    default:
      rule->reg_buff = name_is(text, "true");
      return name_is(text, "true false") ? NULL : value_count(text, 0, 1, &rule->reg_buff);
  }
}

static bool read_rule(struct csv_reader *reader, const struct row *row, const struct layout *layout,
                      struct rule *rule) {
  *rule = (struct rule){.pipe_ops = TUTTI_ANY, .reg_buff = TUTTI_ANY, .line = row->line};
  const char *collective = row_field(row, layout->fields[COLLECTIVE]);
  if (name_is(collective, "alltoall alltoallv gather scatter send recv sendrecv"))
    return csv_warn(reader, NEVER_ASKED, "row skipped: a tuner is never asked about %s", collective);
  if (row->count < REQUIRED_COLUMNS)
    return csv_warn(reader, TOO_SHORT, "row skipped: it has %d of the 8 fields that a rule needs", row->count);
  if (row->count > layout->width) {
    return csv_warn(reader, TOO_LONG, "row skipped: it has more than %d fields; a comment starts with #",
                    layout->width);
  }
  for (enum column column = 0; column < COLUMNS; column++) {
    const char *text = row_field(row, layout->fields[column]), *cause = read_field(column, text, rule);
    if (cause != NULL)
      return csv_warn(reader, (int)column, "row skipped: %s '%.40s' %s", columns[column].name, text, cause);
  }
  if (rule->min_bytes > rule->max_bytes) {
    return csv_warn(reader, EMPTY_RANGE, "row skipped: min_bytes %zu is above max_bytes %zu", rule->min_bytes,
                    rule->max_bytes);
  }
  int number;
  if (layout->notes > 0 && value_count(row_field(row, layout->notes), 1, INT_MAX, &number) == NULL && number > 0)
    csv_warn(reader, NUMBER_IN_NOTES, "the number after nRanks is taken as a note; as a condition, name it numPipeOps");
  if (rule->channels == 0) rule->channels = TUTTI_ANY;
  if (rule->channels > TUTTI_TUNER_MAX_CHANNELS) {
    csv_warn(reader, MANY_CHANNELS, "%d channels count as %d, the most that a tuner can ask for", rule->channels,
             TUTTI_TUNER_MAX_CHANNELS);
    rule->channels = TUTTI_TUNER_MAX_CHANNELS;
  }
  return true;
}

static bool check_header(struct csv_reader *reader, const struct row *row, const struct layout *layout) {
  if (row_find(row, "bytes sizebytes timeus latencyus") != NO_FIELD && row_find(row, "min minbytes") == NO_FIELD)
    return csv_warn(reader, WHOLE_FILE, "this is the header of a file of measurements, not of rules");
  for (int column = 0; column < REQUIRED_COLUMNS; column++) {
    if (layout->fields[column] == NO_FIELD)
      return csv_warn(reader, WHOLE_FILE, "the header has no column %s", columns[column].name);
  }
  return true;
}

static bool read_rows(struct csv_reader *reader, struct rules *rules) {
  struct layout layout = standard_layout(0);
  bool has_header = false, has_begun = false;
  int title_line = 0;
  for (struct row row; csv_next(reader, &row);) {
    if (read_header(&row, &layout)) {
      if (!check_header(reader, &row, &layout)) return false;
      has_header = has_begun = true;
      continue;
    }
    if (!has_begun && is_title(&row)) {
      if (title_line == 0) title_line = row.line;
      continue;
    }
    has_begun = true;
    int margin = 0;
    while (*row.fields[margin] == '\0') margin++;
    if (!has_header) layout = standard_layout(margin);
    struct rule rule;
    if (read_rule(reader, &row, &layout, &rule) && !rules_append(rules, &rule))
      return csv_warn(reader, WHOLE_FILE, "out of memory");
  }
  if (has_begun || title_line == 0) return true;
  reader->line = title_line;
  return csv_warn(reader, WHOLE_FILE, "no row of this file is a rule");
}

const char *rule_file_path(void) {
  const char *path = getenv("NCCL_TUNER_CONFIG_FILE");
  if (path != NULL && *path != '\0') return path;
  return access("nccl_tuner.conf", F_OK) == 0 ? "nccl_tuner.conf" : NULL;
}

bool rule_file_read(const char *path, struct warner warner, struct rules *out) {
  struct csv_reader reader;
  *out = (struct rules){0};
  if (!csv_open(path, warner, &reader)) return false;
  bool is_read = read_rows(&reader, out);
  csv_close(&reader);
  if (!is_read) rules_destroy(out);
  return is_read;
}

bool rules_append(struct rules *rules, const struct rule *rule) {
  if (rules->count == rules->room) {
    size_t room = 2 * rules->room + 16;
    struct rule *items = realloc(rules->items, room * sizeof *items);
    if (items == NULL) return false;
    *rules = (struct rules){items, rules->count, room};
  }
  rules->items[rules->count++] = *rule;
  return true;
}

void rules_destroy(struct rules *rules) {
  free(rules->items);
  *rules = (struct rules){0};
}
