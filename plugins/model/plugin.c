// The tuner that picks the setting for which the model in TUTTI_TUNER_MODEL predicts the lowest time.
#include "plugins/rules/index.h"
#include "plugins/rules/ranking.h"

static void pass_warning(void *tuner, const char *message) {
  TUTTI_TUNER_WARN((tuttiTuner *)tuner, "TUNER/model: %s", message);
}

static void stop(tuttiTuner *tuner) {
  if (tuner->state != NULL) rule_index_destroy(tuner->state);
  free(tuner->state);
}

static void describe(const tuttiTuner *tuner, const char *path, size_t fits, struct coverage coverage) {
  if (fits == 0 || (coverage.covered > 0 && coverage.defaults == 0)) {
    TUTTI_TUNER_WARN(tuner, "TUNER/model: %s has no fit of the default to compare with, so this tuner changes nothing",
                     path);
  } else {
    TUTTI_TUNER_INFO(tuner, "TUNER/model: %s has %zu fits, %zu of them for %zu ranks on %zu nodes", path, fits,
                     coverage.covered, tuner->ranks, tuner->nodes);
  }
}

static bool start(tuttiTuner *tuner) {
  const char *path = getenv("TUTTI_TUNER_MODEL");
  if (path == NULL || *path == '\0') {
    pass_warning(tuner, "TUTTI_TUNER_MODEL is not set, so this tuner changes nothing");
    return false;
  }
  struct fits fits;
  if (!model_file_read(path, (struct warner){pass_warning, tuner}, &fits)) return false;
  struct rules rules = {0};
  struct coverage coverage;
  tuner->state = calloc(1, sizeof(struct rule_index));
  bool is_ready = tuner->state != NULL && rank_fits(&fits, tuner->ranks, tuner->nodes, &rules, &coverage) &&
                  rule_index_create(&rules, tuner->ranks, tuner->nodes, tuner->state);
  if (is_ready) {
    describe(tuner, path, fits.count, coverage);
  } else {
    pass_warning(tuner, "out of memory");
    stop(tuner);
  }
  rules_destroy(&rules);
  fits_destroy(&fits);
  return is_ready;
}

static void decide(tuttiTunerCall *call) { rule_index_apply(call->tuner->state, call); }

// Tutti reports its own choices as those of "model".
TUTTI_TUNER_PLUGIN_WITH_STATE("model-tuner", decide, start, stop)
