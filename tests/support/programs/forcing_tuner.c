// A tuner plugin that follows FORCED_CHOICE="cell channels" at every call, so that ranks can be made to differ.
#include <stdlib.h>

#include "tutti/tuner_abi.h"

static int init(size_t ranks, size_t nodes, tuttiTunerLogger logger, void **context) {
  (void)ranks, (void)nodes, (void)logger, (void)context;
  return 0;
}

static int choose(void *context, int collective, size_t bytes, int grouped, float **costs, int algorithms,
                  int protocols, int is_registered, int *channels) {
  (void)context, (void)collective, (void)bytes, (void)grouped, (void)is_registered;
  char *choice = getenv("FORCED_CHOICE");
  if (choice == NULL) return 0;
  long cell = strtol(choice, &choice, 10);
  float *table = (float *)costs;
  if (cell < algorithms * protocols && table[cell] >= 0) table[cell] = 0;
  *channels = (int)strtol(choice, NULL, 10);
  return 0;
}

static int destroy(void *context) {
  (void)context;
  return 0;
}

const tuttiTunerV4 ncclTunerPlugin_v4 = {"forcing", init, choose, destroy};
