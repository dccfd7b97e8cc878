// The proofs in a handshake. Each covers both nonces and the whole hello, so none can be replayed or redirected.
// Threads: any.
#pragma once
#include <stddef.h>

#include "bootstrap/wire.h"

enum prover { PROVER_CLIENT, PROVER_SERVER };

static inline uint64_t handshake_proof(const struct secret *secret, enum prover prover,
                                       const struct challenge *challenge, const struct hello *hello) {
  struct {
    struct challenge challenge;
    struct hello hello;
  } transcript = {*challenge, *hello};
  transcript.hello.proof = prover;
  return hash_keyed(secret, &transcript, sizeof transcript);
}
