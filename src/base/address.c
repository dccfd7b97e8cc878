#include "base/address.h"

#include <netdb.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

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

enum status address_parse(const char *text, union address *out) {
  bool bracketed = text[0] == '[';
  const char *name = text + bracketed;
  size_t length = strcspn(name, bracketed ? "]" : ":");
  const char *port = name + length + (bracketed && name[length] != '\0');
  char host[256];
  long long number;
  if (length == 0 || length >= sizeof host || port[0] != ':' || !parse_integer(port + 1, 10, &number) || number < 1 ||
      number > UINT16_MAX) {
    return FAIL(STATUS_ARGUMENT, "expected ipv4:port, hostname:port or [ipv6]:port, with a port from 1 to 65535");
  }
  snprintf(host, sizeof host, "%.*s", (int)length, name);
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_family = bracketed ? AF_INET6 : AF_UNSPEC}, *found;
  int error = getaddrinfo(host, NULL, &hints, &found);
  if (error != 0) return FAIL(STATUS_ARGUMENT, "cannot resolve %s: %s", host, gai_strerror(error));
  *out = address_from(found->ai_addr);
  freeaddrinfo(found);
  out->v4.sin_port = htons((uint16_t)number);  // both families keep the port at one offset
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
