#include "cli/trace/log_file.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "cli/collectives.h"
#include "cli/log_line.h"
#include "cli/memory.h"
#include "cli/names.h"
#include "cli/order.h"
#include "cli/trace/kernel.h"
#include "cli/variables.h"

enum { MOST_LOGGERS = 1 << 16, PENDING_KINDS = 24, KNOWN_COMMS = 32, MOST_HOST_BYTES = 64 };

// Calls of one kind whose COLL lines have had no TUNING line yet.
struct pending {
  const char *collective;
  uint64_t bytes, count;
  int ranks, nodes;
};

struct known_comm {
  uint64_t address;
  int ranks, nodes;
};

// A rank, as far as the start of a line tells: its process and its device.
struct logger {
  struct setup *setup;
  int device;
  bool has_tuned, has_several_shapes;
  struct pending pending[PENDING_KINDS];  // the latest last
  size_t pending_count;
  struct known_comm comms[KNOWN_COMMS];  // a ring of the latest
  size_t comm_count;
};

struct log_file {
  struct diagnosis *diagnosis;
  void *loggers;
  size_t logger_count;
  uint64_t line, garbled, first_garbled_line;
  bool is_log, has_line_end, has_garbled_coll;
};

static int compare_loggers(const void *left, const void *right) {
  const struct logger *a = left, *b = right;
  ORDER_BY((uintptr_t)a->setup, (uintptr_t)b->setup);
  ORDER_BY(a->device, b->device);
  return 0;
}

static bool is_host_letter(char letter) { return isalnum((unsigned char)letter) || strchr("._-", letter) != NULL; }

// A host's name may be glued to other output. If it ends in the name of a process that is known, it is that one.
static struct setup *find_setup(struct setups *setups, const char *line, const struct log_prefix *prefix) {
  const char *start = prefix->host_end;
  while (start > line && prefix->host_end - start < MOST_HOST_BYTES && is_host_letter(start[-1])) start--;
  char *word = strndupa(start, (size_t)(prefix->host_end - start));
  int pid = (int)(strtoul(prefix->host_end + 1, NULL, 10) & INT_MAX);
  for (const char *host = word; *host != '\0' && (host == word || start > line); host++) {
    struct setup *known = setups_find(setups, host, pid, -1);
    if (known != NULL) return known;
  }
  return setups->count < MOST_LOGGERS ? setups_add(setups, name_intern(word), pid, -1) : NULL;
}

static struct logger *find_logger(struct log_file *file, const char *line, const char *mark) {
  static struct logger wanted;
  struct setups *setups = &file->diagnosis->setups;
  struct log_prefix prefix;
  bool has_prefix = mark != NULL && log_line_find_prefix(line, mark, &prefix);
  wanted.setup = has_prefix ? find_setup(setups, line, &prefix) : NULL;
  wanted.device = wanted.setup != NULL && file->logger_count < MOST_LOGGERS
                      ? (int)(strtoul(prefix.device + 1, NULL, 10) & 1023)
                      : 0;
  if (wanted.setup == NULL) wanted.setup = setups_add(setups, text_intern(""), 0, -1);
  struct logger **found = tfind(&wanted, &file->loggers, compare_loggers);
  if (found != NULL) return *found;
  file->logger_count++;
  return *(struct logger **)or_exit(tsearch(copy_or_exit(&wanted, sizeof wanted), &file->loggers, compare_loggers));
}

static uint64_t number_after(const char *text, const char *label, int base, uint64_t absent) {
  const char *at = strstr(text, label);
  return at != NULL && isdigit((unsigned char)at[strlen(label)]) ? strtoull(at + strlen(label), NULL, base) : absent;
}

static int count_after(const char *text, const char *label) {
  uint64_t count = number_after(text, label, 10, 0);
  return count <= MAX_RANKS ? (int)count : 0;
}

static struct tally_row row_of(const struct pending *calls) {
  const char *unknown = text_intern("unknown");
  return (struct tally_row){calls->collective,
                            unknown,
                            unknown,
                            unknown,
                            calls->ranks,
                            calls->nodes,
                            .least_bytes = calls->bytes,
                            .most_bytes = calls->bytes,
                            .calls = calls->count,
                            .rank_calls = calls->count,
                            .bytes = (double)calls->bytes * (double)calls->count};
}

static void remove_pending(struct logger *logger, struct pending *calls) {
  memmove(calls, calls + 1, (size_t)(logger->pending + --logger->pending_count - calls) * sizeof *calls);
}

static void give_up_oldest(struct log_file *file, struct logger *logger) {
  struct tally_row row = row_of(logger->pending);
  tally_add(&file->diagnosis->unexplained, &row);
  remove_pending(logger, logger->pending);
}

static void note_garbled(struct log_file *file) {
  if (file->garbled++ == 0) file->first_garbled_line = file->line;
}

