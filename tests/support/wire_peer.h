// A peer that speaks the wire protocol on blocking sockets, rightly or wrongly, to the library in this process.
#pragma once
#include <pthread.h>
#include <stdatomic.h>

#include "bootstrap/handshake.h"
#include "bootstrap/root.h"
#include "support/testing.h"
#include "tutti/nccl.h"

// Returns the contents of a new unique id.
struct job_id make_id(ncclUniqueId *out);

// Connects, and reads the challenge.
int peer_connect(const struct contact *contact, struct challenge *challenge);

struct hello peer_hello(const struct contact *contact, enum purpose purpose, int rank);

// Makes a whole handshake. Returns the socket, and the verdict through `code`.
int peer_greet(const struct contact *contact, const struct secret *secret, struct hello hello, uint64_t *code);

// In pieces of random size if `seed` is not NULL. The other side may hang up meanwhile.
void peer_write(int fd, const void *data, size_t bytes, uint64_t *seed);

// Returns how much came before the end. Fails the test if neither comes.
size_t peer_read(int fd, void *out, size_t bytes);

// Stops writing, reads until the other side has closed, and closes.
void peer_finish(int fd);

// A rank that calls ncclCommInitRank on a thread of its own, and destroys what it gets.
struct joiner {
  ncclUniqueId id;
  int rank, ranks;
  pthread_t thread;
  atomic_bool is_done;
  ncclResult_t result;
  char message[MESSAGE_BYTES];
};
void joiner_start(struct joiner *joiner);
ncclResult_t joiner_finish(struct joiner *joiner);

// Listens on a free port of loopback, and points the id there.
int pose_as_root(ncclUniqueId *id);

// -1 once the joiner has given up.
int accept_joiner(int listener, struct joiner *joiner);

struct fuzzing {
  uint64_t seed;
  long rounds;
};
extern struct fuzzing fuzzing;

// Reads `[SEED [ROUNDS]]`. Returns false after a usage message.
bool fuzzing_configure(int argc, char **argv, long default_rounds);

void fill_randomly(void *data, size_t bytes, uint64_t *seed);

// Changes something: a bit, a byte, or a word to a value at some limit.
void mutate(void *data, size_t bytes, uint64_t *seed);
