// The choice of interface, among lists that this machine need not have.
#include <stdio.h>
#include <stdlib.h>

#include "base/interface.h"
#include "support/testing.h"

#define HOST(...) ((const char *const[]){__VA_ARGS__, NULL})

static union address parsed(const char *host) {
  char text[80];
  snprintf(text, sizeof text, strchr(host, ':') != NULL ? "[%s]:1" : "%s:1", host);
  union address address;
  assert_int_equal(address_parse(text, &address), STATUS_OK);
  return address;
}

// An entry is "name address", on a /24 or a /64. Returns the entry chosen, or the error.
static const char *choice(const char *const *entries, const char *filter, const char *root) {
  struct interface items[16] = {0}, chosen;
  struct interfaces all = {items, 0};
  for (; entries[all.count] != NULL; all.count++) {
    const char *entry = entries[all.count], *address = strchr(entry, ' ') + 1;
    memcpy(items[all.count].name, entry, (size_t)(address - 1 - entry));
    items[all.count].address = parsed(address);
    items[all.count].mask = parsed(strchr(address, ':') != NULL ? "ffff:ffff:ffff:ffff::" : "255.255.255.0");
  }
  setenv("NCCL_SOCKET_IFNAME", filter, 1);
  union address root_address = parsed(root != NULL ? root : "0.0.0.0");
  if (interfaces_choose(&all, root != NULL ? &root_address : NULL, &chosen) != STATUS_OK) return status_message();
  size_t index = 0;
  while (!address_same_network(&items[index].address, &chosen.address, NULL)) index++;
  return entries[index];
}

TEST(classes_in_order) {
  const char *worst_first[] = {
      "virbr0 10.0.5.1", "lo 127.0.0.1", "docker0 10.0.4.1", "veth1 fe80::1%1", "eno1 10.0.2.1", "ib0 10.0.1.1", NULL};
  for (int best = 5; best >= 0; worst_first[best--] = NULL)
    assert_string_equal(choice(worst_first, "", NULL), worst_first[best]);
  assert_contains(choice(worst_first, "", NULL), "no network interface is running");
  assert_string_equal(choice(HOST("eth0 10.0.0.1", "ib0 fe80::1%1"), "", NULL), "eth0 10.0.0.1");
}

TEST(filters) {
  const char *const *host = HOST("lo 127.0.0.1", "eth10 10.0.0.1", "eth1 10.0.1.1", "ib0 10.0.2.1");
  static const char *const cases[][2] = {{"eth", "eth10"},      {"eth1", "eth10"},     {"=eth1", "eth1"},
                                         {"=eth,eth1", "eth1"}, {"ib,eth", "eth10"},   {"^lo", "eth10"},
                                         {"^lo,eth", "ib0"},    {"^=lo,eth", "eth10"}, {"^=lo,eth10", "eth1"},
                                         {"=eth1:7", "eth1"},   {"x, ib ,", "ib0"},    {"e", "eth10"},
                                         {"0", "ib0"},          {",,", "lo"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    char name[IF_NAMESIZE + 1];
    snprintf(name, sizeof name, "%s ", cases[i][1]);
    assert_memory_equal(choice(host, cases[i][0], NULL), name, strlen(name));
  }
  assert_string_equal(choice(host, "=eth", NULL),
                      "NCCL_SOCKET_IFNAME==eth (from the environment) matches no running interface (found: "
                      "lo 127.0.0.1:1, eth10 10.0.0.1:1, eth1 10.0.1.1:1, ib0 10.0.2.1:1)");
}

TEST(the_roots_subnet) {
  const char *const *host = HOST("lo 127.0.0.1", "eth0 10.0.0.1", "eth1 10.0.1.1", "docker0 10.0.2.1", "eth1 fd00::1");
  assert_string_equal(choice(host, "", "10.0.1.9"), "eth1 10.0.1.1");
  assert_string_equal(choice(host, "", "10.0.2.9"), "docker0 10.0.2.1");
  assert_string_equal(choice(host, "", "fd00::9"), "eth1 fd00::1");
  assert_string_equal(choice(host, "", "10.9.9.9"), "eth0 10.0.0.1");
  assert_string_equal(choice(host, "eth", "10.0.1.9"), "eth1 10.0.1.1");
  assert_string_equal(choice(host, "eth0", "10.0.1.9"), "eth0 10.0.0.1");
  assert_string_equal(choice(host, "eth0", "127.0.0.1"), "lo 127.0.0.1");
  assert_string_equal(choice(HOST("eth0 10.0.0.1", "ib0 10.0.1.1"), "", "10.0.0.9"), "ib0 10.0.1.1");
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(classes_in_order), cmocka_unit_test(filters),
                                     cmocka_unit_test(the_roots_subnet)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
