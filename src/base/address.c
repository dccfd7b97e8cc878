#include "base/address.h"

#include <netdb.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/settings.h"

union address address_from(const struct sockaddr *address) {
  union address copy;
  memset(&copy, 0, sizeof copy);
  memcpy(&copy, address, address->sa_family == AF_INET ? sizeof copy.v4 : sizeof copy.v6);
  return copy;
}

socklen_t address_bytes(const union address *address) {
  return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

bool address_is_loopback(const union address *address) {
  if (address->any.sa_family == AF_INET) return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool address_is_link_local(const union address *address) {
  return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

bool address_same_network(const union address *a, const union address *b, const union address *mask) {
  if (a->any.sa_family != b->any.sa_family) return false;
  if (a->any.sa_family == AF_INET) {
    return ((a->v4.sin_addr.s_addr ^ b->v4.sin_addr.s_addr) & (mask ? mask->v4.sin_addr.s_addr : ~0U)) == 0;
  }
  for (size_t i = 0; i < sizeof a->v6.sin6_addr; i++) {
    int difference = a->v6.sin6_addr.s6_addr[i] ^ b->v6.sin6_addr.s6_addr[i];
    if (difference & (mask ? mask->v6.sin6_addr.s6_addr[i] : 0xff)) return false;
  }
  return a->v6.sin6_scope_id == b->v6.sin6_scope_id;
}

int address_wanted_family(void) {
  const char *text = setting_text(SETTING_NCCL_SOCKET_FAMILY);
  if (text == NULL) return AF_UNSPEC;
  int family = strcmp(text, "AF_INET") == 0 ? AF_INET : strcmp(text, "AF_INET6") == 0 ? AF_INET6 : AF_UNSPEC;
  if (family == AF_UNSPEC)
    NOTICE("%s is neither AF_INET nor AF_INET6; as in NCCL, it is ignored", QUOTE(NCCL_SOCKET_FAMILY));
  return family;
}

struct host_port {
  char host[256];
  long long port;
  bool is_bracketed;
};

static bool split(const char *text, struct host_port *out) {
  text += strspn(text, " \t");
  out->is_bracketed = text[0] == '[';
  const char *name = text + out->is_bracketed;
  size_t length = strcspn(name, out->is_bracketed ? "]" : ":");
  const char *port = name + length + (out->is_bracketed && name[length] != '\0');
  if (length == 0 || length >= sizeof out->host) return false;
  snprintf(out->host, sizeof out->host, "%.*s", (int)length, name);
  return port[0] == ':' && parse_integer(port + 1, 10, &out->port) && out->port >= 1 && out->port <= UINT16_MAX;
}

bool address_is_well_formed(const char *text) { return split(text, &(struct host_port){0}); }

// NCCL takes the first entry of a list, and the digits with which its port begins. A missing port is -1, and only the
// low 16 bits count.
bool address_read_as_nccl_does(const char *text, char *out, size_t size) {
  text += strspn(text, ",");
  size_t length = text[0] == '[' ? strcspn(text, "]") + 1 : strcspn(text, ":,");
  if (length > strlen(text)) return false;
  const char *port = text + length;
  bool has_port = text[0] == '[' || (port[0] == ':' && strcspn(port + 1, ":,") > 0);
  long number = !has_port ? -1 : port[0] != '\0' ? strtol(port + 1, NULL, 10) : 0;
  snprintf(out, size, "%.*s:%u", (int)length, text, (uint16_t)number);
  return address_is_well_formed(out);
}

enum status address_parse(const char *text, union address *out) {
  struct host_port host_port;
  int family = address_wanted_family();
  if (!split(text, &host_port))
    return FAIL(STATUS_ARGUMENT, "expected ipv4:port, hostname:port or [ipv6]:port, with a port from 1 to 65535");
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_family = host_port.is_bracketed ? AF_INET6 : AF_UNSPEC};
  struct addrinfo *found;
  int error = getaddrinfo(host_port.host, NULL, &hints, &found);
  if (error != 0) return FAIL(STATUS_ARGUMENT, "cannot resolve %s: %s", host_port.host, gai_strerror(error));
  const struct addrinfo *best = found;
  for (const struct addrinfo *one = found->ai_next; one != NULL && best->ai_family != family; one = one->ai_next) {
    if (one->ai_family == family) best = one;
  }
  *out = address_from(best->ai_addr);
  freeaddrinfo(found);
  out->v4.sin_port = htons((uint16_t)host_port.port);  // both families keep the port at one offset
  if (address_is_link_local(out) && out->v6.sin6_scope_id == 0)
    return FAIL(STATUS_ARGUMENT, "a link-local address needs its interface, as in [fe80::1%%eth0]:port");
  return STATUS_OK;
}

struct address_text address_format(const union address *address) {
  char host[64] = "?";
  getnameinfo(&address->any, address_bytes(address), host, sizeof host, NULL, 0, NI_NUMERICHOST);
  struct address_text out;
  int port = ntohs(address->v4.sin_port);
  if (port == 0) {
    snprintf(out.text, sizeof out.text, "%s", host);
  } else {
    snprintf(out.text, sizeof out.text, address->any.sa_family == AF_INET6 ? "[%s]:%d" : "%s:%d", host, port);
  }
  return out;
}
