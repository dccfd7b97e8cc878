#include "tune/choice.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "sched/call_fields.h"

enum report {
  REPORT_ERROR = COLLECTIVES,
  REPORT_UNAVAILABLE,
  REPORT_NO_CELL,
  REPORT_NAN,
  REPORT_CHANNELS,
  REPORT_CHUNK
};

static bool is_first_report(struct chooser *chooser, unsigned report) {
  bool is_first = chooser->speaks && !(chooser->reported >> report & 1);
  chooser->reported |= 1U << report;
  return is_first;
}

int cheapest_cell(const float *costs, int cells) {
  int best = NO_CELL;
  for (int cell = 0; cell < cells; cell++) {
    if (costs[cell] >= 0 && (best == NO_CELL || costs[cell] < costs[best])) best = cell;
  }
  return best;
}

static bool is_offered(const struct chooser *chooser, enum collective collective, enum schedule schedule) {
  if (chooser->tuning_config.is_deterministic && collective_traits[collective].reduces)
    return schedule_reduces_in_rank_order(schedule);
  return schedule != SCHEDULE_CHAIN;
}

// Returns the cells that can run. Work that involves no choice of algorithm takes the first row.
static cell_set fill_table(const struct chooser *chooser, const struct tuner_query *query, struct options *out) {
  cell_set available = 0;
  for (int cell = 0; cell < CELLS; cell++) out->costs[cell] = -1;
  for (enum schedule schedule = 0; schedule < SCHEDULES; schedule++) {
    if (!is_offered(chooser, query->collective, schedule)) continue;
    int row = schedule_algorithm(schedule) < TABLE_ROWS ? (int)schedule_algorithm(schedule) : 0;
    for (int protocol = 0; protocol < PROTOCOLS; protocol++) {
      int cell = row * PROTOCOLS + protocol;
      float cost =
          cost_model_estimate(&chooser->cost_model, query->collective, schedule, (enum protocol)protocol, query->bytes);
      if (cost < 0 || (out->costs[cell] >= 0 && out->costs[cell] <= cost)) continue;
      out->costs[cell] = cost;
      out->schedules[cell] = (uint8_t)schedule;
      available |= 1U << cell;
    }
  }
  return available;
}

static int most_channels(const struct chooser *chooser, const struct tuner_query *query) {
  if (collective_is_p2p(query->collective) || chooser->cost_model.topology.shape.ranks == 1) return 1;
  int requested = query->call_config.most_channels;
  return min_int(chooser->tuning_config.most_channels, requested > 0 ? requested : MAX_CHANNELS);
}

static struct choice choice_in(const struct chooser *chooser, const struct tuner_query *query,
                               const struct options *options, int cell) {
  struct choice choice = {options->schedules[cell], (enum protocol)(cell % PROTOCOLS), .cost = options->costs[cell]};
  int fewest = max_int(chooser->tuning_config.fewest_channels, query->call_config.fewest_channels);
  int wanted = cost_model_channels(&chooser->cost_model, query->collective, choice.schedule, query->bytes);
  choice.channels = min_int(max_int(wanted, fewest), most_channels(chooser, query));
  choice.chunk_bytes =
      cost_model_chunk_bytes(&chooser->cost_model, query->collective, choice.schedule, choice.protocol, query->bytes);
  return choice;
}

enum status chooser_list_options(struct chooser *chooser, const struct tuner_query *query, struct options *out) {
  const struct tuning_config *tuning_config = &chooser->tuning_config;
  const char *name = collective_traits[query->collective].name;
  int index = min_int((int)query->collective, TUNED_COLLECTIVES);
  bool is_alone = chooser->cost_model.topology.shape.ranks == 1, has_rows = index < TUNED_COLLECTIVES && !is_alone;
  cell_set available = fill_table(chooser, query, out);
  if (available == 0)
    return FAIL(STATUS_USAGE, "no algorithm can run %s on %d ranks", name, chooser->cost_model.topology.shape.ranks);

  cell_set by_protocol = available & (is_alone ? ALL_CELLS : tuning_config->protocols.allowed[index]);
  cell_set cells = by_protocol & (has_rows ? tuning_config->algorithms.allowed[index] : ALL_CELLS);
  cell_set requested = is_alone ? 0 : query->call_config.cells;
  bool falls_back = cells == 0;
  if (has_rows && (requested & available) != 0) {
    cells = (requested & cells) != 0 ? requested & cells : requested & available;
    falls_back = false;
  } else if (requested != 0 && query->call_config.is_binding) {
    return FAIL(
        STATUS_ARGUMENT,
        "config->algSelection names nothing that can run %s here; with forceAlgSelection = 0 the default would run",
        name);
  } else if (falls_back) {
    cells = by_protocol != 0 ? by_protocol : available;
    if (is_first_report(chooser, query->collective)) {
      WARN("NCCL_ALGO and NCCL_PROTO leave nothing that can run %s here%s; the default runs", name,
           tuning_config->is_deterministic ? " under TUTTI_DETERMINISTIC" : "");
    }
  }
  for (int cell = 0; cell < CELLS; cell++) {
    if (!(cells >> cell & 1)) out->costs[cell] = -1;
  }
  out->best = choice_in(chooser, query, out, cheapest_cell(out->costs, CELLS));
  bool has_limits = tuning_config->fewest_channels > 1 || query->call_config.fewest_channels > 1 ||
                    query->call_config.most_channels > 0;
  out->best.chooser = falls_back ? "fallback" : cells != available || has_limits ? "setting" : "model";
  return STATUS_OK;
}

