#include "cli/trace/inputs.h"

#include <errno.h>
#include <fts.h>
#include <search.h>
#include <sys/stat.h>

#include <stdlib.h>
#include <string.h>
#include "cli/memory.h"
#include "cli/trace/log_file.h"

#define ORDER_BY(a, b) \
  if ((a) != (b)) return (a) < (b) ? -1 : 1

struct visit {
  dev_t device;
  ino_t inode;
  char *path;  // owned
  bool is_input;
};

static int compare_visits(const void *left, const void *right) {
  const struct visit *a = left, *b = right;
  ORDER_BY(a->device, b->device);
  ORDER_BY(a->inode, b->inode);
  return 0;
}

// STATUS_ARGUMENT means that it is some other kind of file.
static enum status read_file(struct trace_inputs *inputs, const char *path, bool can_reopen,
                             struct findings *findings) {
  struct reader *reader = reader_open(path);
  if (reader == NULL) return FAIL_ERRNO("cannot open it");
  enum status status;
  if (reader->at == reader->end) {
    status = FAIL(STATUS_ARGUMENT, "it is empty");
  } else if (strncmp(reader->at, "\x1f\x8b", 2) == 0) {
    status = FAIL(STATUS_ARGUMENT, "it is compressed; unpack it, or give it as <(zcat FILE)");
  } else if (!rank_file_is_likely(reader)) {
    status = log_file_read(reader, path, findings);
  } else {
    struct rank_file file = {path, .reader = can_reopen ? NULL : reader};
    status = rank_file_begin(reader, &file.heading);
    if (status == STATUS_OK) {
      inputs->files = make_room(inputs->files, inputs->count, sizeof file);
      inputs->files[inputs->count++] = file;
      if (!can_reopen) return STATUS_OK;
    }
  }
  errno = reader->error;
  if (errno != 0) status = FAIL_ERRNO("cannot read it");
  reader_close(reader);
  return status;
}

static void visit_file(struct trace_inputs *inputs, const char *path, const struct stat *file, bool is_named,
                       struct findings *findings) {
  struct visit key = {file->st_dev, file->st_ino, .path = NULL};
  if (tfind(&key, &inputs->seen, compare_visits) != NULL) return;
  struct visit *visit = copy_or_exit(&key, sizeof key);
  visit->path = or_exit(strdup(path));
  or_exit(tsearch(visit, &inputs->seen, compare_visits));
  enum status status = read_file(inputs, visit->path, S_ISREG(file->st_mode) && strcmp(path, "-") != 0, findings);
  visit->is_input = status != STATUS_ARGUMENT;
  if (status == STATUS_IN_PROGRESS) {
    warnings_add(&findings->warnings, "%s is cut off before its first call", path);
  } else if (status == STATUS_ARGUMENT && !is_named) {
    warnings_add(&findings->warnings, "skipped %s: %s", path, status_message());
  } else if (status != STATUS_OK) {
    warnings_add_error(&findings->warnings, "%s: %s", path, status_message());
  }
}

static int by_name(const FTSENT **a, const FTSENT **b) { return strcmp((*a)->fts_name, (*b)->fts_name); }

