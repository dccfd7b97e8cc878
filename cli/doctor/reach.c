// Tests that the ranks of a job reach each other.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/log.h"
#include "cli/doctor/sections.h"
#include "tutti/tutti.h"

// Above this, a socket for every pair would be a strain in itself, so each rank tries a few peers.
enum { MOST_RANKS_FOR_ALL_PAIRS = 64 };

// Larger than a packet, so that a path that drops full-sized ones is found.
enum { PROBE_WORDS = 4096 };

struct findings {
  char host[HOST_NAME_BYTES], interface[IF_NAMESIZE];
  struct address_text address;
  int32_t shared_peers, tcp_peers, problems;
};

struct probe {
  struct checkup *checkup;
  ncclComm_t comm;
  int rank, ranks;
};

static bool succeeds(const struct probe *probe, ncclResult_t result) {
  if (result != ncclSuccess) checkup_problem(probe->checkup, "%s", ncclGetLastError(NULL));
  return result == ncclSuccess;
}

static bool exchange(const struct probe *probe, int distance, struct findings *own) {
  static int32_t sent[PROBE_WORDS], received[PROBE_WORDS];
  int to = wrap(probe->rank + distance, probe->ranks), from = wrap(probe->rank - distance, probe->ranks);
  for (int i = 0; i < PROBE_WORDS; i++) sent[i] = probe->rank + i;
  // A failure inside a group is also the result of its end.
  ncclGroupStart();
  ncclSend(sent, PROBE_WORDS, ncclInt32, to, probe->comm, NULL);
  ncclRecv(received, PROBE_WORDS, ncclInt32, from, probe->comm, NULL);
  tuttiCallInfo_t call = TUTTI_CALL_INFO_INITIALIZER;
  if (!succeeds(probe, ncclGroupEnd()) || !succeeds(probe, tuttiCommGetLastCall(probe->comm, &call))) return false;
  ++*(strcmp(call.transport, "SHM") == 0 ? &own->shared_peers : &own->tcp_peers);
  for (int i = 0; i < PROBE_WORDS; i++) {
    if (received[i] == from + i) continue;
    checkup_problem(probe->checkup, "the message from rank %d arrived damaged", from);
    break;
  }
  return true;
}

static void show(struct checkup *checkup, const struct findings *all, int ranks) {
  for (int rank = 0; rank < ranks; rank++) {
    const struct findings *one = &all[rank];
    char label[32];
    snprintf(label, sizeof label, "rank %d", rank);
    checkup_row(checkup, label, "%s, %s %s: hears %d through shared memory and %d over TCP", one->host, one->interface,
                one->address.text, one->shared_peers, one->tcp_peers);
    if (checkup->rank == 0 && rank > 0) checkup->problems += one->problems;
  }
}

static bool try_peers(struct probe *probe, const struct interface *chosen) {
  if (!succeeds(probe, ncclCommUserRank(probe->comm, &probe->rank)) ||
      !succeeds(probe, ncclCommCount(probe->comm, &probe->ranks)))
    return false;
  struct findings own = {.address = address_format(&chosen->address)};
  host_name(own.host);
  memcpy(own.interface, chosen->name, sizeof own.interface);
  bool tries_all = probe->ranks <= MOST_RANKS_FOR_ALL_PAIRS;
  for (int distance = 1; distance < probe->ranks; distance += tries_all ? 1 : distance) {
    if (!exchange(probe, distance, &own)) return false;
  }
  own.problems = probe->checkup->problems;
  struct findings *all = calloc((size_t)probe->ranks, sizeof *all);
  if (all == NULL) return checkup_passes(probe->checkup, FAIL_NO_MEMORY("the table of ranks"));
  bool is_gathered = succeeds(probe, ncclAllGather(&own, all, sizeof own, ncclChar, probe->comm, NULL));
  if (is_gathered) {
    show(probe->checkup, all, probe->ranks);
    checkup_row(probe->checkup, "reached", "%s",
                tries_all ? "every rank from every other" : "from every rank, those 1, 2, 4 and so on ranks further");
  }
  free(all);
  return is_gathered;
}

void examine_reach(struct checkup *checkup, const struct interface *chosen) {
  checkup_section(checkup, "Ranks");
  fflush(stdout);
  setenv("TUTTI_INIT_TIMEOUT", "60", 0);
  setenv("TUTTI_TIMEOUT", "60", 0);
  struct probe probe = {.checkup = checkup};
  int64_t start_ns = clock_now_ns();
  if (!succeeds(&probe, tuttiCommInitFromEnv(&probe.comm))) return;
  checkup_row(checkup, "joined", "in %.3f s", clock_seconds(clock_now_ns() - start_ns));
  succeeds(&probe, try_peers(&probe, chosen) ? ncclCommDestroy(probe.comm) : ncclCommAbort(probe.comm));
}
