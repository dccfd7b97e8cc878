#include "cli/sweep/folder.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/hash.h"
#include "cli/command.h"
#include "cli/directory.h"
#include "cli/libraries.h"
#include "cli/memory.h"
#include "cli/results/input.h"
#include "cli/variables.h"
#include "cli/whole_file.h"
#include "plugins/readers/ascii.h"

enum { SWEEP_VERSION = 1, MAX_CAUSE_BYTES = 1 << 20 };

// As tutti results reads it from a file's name.
static struct setting_text name_of(struct candidate candidate) {
  struct setting setting = candidate.setting;
  struct setting_text name = {"default"};
  // A value may have any character, so a hash stands for it.
  if (candidate.assignment != NULL) {
    snprintf(name.text, sizeof name.text, "env_%.*s_%08x", min_int((int)strcspn(candidate.assignment, "="), 40),
             candidate.assignment, (unsigned)hash_text(0, candidate.assignment));
  }
  if (setting_is_default(setting)) return name;
  snprintf(name.text, sizeof name.text, setting.channels > 0 ? "%s_%s_%dch" : "%s_%s",
           algorithm_word(setting.algorithm), protocol_word(setting.protocol), setting.channels);
  return name;
}

static bool write_line(const char *path, const char *text) {
  struct whole_file file;
  if (!whole_file_open(path, &file)) return false;
  fprintf(file.stream, "%s\n", text);
  return whole_file_close(&file);
}

#if HAVE_JANSSON
#include <jansson.h>

static bool has_entries(const char *path, const char *prefix_to_ignore) {
  struct listing listing;
  bool is_found = false;
  directory_list(path, alphasort, &listing);
  for (size_t i = 0; i < listing.count; i++)
    is_found |= strncmp(strrchr(listing.paths[i], '/') + 1, prefix_to_ignore, strlen(prefix_to_ignore)) != 0;
  listing_destroy(&listing);
  return is_found;
}

// A word may assign several variables, as a shell's script or srun's --export does.
static void hide_secrets(char *word) {
  for (char *equals = word; (equals = strchr(equals, '=')) != NULL; equals++) {
    char *name = equals;
    while (name > word && (isalnum((unsigned char)name[-1]) || name[-1] == '_')) name--;
    *equals = '\0';
    bool is_secret = variable_is_secret(name);
    *equals = '=';
    char *value = equals + 1, *quote = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;
    char *end = quote != NULL
                    ? quote + 1
                    : value + (name == word && strchr(value, '=') == NULL ? strlen(value) : strcspn(value, " "));
    if (is_secret) memmove(value, end, strlen(end) + 1);
  }
}

// JSON holds only UTF-8.
static json_t *describe_command(char *const *command) {
  json_t *words = json_array();
  for (; *command != NULL; command++) {
    char *plain = format_text("%s", *command);
    hide_secrets(plain);
    json_t *word = json_string(plain);
    for (char *at = plain; word == NULL && *at != '\0'; at++) *at = (char)(*at & 0x80 ? '?' : *at);
    json_array_append_new(words, word != NULL ? word : json_string(plain));
    free(plain);
  }
  return words;
}

static bool may_use(const struct folder *folder, const char *manifest, json_t *wanted) {
  json_t *found = json_load_file(manifest, 0, NULL);
  char *results = format_text("%s/" SWEEP_RESULTS, folder->path);
  bool is_usable = false;
  if (access(manifest, F_OK) != 0) {
    is_usable = !has_entries(folder->path, SWEEP_MANIFEST);
    if (!is_usable) command_warn("%s has other files in it; name a new or an empty folder", folder->path);
  } else if (!json_equal(json_object_get(found, "version"), json_object_get(wanted, "version")) ||
             !json_equal(json_object_get(found, "format"), json_object_get(wanted, "format"))) {
    command_warn("%s does not describe a sweep of version %d", manifest, SWEEP_VERSION);
  } else {
    json_t *words = json_object_get(found, "command");
    for (size_t i = 0; i < json_array_size(words) && json_is_string(json_array_get(words, i)); i++) {
      char *word = format_text("%s", json_string_value(json_array_get(words, i)));
      hide_secrets(word);
      json_string_set(json_array_get(words, i), word);
      free(word);
    }
    json_object_update_missing(wanted, found);
    is_usable = json_equal(found, wanted) || !has_entries(results, ".");
    if (!is_usable)
      command_warn("%s holds the sweep of another command; repeat the one in its " SWEEP_MANIFEST
                   ", or name another folder",
                   folder->path);
  }
  free(results);
  json_decref(found);
  return is_usable;
}

static bool write_manifest(const struct folder *folder) {
  char *path = format_text("%s/" SWEEP_MANIFEST, folder->path), *text = json_dumps(folder->manifest, JSON_INDENT(2));
  bool is_written = text != NULL && write_line(path, text);
  free(text);
  free(path);
  return is_written;
}

static bool prepare(struct folder *folder, char *const *command) {
  static const char *const parts[] = {SWEEP_RESULTS, "logs", "rules", "failed"};
  char *path = format_text("%s/" SWEEP_MANIFEST, folder->path);
  folder->manifest =
      json_pack("{ss si so}", "format", "tutti-sweep", "version", SWEEP_VERSION, "command", describe_command(command));
  bool is_ready = may_use(folder, path, folder->manifest) && write_manifest(folder);
  for (size_t i = 0; is_ready && i < sizeof parts / sizeof *parts; i++) {
    is_ready = mkdirat(folder->lock, parts[i], 0777) == 0 || errno == EEXIST;
    if (!is_ready) command_warn("cannot make %s/%s: %s", folder->path, parts[i], strerror(errno));
  }
  free(path);
  return is_ready;
}

