#include "cli/results/input.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/directory.h"
#include "cli/gzip.h"
#include "cli/memory.h"
#include "cli/results/reading.h"
#include "plugins/readers/ascii.h"

struct walk {
  const struct input_options *options;
  struct measurements *out;
  struct file_set seen;
};

static void pass_note(void *reading, const char *message) {
  if (!((const struct reading *)reading)->options->is_quiet) command_warn("%s", message);
}

static bool has_notes(const struct csv_reader *reader) {
  for (int kind = 0; kind < WARNING_KINDS; kind++) {
    if (reader->warnings[kind].count > 0) return true;
  }
  return false;
}

enum input_outcome input_read_text(const char *path, char *text, const struct input_options *options,
                                   struct measurements *out, bool *is_tutti) {
  size_t before = out->count;
  bool is_empty = text[strspn(text, " \t\n")] == '\0';
  struct reading reading = {{path, {pass_note, &reading}, text, text, .line = 0},
                            options,
                            labels_from_path(path),
                            out,
                            .first_of_run = before};
  if (!read_json(&reading) && !read_csv(&reading)) read_table(&reading);
  reading_end_file(&reading, before);
  reading.reader.line = 0;
  if (out->count == before && !has_notes(&reading.reader)) {
    csv_warn(&reading.reader, NOTE_NO_ROWS, "no measurements: %s",
             is_empty ? "it is empty" : "it has neither a benchmark's table nor a header with a size and a time");
  }
  csv_close(&reading.reader);
  *is_tutti |= reading.is_tutti;
  if (!reading.is_full) return out->count > before ? INPUT_READ : INPUT_WITHOUT_ROWS;
  command_warn("cannot read %s: the input has more than %d measurements", path, MAX_MEASUREMENTS);
  return INPUT_UNREADABLE;
}

static enum input_outcome read_file(struct walk *walk, const char *path, bool is_named) {
  char cause[CAUSE_BYTES];
  bool is_standard = strcmp(path, "-") == 0, is_tutti = false;
  errno = 0;
  char *text = ascii_load_file(gzip_open(path), MAX_INPUT_BYTES, cause, sizeof cause);
  if (text != NULL)
    return input_read_text(is_standard ? "standard input" : path, text, walk->options, walk->out, &is_tutti);
  bool is_packed = errno == GZIP_CUT_OFF || errno == GZIP_DAMAGED || errno == GZIP_UNSUPPORTED;
  command_warn("cannot read %s: %s", path, is_packed ? gzip_describe_error(errno) : cause);
  return is_named ? INPUT_UNREADABLE : INPUT_WITHOUT_ROWS;
}

static enum input_outcome read_path(struct walk *walk, const char *path, int depth);

// NOLINTNEXTLINE(misc-no-recursion): as deep as MAX_FOLDER_DEPTH
static enum input_outcome read_folder(struct walk *walk, const char *path, int depth) {
  const char *slash = path[strlen(path) - 1] == '/' ? "" : "/";
  char *manifest = format_text("%s%s" SWEEP_MANIFEST, path, slash),
       *results = format_text("%s%s" SWEEP_RESULTS "/", path, slash);
  bool is_sweep = access(manifest, F_OK) == 0 && access(results, F_OK) == 0, has_rows = false;
  struct listing listing;
  bool is_listed = directory_list(is_sweep ? results : path, versionsort, &listing);
  if (!is_listed) command_warn("cannot read %s: %s", path, strerror(errno));
  enum input_outcome worst = !is_listed && depth == 0 ? INPUT_UNREADABLE : INPUT_READ;
  for (size_t i = 0; i < listing.count; i++) {
    const char *inner = listing.paths[i], *extension = strrchr(inner, '.');
    // A sweep that was killed may have left a draft.
    bool is_wanted = worst == INPUT_READ && (!is_sweep || (extension != NULL && strcmp(extension, ".csv") == 0));
    enum input_outcome outcome = is_wanted ? read_path(walk, inner, depth + 1) : INPUT_WITHOUT_ROWS;
    has_rows |= outcome == INPUT_READ;
    if (outcome == INPUT_UNREADABLE) worst = outcome;
  }
  listing_destroy(&listing);
  free(results);
  free(manifest);
  if (worst != INPUT_READ || has_rows) return worst;
  if (depth == 0 && !walk->options->is_quiet) command_warn("%s: no measurements in this folder", path);
  return INPUT_WITHOUT_ROWS;
}

// NOLINTNEXTLINE(misc-no-recursion)
static enum input_outcome read_path(struct walk *walk, const char *path, int depth) {
  struct stat file;
  if (strcmp(path, "-") == 0 || stat(path, &file) != 0) return read_file(walk, path, depth == 0);
  if (depth > 0 && !S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode)) return INPUT_WITHOUT_ROWS;
  // Counting a file twice would pass for a repeat without noise.
  if (!file_set_add(&walk->seen, &file)) {
    command_warn("%s: skipped, since it has been read already", path);
    return INPUT_READ;
  }
  if (!S_ISDIR(file.st_mode)) return read_file(walk, path, depth == 0);
  if (depth < MAX_FOLDER_DEPTH) return read_folder(walk, path, depth);
  command_warn("%s: skipped, since it lies more than %d folders deep", path, MAX_FOLDER_DEPTH);
  return INPUT_WITHOUT_ROWS;
}

enum input_outcome input_read(char *const *paths, int count, const struct input_options *options,
                              struct measurements *out) {
  struct walk walk = {options, out, .seen = {0}};
  enum input_outcome worst = INPUT_READ;
  for (int i = 0; i < count; i++) {
    enum input_outcome outcome = read_path(&walk, paths[i], 0);
    if (outcome > worst) worst = outcome;
  }
  file_set_destroy(&walk.seen);
  return worst;
}

bool input_includes(char *const *paths, int count, const char *file) {
  struct stat wanted, one;
  for (int i = 0; i < count && stat(file, &wanted) == 0 && S_ISREG(wanted.st_mode); i++) {
    if (stat(paths[i], &one) == 0 && one.st_dev == wanted.st_dev && one.st_ino == wanted.st_ino) return true;
  }
  return false;
}
