// This module interns what the input repeats: it keeps each value once, so that equal values are equal pointers. It
// owns them for the life of the process.
#pragma once
#include <stddef.h>

// A struct must have had its padding zeroed.
const void *bytes_intern(const void *data, size_t bytes);
const char *text_intern(const char *text);

// The result is UTF-8 and safe to print on a terminal. Long names are cut. Past some thousands, all new ones are one
// name that says so.
const char *name_intern(const char *text);

// Replaces control characters, and bytes that are not UTF-8.
void replace_control_characters(char *text);
