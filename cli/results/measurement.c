#include "cli/results/measurement.h"

#include <ctype.h>

#include "cli/memory.h"
#include "cli/names.h"
#include "cli/order.h"
#include "cli/variables.h"
#include "plugins/readers/values.h"

struct measurement measurement_unknown(void) {
  return (struct measurement){.collective = UNKNOWN,
                              .ranks = UNKNOWN,
                              .nodes = UNKNOWN,
                              .in_place = UNKNOWN,
                              .pipe_ops = UNKNOWN,
                              .reg_buff = UNKNOWN,
                              .setting = UNKNOWN_SETTING,
                              .ran = UNKNOWN_SETTING,
                              .asked_channels = UNKNOWN,
                              .asked = UNKNOWN_SETTING,
                              .assigned = UNKNOWN_SETTING};
}

void measurements_append(struct measurements *list, const struct measurement *measurement) {
  list->items = make_room(list->items, list->count, sizeof *list->items);
  list->items[list->count++] = *measurement;
}

void measurements_add_failure(struct measurements *list, const char *hosts) {
  list->failures = make_room(list->failures, list->failure_count, sizeof *list->failures);
  list->failures[list->failure_count++] = hosts;
}

enum { HOST_BYTES = 64 };

static int by_name(const void *a, const void *b) { return strverscmp(a, b); }

const char *hosts_join(const struct text_set *names) {
  char hosts[MAX_LISTED_HOSTS][HOST_BYTES], text[sizeof hosts], *end = text;
  if (names->count == 0 || names->count > MAX_LISTED_HOSTS) return NULL;
  for (size_t i = 0; i < names->count; i++) {
    const char *name = names->texts[i];
    bool is_address = name[strspn(name, "0123456789.")] == '\0';
    snprintf(hosts[i], HOST_BYTES, "%.*s", (int)strcspn(name, is_address ? "" : "."), name);
    if (*hosts[i] == '\0') return NULL;
    // A spreadsheet would take a leading sign for a formula.
    for (char *at = hosts[i]; *at != '\0'; at++) {
      if (!isalnum((unsigned char)*at) && (at == hosts[i] || strchr("-.", *at) == NULL)) *at = '_';
    }
  }
  qsort(hosts, names->count, sizeof *hosts, by_name);
  for (size_t i = 0; i < names->count; i++) end = stpcpy(i > 0 ? stpcpy(end, " ") : end, hosts[i]);
  return text_intern(text);
}

int measurement_compare_plainness(const struct measurement *a, const struct measurement *b) {
  ORDER_BY(variables_count(a->variables), variables_count(b->variables));
  return a->is_unlabelled - b->is_unlabelled;
}

void measurements_destroy(struct measurements *list) {
  free(list->failures);
  free(list->items);
  *list = (struct measurements){0};
}

static void write_number(FILE *stream, int number, char after) {
  if (number != UNKNOWN) fprintf(stream, "%d", number);
  fputc(after, stream);
}

static void write_setting(FILE *stream, struct setting setting) {
  fprintf(stream, "%s,%s,", algorithm_word(setting.algorithm), protocol_word(setting.protocol));
  write_number(stream, setting.channels, ',');
}

// No text here has a double quote, or starts as a formula does.
static void write_text(FILE *stream, const char *text) {
  if (text == NULL) text = "";
  fprintf(stream, strpbrk(text, ",;|") != NULL ? ",\"%s\"" : ",%s", text);
}

static bool has_context(const struct measurements *list) {
  for (size_t i = 0; i < list->count; i++) {
    if (list->items[i].release != NULL || list->items[i].variables != NULL || list->items[i].hosts != NULL) return true;
  }
  return false;
}

