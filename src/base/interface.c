#include "base/interface.h"

#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/settings.h"

enum { MAX_INTERFACES = 128 };

struct interfaces {
  struct interface items[MAX_INTERFACES];
  size_t count;
};

static enum status read_family(int *family) {
  const char *text = setting_text(SETTING_NCCL_SOCKET_FAMILY);
  *family = text == NULL ? AF_UNSPEC : strcmp(text, "AF_INET") == 0 ? AF_INET : AF_INET6;
  if (*family == AF_INET6 && strcmp(text, "AF_INET6") != 0) {
    return FAIL(STATUS_USAGE, "%s is neither AF_INET nor AF_INET6", QUOTE(NCCL_SOCKET_FAMILY));
  }
  return STATUS_OK;
}

// Running interfaces in the system's order, an entry per address.
static enum status list_interfaces(struct interfaces *out) {
  int wanted;
  TRY(read_family(&wanted));
  struct ifaddrs *all;
  if (getifaddrs(&all) != 0) return FAIL_ERRNO("cannot list the network interfaces");
  out->count = 0;
  for (const struct ifaddrs *one = all; one != NULL && out->count < MAX_INTERFACES; one = one->ifa_next) {
    if (one->ifa_addr == NULL || one->ifa_netmask == NULL || !(one->ifa_flags & IFF_RUNNING)) continue;
    int family = one->ifa_addr->sa_family;
    if ((family != AF_INET && family != AF_INET6) || (wanted != AF_UNSPEC && family != wanted)) continue;
    struct interface *item = &out->items[out->count++];
    *item = (struct interface){.address = address_from(one->ifa_addr), .mask = address_from(one->ifa_netmask)};
    snprintf(item->name, sizeof item->name, "%s", one->ifa_name);
  }
  freeifaddrs(all);
  return STATUS_OK;
}

// A filter is `[^][=]name[,name]...`: all but, and exact names instead of prefixes.
static bool filter_accepts(const char *filter, const char *name) {
  bool inverted = *filter == '^';
  filter += inverted;
  bool exact = *filter == '=';
  for (const char *word = filter + exact; *(word += strspn(word, ", ")) != '\0'; word += strcspn(word, ", ")) {
    size_t length = strcspn(word, ",: ");
    if (strncmp(name, word, length) == 0 && (!exact || name[length] == '\0')) return !inverted;
  }
  return inverted;
}

static bool choose_by_name(const struct interfaces *all, const char *filter, const char *reason,
                           struct interface *out) {
  for (size_t i = 0; i < all->count; i++) {
    if (!filter_accepts(filter, all->items[i].name)) continue;
    *out = all->items[i];
    out->reason = reason;
    return true;
  }
  return false;
}

static bool choose_by_subnet(const struct interfaces *all, const union address *root, struct interface *out) {
  for (size_t i = 0; i < all->count; i++) {
    if (!address_same_network(&all->items[i].address, root, &all->items[i].mask)) continue;
    *out = all->items[i];
    out->reason = "it is on the root's subnet";
    return true;
  }
  return false;
}

static void describe(const struct interfaces *all, char *out, size_t size) {
  snprintf(out, size, "%s", all->count == 0 ? "none" : "");
  for (size_t i = 0; i < all->count; i++) {
    size_t used = strlen(out);
    snprintf(out + used, size - used, "%s%s %s", i > 0 ? ", " : "", all->items[i].name,
             address_format(&all->items[i].address).text);
  }
}

enum status interface_choose(const union address *root, struct interface *out) {
  static const char *const preferences[][2] = {{"ib", "InfiniBand comes first"},
                                               {"^docker,lo,virbr", "it is the first that is no bridge or loopback"},
                                               {"docker", "there is nothing better than docker's bridge"},
                                               {"lo", "there is nothing better than loopback"},
                                               {"virbr", "there is nothing else"}};
  struct interfaces all;
  TRY(list_interfaces(&all));
  if (root != NULL && choose_by_subnet(&all, root, out)) return STATUS_OK;

  const char *filter = setting_text(SETTING_NCCL_SOCKET_IFNAME);
  if (filter != NULL && choose_by_name(&all, filter, "NCCL_SOCKET_IFNAME names it", out)) return STATUS_OK;
  for (size_t i = 0; filter == NULL && i < COUNT_OF(preferences); i++) {
    if (choose_by_name(&all, preferences[i][0], preferences[i][1], out)) return STATUS_OK;
  }
  char tried[MESSAGE_BYTES / 2];
  describe(&all, tried, sizeof tried);
  if (filter != NULL) {
    return FAIL(STATUS_USAGE, "%s matches no running interface (found: %s)", QUOTE(NCCL_SOCKET_IFNAME), tried);
  }
  return FAIL(STATUS_SYSTEM, "no network interface is running; loopback is enough (ip link set lo up)");
}

bool interface_has_address(const union address *address) {
  struct interfaces all;
  if (list_interfaces(&all) != STATUS_OK) return false;
  for (size_t i = 0; i < all.count; i++) {
    if (address_same_network(&all.items[i].address, address, NULL)) return true;
  }
  return false;
}

union address interface_loopback(void) {
  struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  union address four = address_from((const struct sockaddr *)&v4);
  union address six = {.v6 = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT}};
  return !interface_has_address(&four) && interface_has_address(&six) ? six : four;
}
