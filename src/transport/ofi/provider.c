#include "transport/ofi/provider.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"

// From this version of the API on, efa uses RDMA wherever its device can. Later ones change the structs.
#define NEWEST_API OFI_VERSION(1, 18)

struct ofi_functions ofi_functions;
static char load_error[MESSAGE_BYTES / 2];  // empty if it has loaded

// `provider` and `node` may be NULL.
static int get_info(char *provider, const char *node, struct ofi_info **out) {
  struct ofi_info hints = {
      .caps = OFI_TAGGED | OFI_REMOTE_COMM,
      .mode = OFI_CONTEXT | OFI_CONTEXT2,
      .tx_attr = &(struct ofi_tx_attr){.inject_size = OFI_INJECTED_BYTES},
      .rx_attr = &(struct ofi_rx_attr){0},
      .ep_attr = &(struct ofi_ep_attr){.type = OFI_EP_RDM, .max_msg_size = OFI_LARGEST_MESSAGE_BYTES},
      .domain_attr = &(struct ofi_domain_attr){.threading = OFI_THREAD_DOMAIN,
                                               .data_progress = OFI_PROGRESS_MANUAL,
                                               .resource_mgmt = OFI_RM_ENABLED,
                                               .mr_mode = OFI_MR_LOCAL | OFI_MR_ENDPOINT | OFI_MR_VIRT_ADDR |
                                                          OFI_MR_ALLOCATED | OFI_MR_PROV_KEY},
      .fabric_attr = &(struct ofi_fabric_attr){.prov_name = provider}};
  uint32_t version = ofi_functions.fi_version();
  return ofi_functions.fi_getinfo(version < NEWEST_API ? version : NEWEST_API, node, NULL,
                                  node != NULL ? OFI_SOURCE | OFI_NUMERICHOST : 0, &hints, out);
}

static bool bind_function(void *library, const char *name, const char *version, void *pointer) {
  void *symbol = dlvsym(library, name, version);
  memcpy(pointer, &symbol, sizeof symbol);
  return symbol != NULL;
}

// Some libraries that providers need install signal handlers as they load, which the first query completes.
static void load(void) {
  struct sigaction before[NSIG] = {0}, after;
  for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &before[number]);
  void *library = dlopen(OFI_LIBRARY, RTLD_NOW | RTLD_NODELETE);
  bool is_bound = library != NULL;
#define BIND(name, version, ...) is_bound = is_bound && bind_function(library, #name, version, &ofi_functions.name);
  OFI_FUNCTIONS(BIND)
  struct ofi_info *list;
  if (!is_bound) snprintf(load_error, sizeof load_error, "%s", dlerror());
  if (is_bound && get_info(NULL, NULL, &list) == 0) ofi_functions.fi_freeinfo(list);
  for (int number = 1; number < NSIG; number++) {
    if (sigaction(number, NULL, &after) == 0 && after.sa_handler != before[number].sa_handler)
      sigaction(number, &before[number], NULL);
  }
}

static bool has_address(const struct ofi_info *info, const union address *address) {
  bool is_ip = info->addr_format == OFI_SOCKADDR || info->addr_format == OFI_SOCKADDR_IN ||
               info->addr_format == OFI_SOCKADDR_IN6;
  if (!is_ip || info->src_addr == NULL || info->src_addrlen != address_bytes(address)) return false;
  union address own = address_from(info->src_addr);
  return address_same_network(&own, address, NULL);
}

// The providers over sockets may list loopback only when they are asked for it.
static void prefer_loopback(const union address *address, struct ofi_provider *provider) {
  char node[INET6_ADDRSTRLEN];
  bool is_v4 = address->any.sa_family == AF_INET;
  inet_ntop(address->any.sa_family, is_v4 ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr, node,
            sizeof node);
  struct ofi_info *list;
  if (get_info(provider->info->fabric_attr->prov_name, node, &list) != 0) return;
  bool is_better =
      has_address(list, address) && strcmp(list->fabric_attr->prov_name, provider->info->fabric_attr->prov_name) == 0;
  ofi_functions.fi_freeinfo(is_better ? provider->list : list);
  if (is_better) *provider = (struct ofi_provider){list, list};
}

enum status ofi_provider_find(const union address *address, struct ofi_provider *out) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  if (load_error[0] != '\0') {
    return FAIL(STATUS_SYSTEM,
                "TUTTI_NET=ofi needs libfabric, which cannot be loaded: %s; install libfabric 1.17 or later, add its "
                "folder to LD_LIBRARY_PATH, or unset TUTTI_NET",
                load_error);
  }
  struct ofi_info *list;
  int result = get_info(NULL, NULL, &list);
  if (result != 0 || list == NULL) {
    uint32_t version = ofi_functions.fi_version();
    const char *wanted = getenv("FI_PROVIDER");
    return FAIL(STATUS_SYSTEM,
                "libfabric %u.%u has no usable provider%s%.100s (%s); `fi_info -t FI_EP_RDM -c FI_TAGGED` lists the "
                "candidates and FI_LOG_LEVEL=info says why each is refused; choose one with FI_PROVIDER, or unset "
                "TUTTI_NET",
                version >> 16, version & 0xffff, wanted != NULL ? " for FI_PROVIDER=" : "",
                wanted != NULL ? wanted : "", ofi_functions.fi_strerror(-result));
  }
  *out = (struct ofi_provider){list, list};
  for (struct ofi_info *info = list; info != NULL; info = info->next) {
    if (strcmp(info->fabric_attr->prov_name, list->fabric_attr->prov_name) != 0 || !has_address(info, address))
      continue;
    out->info = info;
    return STATUS_OK;
  }
  if (address_is_loopback(address) && list->nic == NULL) prefer_loopback(address, out);
  return STATUS_OK;
}

void ofi_provider_release(struct ofi_provider *provider) {
  if (provider->list != NULL) ofi_functions.fi_freeinfo(provider->list);
  *provider = (struct ofi_provider){0};
}

void ofi_provider_describe(const struct ofi_provider *provider, struct fabric_description *out) {
  const struct ofi_info *info = provider->info;
  uint32_t version = ofi_functions.fi_version();
  bool has_speed = info->nic != NULL && info->nic->link_attr != NULL;
  *out = (struct fabric_description){
      .protocol = (uint64_t)info->ep_attr->protocol << 32 | info->ep_attr->protocol_version << 16 | info->addr_format,
      .mbits = has_speed ? (int32_t)min_size(info->nic->link_attr->speed / 1000000, INT32_MAX) : 0};
  snprintf(out->library, sizeof out->library, "libfabric %u.%u", version >> 16, version & 0xffff);
  snprintf(out->provider, sizeof out->provider, "%s", info->fabric_attr->prov_name);
  snprintf(out->device, sizeof out->device, "%s", info->domain_attr->name);
}

enum status ofi_fail(const char *function, ssize_t result) {
  return FAIL(STATUS_SYSTEM, "libfabric's %s failed: %s; %s", function, ofi_functions.fi_strerror((int)-result),
              result == -ENOMEM || result == -EPERM ? "raise the limit on locked memory (ulimit -l)"
                                                    : "FI_LOG_LEVEL=warn says more");
}
