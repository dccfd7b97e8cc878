// This module interns the names in the input: it keeps each once, so that equal names are equal pointers. It owns them
// for the life of the process, and they are safe to print on a terminal.
#pragma once
#include <stddef.h>

// Long ones are cut. Past some thousands, all new ones are one name that says so.
const char *name_intern(const char *text);

// Replaces control characters.
void replace_control_characters(char *text);
