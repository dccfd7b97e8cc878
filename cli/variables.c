#include "cli/variables.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "cli/memory.h"
#include "cli/names.h"

static const char NAME_LETTERS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";

static bool has_prefix(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

bool variable_is_secret(const char *name) {
  static const char *const marks[] = {"SECRET", "TOKEN", "PASSW", "CREDENTIAL", "_KEY", "APIKEY"};
  for (size_t i = 0; i < COUNT_OF(marks); i++) {
    if (strcasestr(name, marks[i]) != NULL) return true;
  }
  return false;
}

bool variable_is_kept(const char *name) {
  // These only steer logs, name a job or a host, or are set by containers and builds.
  static const char *const idle[] = {"DEBUG",     "COMM_ID",     "HOSTID",       "VERSION",        "HOME",
                                     "ROOT",      "INCLUDE_DIR", "LIB_DIR",      "TOPO_DUMP_FILE", "GRAPH_DUMP_FILE",
                                     "LOG_LEVEL", "BUILD",       "TRACE",        "SANITIZE",       "TEST_",
                                     "RAS_ADDR",  "TESTS_HOME",  "TESTS_VERSION"};
  if (!has_prefix(name, "NCCL_") && !has_prefix(name, "RCCL_") && !has_prefix(name, "TUTTI_")) return false;
  for (size_t i = 0; i < COUNT_OF(idle); i++) {
    if (has_prefix(strchr(name, '_') + 1, idle[i])) return false;
  }
  return !variable_is_secret(name);
}

static void copy_cut(char *out, size_t room, const char *text, size_t length) {
  *(char *)mempcpy(out, text, min_size(length, room - 1)) = '\0';
}

bool variables_next(const char **rest, struct variable *out) {
  while (*rest != NULL && *(*rest += strspn(*rest, " ")) != '\0') {
    const char *word = *rest;
    size_t name = strspn(word, NAME_LETTERS), length = strcspn(word, " ");
    *rest += length;
    if (word[name] != '=' || !isalpha((unsigned char)*word)) continue;
    copy_cut(out->name, sizeof out->name, word, name);
    copy_cut(out->value, sizeof out->value, word + name + 1, length - name - 1);
    return true;
  }
  return false;
}

size_t variables_count(const char *list) {
  size_t count = list != NULL;
  for (; list != NULL && (list = strchr(list + 1, ' ')) != NULL;) count++;
  return count;
}

const char *variables_get(const char *list, const char *name) {
  for (struct variable one; variables_next(&list, &one);) {
    if (strcmp(one.name, name) == 0) return text_intern(one.value);
  }
  return NULL;
}

static char *append(char *end, const char *name, const char *value) {
  end = stpcpy(stpcpy(stpcpy(end, " "), name), "=");
  for (const char *at = value; *at != '\0' && at < value + VARIABLE_VALUE_BYTES - 1; at++)
    *end++ = (char)(*at == ' ' ? '_' : isgraph((unsigned char)*at) && *at != '"' && *at != '#' ? *at : '?');
  *end = '\0';
  return end;
}

const char *variables_set(const char *list, const char *name, const char *value) {
  char text[VARIABLES_BYTES + 2 * sizeof(struct variable)], *end = text;
  bool is_due = value != NULL && *value != '\0';
  if (strlen(name) >= VARIABLE_NAME_BYTES) return list;
  const char *rest = list;
  for (struct variable one; variables_next(&rest, &one);) {
    int order = strcmp(one.name, name);
    if (is_due && order >= 0) end = append(end, name, value);
    is_due &= order < 0;
    if (order != 0) end = append(end, one.name, one.value);
  }
  if (is_due) end = append(end, name, value);
  return end == text ? NULL : end - text > VARIABLES_BYTES ? list : text_intern(text + 1);
}

const char *variables_merge(const char *list, const char *overriding) {
  for (struct variable one; variables_next(&overriding, &one);) list = variables_set(list, one.name, one.value);
  return list;
}

const char *variables_read(const char *list, const char *line) {
  static const char *const links[] = {"=", " set by environment to ", " set to "};
  for (const char *at = line; *(at += strcspn(at, "NRT")) != '\0';) {
    struct variable one;
    const char *name = at;
    at += strspn(at, NAME_LETTERS);
    size_t link = 0;
    while (link < COUNT_OF(links) && !has_prefix(at, links[link])) link++;
    if (link == COUNT_OF(links) || (name > line && strchr(NAME_LETTERS, name[-1]) != NULL)) continue;
    copy_cut(one.name, sizeof one.name, name, (size_t)(at - name));
    at += strlen(links[link]);
    at += *at == '"' || *at == '\'';
    size_t length = strcspn(at, " \t\"'`");
    const char *value = at;
    at += length;
    while (length > 0 && strchr(".,;:)]*", value[length - 1]) != NULL) length--;
    copy_cut(one.value, sizeof one.value, value, length);
    if (variable_is_kept(one.name)) list = variables_set(list, one.name, one.value);
  }
  return list;
}

const char *variables_read_entry(const char *list, const char *entry) {
  struct variable one;
  size_t length = strspn(entry, NAME_LETTERS);
  if (entry[length] != '=') return list;
  copy_cut(one.name, sizeof one.name, entry, length);
  const char *value = entry + length + 1;
  value += *value == '"';
  copy_cut(one.value, sizeof one.value, value, strcspn(value, "\""));
  return variable_is_kept(one.name) ? variables_set(list, one.name, one.value) : list;
}

char *variables_describe_change(const char *before, const char *after) {
  char *text;
  size_t bytes;
  FILE *stream = or_exit(open_memstream(&text, &bytes));
  const char *all = variables_merge(before, after), *separator = "";
  for (struct variable one; variables_next(&all, &one);) {
    const char *old = variables_get(before, one.name), *new = variables_get(after, one.name);
    if (old == new) continue;
    if (new != NULL) fprintf(stream, "%s%s=%s", separator, one.name, new);
    if (new == NULL) fprintf(stream, "%sno %s", separator, one.name);
    if (old != NULL) fprintf(stream, " instead of %s", old);
    separator = "; ";
  }
  fclose(stream);
  return or_exit(text);
}

// NCCL's codes had two digits for the minor version and one for the major until 2.9.
const char *release_from_code(long long code) {
  char text[64];
  long long major = code < 10000 ? 1000 : 10000;
  if (code < 1000 || code > 999999) return NULL;
  snprintf(text, sizeof text, "%lld.%lld.%lld", code / major, code % major / 100, code % 100);
  return text_intern(text);
}

static const char *read_dotted(const char *at, const char *product) {
  char text[64];
  at += strspn(at, " :");
  size_t length = strspn(at, "0123456789.");
  while (length > 0 && at[length - 1] == '.') length--;
  if (length > 20 || memchr(at, '.', length) == NULL) return NULL;
  snprintf(text, sizeof text, "%s%.*s", product, (int)length, at);
  return text_intern(text);
}

const char *release_read(const char *line) {
  const char *at;
  if ((at = strstr(line, "ccl-library=")) != NULL) return release_from_code(strtoll(strchr(at, '=') + 1, NULL, 10));
  if ((at = strstr(line, "tutti bench version")) != NULL) return read_dotted(strchr(at, 'v') + 7, "Tutti ");
  return (at = strstr(line, "CCL version")) != NULL ? read_dotted(strchr(at, 'v') + 7, "") : NULL;
}
