// The library's file descriptors. A forked child closes them, or it would keep its parent's sockets and memory alive.
// Threads: any.
#pragma once
#include <stddef.h>

// Evaluates `call`, which returns a new descriptor or -1 with errno set and never blocks. No fork can come between.
#define DESCRIPTOR_OPEN(call) (descriptor_begin(), descriptor_end(call))
void descriptor_begin(void);
int descriptor_end(int fd);

// For a new descriptor, or -1, that a child may keep. DESCRIPTOR_OPEN does this too. If the program has closed a
// standard stream, it may still print there or replace it, so the library takes another number.
int descriptor_avoid_standard(int fd);

// Sets *fd to -1, and accepts that.
void descriptor_close(int *fd);

// The soft limit.
size_t descriptor_limit(void);

// Raises the soft limit to the hard one.
void descriptor_raise_limit(void);
