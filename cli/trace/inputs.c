#include "cli/trace/inputs.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/command.h"
#include "cli/gzip.h"
#include "cli/memory.h"
#include "cli/names.h"
#include "cli/order.h"
#include "cli/trace/foreign.h"
#include "cli/trace/json_file.h"
#include "cli/trace/log_file.h"
#include "cli/trace/nsight_file.h"

static void add_file(struct trace_inputs *inputs, struct rank_file file, const char *path, struct setups *setups) {
  const struct trace_heading *heading = &file.heading;
  if (heading->release != NULL || heading->variables != NULL) {
    struct setup *setup = setups_add(setups, heading->host, heading->pid, heading->global_rank);
    // The plugin's traces name the product too.
    const char *blank = heading->release != NULL ? strrchr(heading->release, ' ') : NULL;
    if (heading->release != NULL) setup->release = blank != NULL ? name_intern(blank + 1) : heading->release;
    if (heading->variables != NULL) setup->variables = heading->variables, setup->tells_variables = true;
  }
  file.path = or_exit(strdup(path));
  inputs->files = make_room(inputs->files, inputs->count, sizeof file);
  inputs->files[inputs->count++] = file;
}

static void add_recording(struct trace_inputs *inputs, struct recording *recording, const char *path,
                          struct diagnosis *diagnosis) {
  struct rank_file file = {0};
  recording_finish(recording);
  for (size_t at = 0; recording_next_trace(recording, &at, &file.heading, &file.recorded);)
    add_file(inputs, file, path, &diagnosis->setups);
  inputs->recordings = make_room(inputs->recordings, inputs->recording_count, sizeof(struct stored_call *));
  inputs->recordings[inputs->recording_count++] = recording->calls;
  recording->calls = NULL;
  if (recording->count == 0) warnings_add(&diagnosis->warnings, "%s holds no call of NCCL or RCCL", path);
}

static enum status read_log(struct reader *reader, const char *path, struct diagnosis *diagnosis) {
  enum status status =
      reader->at == reader->end ? FAIL(STATUS_ARGUMENT, "it is empty") : log_file_read(reader, path, diagnosis);
  if (reader->error == GZIP_CUT_OFF && status == STATUS_OK)
    warnings_add(&diagnosis->warnings, "%s is cut off, and is read that far", path);
  else if (reader->error != 0)
    status = FAIL(STATUS_SYSTEM, "%s", gzip_describe_error(reader->error));
  return status;
}

// A program's own first lines may be JSON. Keeps the message of an earlier failure, unless the file is a log.
static bool turns_out_a_log(const char *path, struct diagnosis *diagnosis) {
  char *cause = format_text("%s", status_message());
  struct reader *reader = reader_open(path);
  bool is_log = reader != NULL && read_log(reader, path, diagnosis) == STATUS_OK;
  reader_close(reader);
  if (!is_log) (void)FAIL(STATUS_ARGUMENT, "%s", cause);
  free(cause);
  return is_log;
}

// STATUS_ARGUMENT means that it is some other kind of file.
static enum status read_file(struct trace_inputs *inputs, const char *path, bool can_reopen,
                             struct diagnosis *diagnosis) {
  struct rank_file file = {(char *)path, .reader = reader_open(path)};
  if (file.reader == NULL) return FAIL(STATUS_SYSTEM, "%s", gzip_describe_error(errno));
  struct recording recording = {.heading = {.host = text_intern(""), .global_rank = -1}};
  bool is_tutti = false, is_database = nsight_file_is_likely(file.reader), is_json = json_file_is_likely(file.reader);
  enum status status = is_database ? nsight_file_read(path, file.reader, &recording)
                       : is_json   ? json_file_read(&file, &is_tutti, &recording, &diagnosis->warnings)
                                   : read_log(file.reader, path, diagnosis);
  if (status != STATUS_OK || !is_tutti || can_reopen) rank_file_close(&file);
  if (status == STATUS_OK && is_tutti) add_file(inputs, file, path, &diagnosis->setups);
  if (status == STATUS_OK && !is_tutti && (is_database || is_json)) add_recording(inputs, &recording, path, diagnosis);
  free(recording.calls);
  return status == STATUS_ARGUMENT && is_json && can_reopen && turns_out_a_log(path, diagnosis) ? STATUS_OK : status;
}

static void visit_file(struct trace_inputs *inputs, const char *path, const struct stat *file, bool is_named,
                       struct diagnosis *diagnosis) {
  if (!file_set_add(&inputs->seen, file)) return;
  enum status status = read_file(inputs, path, S_ISREG(file->st_mode) && strcmp(path, "-") != 0, diagnosis);
  if (status != STATUS_ARGUMENT) file_set_add(&inputs->used, file);
  if (status == STATUS_IN_PROGRESS) {
    warnings_add(&diagnosis->warnings, "%s is cut off before its first call", path);
  } else if (status == STATUS_ARGUMENT && !is_named) {
    warnings_add(&diagnosis->warnings, "skipped %s: %s", path, status_message());
  } else if (status != STATUS_OK) {
    warnings_add_error(&diagnosis->warnings, "%s: %s", path, status_message());
  }
}

