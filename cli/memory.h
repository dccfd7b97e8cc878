// These functions allocate for commands that can do nothing useful without memory: they print an error and exit instead
// of failing. The caller frees what they return.
#pragma once
#include <stdarg.h>
#include <stddef.h>

#include "base/status.h"

__attribute__((returns_nonnull)) void *or_exit(void *memory);
__attribute__((returns_nonnull)) void *copy_or_exit(const void *original, size_t bytes);

// Zero-filled.
void *allocate(size_t count, size_t item_bytes);

// Returns the array, with room for one item after its `count`. It must have grown by this function alone.
void *make_room(void *items, size_t count, size_t item_bytes);

// To be freed.
char *format_text(const char *format, ...) PRINTF_LIKE(1);
char *format_text_from(const char *format, va_list arguments);
