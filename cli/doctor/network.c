// Where the ranks would meet, and the interface that this one would use.
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "cli/doctor/sections.h"

// False if the ranks have no fixed address to meet at.
static bool examine_rendezvous(struct checkup *checkup, const struct launch *launch, union address *root) {
  struct rendezvous rendezvous;
  if (launch->launcher != NULL) {
    checkup_row(checkup, launch->launcher, "rank %d of %d", launch->rank, launch->ranks);
  } else {
    checkup_row(checkup, "none", "run this under srun, mpirun or torchrun to test the ranks too");
  }
  if (launch->launcher != NULL ? launch->ranks == 1 : setting_text(SETTING_NCCL_COMM_ID) == NULL) return false;
  if (!checkup_passes(checkup, launch_rendezvous(launch, &rendezvous))) return false;
  const char *origin = rendezvous.origin != NULL ? rendezvous.origin : "loopback";
  if (!checkup_passes(checkup, interface_resolve_root(rendezvous.address, origin, root, &(bool){false}))) return false;
  checkup_row(checkup, "root", "%s (%s%s)", address_format(root).text,
              rendezvous.origin != NULL ? "from " : "all ranks are on this machine",
              rendezvous.origin != NULL ? origin : "");
  if (setting_text(SETTING_TUTTI_SECRET) == NULL) {
    checkup_row(checkup, "secret", "none, so anyone who can reach the root can join; TUTTI_SECRET sets one");
  }
  return true;
}

void examine_network(struct checkup *checkup, const struct launch *launch, struct interface *chosen) {
  union address root;
  bool has_root = examine_rendezvous(checkup, launch, &root);
  checkup_section(checkup, "Interfaces");
  struct interfaces all;
  if (!checkup_passes(checkup, interfaces_list(&all))) return;
  enum status status = interfaces_choose(&all, has_root ? &root : NULL, chosen);
  for (const struct interface *item = all.items; item < all.items + all.count; item++) {
    bool is_chosen = status == STATUS_OK && strcmp(item->name, chosen->name) == 0 &&
                     address_same_network(&item->address, &chosen->address, NULL);
    checkup_row(checkup, item->name, "%s%s%s", address_format(&item->address).text, is_chosen ? "  <- chosen: " : "",
                is_chosen ? chosen->reason : "");
  }
  checkup_passes(checkup, status);
  free(all.items);
}
