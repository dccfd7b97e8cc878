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
#include "base/descriptor.h"
#include "trace/events.h"

enum { WRITE_BYTES = 128 << 10, PROVISIONAL_BYTES = 64 << 10, TIDS_PER_TRACE = 4096, NAME_ATTEMPTS = 1000 };

struct trace_file {
  int fd;
  char path[PATH_MAX];
  trace_warn_fn *warn;
  bool has_failed;
  uint64_t dropped, unwritten;

  size_t offset, ending_bytes;  // what the file holds for good, and after that
  size_t added, provisional;    // bytes of `text`
  uint64_t added_records;
  int tids, provisional_tids;
  int64_t tid_ends_ns[TIDS_PER_TRACE];
  struct event_writer events;
  char text[WRITE_BYTES + PROVISIONAL_BYTES + 3 * EVENT_BYTES];
};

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
  char *end = event_write_ending(&file->events, file->text + file->added + file->provisional,
                                 file->dropped + file->unwritten, is_last);
  size_t bytes = (size_t)(end - file->text), padded = max_size(bytes, file->ending_bytes);
  memset(end, ' ', padded - bytes);
  if (!write_at(file->fd, file->text, padded, file->offset)) return false;
  file->offset += file->added;
  file->ending_bytes = padded - file->added;
  return true;
}

static void give_up(struct trace_file *file) {
  status_describe(HERE, errno, "the trace %s ends here, and the job goes on", file->path);
  file->warn(status_message());
  file->has_failed = true;
  file->unwritten = file->added_records;
  file->added = file->provisional = 0;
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
  char *end = event_write_call(&file->events, file->text + file->added, record, take_tid(file, &record->outcome));
  file->added = (size_t)(end - file->text);
  file->added_records++;
  if (file->added >= WRITE_BYTES) trace_file_save(file, false);
}

bool trace_file_add_provisional(struct trace_file *file, const struct trace_record *record) {
  if (file->has_failed || file->provisional >= PROVISIONAL_BYTES) return false;
  char *start = file->text + file->added;
  char *end = event_write_call(&file->events, start + file->provisional, record, file->tids + file->provisional_tids++);
  file->provisional = (size_t)(end - start);
  return true;
}

void trace_file_set_dropped(struct trace_file *file, uint64_t calls) { file->dropped = calls; }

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
    file->added = (size_t)(event_write_beginning(&file->events, file->text, owner) - file->text);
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