static const char *collective_called(const char *name) {
  const char *usual = collective_spelled(name);
  return usual != NULL && strlen(usual) == strlen(name) ? usual : name_intern(*name != '\0' ? name : "unknown");
}

static void read_coll_line(struct log_file *file, struct logger *logger, const char *message, const char *marker) {
  const char *name = marker;
  while (name > message && marker - name < 40 && isalpha((unsigned char)name[-1])) name--;
  uint64_t type = number_after(marker, " datatype ", 10, UINT64_MAX),
           count = number_after(marker, " count ", 10, UINT64_MAX);
  // Other messages have an opCount too.
  if (strstr(marker, " sendbuff ") == NULL || name == marker) return;
  if (type >= DATATYPES || count >= UINT64_C(1) << 56 || strstr(marker, " op ") == NULL) {
    file->has_garbled_coll = true;
    note_garbled(file);
    return;
  }
  struct pending call = {collective_called(strndupa(name, (size_t)(marker - name))),
                         count * datatype_traits[type].bytes, 1,
                         strchr(marker, ']') != NULL ? count_after(marker, "[nranks=") : 0, 0};
  uint64_t address = number_after(marker, " comm ", 16, 0);
  for (size_t i = 0; i < min_size(logger->comm_count, KNOWN_COMMS); i++) {
    if (logger->comms[i].address == address && logger->comms[i].ranks == call.ranks)
      call.nodes = logger->comms[i].nodes;
  }
  for (struct pending *same = logger->pending; same < logger->pending + logger->pending_count; same++) {
    if (same->collective != call.collective || same->bytes != call.bytes || same->ranks != call.ranks ||
        same->nodes != call.nodes)
      continue;
    call.count += same->count;
    remove_pending(logger, same);
    break;
  }
  if (logger->pending_count == PENDING_KINDS) give_up_oldest(file, logger);
  logger->pending[logger->pending_count++] = call;
  file->is_log = true;
}

static bool describes(const struct pending *calls, const struct tuning_line *line) {
  enum collective collective = collective_from_log_name(calls->collective);
  bool is_whole = line->counts_all_ranks && collective < COLLECTIVES && collective_has_parts(collective);
  return line->bytes == calls->bytes * (is_whole ? (uint64_t)calls->ranks : 1) &&
         (*line->collective == '\0' ? collective < TUNED_COLLECTIVES
                                    : collective_called(line->collective) == calls->collective);
}

// The call's COLL line has what a TUNING line lacks. Without one, a rank that has communicators of one shape tells.
static struct pending take_call(struct logger *logger, const struct tuning_line *line) {
  for (struct pending *calls = logger->pending + logger->pending_count; calls-- > logger->pending;) {
    if (!describes(calls, line)) continue;
    struct pending call = *calls;
    call.count = 1;
    if (--calls->count == 0) remove_pending(logger, calls);
    return call;
  }
  struct known_comm comm = logger->has_several_shapes ? (struct known_comm){0} : logger->comms[0];
  struct pending call = {collective_called(line->collective), line->bytes, 1, comm.ranks, comm.nodes};
  enum collective collective = collective_from_log_name(call.collective);
  if (line->counts_all_ranks && collective < COLLECTIVES && collective_has_parts(collective) && comm.ranks > 0)
    call.bytes /= (uint64_t)comm.ranks;
  return call;
}

static void add_choice(struct log_file *file, struct logger *logger, const struct tuning_line *line) {
  struct pending call = take_call(logger, line);
  struct tally_row row = row_of(&call);
  row.algorithm = name_intern(line->algorithm);
  if (*line->protocol != '\0') row.protocol = name_intern(line->protocol);
  row.fewest_channels = row.most_channels = line->channels;
  row.predictions = line->predicted_us >= 0;
  row.predicted_us = line->predicted_us >= 0 ? line->predicted_us : 0;
  tally_add(&file->diagnosis->logged, &row);
  logger->has_tuned = file->is_log = true;
}

// Such as "comm 0x5643 rank 2 nRanks 16 nNodes 2", or "... comm 0x5643 rank 2 nranks 16 ... Init COMPLETE".
static void read_comm_line(struct logger *logger, const char *message) {
  struct known_comm comm = {number_after(message, "comm ", 16, 0),
                            max_int(count_after(message, " nRanks "), count_after(message, " nranks ")),
                            count_after(message, " nNodes ")};
  if (comm.address == 0 || comm.ranks == 0 || strstr(message, " rank ") == NULL) return;
  logger->setup->most_nodes = max_int(logger->setup->most_nodes, comm.nodes);
  struct known_comm *known = logger->comms, *end = known + min_size(logger->comm_count, KNOWN_COMMS);
  while (known < end && (known->address != comm.address || known->ranks != comm.ranks)) known++;
  if (known == end) *(known = &logger->comms[logger->comm_count++ % KNOWN_COMMS]) = comm;
  if (comm.nodes > 0) known->nodes = comm.nodes;
  logger->has_several_shapes |= comm.ranks != logger->comms[0].ranks ||
                                (comm.nodes > 0 && logger->comms[0].nodes > 0 && comm.nodes != logger->comms[0].nodes);
}

