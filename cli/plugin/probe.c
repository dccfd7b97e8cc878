#include "cli/plugin/probe.h"

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "tutti/plugin.h"

const char *const finding_texts[FINDINGS] = {
    [FAULT_ENDS] = "does not return",
    [FAULT_POINTERS] = "indexes the cost table as pointers, and crashes; use ((float *)table)[algo * numProto + proto]",
    [FAULT_INIT_ERROR] = "returns an error from init, which in NCCL fails the communicator",
    [FAULT_ERROR] = "returns an error from getCollInfo, which in NCCL fails the collective",
    [FAULT_CHUNK_ERROR] = "returns an error from getChunkSize",
    [FAULT_END_ERROR] = "returns an error from destroy or finalize",
    [FAULT_BEYOND_TABLE] = "writes outside the cost table; stay below numAlgo and numProto",
    [FAULT_REVIVED] = "revives a cell that arrived as -1, which NCCL up to 2.30 then runs unchecked",
    [FAULT_NEGATIVE] = "writes -1 or another negative cost, which makes NCCL 2.32 choose that cell; write a large cost",
    [FAULT_NAN] = "writes NaN into the cost table",
    [FAULT_CEILING] = "leaves no cost that this release would take (up to NCCL 2.28, below 3.6e9), so the call fails",
    [FAULT_NO_PAIR] = "answers with no valid pair of algorithm and protocol; set both or neither",
    [FAULT_UNAVAILABLE] = "answers with an algorithm that is not available, which this release runs unchecked",
    [FAULT_CHANNELS] = "asks for a channel count below 0 or above 127, which NCCL does not validate",
    [FAULT_UNCHECKED_CHANNELS] = "asks for more channels than there can be, which crashes NCCL 2.19 and any COLLNET",
    [FAULT_CHUNK] = "sets a chunk size of 0",
    [FAULT_RANKS_DIFFER] = "gives answers that differ between ranks, which hangs a job or corrupts its data",
    [FAULT_HOSTS_DIFFER] = "gives answers that depend on the host's name, so ranks differ and the job hangs",
    [FAULT_TIMES_DIFFER] = "gives answers that depend on the time, so ranks differ and the job hangs",
    [WARNING_IGNORED] = "answers with an algorithm that is not available, so the default runs",
    [WARNING_LL128] = "answers LL128, which this release runs even on hardware where it corrupts data",
    [WARNING_MANY_CHANNELS] = "asks for more than 64 channels, which only RCCL has",
    [WARNING_UNCHECKED_CHANNELS] =
        "sets a channel count that crashes NCCL 2.19, or COLLNET, if the communicator has fewer",
    [WARNING_NOT_ZERO] = "chooses with a cost above 0, after which RCCL may change the protocol",
    [WARNING_FORCED_CHANNELS] = "forces the channel count on every call, which can leave most of the bandwidth unused",
    [WARNING_SHARED_STATE] = "changes its answers when the process has another communicator; keep state in the context",
};

// The margins look like cells that are available, to tempt a plugin that trusts its own idea of the table's size.
enum { MARGIN = 64 };
struct table {
  float cells[MARGIN + CELLS + MARGIN];
};

static struct tuner_call prepare(const struct cluster *cluster, const struct probe *probe, struct table *table) {
  int rows = cluster->release->rows;
  static struct table margins;
  for (size_t i = 0; margins.cells[COUNT_OF(margins.cells) - 1] == 0; i++) margins.cells[i] = 12345;
  *table = margins;
  cluster_fill_table(cluster, probe->features, probe->collective, probe->bytes, table->cells + MARGIN);
  for (int cell = rows * PROTOCOLS; cell < CELLS; cell++) table->cells[MARGIN + cell] = margins.cells[0];
  return (struct tuner_call){probe->collective,    probe->bytes,          probe->pipe_ops,
                             probe->is_registered, table->cells + MARGIN, .rows = rows};
}

static void find(struct answer *answer, enum finding finding, int cell) {
  answer->findings |= 1U << finding;
  if (answer->flawed_cell == NO_CELL) answer->flawed_cell = cell;
}

