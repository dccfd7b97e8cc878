#include "support/network.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "support/job.h"

#define WITH_IP "PATH=$PATH:/usr/sbin:/sbin; "
#define ISOLATED "unshare --user --map-root-user --net"
#define MARK "TUTTI_TEST_NETWORK"

// A socket stays in the namespace in which it was made, so these reach any host from anywhere.
static struct host { int namespace, socket; } bridge, hosts[NETWORK_HOSTS];

static struct host this_host(void) {
  struct host host = {open("/proc/self/ns/net", O_RDONLY), socket(AF_INET, SOCK_DGRAM, 0)};
  CHECK(host.namespace >= 0 && host.socket >= 0);
  return host;
}

static void add_host(int index) {
  char command[512];
  CHECK(unshare(CLONE_NEWNET) == 0);
  hosts[index] = this_host();
  snprintf(command, sizeof command,
           WITH_IP "ip link add eth0 address 02:00:00:00:00:0%d type veth peer name port%c netns /proc/self/fd/%d && "
                   "ip address add 10.9.0.%d/24 dev eth0 && ip link set eth0 up && ip link set lo up",
           index + 1, 'a' + index, bridge.namespace, index + 1);
  CHECK(system(command) == 0 && setns(bridge.namespace, CLONE_NEWNET) == 0);
  snprintf(
      command, sizeof command,
      WITH_IP
      "ip link set port%c master bridge0 up && until ip link show port%c | grep -q 'state UP'; do sleep 0.02; done",
      'a' + index, 'a' + index);
  CHECK(system(command) == 0);
}

bool network_create(char **argv) {
  if (getenv(MARK) == NULL) {
    if (system(WITH_IP ISOLATED " sh -c 'ip link add one type veth && ip link add two type bridge'") != 0) return false;
    char *command[16] = {"sh", "-c", "exec " ISOLATED " \"$@\"", "sh"};
    for (int i = 0; i < 11 && argv[i] != NULL; i++) command[4 + i] = argv[i];
    CHECK(setenv(MARK, "1", 1) == 0 && execvp("sh", command) == 0);
  }
  CHECK(system(WITH_IP
               "! ip -o link | grep -q 'state UP' && ip link set lo up && ip link add bridge0 up type bridge") == 0);
  bridge = this_host();
  for (int index = 0; index < NETWORK_HOSTS; index++) add_host(index);
  return true;
}

void network_enter(char host) {
  CHECK(setns(hosts[host - 'a'].namespace, CLONE_NEWNET) == 0);
  CHECK(setenv("NCCL_SOCKET_IFNAME", "eth0", 1) == 0 && setenv("NCCL_SOCKET_FAMILY", "AF_INET", 1) == 0);
}

// The packets go to a hardware address that nobody has.
void network_drop(char from, char to, bool drops) {
  struct arpreq entry = {.arp_ha = {ARPHRD_ETHER, {2, 0, 0, 0, (char)drops, (char)(to - 'a' + 1)}},
                         .arp_flags = ATF_COM | ATF_PERM,
                         .arp_dev = "eth0"};
  struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(0x0a090001U + (uint32_t)(to - 'a'))}};
  memcpy(&entry.arp_pa, &address, sizeof address);
  CHECK(ioctl(hosts[from - 'a'].socket, SIOCSARP, &entry) == 0);
}

void network_unplug(char host, bool is_unplugged) {
  struct ifreq port = {.ifr_name = {'p', 'o', 'r', 't', host}, .ifr_flags = is_unplugged ? 0 : IFF_UP};
  CHECK(ioctl(bridge.socket, SIOCSIFFLAGS, &port) == 0);
}

void network_limit_buffers(bool are_small) {
  static const char *const paths[] = {"/proc/sys/net/ipv4/tcp_wmem", "/proc/sys/net/ipv4/tcp_rmem"};
  static const char *const large[] = {"4096 4194304 4194304", "4096 131072 4194304"};
  for (int i = 0; i < 2 * NETWORK_HOSTS; i++) {
    CHECK(setns(hosts[i / 2].namespace, CLONE_NEWNET) == 0);
    FILE *file = fopen(paths[i % 2], "w");
    CHECK(file != NULL && fputs(are_small ? "4096 16384 65536" : large[i % 2], file) >= 0 && fclose(file) == 0);
  }
  CHECK(setns(bridge.namespace, CLONE_NEWNET) == 0);
}
