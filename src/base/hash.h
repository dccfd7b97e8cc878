// Hashes and random numbers.
// Threads: any.
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

struct secret {
  uint64_t words[2];
};

// Quick, and no defence against an adversary. For a given `state`, different values never collide.
static inline uint64_t hash_mix(uint64_t state, uint64_t value) {
  uint64_t x = (((state + 1) * UINT64_C(0xff51afd7ed558ccd)) ^ value) * UINT64_C(0x9e3779b97f4a7c15);
  x = (x ^ (x >> 32)) * UINT64_C(0xd6e8feb86659fd93);
  return x ^ (x >> 32);
}

// A place in a small cache of 2^bits entries, for one multiplication.
static inline size_t hash_slot(uint64_t key, int bits) { return key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits); }

// SipHash-2-4, which serves as a message authentication code.
uint64_t hash_keyed(const struct secret *key, const void *data, size_t bytes);

uint64_t hash_text(uint64_t state, const char *text);

// From the kernel's generator.
MUST_USE enum status random_fill(void *out, size_t bytes);
