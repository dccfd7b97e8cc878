/* A kit for tuner plugins that load in every release of NCCL, RCCL and Tutti. It needs only libc, in C or C++.
 *
 *   static void decide(tuttiTunerCall *call) {
 *     if (call->bytes <= 4096) tuttiTunerPrefer(call, TUTTI_ALGO_TREE, TUTTI_PROTO_LL);
 *   }
 *   TUTTI_TUNER_PLUGIN("mine", decide)
 *
 * The kit exports all seven versions of the interface, and drops whatever a host could not run. One rule is left to
 * you: every rank must reach the same answer, so use no clock, random number or rank. */
#ifndef TUTTI_PLUGIN_H_
#define TUTTI_PLUGIN_H_
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "tuner_abi.h"

/* The numbers are NCCL's. */
enum { TUTTI_BROADCAST, TUTTI_REDUCE, TUTTI_ALL_GATHER, TUTTI_REDUCE_SCATTER, TUTTI_ALL_REDUCE, TUTTI_COLLECTIVES };
enum {
  TUTTI_ALGO_TREE,
  TUTTI_ALGO_RING,
  TUTTI_ALGO_COLLNET_DIRECT,
  TUTTI_ALGO_COLLNET_CHAIN,
  TUTTI_ALGO_NVLS,      /* DIRECT in Tutti */
  TUTTI_ALGO_NVLS_TREE, /* HIER in Tutti */
  TUTTI_ALGO_PAT,       /* HALVING in Tutti */
  TUTTI_ALGOS
};
enum { TUTTI_PROTO_LL, TUTTI_PROTO_LL128, TUTTI_PROTO_SIMPLE, TUTTI_PROTOS };
enum { TUTTI_ANY = -1, TUTTI_TUNER_MAX_CHANNELS = 127 /* hosts keep the count in a signed byte */ };

/* One communicator. */
typedef struct {
  size_t ranks, nodes;
  void *state; /* the plugin's own, from its start function */
  tuttiTunerLogger logger;
  bool allowsLL128_;
  int sureChannels_; /* that every communicator has */
  bool hasWarnedOfChannels_;
} tuttiTuner;

/* One question. Fields and functions that end in an underscore belong to the kit. */
typedef struct {
  const tuttiTuner *tuner;
  int collective;
  size_t bytes; /* for AllGather and ReduceScatter, of all ranks together */
  int numPipeOps;
  int regBuff;   /* 1 or 0, and 0 before version 4; it may differ between ranks */
  bool hasCosts; /* false in versions 1 and 2, whose hosts keep their estimates to themselves */
  float *costs_, *preferred_, formerCost_;
  int algorithms_, protocols_, channels_;
  bool isEdited_;
  const float *hostsChoice_; /* the cheapest cell before a cost was set, or NULL */
  bool hasAvoided_;
} tuttiTunerCall;

/* The host's estimate in microseconds, or -1 if it cannot run this pair. Without hasCosts the figures are nominal. */
static inline float tuttiTunerCost(const tuttiTunerCall *call, int algorithm, int protocol) {
  if (algorithm < 0 || algorithm >= call->algorithms_ || protocol < 0 || protocol >= call->protocols_) return -1;
  float cost = call->costs_[algorithm * call->protocols_ + protocol];
  return cost >= 0 ? cost : -1;
}

/* The cheapest cell that can run. Either argument may be TUTTI_ANY. */
static inline float *tuttiTunerCheapest_(const tuttiTunerCall *call, int algorithm, int protocol) {
  if (algorithm < TUTTI_ANY || algorithm >= call->algorithms_ || protocol < TUTTI_ANY || protocol >= call->protocols_)
    return NULL;
  int lastRow = algorithm < 0 ? call->algorithms_ - 1 : algorithm;
  int lastColumn = protocol < 0 ? call->protocols_ - 1 : protocol;
  float *best = NULL;
  for (int row = algorithm < 0 ? 0 : algorithm; row <= lastRow; row++) {
    for (int column = protocol < 0 ? 0 : protocol; column <= lastColumn; column++) {
      float *cell = &call->costs_[row * call->protocols_ + column];
      if (*cell >= 0 && (best == NULL || *cell < *best)) best = cell;
    }
  }
  return best;
}

/* Replaces an estimate; the lowest wins. False, with nothing changed, if the pair cannot run or the cost is negative or
 * NaN. Scale what tuttiTunerCost gives to set a relative cost. */
