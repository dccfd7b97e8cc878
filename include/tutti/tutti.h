/* What Tutti adds to NCCL's interface. */
#ifndef TUTTI_H_
#define TUTTI_H_
#include "nccl.h"

#define TUTTI_VERSION "0.1.0"

#ifdef __cplusplus
extern "C" {
#endif

/* The TUTTI_VERSION of the library in use. */
const char *tuttiGetVersion(void);

/* Joins the ranks that a launcher started: tutti run, torchrun, mpirun, srun, or anything that sets RANK and
 * WORLD_SIZE. Without a launcher it fails, and ncclGetLastError says what to set. */
ncclResult_t tuttiCommInitFromEnv(ncclComm_t *comm);

/* How a call really ran on this rank. The strings last as long as the process. */
typedef struct {
  size_t size;            /* set by TUTTI_CALL_INFO_INITIALIZER; later releases may add fields */
  const char *collective; /* AllReduce, Send, ... */
  const char
      *algorithm; /* TREE, RING, DIRECT, HIER or HALVING; P2P or COPY where there is no choice; NONE for count 0 */
  const char *protocol;  /* LL, LL128 or SIMPLE if shared memory was used, else TCP, or NONE if no link was */
  const char *transport; /* SHM, TCP, SHM+TCP or NONE */
  const char *chooser;   /* model, setting, fallback, or a tuner plugin's name */
  uint64_t number;       /* among the communicator's collectives, or the transfers with one peer; from 1 */
  uint64_t frames;       /* that this rank's links have sent and received, in all calls so far */
  size_t bytes;          /* count times the element's size */
  size_t chunkBytes;     /* the most of one block that moves in one step */
  int channels;
} tuttiCallInfo_t;

#define TUTTI_CALL_INFO_INITIALIZER \
  { sizeof(tuttiCallInfo_t), NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0 }

/* Describes the last call that finished on the communicator; of a group, its last. */
ncclResult_t tuttiCommGetLastCall(ncclComm_t comm, tuttiCallInfo_t *info);

#ifdef __cplusplus
}
#endif
#endif
