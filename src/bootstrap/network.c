#include "bootstrap/network.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/clock.h"
#include "base/settings.h"
#include "bootstrap/exchange.h"

static const char *const setting_values[NETWORKS] = {"tcp", "ofi"};

enum status network_read_setting(enum network *out) {
  const char *wanted = setting_text(SETTING_TUTTI_NET);
  for (enum network network = 0; network < NETWORKS; network++) {
    *out = network;
    if (wanted == NULL || strcasecmp(wanted, setting_values[network]) == 0) return STATUS_OK;
  }
  return FAIL(STATUS_USAGE, "%s must be tcp or ofi; with ofi, FI_PROVIDER chooses libfabric's provider",
              QUOTE(TUTTI_NET));
}

enum status network_compare(int32_t of_rank_0, int rank, int32_t of_rank) {
  if (of_rank == of_rank_0) return STATUS_OK;
  return FAIL(STATUS_USAGE, "TUTTI_NET is %s on rank 0 but %s on rank %d; give every rank the same value",
              setting_values[(uint32_t)of_rank_0 % NETWORKS], setting_values[(uint32_t)of_rank % NETWORKS], rank);
}

static struct network_text text_of(const struct fabric_description *description) {
  struct network_text out;
  snprintf(out.text, sizeof out.text, "%.23s, provider %.31s, domain %.59s", description->library,
           description->provider, description->device);
  return out;
}

static bool take_rate(const struct fabric_description *description, struct link_rate *rate) {
  if (description->mbits <= 0 || rate->origin == RATE_FROM_SETTING) return false;
  *rate = (struct link_rate){description->mbits, .origin = RATE_FROM_INTERFACE};
  snprintf(rate->interface, sizeof rate->interface, "%.15s", description->device);
  return true;
}

enum status network_describe(enum network network, const union address *address, struct link_rate *rate,
                             struct network_text *out) {
  *out = (struct network_text){"TCP"};
  if (networks[network]->fabric == NULL) return STATUS_OK;
  struct fabric_description description;
  TRY(networks[network]->fabric->describe(address, &description));
  *out = text_of(&description);
  take_rate(&description, rate);
  return STATUS_OK;
}

static enum status agree(const struct fabric_contact *contacts, int ranks, struct hosts *hosts) {
  const struct fabric_description *first = &contacts->description;
  int slowest = 0;
  for (int rank = 1; rank < ranks; rank++) {
    const struct fabric_description *other = &contacts[rank].description;
    if (strncmp(other->provider, first->provider, sizeof first->provider) != 0 || other->protocol != first->protocol) {
      return FAIL(STATUS_USAGE,
                  "ranks cannot talk through libfabric: rank 0 has %s, but rank %d has %s; give every rank the same "
                  "libfabric, FI_PROVIDER and kind of address",
                  text_of(first).text, rank, text_of(other).text);
    }
    int32_t least = contacts[slowest].description.mbits;
    if (other->mbits > 0 && (least <= 0 || other->mbits < least)) slowest = rank;
  }
  if (take_rate(&contacts[slowest].description, &hosts->link_rate)) hosts->link_rate_rank = slowest;
  return STATUS_OK;
}

// A fabric's library may be finalised before this one, so the ranks leave before any destructor runs.
static void leave_early_at_exit(void) { atexit(service_say_goodbye); }

// One host needs no endpoints, but a job that cannot have them should not seem to work until it is spread out.
static enum status open_own(const struct bootstrap *bootstrap, const struct hosts *hosts, struct link_table *links,
                            struct fabric_contact *contact) {
  const union address *address = &bootstrap->peers[bootstrap->rank].contact.address;
  if (hosts->count == 1) return networks[hosts->network]->fabric->describe(address, &contact->description);
  // A host that is cut off is named as such first.
  int64_t host_ns = bootstrap->timeouts.host_ns;
  struct fabric_setup setup = {*address, hash_mix(0, bootstrap->peers[0].contact.token),
                               host_ns < NEVER_NS ? 2 * host_ns + SECOND_NS : NEVER_NS};
  TRY(link_table_open_network(links, hosts->network, &setup, contact));
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, leave_early_at_exit);
  return STATUS_OK;
}

enum status network_connect(struct bootstrap *bootstrap, struct hosts *hosts, struct link_table *links) {
  if (networks[hosts->network]->fabric == NULL) return STATUS_OK;
  struct fabric_contact *contacts = calloc((size_t)bootstrap->ranks, sizeof *contacts);
  if (contacts == NULL) return FAIL_NO_MEMORY("the table of ranks");
  enum status status = open_own(bootstrap, hosts, links, &contacts[bootstrap->rank]);
  if (status != STATUS_OK) {
    service_lock();
    bootstrap_blame_self(bootstrap);
    service_unlock();
  }
  if (status == STATUS_OK) status = exchange_all(bootstrap, contacts, sizeof *contacts);
  if (status == STATUS_OK) status = agree(contacts, bootstrap->ranks, hosts);
  if (status == STATUS_OK)
    INFO(LOG_INIT | LOG_NET, "Network: %s", text_of(&contacts[bootstrap->rank].description).text);
  if (status == STATUS_OK && hosts->count > 1) return link_table_start_network(links, contacts);
  free(contacts);
  return status;
}