bool folder_note_library(const struct folder *folder, bool is_tutti) {
  json_object_set_new(folder->manifest, "tutti", json_boolean(is_tutti));
  json_object_set_new(folder->manifest, "contexts", json_true());
  return write_manifest(folder);
}

bool folder_is_of_tutti(const struct folder *folder) {
  return json_is_true(json_object_get(folder->manifest, "tutti"));
}

bool folder_has_contexts(const struct folder *folder) {
  return json_is_true(json_object_get(folder->manifest, "contexts"));
}

bool folder_open(const char *path, char *const *command, struct folder *out) {
  char *parents = format_text("%s/", path);
  for (char *slash = parents; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
    *slash = '\0';
    mkdir(parents, 0777);
  }
  int error = errno == EEXIST ? ENOTDIR : errno;
  free(parents);
  *out = (struct folder){realpath(path, NULL), open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), NULL};
  if (out->path == NULL || out->lock < 0) {
    command_warn("cannot make the folder %s: %s", path, strerror(errno == ENOENT ? error : errno));
  } else if (flock(out->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {  // some file systems have no locks
    command_warn("another sweep is using %s", path);
  } else if (prepare(out, command)) {
    return true;
  }
  folder_close(out);
  return false;
}

void folder_close(struct folder *folder) {
  if (folder->lock >= 0) close(folder->lock);
  json_decref(folder->manifest);
  free(folder->path);
}
#else
bool folder_open(const char *path, char *const *command, struct folder *out) {
  (void)command, (void)out;
  command_warn("cannot describe the sweep in %s: " LACKS_JANSSON, path);
  return false;
}

// No folder is ever open in such a build.
void folder_close(struct folder *folder) { (void)folder; }
bool folder_note_library(const struct folder *folder, bool is_tutti) { return (void)folder, is_tutti; }
bool folder_is_of_tutti(const struct folder *folder) { return (void)folder, false; }
bool folder_has_contexts(const struct folder *folder) { return (void)folder, false; }
#endif

char *folder_log(const struct folder *folder, struct candidate candidate, int repeat) {
  return format_text("%s/logs/%s.%d", folder->path, name_of(candidate).text, repeat);
}

char *folder_result(const struct folder *folder, struct candidate candidate, int repeat) {
  return format_text("%s/" SWEEP_RESULTS "/%s.%d.csv", folder->path, name_of(candidate).text, repeat);
}

static char *failure_path(const struct folder *folder, struct candidate candidate) {
  return format_text("%s/failed/%s.txt", folder->path, name_of(candidate).text);
}

char *folder_write_rules(const struct folder *folder, struct setting setting) {
  char *path = format_text("%s/rules/%s.conf", folder->path, name_of((struct candidate){setting, NULL}).text);
  struct whole_file file;
  if (whole_file_open(path, &file)) {
    for (int collective = 0; collective < TUTTI_COLLECTIVES; collective++) {
      fprintf(file.stream, "%s,0,%lld,%s,%s,%d,-1,-1\n", collective_word(collective), LLONG_MAX,
              algorithm_word(setting.algorithm), protocol_word(setting.protocol), setting.channels);
    }
    if (whole_file_close(&file)) return path;
  }
  free(path);
  return NULL;
}

bool folder_has_result(const struct folder *folder, struct candidate candidate, int repeat) {
  char *path = folder_result(folder, candidate, repeat);
  bool is_there = access(path, F_OK) == 0;
  free(path);
  return is_there;
}

bool folder_write_result(const struct folder *folder, struct candidate candidate, int repeat,
                         const struct measurements *measurements) {
  char *path = folder_result(folder, candidate, repeat);
  struct whole_file file;
  bool is_written = whole_file_open(path, &file);
  if (is_written) measurements_write(file.stream, measurements);
  is_written = is_written && whole_file_close(&file);
  free(path);
  return is_written;
}

bool folder_write_failure(const struct folder *folder, struct candidate candidate, const char *cause) {
  for (int repeat = 1; folder_has_result(folder, candidate, repeat); repeat++) {
    char *from = folder_result(folder, candidate, repeat),
         *to = format_text("%s/failed%s", folder->path, strrchr(from, '/'));
    if (rename(from, to) != 0) command_warn("cannot move %s aside: %s", from, strerror(errno));
    free(to);
    free(from);
  }
  char *path = failure_path(folder, candidate);
  bool is_written = write_line(path, cause);
  free(path);
  return is_written;
}

char *folder_read_failure(const struct folder *folder, struct candidate candidate) {
  char *path = failure_path(folder, candidate), ignored[80];
  char *cause = ascii_load(path, MAX_CAUSE_BYTES, ignored, sizeof ignored);
  if (cause != NULL) cause[strcspn(cause, "\n")] = '\0';
  free(path);
  return cause;
}

void folder_forget_failure(const struct folder *folder, struct candidate candidate) {
  char *path = failure_path(folder, candidate);
  unlink(path);
  free(path);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

void folder_remove(const char *path) { nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }
