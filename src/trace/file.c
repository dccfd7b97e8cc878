#include "trace/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/hash.h"
#include "base/types.h"

enum { WRITE_BYTES = 128 << 10, PROVISIONAL_BYTES = 64 << 10, TIDS_PER_TRACE = 4096, NAME_ATTEMPTS = 1000 };

// Longer names are cut. Escaping makes one at most six times as long, and an event has at most six.
enum { NAME_BYTES = 128, EVENT_BYTES = 8192, ENDING_BYTES = 120, KNOWN_KIND_BITS = 6 };

static const char *const gap_texts[GAPS] = {
    [GAP_BROADCASTS] = "NCCL does not say how or when it runs some Broadcasts; NCCL_ALLGATHERV_ENABLE=0 mends that",
    [GAP_WINDOWS] = "NCCL says little or nothing of calls on registered windows; NCCL_WIN_ENABLE=0 mends that",
    [GAP_MSCCL] = "RCCL says nothing of calls that MSCCL runs; RCCL_MSCCL_ENABLE=0 and RCCL_MSCCLPP_ENABLE=0 mend that",
    [GAP_UNLAUNCHED] = "The latest collectives are missing, since the library has taken them but reported no launch",
    [GAP_OVERWRITTEN_TIMES] = "Some calls have no time, since the GPU ran 64 more before the library read it",
};

// Most of an event's text is the same for every call of its kind.
struct event_kind {
  struct trace_call call;
  const char *protocol, *transport;
  uint16_t bytes;
  char text[326];
};

struct trace_file {
  int fd, pid;
  char path[PATH_MAX];
  trace_warn_fn *warn;
  bool has_failed;
  uint64_t comm, dropped, unwritten;
  unsigned gaps, written_gaps;

  size_t offset, ending_bytes;  // what the file holds for good, and after that
  size_t added, provisional;    // bytes of `text`
  uint64_t added_records;
  int tids, provisional_tids;
  int64_t tid_ends_ns[TIDS_PER_TRACE];
  struct event_kind kinds[1 << KNOWN_KIND_BITS];
  char text[WRITE_BYTES + PROVISIONAL_BYTES + 3 * EVENT_BYTES];
};

// Each put_ function writes at most EVENT_BYTES at `at`, and returns their end.
#define PUT(at, literal) ((char *)mempcpy(at, literal, sizeof(literal) - 1))

// The length of the well-formed UTF-8 character at `text`, or 0.
static size_t character_bytes(const unsigned char *text) {
  if (*text < 0x80) return 1;
  size_t bytes = *text < 0xc2 || *text > 0xf4 ? 0 : *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
  unsigned least = *text == 0xe0 ? 0xa0 : *text == 0xf0 ? 0x90 : 0x80;
  unsigned most = *text == 0xed ? 0x9f : *text == 0xf4 ? 0x8f : 0xbf;
  for (size_t i = 1; i < bytes; i++, least = 0x80, most = 0xbf) {
    if (text[i] < least || text[i] > most) return 0;
  }
  return bytes;
}

// For the inside of a JSON string.
static char *put_escaped(char *at, const char *name) {
  for (const unsigned char *text = (const unsigned char *)name, *start = text; *text && text - start < NAME_BYTES;) {
    size_t bytes = character_bytes(text);
    if (bytes == 0 || *text < ' ' || *text == '"' || *text == '\\') {
      at += sprintf(at, "\\u%04x", bytes == 0 ? 0xfffdU : *text);
      text++;
    } else {
      at = mempcpy(at, text, bytes);
      text += bytes;
    }
  }
  return at;
}

static char *put_field(char *at, const char *key, const char *value) {
  at = PUT(stpcpy(PUT(at, "\""), key), "\":\"");
  return PUT(put_escaped(at, value), "\",");
}

static char *put_number(char *at, uint64_t number) {
  char digits[40], *end = digits + 20, *first = end;
  do {
    *--first = (char)('0' + number % 10);
  } while ((number /= 10) != 0);
  memcpy(at, first, 20);  // a fixed length is much quicker, and what follows overwrites the rest
  return at + (end - first);
}

