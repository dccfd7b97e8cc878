// Times the built-in model's choice beside every forced algorithm and protocol, taking turns in one process. Each has a
// communicator of its own, since a call with an algSelection spends longer on reading it than a small call takes.
//
// Usage: choices FILE WORK BYTES...   with the sizes ascending
// For each round at each size, rank 0 prints "round", the bytes, the state of the cores, what the model chose, and
// CHOICE=MICROSECONDS for each that ran.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tutti/tutti.h>

#include "job.h"
#include "library.h"
#include "workload.h"

// HIER needs several hosts.
static const char *const algorithms[] = {"TREE", "RING", "DIRECT", "HALVING"};
static const char *const protocols[] = {"LL", "LL128", "SIMPLE"};

enum {
  PROTOCOLS = sizeof protocols / sizeof *protocols,
  CHOICES = 1 + PROTOCOLS * (sizeof algorithms / sizeof *algorithms),
  ROUNDS = 5,
  TRIAL_ROUNDS = 2,  // which every choice gets, so that one interruption drops none
  BLOCK_US = 1000,
  STREAMING_BYTES = 1 << 20,  // from here on, what is far behind does not catch up
  FILLING_BYTES = 8 << 20,    // from here on, one call touches every page of the links
};
static const double BEHIND = 1.5, FAR_BEHIND = 2.5;

static struct choice {
  const char *algorithm, *protocol;  // NULL for the model's, which is the first
  ncclComm_t comm;
  bool is_retired;  // for the rest of the sweep
  int iterations;   // in a block; 0 once dropped at this size
  double latest_us, least_us;
} choices[CHOICES];

static void make_communicators(void) {
  choices[0].comm = library_comm;
  for (int i = 1; i < CHOICES; i++) {
    struct choice *choice = &choices[i];
    choice->algorithm = algorithms[(i - 1) / PROTOCOLS];
    choice->protocol = protocols[(i - 1) % PROTOCOLS];
    require(setenv("NCCL_ALGO", choice->algorithm, 1) == 0 && setenv("NCCL_PROTO", choice->protocol, 1) == 0 &&
                ncclCommSplit(library_comm, 0, job.rank, &choice->comm, NULL) == ncclSuccess,
            "cannot make a communicator");
  }
}

static tuttiCallInfo_t last_call(const struct choice *choice) {
  tuttiCallInfo_t info = TUTTI_CALL_INFO_INITIALIZER;
  require(tuttiCommGetLastCall(choice->comm, &info) == ncclSuccess, "cannot ask what ran");
  return info;
}

static double time_choice(const struct choice *choice, const struct workload *workload, int iterations) {
  library_comm = choice->comm;
  return workload_time(workload, iterations);
}

static int iterations_for(double turn_us) { return (int)(BLOCK_US / (turn_us + 0.2)) + 1; }

static void warm_up(struct choice *choice, const struct workload *workload, size_t bytes) {
  choice->iterations = 0;
  choice->least_us = INFINITY;
  if (choice->is_retired) return;
  double us = time_choice(choice, workload, 1);
  workload_check(workload);
  tuttiCallInfo_t ran = last_call(choice);
  if (choice->algorithm != NULL) {
    choice->is_retired = strcmp(ran.chooser, "fallback") == 0;
    if (choice->is_retired) return;
    require(strcmp(ran.chooser, "setting") == 0 && strcmp(ran.algorithm, choice->algorithm) == 0,
            "a forced choice did not run");
  }
  if (bytes < FILLING_BYTES) us = time_choice(choice, workload, 8);
  choice->iterations = iterations_for(us);
}

static void run_round(const struct workload *workload, size_t bytes, int round) {
  double before = job_hand_off_ns();
  for (int i = 0; i < CHOICES; i++) {
    struct choice *choice = &choices[((round % 2 ? CHOICES - i : i) + 5 * round) % CHOICES];
    if (choice->iterations == 0) continue;
    if (choice->iterations > 1)
      time_choice(choice, workload, choice->iterations / 4 + 1);  // the last choice has the caches
    choice->latest_us = time_choice(choice, workload, choice->iterations) / workload_transfers(workload);
    if (choice->latest_us < choice->least_us) choice->least_us = choice->latest_us;
    choice->iterations = iterations_for(choice->least_us * workload_transfers(workload));
  }
  const char *state = state_between(before, job_hand_off_ns());
  if (job.rank != 0) return;
  tuttiCallInfo_t chosen = last_call(&choices[0]);
  printf("round %zu %s %s/%s model=%.4f", bytes, state, chosen.algorithm, chosen.protocol, choices[0].latest_us);
  for (const struct choice *choice = choices + 1; choice < choices + CHOICES; choice++) {
    if (choice->iterations > 0) printf(" %s/%s=%.4f", choice->algorithm, choice->protocol, choice->latest_us);
  }
  printf("\n");
}

static void drop_the_slow(size_t bytes) {
  double best_us = INFINITY;
  for (int i = 0; i < CHOICES; i++) best_us = choices[i].least_us < best_us ? choices[i].least_us : best_us;
  for (struct choice *choice = choices + 1; choice < choices + CHOICES; choice++) {
    if (choice->least_us > BEHIND * best_us) choice->iterations = 0;
    if (choice->least_us > FAR_BEHIND * best_us && bytes >= STREAMING_BYTES) choice->is_retired = true;
  }
}

int main(int argc, char **argv) {
  require(argc >= 4, "usage: choices FILE WORK BYTES...");
  job_start(argv[1]);
  make_communicators();
  for (int i = 3; i < argc; i++) {
    size_t bytes = strtoul(argv[i], NULL, 10);
    struct workload workload = workload_create(argv[2], bytes);
    for (int choice = 0; choice < CHOICES; choice++) warm_up(&choices[choice], &workload, bytes);
    for (int round = 0; round < ROUNDS; round++) {
      if (round == TRIAL_ROUNDS) drop_the_slow(bytes);
      run_round(&workload, bytes, round);
    }
    workload_destroy(&workload);
  }
  for (int i = 1; i < CHOICES; i++) ncclCommDestroy(choices[i].comm);
  library_comm = choices[0].comm;
  job_end();
  return 0;
}