// Sets this thread's message to the cause.
#define REFUSE(report, ...) (status_describe(HERE, 0, __VA_ARGS__), *refusal = (report), NO_CELL)

// The cell that the plugin's answer selects.
static int read_answer(const struct tuner_call *call, const struct options *options, enum report *refusal) {
  const char *name = collective_traits[call->collective].name;
  if (call->channels < 0) return REFUSE(REPORT_CHANNELS, "asked for %d channels", call->channels);
  for (int cell = 0; cell < CELLS; cell++) {
    if (call->costs[cell] != call->costs[cell]) return REFUSE(REPORT_NAN, "wrote NaN into the cost table");
  }
  int cell = cheapest_cell(call->costs, CELLS);
  if (call->algorithm != NO_ANSWER || call->protocol != NO_ANSWER) {
    if (call->algorithm < 0 || call->algorithm >= TABLE_ROWS || call->protocol < 0 || call->protocol >= PROTOCOLS) {
      return REFUSE(REPORT_UNAVAILABLE, "answered algorithm %d and protocol %d, which is no valid pair",
                    call->algorithm, call->protocol);
    }
    cell = call->algorithm * PROTOCOLS + call->protocol;
  }
  if (cell == NO_CELL) return REFUSE(REPORT_NO_CELL, "disabled every cell of the cost table");
  if (options->costs[cell] < 0) {
    return REFUSE(REPORT_UNAVAILABLE, "asked for %s/%s, which is not available for %s here",
                  row_names[cell / PROTOCOLS], protocol_names[cell % PROTOCOLS], name);
  }
  return cell;
}

static struct choice fall_back(struct chooser *chooser, const struct options *options, enum report refusal) {
  if (is_first_report(chooser, refusal))
    NOTICE("the tuner plugin %s %s; the default runs instead", chooser->tuner.name, status_message());
  struct choice choice = options->best;
  choice.chooser = "fallback";
  return choice;
}

struct choice chooser_ask_plugin(struct chooser *chooser, const struct tuner_query *query,
                                 const struct options *options, int grouped, bool is_registered) {
  float costs[CELLS];
  memcpy(costs, options->costs, sizeof costs);
  size_t parts = collective_has_parts(query->collective) ? (size_t)chooser->cost_model.topology.shape.ranks : 1;
  struct tuner_call call = {query->collective, query->bytes * parts, grouped, is_registered, costs, .rows = TABLE_ROWS};
  enum report cause = REPORT_ERROR, *refusal = &cause;
  int result = tuner_ask(&chooser->tuner, &call);
  int cell = result != 0 ? REFUSE(REPORT_ERROR, "returned error %d from getCollInfo", result)
                         : read_answer(&call, options, refusal);
  if (cell == NO_CELL) return fall_back(chooser, options, cause);

  struct choice choice = choice_in(chooser, query, options, cell);
  bool has_spoken = call.channels > 0 || call.algorithm != NO_ANSWER;
  for (int i = 0; i < CELLS; i++) has_spoken |= costs[i] != options->costs[i];
  choice.cost = call.algorithm != NO_ANSWER ? 0 : costs[cell];
  if (call.channels > 0) choice.channels = min_int(call.channels, most_channels(chooser, query));
  call.algorithm = cell / PROTOCOLS;
  call.protocol = cell % PROTOCOLS;
  call.channels = choice.channels;
  size_t chunk = choice.chunk_bytes;
  result = tuner_ask_chunk(&chooser->tuner, &call, &chunk);
  if (result != 0) {
    status_describe(HERE, 0, "returned error %d from getChunkSize", result);
    return fall_back(chooser, options, REPORT_CHUNK);
  }
  has_spoken |= chunk != choice.chunk_bytes;
  if (chunk > 0 && chunk < choice.chunk_bytes)
    choice.chunk_bytes = max_size(chunk - chunk % CHUNK_UNIT_BYTES, CHUNK_UNIT_BYTES);
  choice.chooser = has_spoken ? chooser->tuner.name : options->best.chooser;
  return choice;
}
