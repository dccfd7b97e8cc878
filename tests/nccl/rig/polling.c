// NCCL's threads poll their sockets without a pause, which is slow when there are far more of them than processors.
// These take the place of libc's functions, and sleep when there is nothing to do.
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PAUSE_US = 200 };

int sched_yield(void) { return usleep(PAUSE_US); }

ssize_t recv(int fd, void *buf, size_t n, int flags) {
  ssize_t received = recvfrom(fd, buf, n, flags, NULL, NULL);
  if (received >= 0 || errno != EAGAIN) return received;
  ppoll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, &(struct timespec){.tv_nsec = PAUSE_US * 1000L}, NULL);
  return recvfrom(fd, buf, n, flags, NULL, NULL);
}
