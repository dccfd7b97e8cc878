#include "cli/results/reading.h"

#include "cli/variables.h"

// A note without a line.
#define NOTE_FILE(reading, ...)                \
  do {                                         \
    int line_ = (reading)->reader.line;        \
    (reading)->reader.line = 0;                \
    csv_warn(&(reading)->reader, __VA_ARGS__); \
    (reading)->reader.line = line_;            \
  } while (0)

static int first_known(int a, int b) { return a != UNKNOWN ? a : b; }

static struct setting merge(struct setting a, struct setting b) {
  return (struct setting){first_known(a.algorithm, b.algorithm), first_known(a.protocol, b.protocol),
                          first_known(a.channels, b.channels)};
}

void reading_add(struct reading *reading, const struct measurement *measurement) {
  if (!(measurement->time_us >= 1e-6 && measurement->time_us <= 1e15)) {
    csv_warn(&reading->reader, NOTE_BAD_TIME, "row skipped: its time is %g", measurement->time_us);
  } else if (reading->out->count < MAX_MEASUREMENTS) {
    measurements_append(reading->out, measurement);
  } else {
    reading->is_full = true;
  }
}

struct setting reading_what_ran(struct reading *reading, const char *algorithm, const char *protocol, int channels) {
  struct setting ran = {algorithm_named(algorithm, reading->is_tutti), protocol_named(protocol),
                        channels > 0 && channels <= MAX_SWEPT_CHANNELS ? channels : UNKNOWN};
  bool has_name = *algorithm != '\0' && strcmp(algorithm, "N/A") != 0;
  if (ran.algorithm == UNKNOWN && has_name && !reading->is_tutti) {
    csv_warn(&reading->reader, NOTE_FOREIGN_ALGORITHM,
             "the algorithm %.20s has no name in rule files, so its cell is empty and no rule will ask for it",
             algorithm);
  }
  if (ran.algorithm < 0) ran.algorithm = UNKNOWN;
  if (ran.protocol < 0) ran.protocol = UNKNOWN;
  return ran;
}

void reading_doubt_nodes(struct reading *reading, struct measurement *one) {
  const int usual_gpus = 8;
  if (one->nodes != 1 || reading->options->flags.nodes != UNKNOWN) return;
  bool is_named = reading->named.ranks == one->ranks;
  one->nodes = is_named ? reading->named.nodes : one->ranks <= usual_gpus ? 1 : UNKNOWN;
  if (is_named && one->nodes == 1) return;
  NOTE_FILE(reading, NOTE_CLUSTER_IN_DOUBT, "rccl-tests writes 1 node here whatever the cluster; %s",
            is_named          ? "the count is taken from the name"
            : one->nodes == 1 ? "add --nodes if that is wrong"
                              : "with so many ranks, that is not believed");
}

// What the run was told to use. Once anything is known to be forced, the rest was left to the library.
static struct setting find_asked(struct reading *reading, const struct run *run, struct forcing forcing) {
  const struct input_options *options = reading->options;
  struct setting flagged = merge(options->flags.setting, options->asked), named = reading->named.setting;
  struct setting assigned = forcing.setting;
  if (options->flags.setting.algorithm == TUTTI_ANY) flagged = merge(flagged, DEFAULT_SETTING);
  bool is_forced = assigned.algorithm >= 0 || assigned.protocol >= 0;
  if (forcing.is_unclear && !is_forced && setting_is_unknown(flagged) && setting_is_unknown(named)) {
    csv_warn(&reading->reader, NOTE_UNCLEAR_SETTING, "NCCL_ALGO or NCCL_PROTO allows this run no single setting");
    return UNKNOWN_SETTING;
  }
  // A site may fix the channels for every job, or rule out a choice, which leaves the name to tell the rest.
  if (setting_is_default(named) && !is_forced) assigned = UNKNOWN_SETTING;
  if (forcing.is_unclear && !is_forced) assigned.algorithm = assigned.protocol = UNKNOWN;
  struct setting told = merge(flagged, assigned), asked = merge(merge(told, named), DEFAULT_SETTING);
  if (setting_is_unknown(told) && setting_is_unknown(named)) return run->is_unforced ? asked : told;
  if (setting_is_unknown(told) ? !(run->is_unforced && setting_is_default(named))
                               : !setting_equals(asked, merge(told, DEFAULT_SETTING))) {
    NOTE_FILE(reading, NOTE_NAMED_SETTING, "the setting, %s, is taken from the name", setting_describe(asked).text);
  }
  return asked;
}

// A forced run is labelled by what ran, where that is known.
static void label(struct measurement *one, struct setting asked) {
  one->setting = one->asked = asked;
  one->is_unlabelled = setting_is_unknown(asked);
  if (setting_is_default(asked) || setting_is_unknown(one->ran)) return;
  one->setting = one->ran;
  if (asked.algorithm >= 0 && asked.algorithm != one->ran.algorithm) return;
  if (one->ran.protocol == UNKNOWN && asked.protocol >= 0) one->setting.protocol = asked.protocol;
  if (asked.protocol >= 0 && asked.protocol != one->setting.protocol) return;
  if (one->ran.channels == UNKNOWN) one->setting.channels = asked.channels;
  one->asked_channels = asked.channels;
}