static void judge_table(const struct release *release, const struct table *before, const struct table *after,
                        struct answer *answer) {
  // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-exp42-c,cert-flp37-c): the same bits mean no write
  if (memcmp(before, after, sizeof *before) == 0) return;
  int cells = release->rows * PROTOCOLS;
  for (int cell = -MARGIN; cell < CELLS + MARGIN; cell++) {
    float was = before->cells[MARGIN + cell], is = after->cells[MARGIN + cell];
    if (is == was) continue;
    if (cell < 0 || cell >= cells) {
      find(answer, FAULT_BEYOND_TABLE, NO_CELL);
    } else if (isnan(is)) {
      find(answer, FAULT_NAN, cell);
    } else if ((was < 0) != (is < 0)) {
      find(answer, was < 0 ? FAULT_REVIVED : FAULT_NEGATIVE, cell);
    }
  }
  int cell = cheapest_cell(after->cells + MARGIN, cells);
  float cost = cell != NO_CELL ? after->cells[MARGIN + cell] : INFINITY;
  // Where nothing is left, Tutti runs its default and RCCL runs Ring.
  if (answer->findings == 0 && cost >= release_cost_ceiling(release) && release_is(release, "nccl", 0, INT_MAX))
    find(answer, FAULT_CEILING, NO_CELL);
  if (cost >= release_cost_ceiling(release) || before->cells[MARGIN + cell] < 0) return;
  if (cell != answer->cell && cost > 0 && release_is_rccl(release)) find(answer, WARNING_NOT_ZERO, cell);
  answer->has_chosen = cell != answer->cell || cost == 0;
  answer->cell = cell;
}

static void judge_pair(const struct release *release, const struct tuner_call *call, struct answer *answer) {
  if (call->algorithm == NO_ANSWER && call->protocol == NO_ANSWER) return;
  if (call->algorithm < 0 || call->algorithm >= TABLE_ROWS || call->protocol < 0 || call->protocol >= PROTOCOLS) {
    find(answer, FAULT_NO_PAIR, NO_CELL);
    return;
  }
  int cell = call->algorithm * PROTOCOLS + call->protocol;
  bool is_checked = release_checks_answers(release);
  if (call->algorithm >= call->rows || call->costs[cell] < 0) {
    find(answer, is_checked ? WARNING_IGNORED : FAULT_UNAVAILABLE, cell);
    if (is_checked) return;
  }
  if (!is_checked && call->protocol == PROTOCOL_LL128) find(answer, WARNING_LL128, cell);
  answer->cell = cell;
  answer->has_chosen = true;
}

// A communicator has at least this many.
static long sure_channels(void) {
  const char *fewest = getenv("NCCL_MIN_NCHANNELS");
  return fewest != NULL ? strtol(fewest, NULL, 0) : 1;
}

static void judge_channels(const struct release *release, int channels, struct answer *answer) {
  int row = answer->cell / PROTOCOLS;
  bool is_unchecked =
      release_is(release, "nccl", 0, 22000) || row == TUTTI_ALGO_COLLNET_DIRECT || row == TUTTI_ALGO_COLLNET_CHAIN;
  answer->channels = channels;
  if (channels < 0 || channels > TUTTI_TUNER_MAX_CHANNELS) {
    find(answer, FAULT_CHANNELS, NO_CELL);
  } else if (is_unchecked && channels > 1 && channels > sure_channels()) {
    find(answer, channels > release_most_channels(release) ? FAULT_UNCHECKED_CHANNELS : WARNING_UNCHECKED_CHANNELS,
         NO_CELL);
  } else if (channels > 64 && !release_is_rccl(release)) {
    find(answer, WARNING_MANY_CHANNELS, NO_CELL);
  }
}

struct answer probe_ask(const struct tuner *tuner, const struct cluster *cluster, const struct probe *probe) {
  struct table table;
  struct tuner_call call = prepare(cluster, probe, &table);
  const struct table before = table;
  struct answer answer = {.cell = cheapest_cell(call.costs, call.rows * PROTOCOLS), .flawed_cell = NO_CELL};
  if (tuner_ask(tuner, &call) != 0) {
    find(&answer, FAULT_ERROR, NO_CELL);
    return answer;
  }
  judge_table(cluster->release, &before, &table, &answer);
  judge_pair(cluster->release, &call, &answer);
  judge_channels(cluster->release, call.channels, &answer);

