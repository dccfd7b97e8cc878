// These checks find lines of the configuration files, and rules of the csv tuner, that will do nothing. Tutti reads an
// nccl.conf as a shell would, but NVIDIA's library takes all before the first = as the name, and all after as the
// value.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/conf_file.h"
#include "cli/doctor/report.h"
#include "plugins/readers/rule_file.h"
#include "tutti/plugin.h"

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

enum { MOST_NAMED = 20 };

// Why NVIDIA's library would not find a name in the line, or NULL.
static const char *name_fault(const char *line) {
  const char *end = line + strspn(line, NAME_CHARACTERS);
  if (*end == '=') return NULL;
  if (strncmp(line, "export", strlen("export")) == 0) return "it starts with export";
  if (strncmp(line, "\xef\xbb\xbf", 3) == 0) return "the file starts with a byte-order mark";
  return end == line ? "something comes before the name" : "something stands between the name and the =";
}

// What NVIDIA's library would take as part of the value, or NULL.
static const char *value_fault(const char *value) {
  size_t length = strlen(value);
  if (length == 0) return NULL;
  if (strchr("\"'", *value) != NULL || strncmp(value, "\xe2\x80", 2) == 0) return "the quotes";
  if (strstr(value, " #") != NULL || strstr(value, "\t#") != NULL) return "the comment";
  if (strchr(" \t", *value) != NULL || strchr(" \t", value[length - 1]) != NULL) return "the blanks";
  return strchr(value, '\r') != NULL ? "the carriage return (in most releases)" : NULL;
}

// Returns whether it has warned.
static bool check_line(struct doctor_report *report, const char *place, char *line) {
  char *equals = strchr(line, '=');
  if (equals == NULL || memchr(line, '#', (size_t)(equals - line)) != NULL) return false;
  const char *in_name = name_fault(line), *in_value = value_fault(equals + 1);
  *equals = '\0';
  const char *in_force = getenv(line);
  if (in_name != NULL) {
    doctor_warning(report, "%s: NVIDIA's library ignores this line, since %s; write NAME=value", place, in_name);
  } else if (in_value != NULL) {
    doctor_warning(report, "%s: NVIDIA's library takes %s as part of the value of %s", place, in_value, line);
  } else if (in_force != NULL && strcmp(in_force, equals + 1) != 0 &&
             strcmp(conf_source(line), "the environment") != 0) {
    doctor_warning(report, "%s: this line does nothing, since %s sets %s first", place, conf_source(line), line);
  } else {
    return false;
  }
  return true;
}

static void check_conf_file(struct doctor_report *report, const char *path) {
  FILE *file = fopen(path, "re");
  if (file == NULL) return;
  char *line = NULL, place[PATH_MAX + 16];
  size_t room = 0;
  ssize_t length;
  for (int number = 1, named = 0; named < MOST_NAMED && (length = getline(&line, &room, file)) > 0; number++) {
    if (strlen(line) < (size_t)length) {
      doctor_warning(report, "%s: NVIDIA's library cannot read this file, which seems to be UTF-16", path);
      break;
    }
    line[strcspn(line, "\n")] = '\0';
    snprintf(place, sizeof place, "%s:%d", path, number);
    named += check_line(report, place, line);
  }
  free(line);
  fclose(file);
}

void check_conf_lines(struct doctor_report *report) {
  for (const char *const *path = conf_paths(); *path != NULL; path++) check_conf_file(report, *path);
}

static void pass_warning(void *report, const char *message) { doctor_warning(report, "%s", message); }

void check_rule_file(struct doctor_report *report, const struct launch *launch, bool has_tuner) {
  const char *path = rule_file_path();
  struct rules rules;
  if (path == NULL || !rule_file_read(path, (struct warner){pass_warning, report}, &rules)) return;
  size_t fitting = 0;
  for (size_t i = 0; i < rules.count; i++)
    fitting += launch->launcher == NULL || rules.items[i].ranks == TUTTI_ANY || rules.items[i].ranks == launch->ranks;
  doctor_row(report, "rules", "%zu in %s; tutti plugin explain csv shows what they do", rules.count, path);
  if (!has_tuner) doctor_warning(report, "%s does nothing without a tuner, such as NCCL_TUNER_PLUGIN=csv", path);
  if (rules.count > 0 && fitting == 0)
    doctor_warning(report, "%s: none of the rules is for this job's %d ranks", path, launch->ranks);
  rules_destroy(&rules);
}
