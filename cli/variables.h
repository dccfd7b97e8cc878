// This module keeps what a run's files tell of its library: the release, and the environment variables that set it.
// Such files may hold whole environments, so nothing but NCCL_*, RCCL_* and TUTTI_* is taken from them, and no secret.
//
// A list of variables is an interned text (see names.h) such as "NCCL_A=1 NCCL_B=x", sorted by name, so that equal
// lists are equal pointers. The empty list is NULL. Values have no blanks, double quotes or control characters.
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum { VARIABLE_NAME_BYTES = 96, VARIABLE_VALUE_BYTES = 400, VARIABLES_BYTES = 16 << 10 };

struct variable {
  char name[VARIABLE_NAME_BYTES], value[VARIABLE_VALUE_BYTES];
};

bool variable_is_secret(const char *name);

// Whether it is the library's, is no secret, and can change how a job runs, unlike NCCL_DEBUG.
bool variable_is_kept(const char *name);

// Takes the next variable from a list or from NAME=VALUE words, and moves *rest past it. False at the end.
bool variables_next(const char **rest, struct variable *out);

size_t variables_count(const char *list);

// Interned; NULL if it is not in the list.
const char *variables_get(const char *list, const char *name);

// These return the new list. A value of NULL or "" removes the variable. A list that is full takes no more.
const char *variables_set(const char *list, const char *name, const char *value);
const char *variables_merge(const char *list, const char *overriding);

// Adds the kept variables that a line assigns, as NAME=VALUE or in the words of NCCL's log.
const char *variables_read(const char *list, const char *line);

// The same for one entry of an environment, whose value may have blanks and be quoted.
const char *variables_read_entry(const char *list, const char *entry);

// Such as "NCCL_A=1 instead of 2; no NCCL_B instead of x", for what `after` has in place of `before`. To be freed.
char *variables_describe_change(const char *before, const char *after);

// These give an interned release such as "2.27.3", or NULL. The line is a banner of the library or of a benchmark.
const char *release_read(const char *line);
const char *release_from_code(long long code);