static inline bool tuttiTunerSetCost(tuttiTunerCall *call, int algorithm, int protocol, float cost) {
  const float most = 1e30F;
  if (tuttiTunerCost(call, algorithm, protocol) < 0 || !(cost >= 0)) return false;
  float *cell = &call->costs_[algorithm * call->protocols_ + protocol];
  if (!call->isEdited_) call->hostsChoice_ = tuttiTunerCheapest_(call, TUTTI_ANY, TUTTI_ANY);
  if (cell == call->preferred_) call->preferred_ = NULL;
  *cell = cost < most ? cost : most;
  call->isEdited_ = true;
  return true;
}

/* Chooses a pair, in place of any chosen before. With TUTTI_ANY for one half, the cheapest that fits is taken.
 * False, with nothing changed, if none can run. */
static inline bool tuttiTunerPrefer(tuttiTunerCall *call, int algorithm, int protocol) {
  if (algorithm == TUTTI_ANY && protocol == TUTTI_ANY) return true;
  float *cell = NULL;
  if (algorithm == TUTTI_ANY || protocol == TUTTI_ANY) {
    cell = tuttiTunerCheapest_(call, algorithm, protocol);
  } else if (tuttiTunerCost(call, algorithm, protocol) >= 0) {
    cell = &call->costs_[algorithm * call->protocols_ + protocol];
  }
  if (cell == NULL) return false;
  /* Releases break ties differently, so only one cell is ever zeroed. */
  if (call->preferred_ != NULL) *call->preferred_ = call->formerCost_;
  call->preferred_ = cell;
  call->formerCost_ = *cell;
  *cell = 0;
  call->isEdited_ = true;
  return true;
}

/* Makes pairs the last resort, keeping their order. Either argument may be TUTTI_ANY. */
static inline void tuttiTunerAvoid(tuttiTunerCall *call, int algorithm, int protocol) {
  for (int row = 0; row < call->algorithms_; row++) {
    for (int column = 0; column < call->protocols_; column++) {
      if ((algorithm == TUTTI_ANY || algorithm == row) && (protocol == TUTTI_ANY || protocol == column))
        call->hasAvoided_ |= tuttiTunerSetCost(call, row, column, (tuttiTunerCost(call, row, column) + 1) * 1e12F);
    }
  }
}

/* An upper bound, cut to TUTTI_TUNER_MAX_CHANNELS. Less than 1 leaves the count to the host. So does a count that the
 * host would use without checking that it has so many: under version 1 and with COLLNET, one above NCCL_MIN_NCHANNELS.
 */
static inline void tuttiTunerSetChannels(tuttiTunerCall *call, int channels) {
  call->channels_ = channels < 1 ? 0 : channels < TUTTI_TUNER_MAX_CHANNELS ? channels : TUTTI_TUNER_MAX_CHANNELS;
}

/* These take printf's arguments and write to the host's TUNING log. Recent RCCL shows INFO as a warning, so do not log
 * on every call. */
#define TUTTI_TUNER_WARN(tuner, ...) TUTTI_TUNER_LOG_(tuner, 2, __VA_ARGS__)
#define TUTTI_TUNER_INFO(tuner, ...) TUTTI_TUNER_LOG_(tuner, 3, __VA_ARGS__)
#define TUTTI_TUNER_LOG_(tuner, level, ...) \
  ((tuner)->logger != NULL ? (tuner)->logger(level, 0x40, __FILE__, __LINE__, __VA_ARGS__) : (void)0)

/* Exports the plugin; use one of these once, outside any function.
 *   void decide(tuttiTunerCall *call)  answers one call.
 *   bool start(tuttiTuner *tuner)      may set tuner->state. After false, the communicator keeps its defaults.
 *   void stop(tuttiTuner *tuner)       follows a start that returned true.
 * Communicators may run in parallel. Under version 1 they all share the first one's tuttiTuner. */
