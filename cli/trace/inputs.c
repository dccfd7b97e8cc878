#include "cli/trace/inputs.h"

#include <errno.h>
#include <sys/stat.h>

#include <stdlib.h>
#include <string.h>
#include "cli/memory.h"
#include "cli/trace/log_file.h"

#define ORDER_BY(a, b) \
  if ((a) != (b)) return (a) < (b) ? -1 : 1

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
    struct rank_file file = {.reader = can_reopen ? NULL : reader};
    status = rank_file_begin(reader, &file.heading);
    if (status == STATUS_OK) {
      file.path = or_exit(strdup(path));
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
  if (!file_set_add(&inputs->seen, file)) return;
  enum status status = read_file(inputs, path, S_ISREG(file->st_mode) && strcmp(path, "-") != 0, findings);
  if (status != STATUS_ARGUMENT) file_set_add(&inputs->used, file);
  if (status == STATUS_IN_PROGRESS) {
    warnings_add(&findings->warnings, "%s is cut off before its first call", path);
  } else if (status == STATUS_ARGUMENT && !is_named) {
    warnings_add(&findings->warnings, "skipped %s: %s", path, status_message());
  } else if (status != STATUS_OK) {
    warnings_add_error(&findings->warnings, "%s: %s", path, status_message());
  }
}

// NOLINTNEXTLINE(misc-no-recursion): each folder is entered once, and a path's length is limited
static void visit_folder(struct trace_inputs *inputs, const char *path, const struct stat *folder,
                         struct findings *findings) {
  if (!file_set_add(&inputs->seen, folder)) return;
  struct listing listing;
  if (!directory_list(path, alphasort, &listing))
    warnings_add_error(&findings->warnings, "%s: %s", path, strerror(errno));
  for (size_t i = 0; i < listing.count; i++) {
    const char *inner = listing.paths[i];
    struct stat file;
    // A symbolic link that leads nowhere is passed over, like anything else that is no file or folder.
    if (stat(inner, &file) != 0 && lstat(inner, &file) != 0) {
      warnings_add_error(&findings->warnings, "%s: %s", inner, strerror(errno));
    } else if (S_ISDIR(file.st_mode)) {
      visit_folder(inputs, inner, &file, findings);
    } else if (S_ISREG(file.st_mode)) {
      visit_file(inputs, inner, &file, false, findings);
    }
  }
  listing_destroy(&listing);
}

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
  visit_folder(inputs, path, &file, findings);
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

static void close_file(struct rank_file *file) {
  reader_close(file->reader);
  free(file->path);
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
    close_file(file);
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
  return stat(path, &file) == 0 && S_ISREG(file.st_mode) && file_set_has(&inputs->used, &file);
}

size_t inputs_span(const struct trace_inputs *inputs, size_t first) {
  size_t end = first + 1;
  while (end < inputs->count && compare_communicators(&inputs->files[first], &inputs->files[end]) == 0) end++;
  return end - first;
}

void inputs_destroy(struct trace_inputs *inputs) {
  for (size_t i = 0; i < inputs->count; i++) close_file(&inputs->files[i]);
  free(inputs->files);
  file_set_destroy(&inputs->seen);
  file_set_destroy(&inputs->used);
}