static void read_setup_line(struct logger *logger, const char *message) {
  static const char using[] = "Using network ", route[] = " via NET/";
  struct setup *setup = logger->setup;
  const char *release = release_read(message), *network;
  if (release != NULL) setup->release = release;
  if (strstr(message, " set ") != NULL) setup->variables = variables_read(setup->variables, message);
  if ((network = strstr(message, using)) != NULL) {
    setup->network = name_intern(network + strlen(using));
  } else if (setup->network == NULL && (network = strstr(message, route)) != NULL) {
    network += strlen(route);
    setup->network = name_intern(strndupa(network, strcspn(network, "/ ")));
  }
  setup->lacks_infiniband |= (strstr(message, "NET/IB") != NULL && strstr(message, "No device found") != NULL) ||
                             strstr(message, "Failed to open libibverbs") != NULL;
  setup->tells_variables |= strstr(message, "Init COMPLETE") != NULL || strstr(message, using) != NULL;
  if (strstr(message, "anks ") != NULL) read_comm_line(logger, message);
}

// Ranks that share a stream can put several messages on one line. Returns where the next one starts, or NULL.
static char *read_message(struct log_file *file, char *line) {
  static const char level[] = "NCCL INFO ";
  char *mark = strstr(line, level), *message = mark != NULL ? mark + strlen(level) : line;
  char *next = mark != NULL ? strstr(message, level) : NULL;
  if (next != NULL) *next = '\0';
  struct tuning_line tuning;
  enum tuning_verdict verdict = tuning_line_read(message, next == NULL && file->has_line_end, &tuning);
  const char *marker = verdict == TUNING_OTHER_LINE ? strstr(message, ": opCount ") : NULL;
  bool is_banner = mark == NULL && strstr(line, "CCL version") != NULL;
  if (verdict == TUNING_READ) {
    add_choice(file, find_logger(file, line, mark), &tuning);
  } else if (verdict == TUNING_GARBLED) {
    note_garbled(file);
  } else if (marker != NULL) {
    read_coll_line(file, find_logger(file, line, mark), message, marker);
  } else if (mark != NULL || is_banner) {
    read_setup_line(find_logger(file, line, mark), message);
  }
  file->is_log |= mark != NULL || is_banner || strstr(line, "NCCL WARN ") != NULL;
  if (next != NULL) *next = *level;
  return next != NULL ? message : NULL;
}

enum status log_file_read(struct reader *reader, const char *path, struct diagnosis *diagnosis) {
  struct log_file file = {diagnosis, .line = reader->line};
  for (char line[READER_LOOKAHEAD]; reader_take_line(reader, line); file.line = reader->line) {
    file.has_line_end = reader->line > file.line;
    // A log that was copied from a web page has no-break spaces.
    if (strchr(line, '\xc2') != NULL) text_simplify(line, strlen(line));
    log_line_clean(line);
    for (char *rest = line; rest != NULL;) rest = read_message(&file, rest);
  }
  while (file.loggers != NULL) {
    struct logger *logger = *(struct logger **)file.loggers;
    diagnosis->loggers += logger->has_tuned;
    while (logger->pending_count > 0) give_up_oldest(&file, logger);
    tdelete(logger, &file.loggers, compare_loggers);
    free(logger);
  }
  if (!file.is_log) return FAIL(STATUS_ARGUMENT, "it is neither a trace of Tutti's nor a log with NCCL's lines");
  diagnosis->logs++;
  if (file.garbled > 0) {
    warnings_add(&diagnosis->warnings,
                 "%s: skipped %" PRIu64 " TUNING%s line%s cut off or garbled, first at line %" PRIu64, path,
                 file.garbled, file.has_garbled_coll ? " or COLL" : "", file.garbled == 1 ? " that is" : "s that are",
                 file.first_garbled_line);
  }
  return STATUS_OK;
}

// NCCL logs its choice on rank 0 alone, and all ranks make the same. So where a kind of call has had only one choice,
// the other ranks' COLL lines are records of the same calls.
void log_files_end(struct diagnosis *diagnosis) {
  struct tally *logged = &diagnosis->logged;
  tally_sort(logged);
  size_t chosen = logged->count;
  for (size_t i = 0; i < diagnosis->unexplained.count; i++) {
    const struct tally_row *calls = diagnosis->unexplained.rows[i];
    struct tally_row *match = NULL;
    size_t matches = 0;
    for (size_t k = 0; k < chosen && matches < 2; k++) {
      if (tally_compare_shapes(logged->rows[k], calls) == 0) match = logged->rows[k], matches++;
    }
    if (matches == 1) match->rank_calls += calls->rank_calls;
    if (matches != 1) tally_add(logged, calls);
  }
}
