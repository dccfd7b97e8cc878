#include "base/hash.h"

#include <string.h>
#include <sys/random.h>

static uint64_t rotate(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

static void sip_rounds(uint64_t v[4], int rounds) {
  while (rounds-- > 0) {
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
  }
}

static void sip_absorb(uint64_t v[4], uint64_t word) {
  v[3] ^= word;
  sip_rounds(v, 2);
  v[0] ^= word;
}

uint64_t hash_keyed(const struct secret *key, const void *data, size_t bytes) {
  uint64_t v[4] = {key->words[0] ^ UINT64_C(0x736f6d6570736575), key->words[1] ^ UINT64_C(0x646f72616e646f6d),
                   key->words[0] ^ UINT64_C(0x6c7967656e657261), key->words[1] ^ UINT64_C(0x7465646279746573)};
  uint64_t word = 0;
  for (size_t i = 0; i < bytes; i++) {
    word |= (uint64_t)((const uint8_t *)data)[i] << (i % 8 * 8);
    if (i % 8 == 7) {
      sip_absorb(v, word);
      word = 0;
    }
  }
  sip_absorb(v, word | (uint64_t)bytes << 56);
  v[2] ^= 0xff;
  sip_rounds(v, 4);
  return v[0] ^ v[1] ^ v[2] ^ v[3];
}

uint64_t hash_text(uint64_t state, const char *text) {
  return hash_keyed(&(struct secret){{state, 0}}, text, strlen(text));
}

enum status random_fill(void *out, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    ssize_t got = getrandom((char *)out + done, bytes - done, 0);
    if (got < 0 && errno != EINTR) return FAIL_ERRNO("cannot get random bytes");
    if (got > 0) done += (size_t)got;
  }
  return STATUS_OK;
}