// Not printf, which is slow and follows the program's locale.
static char *put_microseconds(char *at, int64_t signed_ns) {
  uint64_t ns = signed_ns > 0 ? (uint64_t)signed_ns : 0;
  at = put_number(at, ns / 1000);
  *at++ = '.';
  for (unsigned place = 100, rest = (unsigned)(ns % 1000); place > 0; place /= 10)
    *at++ = (char)('0' + rest / place % 10);
  return at;
}

static char *put_beginning(struct trace_file *file, char *at, const struct trace_owner *owner) {
  file->pid = getpid();
  file->comm = owner->comm;
  char host[NAME_BYTES] = "";
  gethostname(host, sizeof host - 1);
  struct timespec wall;
  clock_gettime(CLOCK_REALTIME, &wall);
  int64_t now_ns = clock_now_ns();

  at += sprintf(at, "[{\"name\":\"tutti_trace\",\"ph\":\"M\",\"pid\":%d,\"args\":{\"format\":%d,", file->pid,
                TRACE_FORMAT);
  at = put_field(at, "source", owner->is_plugin ? "plugin" : "library");
  if (owner->library != NULL) at = put_field(at, "library", owner->library);
  at += sprintf(at, "\"comm\":\"0x%" PRIx64 "\",", owner->comm);
  if (owner->comm_name != NULL) at = put_field(at, "comm_name", owner->comm_name);
  at += sprintf(at, "\"rank\":%d,\"ranks\":%d,\"nodes\":%d,", owner->rank, owner->ranks, owner->nodes);
  at = put_field(at, "host", host);
  if (owner->clock != 0) at += sprintf(at, "\"clock\":\"0x%" PRIx64 "\",", owner->clock);
  at = put_microseconds(PUT(at, "\"opened_ts\":"), now_ns);
  at += sprintf(at, ",\"opened_unix_us\":%" PRId64 "}}", wall.tv_sec * INT64_C(1000000) + wall.tv_nsec / 1000);
  at += sprintf(at, ",\n{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":%d,\"args\":{\"name\":\"rank %d on ", file->pid,
                owner->rank);
  return PUT(put_escaped(at, host), "\"}}");
}

static char *put_kind(const struct trace_file *file, char *at, const struct trace_record *record) {
  const struct trace_call *call = &record->call;
  at = put_escaped(PUT(at, ",\n{\"name\":\""), call->collective);
  if (call->op != TRACE_UNSTATED) at = stpcpy(PUT(at, "_"), redop_names[call->op]);
  if (call->type != TRACE_UNSTATED) at = stpcpy(PUT(at, "_"), datatype_traits[call->type].name);
  at = put_escaped(PUT(at, "_"), call->algorithm);
  at = PUT(put_number(PUT(at, "\",\"pid\":"), (uint64_t)file->pid), ",\"args\":{");
  at = put_field(at, "algo", call->algorithm);
  at = put_field(at, "proto", record->outcome.protocol);
  at = put_number(PUT(at, "\"channels\":"), call->channels);
  at = put_number(PUT(at, ",\"bytes\":"), call->bytes);
  if (call->root >= 0)
    at = put_number(stpcpy(at, call->is_transfer ? ",\"peer\":" : ",\"root\":"), (uint64_t)call->root);
  at = put_field(PUT(at, ","), "transport", record->outcome.transport);
  at = put_field(at, "chooser", call->chooser);
  return at + sprintf(at, "\"comm\":\"0x%" PRIx64 "\",\"seq\":", file->comm);
}

static char *put_known_kind(struct trace_file *file, char *at, const struct trace_record *record) {
  const struct trace_call *call = &record->call;
  uint64_t key = call->bytes ^ (uintptr_t)call->collective << 20 ^ (uint64_t)call->root << 44;
  struct event_kind *kind = &file->kinds[hash_slot(key, KNOWN_KIND_BITS)];
  if (memcmp(&kind->call, call, sizeof *call) == 0 && kind->protocol == record->outcome.protocol &&
      kind->transport == record->outcome.transport)
    return mempcpy(at, kind->text, kind->bytes);
  char *end = put_kind(file, at, record);
  if (end - at > (ptrdiff_t)sizeof kind->text) return end;
  kind->call = *call;
  kind->protocol = record->outcome.protocol;
  kind->transport = record->outcome.transport;
  kind->bytes = (uint16_t)(end - at);
  memcpy(kind->text, at, kind->bytes);
  return end;
}

