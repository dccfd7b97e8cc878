// Proves every schedule right for a cluster of a given size, and prints what it asks of the busiest rank.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "sched/schedule.h"
#include "sched/verify.h"
#include "transport/shm/shm.h"

// The most that the links' buffers can come to. Pages count only once they are touched, so small calls need far less.
static double buffer_mebibytes(const struct schedule_needs *schedule_needs, int neighbours) {
  const size_t buffers_per_socket = 3;  // one to receive into, and two for what the kernel has yet to take
  size_t bytes =
      schedule_needs->remote_links * buffers_per_socket * tcp_transport.frame_bytes(MEDIUM_PAIR, PROTOCOL_SIMPLE, 1) +
      (schedule_needs->local_links * pair_frame_bytes(neighbours) + schedule_needs->bcast_fifos * BCAST_FRAME_BYTES) *
          SLOTS_PER_WRITER;
  return (double)bytes / (1 << 20);
}

static bool prove(enum schedule schedule, enum collective collective, const struct shape *shape,
                  struct program *programs) {
  int root = collective_traits[collective].rooted ? shape->ranks / 3 : 0;
  for (int rank = 0; rank < shape->ranks; rank++)
    schedule_generate(schedule, &(struct request){collective, *shape, rank, root}, &programs[rank]);
  struct schedule_needs schedule_needs;
  enum status status = verify_programs(collective, shape, root, programs, &schedule_needs);
  printf("%-9s %-9s %-14s %5d", algorithm_names[schedule_algorithm(schedule)], schedule_name(schedule),
         collective_traits[collective].name, shape->ranks);
  if (status == STATUS_OK) {
    printf(" %6zu %7zu %5zu %6zu %10.1f\n", schedule_needs.steps, schedule_needs.remote_links,
           schedule_needs.local_links, schedule_needs.bcast_fifos,
           buffer_mebibytes(&schedule_needs, shape_largest_host(shape)));
  } else {
    printf(" FAILED: %s\n", status_message());
  }
  fflush(stdout);
  return status == STATUS_OK;
}

// A schedule that needs all its ranks on one host is proved for the first.
static int prove_all(const struct shape *cluster, const char *only, struct program *programs, int *failures) {
  const struct shape host = {shape_host_size(cluster, 0), 1, .starts = cluster->starts};
  int proofs = 0;
  for (enum schedule schedule = 0; schedule < SCHEDULES; schedule++) {
    if (only != NULL && strcmp(only, schedule_name(schedule)) != 0) continue;
    for (enum collective collective = 0; collective < COLLECTIVES; collective++) {
      const struct shape *shape = schedule_serves(schedule, collective, cluster) ? cluster : &host;
      if (!schedule_serves(schedule, collective, shape) || collective_is_p2p(collective)) continue;
      *failures += !prove(schedule, collective, shape, programs);
      proofs++;
    }
  }
  return proofs;
}

int main(int argc, char **argv) {
  long long ranks, hosts;
  if (argc < 3 || argc > 4 || !parse_integer(argv[1], 10, &ranks) || !parse_integer(argv[2], 10, &hosts) || hosts < 1 ||
      ranks < hosts || ranks > MAX_RANKS) {
    fputs("Usage: demands RANKS HOSTS [SCHEDULE], with at least a rank for each host\n", stderr);
    return 2;
  }
  int *starts = calloc((size_t)hosts + 1, sizeof *starts), proofs = 0, failures = 0;
  struct program *programs = calloc((size_t)ranks, sizeof *programs);
  if (starts != NULL && programs != NULL) {
    for (int host = 0; host <= hosts; host++) starts[host] = (int)(host * ranks / hosts);
    puts("algorithm schedule  collective     ranks  steps sockets pairs  FIFOs buffer MiB");
    proofs = prove_all(&(struct shape){(int)ranks, (int)hosts, .starts = starts}, argv[3], programs, &failures);
    printf("%d passed, %d failed\n", proofs - failures, failures);
  } else {
    fputs("demands: out of memory\n", stderr);
  }
  free(starts);
  free(programs);
  return proofs > 0 && failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