#define TUTTI_TUNER_PLUGIN(name, decide) TUTTI_TUNER_PLUGIN_WITH_STATE(name, decide, NULL, NULL)
#define TUTTI_TUNER_PLUGIN_WITH_STATE(name, decide, start, stop)                                                       \
  static const tuttiTunerHooks_ tuttiHooks_ = {decide, start, stop};                                                   \
  static tuttiTunerShared_ tuttiShared_ = {PTHREAD_MUTEX_INITIALIZER, NULL, 0, false};                                 \
  static int tuttiInitV1_(size_t ranks, size_t nodes, tuttiTunerLogger logger) {                                       \
    return tuttiTunerJoin_(&tuttiHooks_, &tuttiShared_, ranks, nodes, logger);                                         \
  }                                                                                                                    \
  static int tuttiInitV2_(size_t ranks, size_t nodes, tuttiTunerLogger logger, void **context) {                       \
    *context = tuttiTunerOpen_(&tuttiHooks_, ranks, nodes, logger);                                                    \
    return 0;                                                                                                          \
  }                                                                                                                    \
  static int tuttiInitV5_(void **context, uint64_t id, size_t ranks, size_t nodes, tuttiTunerLogger logger,            \
                          tuttiTunerDomains *domains, tuttiTunerConstants *constants) {                                \
    (void)id, (void)domains, (void)constants;                                                                          \
    return tuttiInitV2_(ranks, nodes, logger, context);                                                                \
  }                                                                                                                    \
  static int tuttiInitV7_(void **context, uint64_t id, size_t ranks, size_t nodes, tuttiTunerLogger logger,            \
                          tuttiTunerDomains *domains, tuttiTunerConstantsV7 *constants) {                              \
    (void)constants;                                                                                                   \
    return tuttiInitV5_(context, id, ranks, nodes, logger, domains, NULL);                                             \
  }                                                                                                                    \
  static int tuttiAskV2_(void *context, int collective, size_t bytes, int collNet, int nvls, int numPipeOps,           \
                         int *algorithm, int *protocol, int *channels) {                                               \
    return tuttiTunerAnswer_(&tuttiHooks_, context, collective, bytes, collNet, nvls, numPipeOps, algorithm, protocol, \
                             channels);                                                                                \
  }                                                                                                                    \
  static int tuttiAskV1_(int collective, size_t bytes, int collNet, int nvls, int numPipeOps, int *algorithm,          \
                         int *protocol, int *channels) {                                                               \
    /* Which of the NVLS algorithms exists depends on the node count. */                                               \
    nvls = nvls && !__atomic_load_n(&tuttiShared_.isMixed, __ATOMIC_RELAXED);                                          \
    tuttiAskV2_(tuttiShared_.tuner, collective, bytes, collNet, nvls, numPipeOps, algorithm, protocol, channels);      \
    tuttiTunerLimitChannels_(tuttiShared_.tuner, channels);                                                            \
    return 0;                                                                                                          \
  }                                                                                                                    \
  static int tuttiAskV4_(void *context, int collective, size_t bytes, int numPipeOps, float **costs, int algorithms,   \
                         int protocols, int regBuff, int *channels) {                                                  \
    tuttiTunerCall call = tuttiTunerQuestion_(context, collective, bytes, numPipeOps, costs, algorithms, protocols);   \
    call.regBuff = regBuff != 0;                                                                                       \
    tuttiTunerDecide_(&tuttiHooks_, &call, channels);                                                                  \
    return 0;                                                                                                          \
  }                                                                                                                    \
  static int tuttiAskV3_(void *context, int collective, size_t bytes, int numPipeOps, float **costs, int algorithms,   \
                         int protocols, int *channels) {                                                               \
    return tuttiAskV4_(context, collective, bytes, numPipeOps, costs, algorithms, protocols, 0, channels);             \
  }                                                                                                                    \
  static int tuttiEndV1_(void) { return tuttiTunerLeave_(&tuttiHooks_, &tuttiShared_); }                               \
  static int tuttiEndV2_(void *context) { return tuttiTunerClose_(&tuttiHooks_, (tuttiTuner *)context); }              \
  TUTTI_EXPORT_ const tuttiTunerV1 ncclTunerPlugin_v1 = {name, tuttiInitV1_, tuttiAskV1_, tuttiEndV1_};                \
  TUTTI_EXPORT_ const tuttiTunerV2 ncclTunerPlugin_v2 = {name, tuttiInitV2_, tuttiAskV2_, tuttiEndV2_};                \
  TUTTI_EXPORT_ const tuttiTunerV3 ncclTunerPlugin_v3 = {name, tuttiInitV2_, tuttiAskV3_, tuttiEndV2_};                \
  TUTTI_EXPORT_ const tuttiTunerV4 ncclTunerPlugin_v4 = {name, tuttiInitV2_, tuttiAskV4_, tuttiEndV2_};                \
  TUTTI_EXPORT_ const tuttiTunerV5 ncclTunerPlugin_v5 = {name, tuttiInitV5_, tuttiAskV4_, tuttiEndV2_};                \
  TUTTI_EXPORT_ const tuttiTunerV6 ncclTunerPlugin_v6 = {name, tuttiInitV5_, tuttiAskV4_, tuttiEndV2_, NULL};          \
  TUTTI_EXPORT_ const tuttiTunerV7 ncclTunerPlugin_v7 = {name, tuttiInitV7_, tuttiAskV4_, tuttiEndV2_, NULL};