static char *put_call(struct trace_file *file, char *at, const struct trace_record *record, int tid) {
  const struct trace_outcome *outcome = &record->outcome;
  at = put_number(put_known_kind(file, at, record), record->number);
  if (outcome->status == TRACE_FAILED) at = PUT(at, ",\"status\":\"failed\"");
  if (outcome->status == TRACE_UNFINISHED) at = PUT(at, ",\"status\":\"unfinished\"");
  if (outcome->status == TRACE_UNTIMED) at = PUT(at, ",\"status\":\"untimed\"");
  at = put_number(PUT(at, "},\"tid\":"), (uint64_t)tid + 1);
  at = put_microseconds(PUT(at, ",\"ts\":"), outcome->start_ns);
  if (outcome->status == TRACE_UNFINISHED) return PUT(at, ",\"ph\":\"B\"}");
  at = put_microseconds(PUT(at, ",\"dur\":"), outcome->end_ns - outcome->start_ns);
  return PUT(at, ",\"ph\":\"X\"}");
}

static char *put_gaps(char *at, unsigned gaps) {
  if (gaps == 0) return at;
  at = PUT(at, ",\"incomplete\":[");
  for (; gaps != 0; gaps &= gaps - 1) at = PUT(stpcpy(PUT(at, "\""), gap_texts[__builtin_ctz(gaps)]), "\",");
  return PUT(at - 1, "]");
}

// Its length depends on the gaps alone.
static char *put_ending(const struct trace_file *file, char *at, uint64_t dropped, bool is_closed) {
  int bytes =
      sprintf(at, ",\n{\"name\":\"tutti_end\",\"ph\":\"M\",\"pid\":%d,\"args\":{\"dropped\":%" PRIu64 ",\"closed\":%s",
              file->pid, dropped, is_closed ? "true" : "false");
  at = PUT(put_gaps(at + bytes, file->gaps), "}}");
  size_t padding = (size_t)(ENDING_BYTES - bytes) - strlen("}}");
  return PUT((char *)memset(at, ' ', padding) + padding, "]\n");
}

// Past the limit on file sizes, a write would kill the process with SIGXFSZ.
static bool write_at(int fd, const char *text, size_t bytes, size_t offset) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes > limit.rlim_cur) {
    errno = EFBIG;
    return false;
  }
  for (size_t done = 0; done < bytes;) {
    ssize_t written = pwrite(fd, text + done, bytes - done, (off_t)(offset + done));
    if (written <= 0 && errno != EINTR) return false;
    if (written > 0) done += (size_t)written;
  }
  return true;
}

// An ending that is shorter than the last one is padded, since cutting the file would be a second step.
static bool write_text(struct trace_file *file, bool is_last) {
  char *end = put_ending(file, file->text + file->added + file->provisional, file->dropped + file->unwritten, is_last);
  size_t bytes = (size_t)(end - file->text), padded = max_size(bytes, file->ending_bytes);
  memset(end, ' ', padded - bytes);
  if (!write_at(file->fd, file->text, padded, file->offset)) return false;
  file->offset += file->added;
  file->written_gaps = file->gaps;
  file->ending_bytes = padded - file->added;
  return true;
}

static void give_up(struct trace_file *file) {
  status_describe(HERE, errno, "the trace %s ends here, and the job goes on", file->path);
  file->warn(status_message());
  file->has_failed = true;
  file->unwritten = file->added_records;
  file->added = file->provisional = 0;
  file->gaps = file->written_gaps;
  // The ending fits where the last one was.
  if (ftruncate(file->fd, (off_t)(file->offset + file->ending_bytes)) == 0) write_text(file, false);
}

void trace_file_save(struct trace_file *file, bool is_last) {
  if (!file->has_failed && !write_text(file, is_last)) give_up(file);
  if (file->has_failed && is_last) write_text(file, true);
  file->added = file->provisional = 0;
  file->added_records = 0;
  file->provisional_tids = 0;
  if (!is_last || file->has_failed || file->dropped == 0) return;
  status_describe(HERE, 0, "the trace %s lacks %" PRIu64 " calls, which came faster than they could be written",
                  file->path, file->dropped);
  file->warn(status_message());
}

// Viewers want the events of one thread to nest, so calls that overlap get a made-up thread each.
static int take_tid(struct trace_file *file, const struct trace_outcome *outcome) {
  int tid = 0;
  while (tid < file->tids && tid < TIDS_PER_TRACE - 1 && file->tid_ends_ns[tid] > outcome->start_ns) tid++;
  file->tids = max_int(file->tids, tid + 1);
  file->tid_ends_ns[tid] = outcome->status == TRACE_UNFINISHED ? INT64_MAX : outcome->end_ns;
  return tid;
}

void trace_file_add(struct trace_file *file, const struct trace_record *record) {
  if (file->has_failed) {
    file->unwritten++;
    return;
  }
  char *end = put_call(file, file->text + file->added, record, take_tid(file, &record->outcome));
  file->added = (size_t)(end - file->text);
  file->added_records++;
  if (file->added >= WRITE_BYTES) trace_file_save(file, false);
}

bool trace_file_add_provisional(struct trace_file *file, const struct trace_record *record) {
  if (file->has_failed || file->provisional >= PROVISIONAL_BYTES) return false;
  char *start = file->text + file->added;
  char *end = put_call(file, start + file->provisional, record, file->tids + file->provisional_tids++);
  file->provisional = (size_t)(end - start);
  return true;
}

void trace_file_set_dropped(struct trace_file *file, uint64_t calls) { file->dropped = calls; }

bool trace_file_set_gaps(struct trace_file *file, unsigned gaps) {
  if (file->has_failed || gaps == file->gaps) return false;
  file->gaps = gaps;
  return true;
}

// If this fails, so does opening the file, which says why.
static void make_folders(char *path) {
  for (char *slash = path; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
    *slash = '\0';
    mkdir(path, 0777);
  }
}

// A job that is started twice from one address can have the same communicator id both times.
static enum status open_new(struct trace_file *file, const struct trace_owner *owner) {
  for (int attempt = 1; attempt <= NAME_ATTEMPTS; attempt++) {
    char again[16] = "";
    if (attempt > 1) snprintf(again, sizeof again, ".%d", attempt);
    int length = snprintf(file->path, sizeof file->path, "%s/%016" PRIx64 "-rank%d%s%s.json", owner->folder,
                          owner->comm, owner->rank, owner->is_plugin ? "-plugin" : "", again);
    errno = ENAMETOOLONG;
    if (length >= (int)sizeof file->path) break;
    make_folders(file->path);
    int refusal = errno;
    file->fd = DESCRIPTOR_OPEN(open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (file->fd >= 0) return STATUS_OK;
    if (errno == ENOENT && refusal != EEXIST) errno = refusal;
    if (errno != EEXIST) break;
  }
  return FAIL_ERRNO("cannot create a file in %.400s, the folder for TUTTI_TRACE", owner->folder);
}

enum status trace_file_create(const struct trace_owner *owner, struct trace_file **out) {
  struct trace_file *file = calloc(1, sizeof *file);
  if (file == NULL) return FAIL_NO_MEMORY("a trace");
  file->fd = -1;
  file->warn = owner->warn;
  enum status status = open_new(file, owner);
  if (status == STATUS_OK) {
    file->added = (size_t)(put_beginning(file, file->text, owner) - file->text);
    if (!write_text(file, false)) {
      status = FAIL_ERRNO("cannot write a file in %.400s, the folder for TUTTI_TRACE", owner->folder);
      unlink(file->path);
    }
    file->added = 0;
  }
  if (status != STATUS_OK) trace_file_destroy(file);
  *out = status == STATUS_OK ? file : NULL;
  return status;
}

void trace_file_destroy(struct trace_file *file) {
  if (file == NULL) return;
  descriptor_close(&file->fd);
  free(file);
}
