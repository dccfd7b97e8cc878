/* The layouts of NCCL's tuner interface, versions 1 to 7, under names that cannot clash with NCCL's own headers.
 * A plugin exports version N as the data symbol ncclTunerPlugin_vN. Functions return an ncclResult_t, 0 for success.
 * Most authors want tutti/plugin.h, which fills these in. */
#ifndef TUTTI_TUNER_ABI_H_
#define TUTTI_TUNER_ABI_H_
#include <stddef.h>
#include <stdint.h>

typedef void (*tuttiTunerLogger)(int level, unsigned long subsystems, const char *file, int line, const char *format,
                                 ...);

typedef struct {
  int domains, fewestRanks, mostRanks;
} tuttiTunerDomains;

/* Latencies in microseconds, by algorithm and protocol; bandwidths in GB/s, by GPU generation and node count. */
typedef struct {
  double baseLatencies[7][3];
  double hwLatencies[3][7][3]; /* NVLink, PCI, network */
  double llMaxBws[4][3], perChMaxRingLL128Bws[4][3], perChMaxTreeLL128Bws[4][3], perChMaxTreeBws[4][3],
      perChMaxNVLSTreeBws[4][3];
} tuttiTunerConstants;

typedef struct {
  const char *name;
  int (*init)(size_t ranks, size_t nodes, tuttiTunerLogger logger);
  int (*getCollInfo)(int collective, size_t bytes, int collNetSupport, int nvlsSupport, int numPipeOps, int *algorithm,
                     int *protocol, int *channels);
  int (*destroy)(void);
} tuttiTunerV1;

typedef struct {
  const char *name;
  int (*init)(size_t ranks, size_t nodes, tuttiTunerLogger logger, void **context);
  int (*getCollInfo)(void *context, int collective, size_t bytes, int collNetSupport, int nvlsSupport, int numPipeOps,
                     int *algorithm, int *protocol, int *channels);
  int (*destroy)(void *context);
} tuttiTunerV2;

/* From here on, `costs` is really a flat float[algorithms][protocols]. */
typedef struct {
  const char *name;
  int (*init)(size_t ranks, size_t nodes, tuttiTunerLogger logger, void **context);
  int (*getCollInfo)(void *context, int collective, size_t bytes, int numPipeOps, float **costs, int algorithms,
                     int protocols, int *channels);
  int (*destroy)(void *context);
} tuttiTunerV3;

typedef int tuttiTunerAskV4(void *context, int collective, size_t bytes, int numPipeOps, float **costs, int algorithms,
                            int protocols, int regBuff, int *channels);

typedef struct {
  const char *name;
  int (*init)(size_t ranks, size_t nodes, tuttiTunerLogger logger, void **context);
  tuttiTunerAskV4 *getCollInfo;
  int (*destroy)(void *context);
} tuttiTunerV4;

typedef int tuttiTunerInitV5(void **context, uint64_t commId, size_t ranks, size_t nodes, tuttiTunerLogger logger,
                             tuttiTunerDomains *domains, tuttiTunerConstants *constants);

typedef struct {
  const char *name;
  tuttiTunerInitV5 *init;
  tuttiTunerAskV4 *getCollInfo;
  int (*finalize)(void *context);
} tuttiTunerV5;

typedef struct {
  const char *name;
  tuttiTunerInitV5 *init;
  tuttiTunerAskV4 *getCollInfo;
  int (*finalize)(void *context);
  /* May be NULL. */
  int (*getChunkSize)(void *context, int collective, size_t bytes, int algorithm, int protocol, int channels,
                      size_t *chunkBytes);
} tuttiTunerV6;

/* Version 7 differs from 6 only in having a fifth GPU generation here. */
typedef struct {
  double baseLatencies[7][3];
  double hwLatencies[3][7][3];
  double llMaxBws[5][3], perChMaxRingLL128Bws[5][3], perChMaxTreeLL128Bws[5][3], perChMaxTreeBws[5][3],
      perChMaxNVLSTreeBws[5][3];
} tuttiTunerConstantsV7;

typedef struct {
  const char *name;
  int (*init)(void **context, uint64_t commId, size_t ranks, size_t nodes, tuttiTunerLogger logger,
              tuttiTunerDomains *domains, tuttiTunerConstantsV7 *constants);
  tuttiTunerAskV4 *getCollInfo;
  int (*finalize)(void *context);
  /* May be NULL. */
  int (*getChunkSize)(void *context, int collective, size_t bytes, int algorithm, int protocol, int channels,
                      size_t *chunkBytes);
} tuttiTunerV7;

#endif