static void apply_setting_flags(struct measurement *one, struct setting flags) {
  if (setting_is_unknown(flags)) return;
  one->setting = merge(flags, flags.algorithm == TUTTI_ANY ? DEFAULT_SETTING : one->setting);
  if (flags.channels != UNKNOWN || flags.algorithm == TUTTI_ANY) one->asked_channels = UNKNOWN;
}

static void complete(struct reading *reading, const struct run *run, struct measurement *one) {
  const struct labels *flags = &reading->options->flags;
  if (one->release == NULL) one->release = run->release;
  if (one->hosts == NULL) one->hosts = run->hosts;
  one->ranks = first_known(one->ranks, run->labels.ranks);
  one->is_alone = one->ranks == 1;
  one->ranks = first_known(flags->ranks, one->ranks);
  one->nodes = first_known(flags->nodes, first_known(one->nodes, run->labels.nodes));
  one->collective = first_known(flags->collective, first_known(one->collective, run->labels.collective));
  if (one->collective == UNKNOWN && reading->named.collective != UNKNOWN) {
    one->collective = reading->named.collective;
    NOTE_FILE(reading, NOTE_NAMED_COLLECTIVE, "the collective, %s, is taken from the name",
              collective_word(one->collective));
  }
}

static void note_gaps(struct reading *reading, const struct measurement *one) {
  const char *gaps[] = {one->collective == UNKNOWN ? " --collective" : "", one->ranks == UNKNOWN ? " --ranks" : "",
                        one->nodes == UNKNOWN ? " --nodes" : "",
                        setting_is_unknown(one->setting) ? " --algorithm (default, if nothing was forced)" : ""};
  if (*gaps[0] == '\0' && *gaps[1] == '\0' && *gaps[2] == '\0' && *gaps[3] == '\0') return;
  csv_warn(&reading->reader, NOTE_UNKNOWN_PARTS, "what the run does not tell is left empty; to say it, add%s%s%s%s",
           gaps[0], gaps[1], gaps[2], gaps[3]);
}

void reading_end_run(struct reading *reading, const struct run *run) {
  if (reading->first_of_run == reading->out->count) return;
  struct measurement *first = &reading->out->items[reading->first_of_run],
                     *end = reading->out->items + reading->out->count;
  bool is_swept = !setting_is_unknown(reading->options->asked), is_wrong = run->is_wrong, needs_label = is_swept;
  int line = reading->reader.line;
  reading->reader.line = run->line;
  for (struct measurement *one = first; one < end; one++) {
    is_wrong |= one->check == CHECK_WRONG;
    needs_label |= setting_is_unknown(one->setting);
  }
  for (struct measurement *one = first; one < end; one++) complete(reading, run, one);
  struct forcing forcing = assignments_resolve(&run->assignments, first->collective);
  // A sweep forces settings through a tuner.
  if (is_swept)
    forcing.variables =
        variables_set(variables_set(forcing.variables, "NCCL_TUNER_PLUGIN", NULL), "NCCL_TUNER_CONFIG_FILE", NULL);
  struct setting asked = needs_label ? find_asked(reading, run, forcing) : UNKNOWN_SETTING;
  bool is_told =
      !setting_is_unknown(forcing.setting) || !setting_is_unknown(reading->options->flags.setting) || is_swept;
  reading->has_labelled_run |= is_told;
  for (struct measurement *one = first; one < end; one++) {
    if (one->variables == NULL) one->variables = forcing.variables;
    one->assigned = forcing.setting;
    one->is_named =
        !is_told && setting_is_unknown(one->setting) && !setting_is_unknown(asked) && !setting_is_default(asked);
    if (is_swept || setting_is_unknown(one->setting)) label(one, asked);
    apply_setting_flags(one, reading->options->flags.setting);
    if (is_wrong) one->check = CHECK_WRONG;
  }
  if (is_wrong) csv_warn(&reading->reader, NOTE_WRONG_RUN, "this run gave wrong results, and is kept out of tuning");
  if (first->is_alone) {
    csv_warn(&reading->reader, NOTE_ONE_RANK,
             "this run has one rank, so nothing was communicated; is the benchmark built with MPI?");
  }
  if (!reading->options->accepts_gaps) note_gaps(reading, first);
  reading->reader.line = line;
  reading->first_of_run = reading->out->count;
}

// A file whose runs have labels is named for all of them, and not for one that has none.
void reading_end_file(struct reading *reading, size_t first) {
  for (size_t i = first; i < reading->out->count && reading->has_labelled_run; i++) {
    struct measurement *one = &reading->out->items[i];
    if (!one->is_named) continue;
    label(one, UNKNOWN_SETTING);
    one->asked_channels = UNKNOWN;
    reading->reader.warnings[NOTE_NAMED_SETTING].count = reading->reader.warnings[NOTE_DOUBTFUL_NAME].count = 0;
    NOTE_FILE(reading, NOTE_DOUBTFUL_NAME,
              "some runs have labels, so the name is not taken for the setting of the others");
  }
}
