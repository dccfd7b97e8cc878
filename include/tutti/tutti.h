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
  const char *protocol;  /* LL, LL128 or SIMPLE if shared memory was used, else TCP or OFI; NONE if no link was */
  const char *transport; /* SHM, TCP, OFI, SHM+TCP, SHM+OFI or NONE */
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

/* A call that makes no progress for this long fails with ncclTimeout, on every rank; 0 is no limit. It is safe from any
 * thread, and holds for calls in flight. TUTTI_TIMEOUT still applies, and descendants do not inherit this. */
ncclResult_t tuttiCommSetTimeout(ncclComm_t comm, int64_t timeoutMs);

/* While a blocking call is stuck, its own thread asks `check` about ten times a second, and after a signal. An answer
 * other than 0 fails the communicator with ncclRemoteError. `check` may be NULL, and must not use the communicator. */
ncclResult_t tuttiCommSetInterruptCheck(ncclComm_t comm, int (*check)(void *context), void *context);

/* Host streams. Passed in place of a CUDA stream, one makes calls on host memory return at once, and run in order on a
 * progress thread. These functions are safe from any thread. A stream keeps its first failure, and runs nothing more.
 */
ncclResult_t tuttiStreamCreate(cudaStream_t *stream);

/* Returns at once. Calls that are queued still run, and the stream's events stay valid. */
ncclResult_t tuttiStreamDestroy(cudaStream_t stream);

/* The outcome of the calls queued so far. While they run, the first gives ncclInProgress and the second waits. */
ncclResult_t tuttiStreamQuery(cudaStream_t stream);
ncclResult_t tuttiStreamSynchronize(cudaStream_t stream);

/* In place of a stream: the buffers are host memory, and the call is complete when it returns. It spares a program that
 * also uses CUDA the question to the driver. */
#define TUTTI_NO_STREAM ((cudaStream_t)(uintptr_t)0x7771000000000000) /* NOLINT(performance-no-int-to-ptr) */

typedef struct tuttiEvent *tuttiEvent_t;

/* Makes an event that stands for the calls queued on a host stream so far. Those of an open group are not yet queued.
 */
ncclResult_t tuttiEventRecord(cudaStream_t stream, tuttiEvent_t *event);

/* Their outcome, or ncclInProgress if they have not ended in time. With 0 it polls, and with -1 it has no limit. */
ncclResult_t tuttiEventWait(tuttiEvent_t event, int timeoutMs);

/* Describes the last of them to finish, or gives ncclInProgress. */
ncclResult_t tuttiEventGetCall(tuttiEvent_t event, tuttiCallInfo_t *info);

/* The message of their failure, which lasts as long as the event. It is empty if they have succeeded or still run. */
const char *tuttiEventGetError(tuttiEvent_t event);

/* Calls `callback` once, with their outcome, when they have ended, even if the event is destroyed first. An event takes
 * one. It may run on any thread, this one included, and must return quickly and not call the library. */
ncclResult_t tuttiEventSetCallback(tuttiEvent_t event, void (*callback)(void *context, ncclResult_t result),
                                   void *context);

ncclResult_t tuttiEventDestroy(tuttiEvent_t event);

/* Returns at once. The stream's later calls and events wait for the event, and fail if it does. */
ncclResult_t tuttiStreamWaitEvent(cudaStream_t stream, tuttiEvent_t event);

/* In place of ncclGroupEnd: none of the group's calls runs. If it is nested, the outermost ncclGroupEnd fails. */
ncclResult_t tuttiGroupCancel(void);

/* Tagged messages in host memory. A receive takes the oldest message that has its tag and comes from its peer, whatever
 * was sent before it. These functions are safe from any thread, outside groups. */
typedef struct tuttiMailbox *tuttiMailbox_t;
typedef struct tuttiMessage *tuttiMessage_t;
#define TUTTI_ANY_SOURCE (-1)

/* Takes over a communicator, which must have one mailbox on every rank that it exchanges messages with. From now on,
 * use it only to set its timeout or to abort it. */
ncclResult_t tuttiMailboxCreate(ncclComm_t comm, tuttiMailbox_t *mailbox);

/* Gives sends up to timeoutMs to end, fails the messages that remain, and frees the communicator. Only
 * tuttiMessageWait may run beside it. The messages stay valid. */
ncclResult_t tuttiMailboxDestroy(tuttiMailbox_t mailbox, int timeoutMs);

/* Both return at once, and the buffer is in use until the message has ended. The two sides must have the same count and
 * datatype. `peer` may be this rank, and for a receive TUTTI_ANY_SOURCE. */
ncclResult_t tuttiMailboxSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, int tag,
                              tuttiMailbox_t mailbox, tuttiMessage_t *message);
ncclResult_t tuttiMailboxRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, int tag,
                              tuttiMailbox_t mailbox, tuttiMessage_t *message);

/* As tuttiEventWait. The communicator's timeout and stall warning count from the first wait that is not a poll. */
ncclResult_t tuttiMessageWait(tuttiMessage_t message, int timeoutMs);

/* Of a message that has succeeded: the rank at its other end, and how it was sent. Either pointer may be NULL. */
ncclResult_t tuttiMessageGetInfo(tuttiMessage_t message, int *peer, tuttiCallInfo_t *info);

/* Returns at once. A message that has not ended goes on. */
ncclResult_t tuttiMessageDestroy(tuttiMessage_t message);

#ifdef __cplusplus
}
#endif
#endif
