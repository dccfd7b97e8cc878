// These sections show where the ranks would connect and which interface this one would use, and test that the ranks of
// a job reach each other.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/link_rate.h"
#include "base/log.h"
#include "base/settings.h"
#include "cli/doctor/report.h"
#include "tutti/tutti.h"

// False if the ranks have no fixed address to meet at.
static bool examine_rendezvous(struct doctor_report *report, const struct launch *launch, union address *root) {
  struct rendezvous rendezvous;
  if (launch->launcher != NULL) {
    doctor_row(report, launch->launcher, "rank %d of %d", launch->rank, launch->ranks);
  } else {
    doctor_row(report, "none", "run this under srun, mpirun or torchrun to test the ranks too");
  }
  if (launch->launcher != NULL ? launch->ranks == 1 : setting_text(SETTING_NCCL_COMM_ID) == NULL) return false;
  if (!doctor_passes(report, launch_rendezvous(launch, &rendezvous))) return false;
  const char *origin = rendezvous.origin != NULL ? rendezvous.origin : "loopback";
  if (!doctor_passes(report, interface_resolve_root(rendezvous.address, origin, root, &(bool){false}))) return false;
  doctor_row(report, "root", "%s (%s%s)", address_format(root).text,
             rendezvous.origin != NULL ? "from " : "all ranks are on this machine",
             rendezvous.origin != NULL ? origin : "");
  if (setting_text(SETTING_TUTTI_SECRET) == NULL) {
    doctor_row(report, "secret", "none, so anyone who can reach the root can join; TUTTI_SECRET sets one");
  }
  return true;
}

void examine_network(struct doctor_report *report, const struct launch *launch, struct interface *chosen) {
  union address root;
  bool has_root = examine_rendezvous(report, launch, &root);
  doctor_section(report, "Interfaces");
  struct interfaces all;
  if (!doctor_passes(report, interfaces_list(&all))) return;
  enum status status = interfaces_choose(&all, has_root ? &root : NULL, chosen);
  for (const struct interface *item = all.items; item < all.items + all.count; item++) {
    bool is_chosen = status == STATUS_OK && strcmp(item->name, chosen->name) == 0 &&
                     address_same_network(&item->address, &chosen->address, NULL);
    doctor_row(report, item->name, "%s%s%s", address_format(&item->address).text, is_chosen ? "  <- chosen: " : "",
               is_chosen ? chosen->reason : "");
  }
  struct link_rate rate;
  if (doctor_passes(report, status) && doctor_passes(report, link_rate_find(&chosen->address, &rate)))
    doctor_row(report, "link rate", "%s", link_rate_describe(&rate).text);
  free(all.items);
}

// Above this, a socket for every pair would be a strain in itself, so each rank tries a few peers.
enum { MOST_RANKS_FOR_ALL_PAIRS = 64 };

// Larger than a packet, so that a path that drops full-sized ones is found.
enum { PROBE_WORDS = 4096 };

struct rank_result {
  char host[HOST_NAME_BYTES], interface[IF_NAMESIZE];
  struct address_text address;
  int32_t shared_peers, tcp_peers, problems;
};

struct probe {
  struct doctor_report *report;
  ncclComm_t comm;
  int rank, ranks;
};

static bool succeeds(const struct probe *probe, ncclResult_t result) {
  if (result != ncclSuccess) doctor_problem(probe->report, "%s", ncclGetLastError(NULL));
  return result == ncclSuccess;
}

static bool exchange(const struct probe *probe, int distance, struct rank_result *own) {
  static int32_t sent[PROBE_WORDS], received[PROBE_WORDS];
  int to = wrap(probe->rank + distance, probe->ranks), from = wrap(probe->rank - distance, probe->ranks);
  for (int i = 0; i < PROBE_WORDS; i++) sent[i] = probe->rank + i;
  // A failure inside a group is also the result of its end.
  ncclGroupStart();
  ncclSend(sent, PROBE_WORDS, ncclInt32, to, probe->comm, NULL);
  ncclRecv(received, PROBE_WORDS, ncclInt32, from, probe->comm, NULL);
  tuttiCallInfo_t call = TUTTI_CALL_INFO_INITIALIZER;
  if (!succeeds(probe, ncclGroupEnd()) || !succeeds(probe, tuttiCommGetLastCall(probe->comm, &call))) return false;
  bool is_shared = strcmp(call.transport, "SHM") == 0;
  own->shared_peers += is_shared;
  own->tcp_peers += !is_shared;
  for (int i = 0; i < PROBE_WORDS; i++) {
    if (received[i] == from + i) continue;
    doctor_problem(probe->report, "the message from rank %d arrived damaged", from);
    break;
  }
  return true;
}

static void show(struct doctor_report *report, const struct rank_result *all, int ranks) {
  for (int rank = 0; rank < ranks; rank++) {
    const struct rank_result *one = &all[rank];
    char label[32];
    snprintf(label, sizeof label, "rank %d", rank);
    doctor_row(report, label, "%s, %s %s: hears %d through shared memory and %d over TCP", one->host, one->interface,
               one->address.text, one->shared_peers, one->tcp_peers);
    if (report->rank == 0 && rank > 0) report->problems += one->problems;
  }
}

static bool try_peers(struct probe *probe, const struct interface *chosen) {
  if (!succeeds(probe, ncclCommUserRank(probe->comm, &probe->rank)) ||
      !succeeds(probe, ncclCommCount(probe->comm, &probe->ranks)))
    return false;
  struct rank_result own = {.address = address_format(&chosen->address)};
  host_name(own.host);
  memcpy(own.interface, chosen->name, sizeof own.interface);
  bool tries_all = probe->ranks <= MOST_RANKS_FOR_ALL_PAIRS;
  for (int distance = 1; distance < probe->ranks; distance += tries_all ? 1 : distance) {
    if (!exchange(probe, distance, &own)) return false;
  }
  own.problems = probe->report->problems;
  struct rank_result *all = calloc((size_t)probe->ranks, sizeof *all);
  if (all == NULL) return doctor_passes(probe->report, FAIL_NO_MEMORY("the table of ranks"));
  bool is_gathered = succeeds(probe, ncclAllGather(&own, all, sizeof own, ncclChar, probe->comm, NULL));
  if (is_gathered) {
    show(probe->report, all, probe->ranks);
    doctor_row(probe->report, "reached", "%s",
               tries_all ? "every rank from every other" : "from every rank, those 1, 2, 4 and so on ranks further");
  }
  free(all);
  return is_gathered;
}

void examine_reach(struct doctor_report *report, const struct interface *chosen) {
  doctor_section(report, "Ranks");
  fflush(stdout);
  setenv("TUTTI_INIT_TIMEOUT", "60", 0);
  setenv("TUTTI_TIMEOUT", "60", 0);
  struct probe probe = {.report = report};
  int64_t start_ns = clock_now_ns();
  if (!succeeds(&probe, tuttiCommInitFromEnv(&probe.comm))) return;
  doctor_row(report, "joined", "in %.3f s", clock_seconds(clock_now_ns() - start_ns));
  succeeds(&probe, try_peers(&probe, chosen) ? ncclCommDestroy(probe.comm) : ncclCommAbort(probe.comm));
}
