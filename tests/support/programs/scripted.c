// A tuner written without the kit, which behaves or misbehaves as the words of SCRIPT say. It exports the versions from
// OLDEST to NEWEST. A word is a name or name=number; a cell's number is algorithm * 3 + protocol.
#include <math.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tutti/tuner_abi.h"

static int word(const char *name, int absent) {
  size_t length = strlen(name);
  for (const char *at = getenv("SCRIPT"); at != NULL; at = strchr(at + 1, ' ')) {
    at += *at == ' ';
    if (strncmp(at, name, length) != 0 || strchr("= ", at[length]) == NULL) continue;
    return at[length] == '=' ? (int)strtol(at + length + 1, NULL, 10) : 1;
  }
  return absent;
}

static bool says(const char *name) { return word(name, 0) != 0; }

static _Atomic size_t latest_ranks;

static int start(int version, size_t ranks, size_t nodes, tuttiTunerLogger logger, void **context) {
  if (says("init-crash")) raise(SIGSEGV);
  if (says("init-error")) return 3;
  if (says("warn")) logger(2, 0x40, __FILE__, __LINE__, "scripted warns %d", 7);
  logger(3, 0x40, __FILE__, __LINE__, "scripted informs %s", "you");
  printf("init v%d ranks %zu nodes %zu\n", version, ranks, nodes);
  latest_ranks = ranks;
  if (context != NULL) *context = malloc(1);  // so that the sanitizers see a lost or doubled end
  return 0;
}

static int end(void *context) {
  free(context);
  puts("end");
  return word("end-error", 0);
}

static int begin_answer(int *channels) {
  if (says("crash")) raise(SIGSEGV);
  if (says("exit")) _exit(0);
  while (says("hang")) pause();
  const char *rank = getenv("RANK");
  *channels = word("channels", *channels);
  if (says("by-rank") && rank != NULL && strcmp(rank, "2") == 0) *channels = 2;
  if (says("by-global") && latest_ranks > 4) *channels = 2;
  return word("error", 0);
}

static int ask_v2(void *context, int collective, size_t bytes, int collnet, int nvls, int pipe_ops, int *algorithm,
                  int *protocol, int *channels) {
  (void)context;
  if (says("trace"))
    printf("ask %d bytes %zu pipe %d collnet %d nvls %d\n", collective, bytes, pipe_ops, collnet, nvls);
  int cell = word("cell", -1);
  if (cell >= 0) *algorithm = cell / 3, *protocol = cell % 3;
  *algorithm = word("algorithm", *algorithm);
  return begin_answer(channels);
}

static int ask_v4(void *context, int collective, size_t bytes, int pipe_ops, float **table, int rows, int columns,
                  int registered, int *channels) {
  (void)context;
  if (says("trace")) printf("ask %d bytes %zu pipe %d registered %d\n", collective, bytes, pipe_ops, registered);
  if (says("pointers")) {
    table[1][2] = 0;
    return 0;
  }
  float *costs = (float *)(void *)table;
  int cell = word("cell", -1), scaled = word("scale", -1);
  for (int i = 0; i < rows * columns; i++) {
    if (says("trace-table")) putchar(costs[i] > 0 ? '+' : costs[i] == -1 ? '-' : '?');
    if (word("disable", 0) >> i & 1) costs[i] = -1;
    if (scaled >= 0 && i != scaled && costs[i] > 0) costs[i] *= 1e6F;
  }
  if (cell >= 0 && (costs[cell] >= 0 || says("blindly"))) costs[cell] = 0;
  if (says("nan")) costs[5] = NAN;
  return begin_answer(channels);
}

#define EXPORTS(version) (OLDEST <= (version) && (version) <= NEWEST)
#define INIT_OF(version)                                                                            \
  static int init_v##version(size_t ranks, size_t nodes, tuttiTunerLogger logger, void **context) { \
    return start(version, ranks, nodes, logger, context);                                           \
  }
INIT_OF(2)
INIT_OF(3)
INIT_OF(4)

static int init_v1(size_t ranks, size_t nodes, tuttiTunerLogger logger) { return start(1, ranks, nodes, logger, NULL); }

static int init_v5(void **context, uint64_t id, size_t ranks, size_t nodes, tuttiTunerLogger logger,
                   tuttiTunerDomains *domains, tuttiTunerConstants *constants) {
  printf("id %llx; domains %d of %d to %d; constants %s\n", (unsigned long long)id, domains->domains,
         domains->fewestRanks, domains->mostRanks,
         constants->baseLatencies[1][2] > 0 && constants->perChMaxNVLSTreeBws[3][2] > 0 ? "filled" : "empty");
  memset(constants, 0xff, 1488);  // as far as RCCL's plugins write
  return start(NEWEST, ranks, nodes, logger, context);
}

static int init_v7(void **context, uint64_t id, size_t ranks, size_t nodes, tuttiTunerLogger logger,
                   tuttiTunerDomains *domains, tuttiTunerConstantsV7 *constants) {
  if (constants->perChMaxNVLSTreeBws[4][2] <= 0 || constants->llMaxBws[4][0] != constants->llMaxBws[3][0]) return 3;
  return init_v5(context, id, ranks, nodes, logger, domains, (void *)constants);
}

static int ask_v1(int collective, size_t bytes, int collnet, int nvls, int pipe_ops, int *algorithm, int *protocol,
                  int *channels) {
  return ask_v2(NULL, collective, bytes, collnet, nvls, pipe_ops, algorithm, protocol, channels);
}

static int ask_v3(void *context, int collective, size_t bytes, int pipe_ops, float **table, int rows, int columns,
                  int *channels) {
  return ask_v4(context, collective, bytes, pipe_ops, table, rows, columns, -1, channels);
}

static int ask_chunk(void *context, int collective, size_t bytes, int algorithm, int protocol, int channels,
                     size_t *chunk) {
  (void)context, (void)collective, (void)bytes;
  if (says("trace")) printf("chunk for cell %d on %d channels\n", algorithm * 3 + protocol, channels);
  *chunk = (size_t)word("chunk", (int)*chunk);
  return word("chunk-error", 0);
}

static int end_v1(void) { return end(NULL); }

#if EXPORTS(1)
#define V1 ncclTunerPlugin_v1
#endif
#if EXPORTS(2)
#define V2 ncclTunerPlugin_v2
#endif
#if EXPORTS(3)
#define V3 ncclTunerPlugin_v3
#endif
#if EXPORTS(4)
#define V4 ncclTunerPlugin_v4
#endif
#if EXPORTS(5)
#define V5 ncclTunerPlugin_v5
#endif
#if EXPORTS(6)
#define V6 ncclTunerPlugin_v6
#endif
#if EXPORTS(7)
#define V7 ncclTunerPlugin_v7
#endif
const tuttiTunerV1 V1 = {"scripted", init_v1, ask_v1, end_v1};
const tuttiTunerV2 V2 = {"scripted", init_v2, ask_v2, end};
const tuttiTunerV3 V3 = {"scripted", init_v3, ask_v3, end};
const tuttiTunerV4 V4 = {"scripted", init_v4, ask_v4, end};
const tuttiTunerV5 V5 = {"scripted", init_v5, ask_v4, end};
const tuttiTunerV6 V6 = {"scripted", init_v5, ask_v4, end, ask_chunk};
const tuttiTunerV7 V7 = {"scripted", init_v7, ask_v4, end, ask_chunk};
