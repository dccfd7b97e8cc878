#include "transport/shm/rank_state.h"

#include "base/descriptor.h"
#include "base/hash.h"
#include "base/socket.h"

enum status doorbell_open(struct doorbell *out) {
  TRY(random_fill(&out->token, sizeof out->token));
  struct local_name name = local_name_for(out->token);
  out->fd = DESCRIPTOR_OPEN(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (out->fd >= 0 && bind(out->fd, (struct sockaddr *)&name.address, name.bytes) == 0) return STATUS_OK;
  enum status status = FAIL_ERRNO("cannot open a local socket");
  descriptor_close(&out->fd);
  return status;
}

void doorbell_drain(const struct doorbell *doorbell) {
  char ring;
  for (int most = 64; most > 0 && recv(doorbell->fd, &ring, 1, 0) >= 0;) most--;
}

void doorbell_ring(const struct doorbell *own, uint64_t token) {
  struct local_name name = local_name_for(token);
  sendto(own->fd, "", 1, MSG_NOSIGNAL, (struct sockaddr *)&name.address, name.bytes);
}
