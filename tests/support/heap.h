// Counts the heap blocks that the library holds, and makes its allocations fail. Include it in one file of a test,
// whose malloc it replaces. Sanitizers bring their own, and then AddressSanitizer finds the leaks.
#pragma once
#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

// Counts down with each of the library's allocations. The one that takes it to 0 fails, and with `heap_stays_full` so
// do all after it.
__attribute__((unused)) static atomic_long heap_countdown;
__attribute__((unused)) static atomic_bool heap_stays_full, heap_has_failed;

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__) || !defined(__GLIBC__)
enum { HEAP_IS_WATCHED = 0 };
long heap_blocks(void) { return 0; }  // NOLINT(misc-definitions-in-headers)
#else
enum { HEAP_IS_WATCHED = 1, HEAP_BUCKETS = 1021, HEAP_WAYS = 16 };

// NOLINTBEGIN(bugprone-reserved-identifier,misc-definitions-in-headers,readability-inconsistent-declaration-parameter-name)
void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *block, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void *block);

static _Atomic(void *) heap_table[HEAP_BUCKETS][HEAP_WAYS];
static atomic_long heap_count;
static uintptr_t library_start, library_end;

static int find_library(struct dl_phdr_info *object, size_t size, void *unused) {
  (void)size, (void)unused;
  for (int i = 0; strstr(object->dlpi_name, "libtutti.so") != NULL && i < object->dlpi_phnum; i++) {
    if (object->dlpi_phdr[i].p_type != PT_LOAD) continue;
    library_start = object->dlpi_addr;
    library_end = library_start + object->dlpi_phdr[i].p_vaddr + object->dlpi_phdr[i].p_memsz;
  }
  return library_end != 0;
}

__attribute__((constructor)) static void watch_heap(void) {
  if (!dl_iterate_phdr(find_library, NULL)) abort();
}

static bool heap_exchange(const void *block, void *from, void *to) {
  for (int way = 0; way < HEAP_WAYS; way++) {
    _Atomic(void *) *entry = &heap_table[(uintptr_t)block / 16 % HEAP_BUCKETS][way];
    if (*entry == from && atomic_compare_exchange_strong(entry, &(void *){from}, to)) return true;
  }
  return false;
}

static bool is_library(const void *caller) { return (uintptr_t)caller - library_start < library_end - library_start; }

static bool heap_refuses(const void *caller) {
  if (!is_library(caller) || !((heap_countdown > 0 && --heap_countdown == 0) || (heap_has_failed && heap_stays_full)))
    return false;
  heap_has_failed = true;
  errno = ENOMEM;
  return true;
}

static void *heap_note(void *block, const void *caller) {
  if (block == NULL || !is_library(caller)) return block;
  if (!heap_exchange(block, NULL, block)) abort();
  heap_count++;
  return block;
}

static void heap_forget(void *block) {
  if (block != NULL && heap_exchange(block, block, NULL)) heap_count--;
}

#define CALLER __builtin_return_address(0)
#define ALLOCATE(call) (heap_refuses(CALLER) ? NULL : heap_note(call, CALLER))

void *malloc(size_t bytes) { return ALLOCATE(__libc_malloc(bytes)); }
void *calloc(size_t count, size_t bytes) { return ALLOCATE(__libc_calloc(count, bytes)); }
void *aligned_alloc(size_t alignment, size_t bytes) { return ALLOCATE(__libc_memalign(alignment, bytes)); }
void *realloc(void *block, size_t bytes) { return ALLOCATE((heap_forget(block), __libc_realloc(block, bytes))); }

void free(void *block) {
  heap_forget(block);
  __libc_free(block);
}

long heap_blocks(void) { return heap_count; }
// NOLINTEND(bugprone-reserved-identifier,misc-definitions-in-headers,readability-inconsistent-declaration-parameter-name)
#endif
