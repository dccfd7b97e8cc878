#include "support/wire_peer.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/interface.h"
#include "base/settings.h"

enum { TIMEOUT_MS = 60000 };

struct fuzzing fuzzing;

struct job_id make_id(ncclUniqueId *out) {
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  assert_int_equal(ncclGetUniqueId(out), ncclSuccess);
  struct job_id id;
  memcpy(&id, out, sizeof id);
  assert_true(address_is_loopback(&id.root.address));
  return id;
}

int peer_connect(const struct contact *contact, struct challenge *challenge) {
  int fd = socket(contact->address.any.sa_family, SOCK_STREAM, 0);
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  assert_int_equal(connect(fd, &contact->address.any, address_bytes(&contact->address)), 0);
  assert_int_equal(peer_read(fd, challenge, sizeof *challenge), sizeof *challenge);
  return fd;
}

struct hello peer_hello(const struct contact *contact, enum purpose purpose, int rank) {
  return (struct hello){WIRE_MAGIC, WIRE_VERSION, purpose, (uint32_t)rank, .token = contact->token};
}

int peer_greet(const struct contact *contact, const struct secret *secret, struct hello hello, uint64_t *code) {
  struct challenge challenge;
  struct verdict verdict;
  int fd = peer_connect(contact, &challenge);
  hello.proof = handshake_proof(secret, PROVER_CLIENT, &challenge, &hello);
  peer_write(fd, &hello, sizeof hello, NULL);
  assert_int_equal(peer_read(fd, &verdict, sizeof verdict), sizeof verdict);
  *code = verdict.code;
  return fd;
}

void peer_write(int fd, const void *data, size_t bytes, uint64_t *seed) {
  for (size_t at = 0; at < bytes;) {
    size_t piece = seed != NULL && random_below(seed, 2) ? 1 + next_random(seed) % (bytes - at) : bytes - at;
    ssize_t sent = send(fd, (const char *)data + at, piece, MSG_NOSIGNAL);
    if (sent <= 0) return;
    at += (size_t)sent;
  }
}

size_t peer_read(int fd, void *out, size_t bytes) {
  size_t at = 0;
  for (ssize_t got = 1; at < bytes && got > 0; at += got > 0 ? (size_t)got : 0) {
    if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, TIMEOUT_MS) != 1) fail_msg("the library is silent");
    got = recv(fd, (char *)out + at, bytes - at, 0);
  }
  return at;
}

void peer_finish(int fd) {
  char rest[4096];
  shutdown(fd, SHUT_WR);
  while (peer_read(fd, rest, sizeof rest) > 0) continue;
  close(fd);
}

static void *join(void *argument) {
  struct joiner *joiner = argument;
  ncclComm_t comm;
  joiner->result = ncclCommInitRank(&comm, joiner->ranks, joiner->id, joiner->rank);
  snprintf(joiner->message, sizeof joiner->message, "%s", ncclGetLastError(NULL));
  if (joiner->result == ncclSuccess) joiner->result = ncclCommDestroy(comm);
  atomic_store(&joiner->is_done, true);
  return NULL;
}

void joiner_start(struct joiner *joiner) { assert_int_equal(pthread_create(&joiner->thread, NULL, join, joiner), 0); }

ncclResult_t joiner_finish(struct joiner *joiner) {
  pthread_join(joiner->thread, NULL);
  return joiner->result;
}

int pose_as_root(ncclUniqueId *id) {
  struct job_id own = make_id(id);
  root_cancel(&own);
  own.root = (struct contact){interface_loopback(), .token = own.root.token};
  socklen_t bytes = address_bytes(&own.root.address);
  int fd = socket(own.root.address.any.sa_family, SOCK_STREAM, 0);
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  assert_int_equal(bind(fd, &own.root.address.any, bytes), 0);
  assert_int_equal(listen(fd, 8), 0);
  assert_int_equal(getsockname(fd, &own.root.address.any, &bytes), 0);
  memcpy(id, &own, sizeof own);
  return fd;
}

int accept_joiner(int listener, struct joiner *joiner) {
  for (int waited_ms = 0; !atomic_load(&joiner->is_done); waited_ms++) {
    if (poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, 1) == 1) return accept(listener, NULL, NULL);
    if (waited_ms > TIMEOUT_MS) fail_msg("the rank neither dials nor gives up");
  }
  return -1;
}

bool fuzzing_configure(int argc, char **argv, long default_rounds) {
  long long seed = 1, rounds = default_rounds;
  if (argc > 3 || (argc > 1 && !parse_integer(argv[1], 10, &seed)) ||
      (argc > 2 && (!parse_integer(argv[2], 10, &rounds) || rounds < 1))) {
    fprintf(stderr, "Usage: %s [SEED [ROUNDS]]\n", argv[0]);
    return false;
  }
  fuzzing = (struct fuzzing){(uint64_t)seed, (long)rounds};
  printf("To repeat this run: %s %lld %lld\n", argv[0], seed, rounds);
  return true;
}

void fill_randomly(void *data, size_t bytes, uint64_t *seed) {
  for (size_t at = 0; at < bytes; at += sizeof(uint64_t))
    memcpy((char *)data + at, &(uint64_t){next_random(seed)}, min_size(bytes - at, sizeof(uint64_t)));
}

void mutate(void *data, size_t bytes, uint64_t *seed) {
  static const uint32_t limits[] = {0, 1, 2, 3, 4, 255, MAX_RANKS + 1, INT32_MAX, 1U << 31, UINT32_MAX};
  unsigned char *byte = (unsigned char *)data + next_random(seed) % bytes;
  char *word = (char *)data + (size_t)(byte - (unsigned char *)data) / sizeof *limits * sizeof *limits;
  const uint32_t *limit = &limits[random_below(seed, COUNT_OF(limits))];
  int kind = random_below(seed, 3);
  if (kind == 0 && word + sizeof *limit <= (char *)data + bytes && memcmp(word, limit, sizeof *limit) != 0) {
    memcpy(word, limit, sizeof *limit);
  } else {
    *byte ^= (unsigned char)(kind == 1 ? 1 << random_below(seed, 8) : 1 + random_below(seed, 255));
  }
}