/* The rest serves that macro. Every entry returns success, because NCCL ends the job on anything else. */
#ifdef __cplusplus
#define TUTTI_EXPORT_ extern "C" __attribute__((visibility("default")))
#else
#define TUTTI_EXPORT_ __attribute__((visibility("default")))
#endif

typedef struct {
  void (*decide)(tuttiTunerCall *call);
  bool (*start)(tuttiTuner *tuner);
  void (*stop)(tuttiTuner *tuner);
} tuttiTunerHooks_;

/* NULL stands for a tuner that changes nothing. */
static inline tuttiTuner *tuttiTunerOpen_(const tuttiTunerHooks_ *hooks, size_t ranks, size_t nodes,
                                          tuttiTunerLogger logger) {
  const char *setting = getenv("TUTTI_TUNER_ALLOW_LL128");
  tuttiTuner fresh = {ranks, nodes, NULL, logger, setting != NULL && strcmp(setting, "1") == 0, 1, false};
  const char *fewest = getenv("NCCL_MIN_NCHANNELS");
  long sure = fewest != NULL ? strtol(fewest, NULL, 0) : 1;
  if (sure > 1) fresh.sureChannels_ = sure < 32 ? (int)sure : 32; /* the most that old releases have */
  if (setting != NULL && *setting != '\0' && !fresh.allowsLL128_ && strcmp(setting, "0") != 0)
    TUTTI_TUNER_WARN(&fresh, "TUTTI_TUNER_ALLOW_LL128 is '%s', not 0 or 1, and counts as 0", setting);
  tuttiTuner *tuner = (tuttiTuner *)malloc(sizeof *tuner);
  if (tuner == NULL) {
    TUTTI_TUNER_WARN(&fresh, "the tuner is out of memory, and changes nothing");
    return NULL;
  }
  *tuner = fresh;
  if (hooks->start == NULL || hooks->start(tuner)) return tuner;
  free(tuner);
  return NULL;
}

static inline int tuttiTunerClose_(const tuttiTunerHooks_ *hooks, tuttiTuner *tuner) {
  if (tuner != NULL && hooks->stop != NULL) hooks->stop(tuner);
  free(tuner);
  return 0;
}

/* Version 1 never says which communicator asks. Following the latest would change the answers of a running one on some
 * of its ranks only, so the first stays in force until the last has gone. */
typedef struct {
  pthread_mutex_t lock;
  tuttiTuner *tuner;
  int users;
  bool isMixed;
} tuttiTunerShared_;

static inline int tuttiTunerJoin_(const tuttiTunerHooks_ *hooks, tuttiTunerShared_ *shared, size_t ranks, size_t nodes,
                                  tuttiTunerLogger logger) {
  pthread_mutex_lock(&shared->lock);
  if (shared->users++ == 0) {
    shared->tuner = tuttiTunerOpen_(hooks, ranks, nodes, logger);
    __atomic_store_n(&shared->isMixed, false, __ATOMIC_RELAXED);
  }
  const tuttiTuner *first = shared->tuner;
  if (first != NULL && (first->ranks != ranks || first->nodes != nodes) &&
      !__atomic_exchange_n(&shared->isMixed, true, __ATOMIC_RELAXED)) {
    TUTTI_TUNER_WARN(first, "this release cannot tell communicators apart, so all are tuned as %zu ranks on %zu nodes",
                     first->ranks, first->nodes);
  }
  pthread_mutex_unlock(&shared->lock);
  return 0;
}

static inline int tuttiTunerLeave_(const tuttiTunerHooks_ *hooks, tuttiTunerShared_ *shared) {
  pthread_mutex_lock(&shared->lock);
  if (shared->users > 0 && --shared->users == 0) {
    tuttiTunerClose_(hooks, shared->tuner);
    shared->tuner = NULL;
  }
  pthread_mutex_unlock(&shared->lock);
  return 0;
}

static inline tuttiTunerCall tuttiTunerQuestion_(const void *tuner, int collective, size_t bytes, int numPipeOps,
                                                 void *costs, int algorithms, int protocols) {
  tuttiTunerCall call = {(const tuttiTuner *)tuner,
                         collective,
                         bytes,
                         numPipeOps,
                         0,
                         true,
                         (float *)costs,
                         NULL,
                         0,
                         algorithms,
                         protocols,
                         0,
                         false,
                         NULL,
                         false};
  return call;
}

