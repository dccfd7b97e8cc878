#include "cli/results/labels.h"

#include <ctype.h>
#include <limits.h>

#include "base/arithmetic.h"
#include "cli/command.h"
#include "cli/names.h"
#include "cli/variables.h"
#include "plugins/readers/values.h"

enum part { COLLECTIVE, ALGORITHM, PROTOCOL, CHANNELS, UNFORCED, PARTS };
enum { CONTRADICTORY = -3 };

struct match {
  const char *end;
  enum part part;
  int value;
};

static bool is_word_end(const char *at) { return !isalnum((unsigned char)*at); }
static const char *past_digits(const char *at) { return at + strspn(at, "0123456789"); }

// Keeps the longest match, so that reduce_scatter is not reduce.
static void try_word(const char *at, const char *word, enum part part, int value, struct match *best) {
  for (const char *letter = word; *letter != '\0'; letter++) {
    if (*letter == '_') continue;
    at += letter > word && (*at == '_' || *at == '-');
    if (tolower((unsigned char)*at++) != *letter) return;
  }
  if (best->end == NULL || at > best->end) *best = (struct match){at, part, value};
}

static struct match match_channels(const char *at) {
  static const char *const words[] = {"ch", "nch", "chan", "channel", "channels", "nchannels"};
  struct match best = {NULL, CHANNELS, 0};
  const char *word = past_digits(at), *number = at;
  for (size_t i = 0; i < COUNT_OF(words); i++) try_word(word, words[i], CHANNELS, 0, &best);
  if (best.end == NULL) return best;
  if (word == at) {
    number = best.end + (*best.end == '_' || *best.end == '-' || *best.end == '=');
    best.end = past_digits(number);
  }
  long count = isdigit((unsigned char)*number) ? strtol(number, NULL, 10) : 0;
  return (struct match){count >= 1 && count <= MAX_SWEPT_CHANNELS ? best.end : NULL, CHANNELS, (int)count};
}

static struct match match_word(const char *at) {
  static const char *const unforced[] = {"default", "baseline", "ref", "reference", "auto", "unforced"};
  struct match best = match_channels(at);
  for (int i = 0; i < FILE_COLLECTIVES; i++) try_word(at, collective_word(i), COLLECTIVE, i, &best);
  try_word(at, "all2all", COLLECTIVE, collective_named("alltoall"), &best);
  try_word(at, "bcast", COLLECTIVE, TUTTI_BROADCAST, &best);
  for (int i = 0; i < TUTTI_ALGOS; i++) try_word(at, algorithm_word(i), ALGORITHM, i, &best);
  for (int i = 0; i < TUTTI_PROTOS; i++) try_word(at, protocol_word(i), PROTOCOL, i, &best);
  for (size_t i = 0; i < COUNT_OF(unforced); i++) try_word(at, unforced[i], UNFORCED, 1, &best);
  return best;
}

// Words count only if they make up a whole token, as in RingLL or ref2, and not in "string" or "llama".
static const char *read_token(const char *at, int found[PARTS]) {
  struct match matches[PARTS];
  int count = 0;
  const char *rest = at;
  do {
    matches[count] = match_word(rest);
    if (matches[count].end != NULL) rest = matches[count].end;
  } while (matches[count].end != NULL && ++count < PARTS && !is_word_end(rest));
  for (int i = 0; i < count && is_word_end(past_digits(rest)); i++) {
    int *value = &found[matches[i].part];
    *value = *value == UNKNOWN || *value == matches[i].value ? matches[i].value : CONTRADICTORY;
  }
  while (!is_word_end(rest)) rest++;
  return rest;
}

// Nodes times the ranks on each, as in 2x8.
static void read_shape(const char *at, struct labels *out) {
  const char *cross = past_digits(at), *end = *cross == 'x' ? past_digits(cross + 1) : cross;
  if (cross == at || cross - at > 4 || end - cross < 2 || end - cross > 3) return;
  out->nodes = (int)strtol(at, NULL, 10);
  out->ranks = out->nodes * (int)strtol(cross + 1, NULL, 10);
}

