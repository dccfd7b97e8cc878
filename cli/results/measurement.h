// A measurement is one timing of one collective. This module names its parts, and writes the CSV form that
// docs/results.md describes. Here a setting is an algorithm, a protocol and a channel count.
#pragma once
#include <stdbool.h>
#include <stdio.h>

#include "cli/text_set.h"
#include "plugins/readers/names.h"

// Beside TUTTI_ANY, which stands for a choice that was left to the library.
enum { UNKNOWN = -2 };

enum { MAX_SWEPT_CHANNELS = 4096, MAX_MEASURED_RANKS = 1 << 24, MAX_LISTED_HOSTS = 16 };

struct setting {
  int algorithm, protocol, channels;
};
#define DEFAULT_SETTING ((struct setting){TUTTI_ANY, TUTTI_ANY, TUTTI_ANY})
#define UNKNOWN_SETTING ((struct setting){UNKNOWN, UNKNOWN, UNKNOWN})

// Of the whole run that a measurement belongs to.
enum check { UNCHECKED, CHECK_OK, CHECK_WRONG };

struct word {
  char text[16];
};

// Any int may be UNKNOWN.
struct measurement {
  size_t bytes;
  double time_us;
  int collective, ranks, nodes, in_place, pipe_ops, reg_buff;
  struct setting setting, ran;
  int asked_channels;              // where `setting` says what ran: the bound that led to it
  struct setting asked, assigned;  // all that the run was told to use, and the part that its environment told it
  enum check check;
  bool is_named;       // the setting is from the file's name alone
  bool is_unlabelled;  // nothing tells whether it was forced, so the setting is unknown, or just what ran
  bool is_alone;       // the file shows a single rank, whatever a flag says
  struct word type, op;
  // Interned, or NULL if not known. See variables.h; the variables leave out those that make up the setting.
  const char *release, *variables;
  const char *hosts;  // sorted and separated by blanks, if there are no more than MAX_LISTED_HOSTS
};

struct measurements {
  struct measurement *items;  // owned
  size_t count;
  const char **failures;  // owned; for each run that failed, its hosts or NULL
  size_t failure_count;
};

struct measurement measurement_unknown(void);
void measurements_append(struct measurements *list, const struct measurement *measurement);
void measurements_add_failure(struct measurements *list, const char *hosts);
void measurements_write(FILE *stream, const struct measurements *list);
void measurements_destroy(struct measurements *list);

// A measurement's `hosts`. Each name loses its domain, and any character that a host's name cannot have.
const char *hosts_join(const struct text_set *names);

// Which run is nearer to the library as it comes: that with fewer variables, and then that of a known setting.
int measurement_compare_plainness(const struct measurement *a, const struct measurement *b);

static inline bool setting_equals(struct setting a, struct setting b) {
  return a.algorithm == b.algorithm && a.protocol == b.protocol && a.channels == b.channels;
}
static inline bool setting_is_default(struct setting setting) { return setting_equals(setting, DEFAULT_SETTING); }
static inline bool setting_is_unknown(struct setting setting) { return setting_equals(setting, UNKNOWN_SETTING); }
int setting_compare(struct setting a, struct setting b);

struct setting_text {
  char text[64];
};

// For people: "default", "ring/ll" or "ring/ll, 4 channels".
struct setting_text setting_describe(struct setting setting);

// "default" for TUTTI_ANY, and empty for UNKNOWN.
const char *collective_word(int collective);
const char *algorithm_word(int algorithm);
const char *protocol_word(int protocol);

// These give UNKNOWN for a name that they do not know. A collective may be named by its nccl-tests program. Tutti's
// DIRECT has the row of NVLS, while RCCL's Direct is an algorithm that no rule can ask for.
int collective_named(const char *name);
int algorithm_named(const char *name, bool is_tutti);
int protocol_named(const char *name);

// In lower case and in nccl-tests' spelling, so that the same type or operator from two sources is one.
struct word word_from(const char *text);