  size_t chunk = NOMINAL_CHUNK_BYTES;
  call.algorithm = answer.cell / PROTOCOLS;
  call.protocol = answer.cell % PROTOCOLS;
  call.channels = cluster->release == tutti_release ? min_int(max_int(call.channels, 1), MAX_CHANNELS) : 1;
  if (tuner_ask_chunk(tuner, &call, &chunk) != 0) find(&answer, FAULT_CHUNK_ERROR, NO_CELL);
  if (chunk == 0) find(&answer, FAULT_CHUNK, NO_CELL);
  answer.chunk_bytes = chunk != NOMINAL_CHUNK_BYTES ? chunk : 0;
  return answer;
}

static size_t next_multiple(size_t bytes, size_t step) { return (bytes / step + 1) * step; }

// The step between sizes near `bytes` that have this many significant bits.
static size_t binary_step(size_t bytes, int bits) {
  return (size_t)1 << max_int(64 - __builtin_clzll(bytes) - bits, 0);
}

static size_t next_size(size_t bytes) {
  size_t decimal_step = 1, roundest_step = binary_step(bytes, 5);
  while (bytes / decimal_step >= 1000) decimal_step *= 10;
  size_t next = min_size(next_multiple(bytes, binary_step(bytes, 11)), next_multiple(bytes, decimal_step));
  return bytes % roundest_step == 0 ? bytes + 1 : min_size(next, next_multiple(bytes + 1, roundest_step) - 1);
}

static struct answer ask_about(const struct tuner *tuner, const struct cluster *cluster, struct probe *probe,
                               size_t bytes) {
  probe->bytes = bytes;
  struct answer answer = probe_ask(tuner, cluster, probe);
  // Where the host's own choice changes is none of the plugin's doing.
  if (!answer.has_chosen) answer.cell = NO_CELL;
  return answer;
}

static bool is_same(const struct answer *a, const struct answer *b) {
  return answers_agree(a, b) && a->findings == b->findings;
}

void probe_scan(const struct tuner *tuner, const struct cluster *cluster, struct probe *probe,
                bool (*visit)(size_t first_bytes, const struct answer *answer, void *context), void *context) {
  size_t low = 1;
  for (struct answer current = ask_about(tuner, cluster, probe, low), next; visit(low, &current, context);
       current = next) {
    size_t high = low;
    do {
      if ((low = high) >= (size_t)1 << 40) return;
      next = ask_about(tuner, cluster, probe, high = next_size(low));
    } while (is_same(&next, &current));
    while (high - low > 1) {
      size_t middle = low + (high - low) / 2;
      struct answer there = ask_about(tuner, cluster, probe, middle);
      if (is_same(&there, &current)) {
        low = middle;
      } else {
        high = middle;
        next = there;
      }
    }
    low = high;
  }
}

void probe_ask_with_pointers(const struct tuner *tuner, const struct cluster *cluster, const struct probe *probe) {
  struct table table;
  struct tuner_call call = prepare(cluster, probe, &table);
  float *rows[CELLS];
  for (int row = 0; row < CELLS; row++) rows[row] = call.costs + row * PROTOCOLS;
  call.costs = (float *)(void *)rows;
  tuner_ask(tuner, &call);
}

void probe_describe(const struct probe *probe, int ranks, int nodes, char *text, size_t text_bytes) {
  char pipe_ops[32] = "";
  if (probe->pipe_ops != 1) snprintf(pipe_ops, sizeof pipe_ops, ", numPipeOps %d", probe->pipe_ops);
  snprintf(text, text_bytes, "%s of %zu bytes, %d ranks on %d nodes%s%s%s%s", collective_traits[probe->collective].name,
           probe->bytes, ranks, nodes, pipe_ops, probe->is_registered ? ", registered" : "",
           probe->features & FEATURE_NVLS ? ", with NVLS and CollNet" : "",
           probe->features & FEATURE_RING_ONLY ? ", under NCCL_ALGO=Ring" : "");
}
