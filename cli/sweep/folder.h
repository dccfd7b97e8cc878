// This module owns a sweep's folder, and locks it while it is open. A run counts as done once its file in results/
// exists, and that file is written whole.
//   sweep.json             the format's version, the command, and whether it runs on Tutti
//   results/NAME.N.csv     the measurements of repeat N of a setting
//   logs/NAME.N.out, .err  what the command printed
//   rules/NAME.conf        the rule file that forces the setting
//   failed/NAME.txt        why the setting is not run any more; beside it, its measurements from before
#pragma once
#include "cli/results/measurement.h"

// What a run is given: a setting, or else a variable as NAME=VALUE.
struct candidate {
  struct setting setting;
  const char *assignment;  // or NULL
};

struct folder {
  char *path;               // owned; absolute
  int lock;                 // owned
  struct json_t *manifest;  // owned
};

// Creates the folder, or takes up the one that the same command was swept into. These print their own errors.
bool folder_open(const char *path, char *const *command, struct folder *out);
void folder_close(struct folder *folder);

bool folder_note_library(const struct folder *folder, bool is_tutti);
bool folder_is_of_tutti(const struct folder *folder);

// False for a folder that was begun before results had their release, variables and hosts.
bool folder_has_contexts(const struct folder *folder);

// Paths, to be freed. Repeats count from 1, and 0 is a run that only checks the plugin.
char *folder_log(const struct folder *folder, struct candidate candidate, int repeat);
char *folder_result(const struct folder *folder, struct candidate candidate, int repeat);
char *folder_write_rules(const struct folder *folder, struct setting setting);  // NULL on failure

bool folder_has_result(const struct folder *folder, struct candidate candidate, int repeat);
bool folder_write_result(const struct folder *folder, struct candidate candidate, int repeat,
                         const struct measurements *measurements);

// Also sets the setting's measurements aside: one that hangs in one run of three must get no rule.
bool folder_write_failure(const struct folder *folder, struct candidate candidate, const char *cause);

// The cause, to be freed, or NULL.
char *folder_read_failure(const struct folder *folder, struct candidate candidate);
void folder_forget_failure(const struct folder *folder, struct candidate candidate);

// Removes a folder that this program made, with all that is in it.
void folder_remove(const char *path);