static void visit_path(struct trace_inputs *inputs, char *path, struct findings *findings) {
  struct stat file;
  if ((strcmp(path, "-") == 0 ? fstat(0, &file) : stat(path, &file)) != 0) {
    warnings_add_error(&findings->warnings, "%s: %s", path, strerror(errno));
    return;
  }
  if (!S_ISDIR(file.st_mode)) {
    visit_file(inputs, path, &file, true, findings);
    return;
  }
  size_t before = inputs->count + findings->logs;
  FTS *tree = or_exit(fts_open((char *[]){path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name));
  for (FTSENT *entry; (entry = fts_read(tree)) != NULL;) {
    if (entry->fts_level > 0 && entry->fts_name[0] == '.') {
      fts_set(tree, entry, FTS_SKIP);
    } else if (entry->fts_info == FTS_F) {
      visit_file(inputs, entry->fts_path, entry->fts_statp, false, findings);
    } else if (entry->fts_errno != 0) {
      warnings_add_error(&findings->warnings, "%s: %s", entry->fts_path, strerror(entry->fts_errno));
    }
  }
  fts_close(tree);
  if (before == 0 && inputs->count + findings->logs == 0)
    warnings_add(&findings->warnings, "%s holds no trace and no log", path);
}

static int compare_communicators(const struct rank_file *a, const struct rank_file *b) {
  ORDER_BY(a->heading.comm, b->heading.comm);
  ORDER_BY(a->heading.ranks, b->heading.ranks);
  ORDER_BY(a->run, b->run);
  return 0;
}

static int compare_files(const void *left, const void *right) {
  const struct rank_file *a = left, *b = right;
  ORDER_BY(compare_communicators(a, b), 0);
  ORDER_BY(a->heading.is_plugin, b->heading.is_plugin);
  ORDER_BY(a->heading.rank, b->heading.rank);
  ORDER_BY(a->heading.opened_unix_ns, b->heading.opened_unix_ns);
  return strcmp(a->path, b->path);
}

// Under Tutti, the library and the plugin both follow TUTTI_TRACE, and the library's trace says more.
static void drop_repeats(struct trace_inputs *inputs, struct warnings *warnings) {
  size_t kept = 0, doubled = 0;
  for (struct rank_file *file = inputs->files; file < inputs->files + inputs->count; file++) {
    const struct rank_file *last = kept > 0 ? &inputs->files[kept - 1] : NULL;
    bool is_same_comm =
        last != NULL && last->heading.comm == file->heading.comm && last->heading.ranks == file->heading.ranks;
    bool is_same_rank = is_same_comm && last->heading.rank == file->heading.rank;
    if (is_same_comm && last->heading.is_plugin != file->heading.is_plugin) {
      doubled++;
    } else if (is_same_rank && last->heading.opened_unix_ns == file->heading.opened_unix_ns) {
      warnings_add(warnings, "skipped %s: it is a copy of %s", file->path, last->path);
    } else {
      file->run = is_same_rank ? last->run + 1 : 0;
      inputs->files[kept++] = *file;
      continue;
    }
    reader_close(file->reader);
  }
  inputs->count = kept;
  if (doubled > 0) warnings_add(warnings, "skipped the plugin's traces of calls that the library has traced too");
}

static int compare_clocks(const void *left, const void *right) {
  const struct rank_file *a = left, *b = right;
  ORDER_BY(a->heading.clock, b->heading.clock);
  ORDER_BY(a->heading.opened_unix_ns, b->heading.opened_unix_ns);
  return 0;
}

// Ranks that share a clock get one offset, which keeps their times exactly comparable. Others meet in the time of day.
static void align_clocks(struct trace_inputs *inputs) {
  int64_t origin_ns = INT64_MAX;
  struct rank_file *files = inputs->files;
  for (size_t i = 0; i < inputs->count; i++) {
    if (files[i].heading.opened_unix_ns < origin_ns) origin_ns = files[i].heading.opened_unix_ns;
  }
  qsort(files, inputs->count, sizeof *files, compare_clocks);
  for (size_t i = 0; i < inputs->count; i++) {
    const struct trace_heading *heading = &files[i].heading;
    bool is_shared = i > 0 && heading->clock != 0 && heading->clock == files[i - 1].heading.clock;
    files[i].offset_ns = is_shared ? files[i - 1].offset_ns : heading->opened_unix_ns - origin_ns - heading->opened_ns;
  }
}

void inputs_gather(struct trace_inputs *inputs, char **paths, int count, struct findings *findings) {
  for (int i = 0; i < count; i++) visit_path(inputs, paths[i], findings);
  if (inputs->count == 0) return;
  qsort(inputs->files, inputs->count, sizeof *inputs->files, compare_files);
  drop_repeats(inputs, &findings->warnings);
  align_clocks(inputs);
  qsort(inputs->files, inputs->count, sizeof *inputs->files, compare_files);
  findings->traces = inputs->count;
}

bool inputs_include(const struct trace_inputs *inputs, const char *path) {
  struct stat file;
  if (stat(path, &file) != 0 || !S_ISREG(file.st_mode)) return false;
  struct visit **found = tfind(&(struct visit){file.st_dev, file.st_ino, .path = NULL}, &inputs->seen, compare_visits);
  return found != NULL && (*found)->is_input;
}

size_t inputs_span(const struct trace_inputs *inputs, size_t first) {
  size_t end = first + 1;
  while (end < inputs->count && compare_communicators(&inputs->files[first], &inputs->files[end]) == 0) end++;
  return end - first;
}

static void free_visit(void *visit) {
  free(((struct visit *)visit)->path);
  free(visit);
}

void inputs_destroy(struct trace_inputs *inputs) {
  for (size_t i = 0; i < inputs->count; i++) reader_close(inputs->files[i].reader);
  free(inputs->files);
  tdestroy(inputs->seen, free_visit);
}