static bool names_several(const char *name) {
  static const char *const words[] = {"vs", "versus", "against", "compare", "comparison"};
  for (const char *at = name; *at != '\0'; at++) {
    for (size_t i = 0; i < COUNT_OF(words) && (at == name || is_word_end(at - 1)); i++) {
      if (strncasecmp(at, words[i], strlen(words[i])) == 0 && is_word_end(at + strlen(words[i]))) return true;
    }
  }
  return false;
}

// Returns whether the name speaks of a setting, even if it names several.
static bool read_name(const char *name, struct labels *out) {
  int found[PARTS] = {UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN};
  *out = NO_LABELS;
  for (const char *at = name; *at != '\0'; at = is_word_end(at) ? at + 1 : read_token(at, found)) read_shape(at, out);
  if (found[COLLECTIVE] >= 0) out->collective = found[COLLECTIVE];
  struct setting setting = {found[ALGORITHM], found[PROTOCOL], found[CHANNELS]};
  if (setting_is_unknown(setting) && found[UNFORCED] == UNKNOWN) return false;
  // "auto_ll" is one run, but "default-vs-ll" is two.
  if (names_several(name)) return true;
  if (setting.algorithm != CONTRADICTORY && setting.protocol != CONTRADICTORY && setting.channels != CONTRADICTORY)
    out->setting = setting_is_unknown(setting) ? DEFAULT_SETTING : setting;
  return true;
}

struct labels labels_from_name(const char *name) {
  struct labels labels;
  read_name(name, &labels);
  return labels;
}

struct labels labels_from_path(const char *path) {
  char copy[PATH_MAX];
  struct labels file, folder = NO_LABELS;
  snprintf(copy, sizeof copy, "%s", path);
  char *slash = strrchr(copy, '/');
  bool has_setting = read_name(slash != NULL ? slash + 1 : copy, &file);
  if (slash != NULL) {
    *slash = '\0';
    slash = strrchr(copy, '/');
    read_name(slash != NULL ? slash + 1 : copy, &folder);
  }
  if (file.collective == UNKNOWN) file.collective = folder.collective;
  if (file.ranks == UNKNOWN) file.ranks = folder.ranks, file.nodes = folder.nodes;
  if (!has_setting) file.setting = folder.setting;
  return file;
}

// Copies the value of the last assignment to `name` in the text.
static bool find_value(const char *text, const char *name, char *value, size_t value_bytes) {
  static const char logged[] = " set by environment to ";
  bool is_found = false;
  for (const char *at = text; (at = strstr(at, name)) != NULL; at++) {
    const char *start = at - text >= 5 && strncmp(at - 5, "NCCL_", 5) == 0 ? at - 5 : at, *rest = at + strlen(name);
    if (start > text && (isalnum((unsigned char)start[-1]) || start[-1] == '_')) continue;
    if (*rest != '=' && strncmp(rest, logged, strlen(logged)) != 0) continue;
    rest += *rest == '=' ? 1 : strlen(logged);
    rest += *rest == '"' || *rest == '\'';
    size_t length = 0;
    while (length + 1 < value_bytes && strchr(" \t\"'`", rest[length]) == NULL) length++;
    while (length > 0 && strchr(".,;:)]*", rest[length - 1]) != NULL) length--;
    snprintf(value, value_bytes, "%.*s", (int)length, rest);
    is_found = true;
  }
  return is_found;
}

static int channels_named(const char *text) {
  int count;
  return value_count(text, 1, MAX_SWEPT_CHANNELS, &count) == NULL ? count : UNKNOWN;
}

bool assignments_read(struct assignments *assignments, const char *text) {
  char value[VARIABLE_VALUE_BYTES];
  struct assignments own = NO_ASSIGNMENTS;
  if (find_value(text, "ALGO", value, sizeof value)) own.algorithms = text_intern(value);
  if (find_value(text, "PROTO", value, sizeof value)) own.protocols = text_intern(value);
  bool has_channels =
      find_value(text, "CHANNELS", value, sizeof value) || find_value(text, "NCHANNELS", value, sizeof value);
  if (has_channels) own.channels = channels_named(value);
  own.variables = variables_read(NULL, text);
  // Labels leave off the prefix.
  static const char *const bounds[] = {"NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS"};
  for (size_t i = 0; i < COUNT_OF(bounds); i++) {
    if (find_value(text, bounds[i] + strlen("NCCL_"), value, sizeof value))
      own.variables = variables_set(own.variables, bounds[i], value);
  }
  assignments_merge(assignments, &own);
  return own.algorithms != NULL || own.protocols != NULL || has_channels || own.variables != NULL;
}

