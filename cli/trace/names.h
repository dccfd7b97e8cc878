// Names from the input, each kept once, so that equal ones are equal pointers. They are safe to print on a terminal.
#pragma once
#include <stddef.h>

// Long ones are cut. Past some thousands, all new ones are one name that says so.
const char *name_intern(const char *text);

// Replaces control characters.
void replace_control_characters(char *text);
