#include "base/interface.h"

#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/settings.h"

static bool is_usable(const struct ifaddrs *one, int wanted) {
  if (one->ifa_addr == NULL || one->ifa_netmask == NULL || !(one->ifa_flags & IFF_RUNNING)) return false;
  int family = one->ifa_addr->sa_family;
  return wanted != AF_UNSPEC ? family == wanted : family == AF_INET || family == AF_INET6;
}

enum status interfaces_list(struct interfaces *out) {
  *out = (struct interfaces){0};
  int wanted = address_wanted_family();
  struct ifaddrs *all;
  if (getifaddrs(&all) != 0) return FAIL_ERRNO("cannot list the network interfaces");
  size_t entries = 1;
  for (const struct ifaddrs *one = all; one != NULL; one = one->ifa_next) entries++;
  out->items = calloc(entries, sizeof *out->items);
  for (const struct ifaddrs *one = all; one != NULL && out->items != NULL; one = one->ifa_next) {
    if (!is_usable(one, wanted)) continue;
    struct interface *item = &out->items[out->count++];
    *item = (struct interface){.address = address_from(one->ifa_addr), .mask = address_from(one->ifa_netmask)};
    snprintf(item->name, sizeof item->name, "%s", one->ifa_name);
  }
  freeifaddrs(all);
  return out->items != NULL ? STATUS_OK : FAIL_NO_MEMORY("the list of network interfaces");
}

// A filter is `[^][=]name[,name]...`: all but, and exact names instead of prefixes.
static bool filter_accepts(const char *filter, const char *name) {
  filter += strspn(filter, " ");
  bool inverted = *filter == '^';
  filter += inverted;
  bool exact = *filter == '=';
  for (const char *word = filter + exact; *(word += strspn(word, ", ")) != '\0'; word += strcspn(word, ", ")) {
    size_t length = strcspn(word, ",: ");
    if (length > 0 && strncmp(name, word, length) == 0 && (!exact || name[length] == '\0')) return !inverted;
  }
  return inverted;
}

// Every interface that is up has a link-local address, configured or not, so having only that says little.
enum reach { ANY_ADDRESS, ROUTABLE, ROOTS_SUBNET };

struct rule {
  const char *filter;
  enum reach reach;
  const char *reason;
};

static bool apply(const struct rule *rule, const struct interfaces *all, const union address *root,
                  struct interface *out) {
  for (const struct interface *item = all->items; item < all->items + all->count; item++) {
    if (!filter_accepts(rule->filter, item->name)) continue;
    if (rule->reach == ROUTABLE && address_is_link_local(&item->address)) continue;
    if (rule->reach == ROOTS_SUBNET && (root == NULL || !address_same_network(&item->address, root, &item->mask)))
      continue;
    *out = *item;
    out->reason = rule->reason;
    return true;
  }
  return false;
}

static struct interfaces_text describe(const struct interfaces *all) {
  struct interfaces_text out = {"none"};
  for (size_t i = 0, used = 0; i < all->count; i++, used = strlen(out.text)) {
    snprintf(out.text + used, sizeof out.text - used, "%s%s %s", i > 0 ? ", " : "", all->items[i].name,
             address_format(&all->items[i].address).text);
  }
  return out;
}

// NCCL ignores a filter of one character, and lets one without names allow everything. Here one letter that begins an
// interface's name is still a prefix.
static const char *read_filter(const struct interfaces *all) {
  const char *filter = setting_text(SETTING_NCCL_SOCKET_IFNAME);
  if (filter == NULL || apply(&(struct rule){.filter = filter}, all, NULL, &(struct interface){0})) return filter;
  if (strlen(filter) == 1) {
    NOTICE("%s is too short for a name; as in NCCL, it is ignored", QUOTE(NCCL_SOCKET_IFNAME));
    return NULL;
  }
  for (const char *entry = filter + (filter[0] == '='); *entry != '\0'; entry += strcspn(entry, ",")) {
    entry += strspn(entry, ",");
    if (*entry != '\0' && *entry != ':') return filter;
  }
  NOTICE("%s names no interface; as in NCCL, it allows them all", QUOTE(NCCL_SOCKET_IFNAME));
  return "^";
}

