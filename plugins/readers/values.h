// This module reads the names and numbers in a field as people and spreadsheets write them. It keeps no state, and
// nothing in it depends on the program's locale.
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "plugins/readers/names.h"

// -1, *, any or default.
bool value_is_any(const char *text);

// Each returns NULL, or what is wrong with the text, worded to follow it. All but the first and the last take "any",
// which gives TUTTI_ANY, or the largest size.
const char *value_collective(const char *text, int *out);
const char *value_algorithm(const char *text, int *out);
const char *value_protocol(const char *text, int *out);
const char *value_count(const char *text, int least, int most, int *out);
const char *value_size(const char *text, size_t *out);
const char *value_real(const char *text, double *out);

// The bytes in the unit that follows a size, such as K, MB or GiB, all of which count in 1024s. Returns 1 if there is
// no unit, and 0 if it is unknown.
size_t value_size_unit(const char *suffix);