// NOLINTNEXTLINE(misc-no-recursion): each folder is entered once, and a path's length is limited
static void visit_folder(struct trace_inputs *inputs, const char *path, const struct stat *folder,
                         struct diagnosis *diagnosis) {
  if (!file_set_add(&inputs->seen, folder)) return;
  struct listing listing;
  if (!directory_list(path, alphasort, &listing))
    warnings_add_error(&diagnosis->warnings, "%s: %s", path, strerror(errno));
  for (size_t i = 0; i < listing.count; i++) {
    const char *inner = listing.paths[i];
    struct stat file;
    // A symbolic link that leads nowhere is passed over, like anything else that is no file or folder.
    if (stat(inner, &file) != 0 && lstat(inner, &file) != 0) {
      warnings_add_error(&diagnosis->warnings, "%s: %s", inner, strerror(errno));
    } else if (S_ISDIR(file.st_mode)) {
      visit_folder(inputs, inner, &file, diagnosis);
    } else if (S_ISREG(file.st_mode)) {
      visit_file(inputs, inner, &file, false, diagnosis);
    }
  }
  listing_destroy(&listing);
}

static void visit_path(struct trace_inputs *inputs, char *path, struct diagnosis *diagnosis) {
  struct stat file;
  if ((strcmp(path, "-") == 0 ? fstat(0, &file) : stat(path, &file)) != 0) {
    warnings_add_error(&diagnosis->warnings, "%s: %s", path, strerror(errno));
    return;
  }
  if (!S_ISDIR(file.st_mode)) {
    visit_file(inputs, path, &file, true, diagnosis);
    return;
  }
  size_t before = inputs->count + inputs->recording_count + diagnosis->logs;
  visit_folder(inputs, path, &file, diagnosis);
  if (before == 0 && inputs->count + inputs->recording_count + diagnosis->logs == 0)
    warnings_add(&diagnosis->warnings, "%s holds no trace and no log", path);
}

static int compare_communicators(const struct rank_file *a, const struct rank_file *b) {
  ORDER_BY(a->heading.is_foreign, b->heading.is_foreign);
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
  if (a->heading.rank < 0) ORDER_BY(strcmp(a->heading.host, b->heading.host), 0);
  if (a->heading.rank < 0) ORDER_BY(a->heading.pid, b->heading.pid);
  ORDER_BY(a->heading.device, b->heading.device);
  ORDER_BY(a->heading.opened_unix_ns, b->heading.opened_unix_ns);
  return strcmp(a->path, b->path);
}

static void close_file(struct rank_file *file) {
  rank_file_close(file);
  free(file->path);
}

// Without a rank, a process and a device tell.
static bool have_one_rank(const struct trace_heading *a, const struct trace_heading *b) {
  return a->rank == b->rank && a->device == b->device && (a->rank >= 0 || (a->host == b->host && a->pid == b->pid));
}

static bool is_copy(const struct rank_file *a, const struct rank_file *b) {
  const struct recorded_trace *first = &a->recorded, *second = &b->recorded;
  return a->heading.opened_unix_ns == b->heading.opened_unix_ns &&
         (!a->heading.is_foreign ||
          (first->end - first->next == second->end - second->next && first->next->kind == second->next->kind &&
           first->next->duration_ns == second->next->duration_ns));
}

// Under Tutti, the library and the plugin both follow TUTTI_TRACE, and the library's trace says more.
static void drop_repeats(struct trace_inputs *inputs, struct warnings *warnings) {
  size_t kept = 0, doubled = 0;
  for (struct rank_file *file = inputs->files; file < inputs->files + inputs->count; file++) {
    const struct rank_file *last = kept > 0 ? &inputs->files[kept - 1] : NULL;
    bool is_same_comm = last != NULL && last->heading.comm == file->heading.comm &&
                        last->heading.ranks == file->heading.ranks &&
                        last->heading.is_foreign == file->heading.is_foreign;
    bool is_same_rank = is_same_comm && have_one_rank(&last->heading, &file->heading);
    if (is_same_comm && last->heading.is_plugin != file->heading.is_plugin) {
      doubled++;
    } else if (is_same_rank && is_copy(last, file)) {
      warnings_add(warnings, "skipped %s: it is a copy of %s", file->path, last->path);
    } else {
      file->run = is_same_rank && (file->heading.comm != 0 || !file->heading.is_foreign) ? last->run + 1 : 0;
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

void inputs_gather(struct trace_inputs *inputs, char **paths, int count, struct diagnosis *diagnosis) {
  for (int i = 0; i < count; i++) visit_path(inputs, paths[i], diagnosis);
  log_files_end(diagnosis);
  if (inputs->count == 0) return;
  qsort(inputs->files, inputs->count, sizeof *inputs->files, compare_files);
  drop_repeats(inputs, &diagnosis->warnings);
  align_clocks(inputs);
  diagnosis->unassigned = foreign_assign_comms(inputs->files, inputs->count);
  qsort(inputs->files, inputs->count, sizeof *inputs->files, compare_files);
  diagnosis->traces = inputs->count;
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

bool inputs_are_usable(const struct trace_inputs *inputs, const struct diagnosis *diagnosis) {
  if (diagnosis->traces + diagnosis->logs + inputs->recording_count > 0) return true;
  if (!diagnosis->warnings.has_error) command_warn("there is nothing to read");
  return false;
}

void inputs_destroy(struct trace_inputs *inputs) {
  for (size_t i = 0; i < inputs->count; i++) close_file(&inputs->files[i]);
  free(inputs->files);
  for (size_t i = 0; i < inputs->recording_count; i++) free(inputs->recordings[i]);
  free(inputs->recordings);
  file_set_destroy(&inputs->seen);
  file_set_destroy(&inputs->used);
}