void assignments_merge(struct assignments *assignments, const struct assignments *overriding) {
  if (overriding->algorithms != NULL) assignments->algorithms = overriding->algorithms;
  if (overriding->protocols != NULL) assignments->protocols = overriding->protocols;
  if (overriding->channels != UNKNOWN) assignments->channels = overriding->channels;
  assignments->variables = variables_merge(assignments->variables, overriding->variables);
}

// NCCL takes a list for all collectives, and then lists for single ones, as in "ring;allreduce:tree,nvls". Returns the
// list that holds, which is empty if none does, or the whole value if that depends on a collective that is not known.
static const char *select_list(const char *value, int collective) {
  char *rest = strdupa(value);
  const char *list = "";
  for (char *part; (part = strsep(&rest, ";")) != NULL;) {
    char *colon = strchr(part, ':');
    if (colon != NULL && collective == UNKNOWN) return value;
    if (colon != NULL) *colon = '\0';
    if (colon == NULL ? *part != '\0' : collective_named(part) == collective) list = colon != NULL ? colon + 1 : part;
  }
  return text_intern(list);
}

static int resolve_choice(const char *name, const char *value, int collective, struct forcing *forcing) {
  forcing->variables = variables_set(forcing->variables, name, NULL);
  if (value == NULL) return UNKNOWN;
  const char *list = select_list(value, collective);
  if (*list == '\0' || name_is(list, "auto default")) return TUTTI_ANY;
  int choice = strcmp(name, "NCCL_ALGO") == 0 ? algorithm_named(list, false) : protocol_named(list);
  if (choice != UNKNOWN) return choice;
  forcing->variables = variables_set(forcing->variables, name, list);
  forcing->is_unclear = true;
  return TUTTI_ANY;
}

struct forcing assignments_resolve(const struct assignments *assignments, int collective) {
  struct forcing out = {.setting.channels = assignments->channels, .variables = assignments->variables};
  out.setting.algorithm = resolve_choice("NCCL_ALGO", assignments->algorithms, collective, &out);
  out.setting.protocol = resolve_choice("NCCL_PROTO", assignments->protocols, collective, &out);
  out.variables = variables_set(variables_set(out.variables, "NCCL_CHANNELS", NULL), "NCCL_NCHANNELS", NULL);
  const char *most = variables_get(out.variables, "NCCL_MAX_NCHANNELS");
  if (most == NULL || most != variables_get(out.variables, "NCCL_MIN_NCHANNELS") || channels_named(most) <= 0)
    return out;
  out.setting.channels = channels_named(most);
  out.variables = variables_set(variables_set(out.variables, "NCCL_MIN_NCHANNELS", NULL), "NCCL_MAX_NCHANNELS", NULL);
  return out;
}

bool labels_parse_option(struct labels *labels, int code, const char *value) {
  const char *cause = NULL, *option;
  switch (code) {
    case 'n': return parse_number_option("--ranks", value, 1, MAX_MEASURED_RANKS, &labels->ranks);
    case 'N': return parse_number_option("--nodes", value, 1, MAX_MEASURED_RANKS, &labels->nodes);
    case 'A': option = "--algorithm", cause = value_algorithm(value, &labels->setting.algorithm); break;
    case 'P': option = "--protocol", cause = value_protocol(value, &labels->setting.protocol); break;
    case 'H':
      option = "--channels", cause = value_count(value, 1, MAX_SWEPT_CHANNELS, &labels->setting.channels);
      break;
    default:
      option = "--collective";
      labels->collective = collective_named(value);
      if (labels->collective == UNKNOWN) cause = "is not a collective, such as allreduce or allgather";
  }
  if (cause != NULL) usage_error("%s: '%s' %s", option, value, cause);
  return cause == NULL;
}