void measurements_write(FILE *stream, const struct measurements *list) {
  static const char *const checks[] = {"", "ok", "wrong"};
  fputs("collective,bytes,ranks,nodes,algorithm,protocol,channels,in_place,time_us,"
        "type,op,check,ran_algorithm,ran_protocol,ran_channels,asked_channels,pipe_ops,reg_buff",
        stream);
  bool writes_context = has_context(list);
  fputs(writes_context ? ",library,settings,hosts\n" : "\n", stream);
  for (size_t i = 0; i < list->count; i++) {
    const struct measurement *one = &list->items[i];
    fprintf(stream, "%s,%zu,", collective_word(one->collective), one->bytes);
    write_number(stream, one->ranks, ',');
    write_number(stream, one->nodes, ',');
    write_setting(stream, one->setting);
    write_number(stream, one->in_place, ',');
    fprintf(stream, "%.12g,%s,%s,%s,", one->time_us, one->type.text, one->op.text, checks[one->check]);
    write_setting(stream, one->ran);
    write_number(stream, one->asked_channels, ',');
    write_number(stream, one->pipe_ops, ',');
    if (one->reg_buff != UNKNOWN) fprintf(stream, "%d", one->reg_buff);
    if (writes_context) {
      write_text(stream, one->release);
      write_text(stream, one->variables);
      write_text(stream, one->hosts);
    }
    fputc('\n', stream);
  }
}

int setting_compare(struct setting a, struct setting b) {
  if (a.algorithm != b.algorithm) return a.algorithm - b.algorithm;
  return a.protocol != b.protocol ? a.protocol - b.protocol : a.channels - b.channels;
}

struct setting_text setting_describe(struct setting setting) {
  struct setting_text out = {"default"};
  if (setting_is_default(setting)) return out;
  size_t used = (size_t)snprintf(out.text, sizeof out.text, "%s/%s",
                                 setting.algorithm >= 0 ? algorithm_word(setting.algorithm) : "any",
                                 setting.protocol >= 0 ? protocol_word(setting.protocol) : "any");
  if (setting.channels > 0)
    snprintf(out.text + used, sizeof out.text - used, ", %d channel%s", setting.channels,
             setting.channels > 1 ? "s" : "");
  return out;
}

static const char *word_of(int number, const char *const *names) {
  return number >= 0 ? names[number] : number == TUTTI_ANY ? "default" : "";
}

const char *collective_word(int collective) { return word_of(collective, file_collective_names); }

const char *algorithm_word(int algorithm) { return word_of(algorithm, file_algorithm_names); }
const char *protocol_word(int protocol) { return word_of(protocol, file_protocol_names); }

int collective_named(const char *name) {
  char bare[32];
  const char *slash = strrchr(name, '/');
  snprintf(bare, sizeof bare, "%s", slash != NULL ? slash + 1 : name);
  char *suffix = strstr(bare, "_perf");
  if (suffix != NULL) *suffix = '\0';
  int collective;
  return name_find(bare, file_collective_names, FILE_COLLECTIVES, &collective) ? collective : UNKNOWN;
}

int algorithm_named(const char *name, bool is_tutti) {
  int algorithm;
  if (value_algorithm(name, &algorithm) == NULL) return algorithm;
  if (name_is(name, "halving")) return TUTTI_ALGO_PAT;
  if (is_tutti && name_is(name, "hier")) return TUTTI_ALGO_NVLS_TREE;
  return is_tutti && name_is(name, "direct") ? TUTTI_ALGO_NVLS : UNKNOWN;
}

int protocol_named(const char *name) {
  int protocol;
  return value_protocol(name, &protocol) == NULL ? protocol : UNKNOWN;
}

struct word word_from(const char *text) {
  struct word word = {""};
  for (size_t used = 0; *text != '\0' && used + 1 < sizeof word.text; text++) {
    if (isalnum((unsigned char)*text) || *text == '_') word.text[used++] = (char)tolower((unsigned char)*text);
  }
  struct word usual;
  snprintf(usual.text, sizeof usual.text, "%s", name_of_type(word.text));
  return usual;
}
