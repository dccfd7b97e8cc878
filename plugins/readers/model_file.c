#include "plugins/readers/model_file.h"

#include <limits.h>
#include <stdint.h>

#include "plugins/readers/values.h"

// The columns are also kinds of warning.
enum column {
  COLLECTIVE,
  ALGORITHM,
  PROTOCOL,
  ERROR,
  REQUIRED_COLUMNS,
  CHANNELS = REQUIRED_COLUMNS,
  MIN_BYTES,
  MAX_BYTES,
  MIN_RANKS,
  MAX_RANKS,
  MIN_NODES,
  MAX_NODES,
  FIRST_TERM,
  COLUMNS = FIRST_TERM + FIT_TERMS,
};
enum { TOO_LONG = COLUMNS, EMPTY_RANGE, WHOLE_FILE };

static const char *const column_names[COLUMNS] = {
    "collective",        "algorithm",    "protocol",    "error",       "channels",         "min_bytes",
    "max_bytes",         "min_ranks",    "max_ranks",   "min_nodes",   "max_nodes",        "us",
    "us_per_rank",       "us_per_round", "us_per_node", "ns_per_byte", "ns_per_rank_byte", "ns_per_peer_byte",
    "ns_per_remote_byte"};

void fit_terms(size_t bytes, size_t ranks, size_t nodes, double out[FIT_TERMS]) {
  double thousands = (double)bytes / 1000, peers = (double)ranks - 1, other_nodes = (double)nodes - 1;
  out[TERM_US] = 1;
  out[TERM_US_PER_RANK] = peers;
  out[TERM_US_PER_ROUND] = ranks > 1 ? 64 - __builtin_clzll(ranks - 1) : 0;
  out[TERM_US_PER_NODE] = other_nodes;
  out[TERM_NS_PER_BYTE] = thousands;
  out[TERM_NS_PER_RANK_BYTE] = thousands * peers;
  out[TERM_NS_PER_PEER_BYTE] = thousands * peers / (peers + 1);
  out[TERM_NS_PER_REMOTE_BYTE] = thousands * other_nodes / (other_nodes + 1);
}

// Titles may come before the version line.
static bool read_version(struct csv_reader *reader) {
  for (struct row row; csv_next(reader, &row);) {
    int field = row_find(&row, "tutti_tuner_model"), version;
    if (field == NO_FIELD) continue;
    const char *text = row_field(&row, field + 1);
    if (value_count(text, 1, INT_MAX, &version) == NULL && version == MODEL_FILE_VERSION) return true;
    return csv_warn(reader, WHOLE_FILE, "the model has version '%.20s', and this plugin reads version %d", text,
                    MODEL_FILE_VERSION);
  }
  reader->line = 1;
  return csv_warn(reader, WHOLE_FILE, "this is no model: it lacks the line 'tutti-tuner-model,%d'", MODEL_FILE_VERSION);
}

// A misspelt term would silently count as zero, so every column must be known.
static bool read_header(struct csv_reader *reader, struct row *header, int fields[COLUMNS]) {
  do {
    if (!csv_next(reader, header)) return csv_warn(reader, WHOLE_FILE, "no header names the column collective");
  } while (row_find(header, column_names[COLLECTIVE]) == NO_FIELD);
  bool is_known[MAX_FIELDS] = {false}, has_term = false;
  for (int column = 0; column < COLUMNS; column++) {
    fields[column] = row_find(header, column_names[column]);
    if (fields[column] == NO_FIELD && column < REQUIRED_COLUMNS)
      return csv_warn(reader, WHOLE_FILE, "the header has no column %s", column_names[column]);
    if (fields[column] == NO_FIELD) continue;
    is_known[fields[column]] = true;
    has_term |= column >= FIRST_TERM;
  }
  for (int field = 0; field < header->count; field++) {
    const char *name = header->fields[field];
    if (!is_known[field] && *name != '\0' && !name_is(name, "note notes comment comments"))
      return csv_warn(reader, WHOLE_FILE, "the column '%.40s' is unknown or repeated", name);
  }
  return has_term || csv_warn(reader, WHOLE_FILE, "the header names no term, such as us or ns_per_byte");
}

static const char *read_bound(const char *text, size_t *bound) {
  int count;
  const char *cause = value_count(text, 1, INT_MAX, &count);
  if (count != TUTTI_ANY) *bound = (size_t)count;
  return cause;
}

static const char *read_field(enum column column, const char *text, struct fit *fit) {
  if (*text == '\0') return "is empty";
  switch (column) {
    case COLLECTIVE: return value_collective(text, &fit->collective);
    case ALGORITHM: return value_algorithm(text, &fit->algorithm);
    case PROTOCOL: return value_protocol(text, &fit->protocol);
    case CHANNELS: return value_count(text, 1, INT_MAX, &fit->channels);
    case MIN_BYTES: return value_is_any(text) ? NULL : value_size(text, &fit->min_bytes);
    case MAX_BYTES: return value_size(text, &fit->max_bytes);
    case MIN_RANKS: return read_bound(text, &fit->min_ranks);
    case MAX_RANKS: return read_bound(text, &fit->max_ranks);
    case MIN_NODES: return read_bound(text, &fit->min_nodes);
    case MAX_NODES: return read_bound(text, &fit->max_nodes);
    case ERROR:
      if (value_real(text, &fit->error) == NULL && fit->error >= 0 && fit->error <= 1) return NULL;
      return "is not a share from 0 to 1, such as 0.05 or 5%";
    default: return value_real(text, &fit->coefficients[column - FIRST_TERM]);
  }
}

static bool read_fit(struct csv_reader *reader, const struct row *row, int width, const int *fields, struct fit *fit) {
  *fit = (struct fit){
      .channels = TUTTI_ANY, .max_bytes = SIZE_MAX, .max_ranks = SIZE_MAX, .max_nodes = SIZE_MAX, .line = row->line};
  if (row->count > width) return csv_warn(reader, TOO_LONG, "row skipped: it has more fields than the header");
  for (enum column column = 0; column < COLUMNS; column++) {
    if (fields[column] == NO_FIELD) continue;
    const char *text = row_field(row, fields[column]), *cause = read_field(column, text, fit);
    if (cause != NULL)
      return csv_warn(reader, (int)column, "row skipped: %s '%.40s' %s", column_names[column], text, cause);
  }
  if (fit->min_bytes > fit->max_bytes || fit->min_ranks > fit->max_ranks || fit->min_nodes > fit->max_nodes)
    return csv_warn(reader, EMPTY_RANGE, "row skipped: a minimum is above its maximum");
  return true;
}

static bool read_fits(struct csv_reader *reader, struct fits *fits) {
  struct row header, row;
  int fields[COLUMNS] = {0};
  if (!read_version(reader) || !read_header(reader, &header, fields)) return false;
  for (size_t room = 0; csv_next(reader, &row);) {
    if (fits->count == room) {
      struct fit *items = realloc(fits->items, (room = 2 * room + 16) * sizeof *items);
      if (items == NULL) return csv_warn(reader, WHOLE_FILE, "out of memory");
      fits->items = items;
    }
    fits->count += read_fit(reader, &row, header.count, fields, &fits->items[fits->count]);
  }
  return true;
}

bool model_file_read(const char *path, struct warner warner, struct fits *out) {
  struct csv_reader reader;
  *out = (struct fits){0};
  if (!csv_open(path, warner, &reader)) return false;
  bool is_read = read_fits(&reader, out);
  csv_close(&reader);
  if (!is_read) fits_destroy(out);
  return is_read;
}

void fits_destroy(struct fits *fits) {
  free(fits->items);
  *fits = (struct fits){0};
}
