// Links no collective library. Under tutti run it finds Tutti, and anywhere else it manages as one rank.
#include <stdio.h>
#include <stdlib.h>
#include <tutti/loader.h>

static tuttiLoader_t ccl;

static void check(tuttiCclResult_t result) {
  tuttiLoaderStatus_t status;
  if (tuttiLoaderCheck(&ccl, result, &status) == tuttiLoaderOk) return;
  fprintf(stderr, "%s\n", status.message);
  exit(EXIT_FAILURE);
}

static int number_from(const char *variable, int otherwise) {
  const char *text = getenv(variable);
  return text != NULL ? (int)strtol(text, NULL, 10) : otherwise;
}

int main(void) {
  tuttiLoaderStatus_t status;
  if (tuttiLoaderOpen(&ccl, NULL, 0, &status) != tuttiLoaderOk) fprintf(stderr, "%s\n", status.message);
  // This program's data is in host memory, which NCCL and RCCL do not take.
  if (tuttiLoaderFind(&ccl, "tuttiGetVersion") == NULL) tuttiLoaderOpenFallback(&ccl);
  fprintf(stderr, "using %s\n", ccl.path);

  // tutti run sets NCCL_COMM_ID, with which every rank gets the same id.
  int rank = number_from("RANK", 0), ranks = number_from("WORLD_SIZE", 1), sum = -1;
  tuttiCclUniqueId_t id;
  tuttiCclComm_t comm;
  check(ccl.GetUniqueId(&id));
  check(ccl.CommInitRank(&comm, ranks, id, rank));
  check(ccl.AllReduce(&rank, &sum, 1, tuttiCclInt32, tuttiCclSum, comm, NULL));
  printf("rank %d of %d: the ranks add up to %d\n", rank, ranks, sum);
  check(ccl.CommDestroy(comm));
  return EXIT_SUCCESS;
}