/* For where the host would use more channels than the communicator has, and crash. */
static inline void tuttiTunerLimitChannels_(const tuttiTuner *tuner, int *channels) {
  if (tuner == NULL || *channels <= tuner->sureChannels_) return;
  if (!__atomic_exchange_n(&((tuttiTuner *)tuner)->hasWarnedOfChannels_, true, __ATOMIC_RELAXED)) {
    TUTTI_TUNER_WARN(tuner,
                     "channel counts above %d are ignored where the library would not check them: in NCCL 2.19 and "
                     "2.20, and with COLLNET; NCCL_MIN_NCHANNELS raises that limit",
                     tuner->sureChannels_);
  }
  *channels = 0;
}

/* Returns the cell that the edits have chosen. It gets a cost of 0 unless the host would have run it anyway, because
 * RCCL may change the protocol of any other winner, and NCCL up to 2.28 overlooks costs from 3.6e9. */
static inline const float *tuttiTunerSettle_(tuttiTunerCall *call) {
  if (call->preferred_ != NULL) return call->preferred_;
  float *best = tuttiTunerCheapest_(call, TUTTI_ANY, TUTTI_ANY);
  if (best != NULL && (best != call->hostsChoice_ || call->hasAvoided_ || *best >= 1e9F)) *best = 0;
  return best;
}

/* Returns the chosen cell, or NULL if the choice is the host's. */
static inline const float *tuttiTunerDecide_(const tuttiTunerHooks_ *hooks, tuttiTunerCall *call, int *channels) {
  /* Higher numbers mean different things in NCCL and RCCL. */
  if (call->tuner == NULL || call->collective < 0 || call->collective >= TUTTI_COLLECTIVES) return NULL;
  hooks->decide(call);
  const float *chosen = call->isEdited_ ? tuttiTunerSettle_(call) : NULL;
  if (call->channels_ > 0) *channels = call->channels_;
  if (call->channels_ <= 1) return chosen;
  if (tuttiTunerCost(call, TUTTI_ALGO_COLLNET_DIRECT, TUTTI_PROTO_SIMPLE) < 0 &&
      tuttiTunerCost(call, TUTTI_ALGO_COLLNET_CHAIN, TUTTI_PROTO_SIMPLE) < 0)
    return chosen;
  /* Without costs, the host's own choice is not known. */
  const float *winner = chosen == NULL && call->hasCosts ? tuttiTunerCheapest_(call, TUTTI_ANY, TUTTI_ANY) : chosen;
  long row = winner != NULL ? (winner - call->costs_) / call->protocols_ : (long)TUTTI_ALGO_COLLNET_CHAIN;
  if (row == TUTTI_ALGO_COLLNET_DIRECT || row == TUTTI_ALGO_COLLNET_CHAIN)
    tuttiTunerLimitChannels_(call->tuner, channels);
  return chosen;
}

/* Hosts of versions 1 and 2 run the answer unchecked, so the decision sees a table of only what is sure to exist. Its
 * nominal costs put Ring before the other algorithms, and Simple before the other protocols. */
static inline int tuttiTunerAnswer_(const tuttiTunerHooks_ *hooks, const void *context, int collective, size_t bytes,
                                    int collNet, int nvls, int numPipeOps, int *algorithm, int *protocol,
                                    int *channels) {
  const tuttiTuner *tuner = (const tuttiTuner *)context;
  if (tuner == NULL) return 0;
  const float no = -1, other = 1.01F, ll = 1.02F, ll128 = tuner->allowsLL128_ ? 1.04F : no;
  bool isAllReduce = collective == TUTTI_ALL_REDUCE, isRooted = collective <= TUTTI_REDUCE;
  bool hasNvls = nvls && !isRooted && (tuner->nodes == 1 || (collNet && isAllReduce));
  float tree = isAllReduce ? other : no, inNetwork = collNet && isAllReduce ? other : no;
  float costs[TUTTI_ALGO_PAT][TUTTI_PROTOS] = {{tree * ll, isAllReduce ? other * ll128 : no, tree},
                                               {ll, ll128, 1},
                                               {no, no, inNetwork},
                                               {no, no, inNetwork},
                                               {no, no, hasNvls ? other : no},
                                               {no, no, nvls && isAllReduce && tuner->nodes > 1 ? other : no}};
  tuttiTunerCall call = tuttiTunerQuestion_(tuner, collective, bytes, numPipeOps, costs, TUTTI_ALGO_PAT, TUTTI_PROTOS);
  call.hasCosts = false;
  const float *best = tuttiTunerDecide_(hooks, &call, channels);
  if (best == NULL) return 0;
  *algorithm = (int)(best - call.costs_) / TUTTI_PROTOS;
  *protocol = (int)(best - call.costs_) % TUTTI_PROTOS;
  return 0;
}

#endif
