#include "cli/trace/log_file.h"

#include <ctype.h>
#include <inttypes.h>
#include <search.h>

#include <stdlib.h>
#include <string.h>
#include "base/hash.h"
#include "cli/collectives.h"
#include "cli/log_line.h"
#include "cli/memory.h"
#include "cli/trace/names.h"

enum { MOST_LOGGERS = 1 << 16 };

// A rank, as far as the start of a line tells: its process and its device. Its last COLL line has what TUNING lines
// lack.
struct logger {
  uint64_t key;
  bool has_tuned;
  enum collective collective;
  uint64_t bytes;
  int ranks;
};

struct log_file {
  void *loggers;
  size_t logger_count;
  struct logger unknown_rank;
  uint64_t calls, garbled, first_garbled_line;
  bool is_log;
};

static int compare_loggers(const void *left, const void *right) {
  const struct logger *a = left, *b = right;
  return (a->key > b->key) - (a->key < b->key);
}

static struct logger *find_logger(struct log_file *file, const char *line, const char *mark) {
  struct log_prefix prefix;
  if (!log_line_find_prefix(line, mark, &prefix)) return &file->unknown_rank;
  struct logger wanted = {.key = strtoull(prefix.device + 1, NULL, 10)};
  for (const char *at = prefix.pid_end; at >= line && at > prefix.host_end - 4 && !isspace((unsigned char)*at); at--)
    wanted.key = hash_mix(wanted.key, (uint64_t)*at);
  struct logger **found = tfind(&wanted, &file->loggers, compare_loggers);
  if (found == NULL && file->logger_count == MOST_LOGGERS) return &file->unknown_rank;
  if (found != NULL) return *found;
  file->logger_count++;
  return *(struct logger **)or_exit(tsearch(copy_or_exit(&wanted, sizeof wanted), &file->loggers, compare_loggers));
}

static uint64_t number_after(const char *text, const char *label, uint64_t absent) {
  const char *at = strstr(text, label);
  return at != NULL ? strtoull(at + strlen(label), NULL, 10) : absent;
}

static void read_coll_line(const char *message, struct logger *logger) {
  char name[32];
  snprintf(name, sizeof name, "%.*s", (int)strcspn(message, ":"), message);
  uint64_t type = number_after(message, " datatype ", DATATYPES), ranks = number_after(message, "[nranks=", 0);
  logger->collective = collective_from_log_name(name);
  logger->ranks = logger->collective < COLLECTIVES && type < DATATYPES && ranks <= MAX_RANKS ? (int)ranks : 0;
  if (logger->ranks > 0) logger->bytes = number_after(message, " count ", 0) * datatype_traits[type].bytes;
}

static bool describes(const struct logger *logger, const struct tuning_line *line) {
  if (logger->ranks == 0) return false;
  uint64_t parts = line->counts_all_ranks && collective_has_parts(logger->collective) ? (uint64_t)logger->ranks : 1;
  return line->bytes == logger->bytes * parts &&
         (*line->collective == '\0' || collective_from_log_name(line->collective) == logger->collective);
}

static void add_call(const struct logger *logger, const struct tuning_line *line, struct tally *tally) {
  bool is_described = describes(logger, line);
  const char *collective = is_described ? collective_traits[logger->collective].name : line->collective;
  uint64_t bytes = is_described ? logger->bytes : line->bytes;
  tally_add(tally, &(struct tally_row){
                       name_intern(*collective != '\0' ? collective : "unknown"), name_intern(line->algorithm),
                       name_intern(*line->protocol != '\0' ? line->protocol : "unknown"), "", .least_bytes = bytes,
                       .most_bytes = bytes, .fewest_channels = line->channels, .most_channels = line->channels,
                       .calls = 1, .bytes = (double)bytes, .predictions = line->predicted_us >= 0,
                       .predicted_us = line->predicted_us >= 0 ? line->predicted_us : 0});
}

// Ranks that share a stream can put several messages on one line. Returns where the next one starts, or NULL.
static char *read_message(struct log_file *file, char *line, uint64_t number, struct findings *findings) {
  static const char level[] = " NCCL INFO ";
  char *mark = strstr(line, level), *message = mark != NULL ? mark + strlen(level) : line;
  char *next = mark != NULL ? strstr(message, level) : NULL;
  if (next != NULL) *next = '\0';
  struct logger *logger = mark != NULL ? find_logger(file, line, mark) : &file->unknown_rank;
  struct tuning_line tuning;
  enum tuning_verdict verdict = tuning_line_read(message, &tuning);
  if (verdict == TUNING_READ) {
    add_call(logger, &tuning, &findings->logged);
    findings->loggers += !logger->has_tuned;
    logger->has_tuned = true;
    file->calls++;
  } else if (verdict == TUNING_GARBLED && file->garbled++ == 0) {
    file->first_garbled_line = number;
  } else if (logger != &file->unknown_rank && strstr(message, ": opCount ") != NULL) {
    read_coll_line(message, logger);
  }
  file->is_log |= mark != NULL || verdict == TUNING_READ || strstr(line, "NCCL WARN ") || strstr(line, "CCL version");
  if (next != NULL) *next = ' ';
  return next != NULL ? message : NULL;
}

enum status log_file_read(struct reader *reader, const char *path, struct findings *findings) {
  struct log_file file = {0};
  char line[READER_LOOKAHEAD];
  for (uint64_t number = reader->line; reader_take_line(reader, line); number = reader->line) {
    for (char *rest = line; rest != NULL;) rest = read_message(&file, rest, number, findings);
  }
  tdestroy(file.loggers, free);
  if (!file.is_log) return FAIL(STATUS_ARGUMENT, "it is neither a trace of Tutti's nor a log with NCCL's lines");
  findings->logs++;
  if (file.garbled > 0) {
    warnings_add(&findings->warnings,
                 "%s: skipped %" PRIu64 " TUNING line%s cut off or garbled, first at line %" PRIu64, path, file.garbled,
                 file.garbled == 1 ? " that is" : "s that are", file.first_garbled_line);
  }
  return STATUS_OK;
}