// The interface carries data as well, so the order is that of NCCL's socket transport and not of its bootstrap.
enum status interfaces_choose(const struct interfaces *all, const union address *root, struct interface *out) {
  static const struct rule local = {"^", ROOTS_SUBNET, "the root is on loopback"};
  static const struct rule defaults[] = {
      {"ib", ROUTABLE, "InfiniBand comes first"},
      {"^", ROOTS_SUBNET, "it is on the root's subnet"},
      {"^docker,lo,virbr", ROUTABLE, "it is the first that is not docker, virbr or loopback"},
      {"^docker,lo,virbr", ANY_ADDRESS, "there is nothing better than a link-local address"},
      {"docker", ANY_ADDRESS, "there is nothing better than docker's bridge"},
      {"lo", ANY_ADDRESS, "there is nothing better than loopback"},
      {"virbr", ANY_ADDRESS, "there is nothing else"}};
  const char *filter = read_filter(all);
  const struct rule named[] = {{filter, ROOTS_SUBNET, "NCCL_SOCKET_IFNAME allows it, and it is on the root's subnet"},
                               {filter, ROUTABLE, "it is the first that NCCL_SOCKET_IFNAME allows"},
                               {filter, ANY_ADDRESS, "NCCL_SOCKET_IFNAME allows only link-local addresses"}};
  if (root != NULL && address_is_loopback(root) && apply(&local, all, root, out)) return STATUS_OK;
  for (size_t i = 0; i < (filter != NULL ? COUNT_OF(named) : COUNT_OF(defaults)); i++) {
    if (apply(filter != NULL ? &named[i] : &defaults[i], all, root, out)) return STATUS_OK;
  }
  const char *family = address_wanted_family() != AF_UNSPEC ? setting_text(SETTING_NCCL_SOCKET_FAMILY) : NULL;
  if (filter != NULL) {
    return FAIL(STATUS_USAGE, "%s matches no running interface%s%s (found: %s)", QUOTE(NCCL_SOCKET_IFNAME),
                family != NULL ? " with NCCL_SOCKET_FAMILY=" : "", family != NULL ? family : "", describe(all).text);
  }
  if (family != NULL) return FAIL(STATUS_USAGE, "%s matches no running interface", QUOTE(NCCL_SOCKET_FAMILY));
  return FAIL(STATUS_SYSTEM, "no network interface is running; loopback is enough (ip link set lo up)");
}

enum status interface_choose(const union address *root, struct interface *out) {
  struct interfaces all;
  TRY(interfaces_list(&all));
  enum status status = interfaces_choose(&all, root, out);
  free(all.items);
  return status;
}

static bool spells_loopback(const char *text) {
  text += strspn(text, " \t");
  return text[0] == '[' || strncmp(text, "127.", 4) == 0 || strcasestr(text, "localhost") != NULL;
}

enum status interface_resolve_root(const char *text, const char *origin, union address *out, bool *is_own_name) {
  char repaired[300];
  if (strcmp(origin, "NCCL_COMM_ID") == 0 && !address_is_well_formed(text) &&
      address_read_as_nccl_does(text, repaired, sizeof repaired)) {
    NOTICE("%s is not host:port; as in NCCL, it counts as %s", setting_quote(origin).text, repaired);
    text = repaired;
  }
  enum status status = address_parse(text, out);
  if (status != STATUS_OK) return FAIL(status, "%s: %s", setting_quote(origin).text, status_message());
  *is_own_name = address_is_loopback(out) && !spells_loopback(text);
  if (!*is_own_name) return STATUS_OK;
  struct interface own;
  TRY(interface_choose(NULL, &own));
  own.address.v4.sin_port = out->v4.sin_port;
  *out = own.address;
  return STATUS_OK;
}

struct interfaces_text interfaces_describe(void) {
  struct interfaces all;
  if (interfaces_list(&all) != STATUS_OK) return (struct interfaces_text){"unknown"};
  struct interfaces_text text = describe(&all);
  free(all.items);
  return text;
}

bool interface_has_address(const union address *address) {
  struct interfaces all;
  if (interfaces_list(&all) != STATUS_OK) return false;
  bool found = false;
  for (size_t i = 0; i < all.count; i++) found |= address_same_network(&all.items[i].address, address, NULL);
  free(all.items);
  return found;
}

union address interface_loopback(void) {
  struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  union address four = address_from((const struct sockaddr *)&v4);
  union address six = {.v6 = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT}};
  return !interface_has_address(&four) && interface_has_address(&six) ? six : four;
}
