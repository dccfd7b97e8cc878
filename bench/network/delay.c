// A cable with a delay, for kernels without netem: it makes two TAP devices and passes packets between them, those
// from the first late.
//
// Usage: delay DEVICE OTHER_DEVICE MICROSECONDS
// It prints "ready" once they exist, and runs until it is killed.
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { PACKETS = 256, PACKET_BYTES = 66000, SECOND_NS = 1000000000 };

// One direction.
struct queue {
  struct packet {
    int64_t due_ns;
    size_t bytes;
    char data[PACKET_BYTES];
  } packets[PACKETS];
  size_t taken, passed;
};

static int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * (int64_t)SECOND_NS + now.tv_nsec;
}

// Large segments pass whole, or the copying would take all of a processor.
static int open_tap(const char *name) {
  struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
  snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
  int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  if (fd >= 0 && ioctl(fd, TUNSETIFF, &request) == 0 && ioctl(fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) == 0)
    return fd;
  perror("delay: cannot make a TAP device");
  exit(1);
}

// Returns when the next packet is due.
static int64_t relay(struct queue *queue, struct pollfd *from, int to, int64_t delay_ns) {
  while ((from->revents & POLLIN) && queue->taken - queue->passed < PACKETS) {
    struct packet *packet = &queue->packets[queue->taken % PACKETS];
    ssize_t bytes = read(from->fd, packet->data, sizeof packet->data);
    if (bytes <= 0) break;
    packet->due_ns = now_ns() + delay_ns;
    packet->bytes = (size_t)bytes;
    queue->taken++;
  }
  for (; queue->passed < queue->taken; queue->passed++) {
    const struct packet *packet = &queue->packets[queue->passed % PACKETS];
    if (packet->due_ns > now_ns()) return packet->due_ns;
    if (write(to, packet->data, packet->bytes) < 0) continue;  // the other device is down, so the packet is lost
  }
  queue->taken = queue->passed = 0;
  return INT64_MAX;
}

int main(int argc, char **argv) {
  static struct queue queues[2];
  if (argc != 4) return fputs("usage: delay DEVICE OTHER_DEVICE MICROSECONDS\n", stderr), 2;
  struct pollfd ends[2] = {{open_tap(argv[1]), POLLIN, 0}, {open_tap(argv[2]), POLLIN, 0}};
  int64_t delay_ns = strtol(argv[3], NULL, 10) * 1000;
  // A cable waits for no processor. Without the privilege for that, packets may be later still.
  sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
  puts("ready");
  fflush(stdout);
  for (;;) {
    int64_t wait_ns = SECOND_NS - 1;
    for (int i = 0; i < 2; i++) {
      int64_t left_ns = relay(&queues[i], &ends[i], ends[1 - i].fd, i == 0 ? delay_ns : 0) - now_ns();
      if (left_ns < wait_ns) wait_ns = left_ns > 0 ? left_ns : 0;
    }
    if (ppoll(ends, 2, &(struct timespec){.tv_nsec = wait_ns}, NULL) < 0 || (ends[0].revents & POLLERR)) return 1;
  }
}
