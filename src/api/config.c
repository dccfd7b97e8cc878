#include "api/config.h"

#include <stdio.h>

#include "api/api.h"
#include "base/settings.h"

_Static_assert(sizeof(ncclConfig_t) == 120 && sizeof(ncclCollConfig_t) == 72, "NCCL's layouts");

struct field {
  const char *name;
  size_t offset;
  unsigned since;  // before that release, the bytes were padding or absent
  int least, most;
};

#define FIELD(type, name, since, least, most) \
  { #name, offsetof(type, name), since, least, most }

static const struct field comm_fields[] = {
    FIELD(ncclConfig_t, blocking, 0, 0, 1),
    FIELD(ncclConfig_t, cgaClusterSize, 21700, 0, INT_MAX),
    FIELD(ncclConfig_t, minCTAs, 21700, 1, INT_MAX),
    FIELD(ncclConfig_t, maxCTAs, 21700, 1, INT_MAX),
    FIELD(ncclConfig_t, splitShare, 21800, 0, 1),
    FIELD(ncclConfig_t, collnetEnable, 22700, 0, 1),
    FIELD(ncclConfig_t, CTAPolicy, 22700, 0, 3),
    FIELD(ncclConfig_t, shrinkShare, 22700, 0, 1),
    FIELD(ncclConfig_t, nvlsCTAs, 22700, 1, INT_MAX),
    FIELD(ncclConfig_t, nChannelsPerNetPeer, 22800, 1, 64),
    FIELD(ncclConfig_t, nvlinkCentricSched, 22800, 0, 1),
    FIELD(ncclConfig_t, graphUsageMode, 22900, 0, 2),
    FIELD(ncclConfig_t, numRmaCtx, 22900, 0, INT_MAX),
    FIELD(ncclConfig_t, maxP2pPeers, 23003, 1, INT_MAX),
    FIELD(ncclConfig_t, graphStreamOrdering, 23007, 0, 1),
};

static const struct field call_fields[] = {
    FIELD(ncclCollConfig_t, minCTAs, 0, 1, INT_MAX),
    FIELD(ncclCollConfig_t, maxCTAs, 0, 1, INT_MAX),
    FIELD(ncclCollConfig_t, forceAlgSelection, 0, 0, 1),
};

// Also clears the fields that the caller's release did not have.
static enum status check_fields(void *config, unsigned version, const struct field *fields, size_t count) {
  for (const struct field *field = fields; field < fields + count; field++) {
    int *value = (int *)(void *)((char *)config + field->offset);
    if (version < field->since) *value = NCCL_CONFIG_UNDEF_INT;
    if (*value == NCCL_CONFIG_UNDEF_INT || (*value >= field->least && *value <= field->most)) continue;
    if (field->most == INT_MAX)
      return FAIL(STATUS_ARGUMENT, "config->%s is %d, and must be at least %d", field->name, *value, field->least);
    return FAIL(STATUS_ARGUMENT, "config->%s is %d, and must be from %d to %d", field->name, *value, field->least,
                field->most);
  }
  return STATUS_OK;
}

static enum status check_channels(int fewest, int most) {
  if (most == NCCL_CONFIG_UNDEF_INT || fewest <= most) return STATUS_OK;
  return FAIL(STATUS_ARGUMENT, "config->minCTAs is %d, which is more than config->maxCTAs, %d", fewest, most);
}

enum status config_read(const ncclConfig_t *config, struct comm_config *out) {
  if (config != NULL) {
    ncclConfig_t own = NCCL_CONFIG_INITIALIZER;
    TRY(api_read_struct("config", config, NCCL_API_MAGIC, &own, sizeof own));
    TRY(check_fields(&own, own.version, comm_fields, COUNT_OF(comm_fields)));
    TRY(check_channels(own.minCTAs, own.maxCTAs));
    *out = (struct comm_config){.is_non_blocking = own.blocking == 0,
                                .fewest_channels = max_int(own.minCTAs, 0),
                                .most_channels = max_int(own.maxCTAs, 0)};
    if (own.version >= NCCL_VERSION(2, 27, 0) && own.commName != NULL)
      snprintf(out->name, sizeof out->name, "%s", own.commName);
  }
  int blocking = setting_nccl_integer(SETTING_NCCL_COMM_BLOCKING);
  if (blocking >= 0) out->is_non_blocking = blocking == 0;
  return STATUS_OK;
}

static uint8_t channel_limit(int ctas) { return (uint8_t)min_int(max_int(ctas, 0), MAX_CHANNELS); }

enum status config_read_call(const ncclCollConfig_t *config, enum collective collective, struct call_config *out) {
  ncclCollConfig_t own = NCCL_COLLCONFIG_INITIALIZER;
  TRY(api_read_struct("config", config, NCCL_API_MAGIC, &own, sizeof own));
  TRY(check_fields(&own, own.version, call_fields, COUNT_OF(call_fields)));
  TRY(check_channels(own.minCTAs, own.maxCTAs));
  if (own.launchCompletionEvent != NULL)
    return FAIL(STATUS_USAGE, "config->launchCompletionEvent needs a GPU, and would never be recorded");
  *out = (struct call_config){.fewest_channels = channel_limit(own.minCTAs),
                              .most_channels = channel_limit(own.maxCTAs),
                              .is_binding = own.forceAlgSelection != 0};
  if (own.algSelection == NULL || own.algSelection[0] == '\0') return STATUS_OK;
  struct cell_filter filter;
  if (cell_filter_parse(own.algSelection, FILTER_EITHER, &filter) == STATUS_OK) {
    out->cells = filter.allowed[min_int((int)collective, TUNED_COLLECTIVES)] |
                 1U << CELLS;  // never empty, as "^" of all would be
  } else if (out->is_binding) {
    return FAIL(STATUS_ARGUMENT, "config->algSelection: %s", status_message());
  }
  return STATUS_OK;
}
