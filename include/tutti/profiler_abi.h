/* The layouts of NCCL's profiler interface, versions 4 to 8, under names that cannot clash with NCCL's own headers.
 * A plugin exports version N as the data symbol ncclProfiler_vN. Functions return an ncclResult_t, 0 for success.
 * Only the events that Tutti reports are spelled out. */
#ifndef TUTTI_PROFILER_ABI_H_
#define TUTTI_PROFILER_ABI_H_
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* An event's type, and its bit in the mask. The last three exist from version 5. */
enum {
  tuttiProfileGroup = 0x1,
  tuttiProfileColl = 0x2,
  tuttiProfileP2p = 0x4,
  tuttiProfileKernelCh = 0x40,
  tuttiProfileGroupApi = 0x100,
  tuttiProfileCollApi = 0x200,
  tuttiProfileP2pApi = 0x400
};

/* States. */
enum { tuttiProfilerKernelChStop = 22, tuttiProfilerGroupStartApiStop = 23, tuttiProfilerGroupEndApiStart = 24 };

typedef void (*tuttiProfilerLogger)(int level, unsigned long subsystems, const char *file, int line, const char *format,
                                    ...);

typedef struct {
  uint64_t seqNumber; /* from 0, for each communicator and function */
  const char *func;
  const void *sendBuff;
  void *recvBuff;
  size_t count;
  int root;
  const char *datatype;
  uint8_t nChannels, nWarps;
  const char *algo, *proto;
  void *parentGroup; /* from version 5 */
} tuttiProfilerColl;

typedef struct {
  const char *func;
  void *buff;
  const char *datatype;
  size_t count;
  int peer;
  uint8_t nChannels;
  void *parentGroup; /* from version 5 */
} tuttiProfilerP2p;

typedef struct {
  uint8_t channelId;
  uint64_t pTimer; /* nanoseconds */
} tuttiProfilerKernelCh;

typedef struct {
  bool graphCaptured;
  int groupDepth;
} tuttiProfilerGroupApi;

typedef struct {
  const char *func;
  size_t count;
  const char *datatype;
  int root;
  void *stream;
  bool graphCaptured;
} tuttiProfilerCollApi;

typedef struct {
  const char *func;
  size_t count;
  const char *datatype;
  void *stream;
  bool graphCaptured;
} tuttiProfilerP2pApi;

typedef struct {
  union {
    uint64_t type;  /* from version 5 */
    uint8_t typeV4; /* the bytes after it are not set */
  };
  void *parentObj;
  int rank;
  union {
    tuttiProfilerColl coll;
    tuttiProfilerP2p p2p;
    tuttiProfilerKernelCh kernelCh;
    tuttiProfilerGroupApi groupApi;
    tuttiProfilerCollApi collApi;
    tuttiProfilerP2pApi p2pApi;
  };
} tuttiProfilerEvent;

typedef struct {
  uint64_t pTimer; /* with tuttiProfilerKernelChStop */
} tuttiProfilerStateArgs;

/* `mask` points at one int for the whole process. The plugin may keep the pointer, and change the mask later. */
typedef struct {
  const char *name;
  int (*init)(void **context, int *mask, const char *commName, uint64_t commId, int nodes, int ranks, int rank,
              tuttiProfilerLogger logger);
  int (*startEvent)(void *context, void **handle, tuttiProfilerEvent *event);
  int (*stopEvent)(void *handle);
  int (*recordEventState)(void *handle, int state, tuttiProfilerStateArgs *args);
  int (*finalize)(void *context);
} tuttiProfilerV4;

typedef struct {
  const char *name;
  int (*init)(void **context, uint64_t commId, int *mask, const char *commName, int nodes, int ranks, int rank,
              tuttiProfilerLogger logger);
  int (*startEvent)(void *context, void **handle, tuttiProfilerEvent *event);
  int (*stopEvent)(void *handle);
  int (*recordEventState)(void *handle, int state, tuttiProfilerStateArgs *args);
  int (*finalize)(void *context);
} tuttiProfilerV5;

/* Version 6 adds only events of a GPU's copy engines. */
typedef tuttiProfilerV5 tuttiProfilerV6;

/* Version 7 adds fields at the ends of events. Its functions take `event` as a pointer to the first member of this. */
typedef struct {
  tuttiProfilerEvent event;
  const char *kernelVariant; /* these three continue `event.coll` */
  bool isSymColl;
  uint64_t userTag;
} tuttiProfilerEventV7;

typedef tuttiProfilerV5 tuttiProfilerV7;

/* Version 8 can give each start, stop and state a time on one of the processor's clocks. The time is 0 unless the
 * plugin has asked for it in init, and a KernelCh event has one only with gpuClockSync. */
enum { tuttiProfilerCpuClockNone, tuttiProfilerCpuClockMonotonic, tuttiProfilerCpuClockRealtime };

typedef struct {
  uint32_t cpuClock, gpuClockSync;
} tuttiProfilerConfig;

typedef struct {
  uint64_t type;
  void *parentObj;
  int rank;
  uint64_t tsCpu, tsCpuUncertainty; /* nanoseconds */
  union {
    tuttiProfilerColl coll;
    tuttiProfilerP2p p2p;
    tuttiProfilerKernelCh kernelCh;
    tuttiProfilerGroupApi groupApi;
    tuttiProfilerCollApi collApi;
    tuttiProfilerP2pApi p2pApi;
  };
  const char *kernelVariant; /* these three continue `coll` */
  bool isSymColl;
  uint64_t userTag;
} tuttiProfilerEventV8;

typedef struct {
  uint64_t tsCpu, tsCpuUncertainty;
  uint64_t pTimer; /* with tuttiProfilerKernelChStop */
} tuttiProfilerStateArgsV8;

/* `config` may be NULL. So may the event of a stop, which holds only the time. */
typedef struct {
  const char *name;
  int (*init)(void **context, uint64_t commId, int *mask, const char *commName, int nodes, int ranks, int rank,
              tuttiProfilerLogger logger, tuttiProfilerConfig *config);
  int (*startEvent)(void *context, void **handle, tuttiProfilerEventV8 *event);
  int (*stopEvent)(void *handle, tuttiProfilerEventV8 *event);
  int (*recordEventState)(void *handle, int state, tuttiProfilerStateArgsV8 *args);
  int (*finalize)(void *context);
} tuttiProfilerV8;

#endif
