// These sections show the settings, and the variables that only look like settings.
#include "base/settings.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/address.h"
#include "base/arithmetic.h"
#include "base/conf_file.h"
#include "base/launcher.h"
#include "base/log.h"
#include "cli/doctor/nccl_names.h"
#include "cli/doctor/report.h"
#include "tune/cells.h"

// What a variable's name means to Tutti.
enum name_kind {
  NAME_FOREIGN,    // nothing to do with Tutti or NCCL
  NAME_SETTING,    // in the library's table
  NAME_EXTERNAL,   // read by another part of Tutti
  NAME_NO_EFFECT,  // NCCL's, and without meaning here
  NAME_MISSPELT,
  NAME_UNKNOWN,  // has the prefix, but is like no name that is known
};

#define NAME_OF(setting) #setting,
static const char *const external_names[] = {EXTERNAL_SETTINGS(NAME_OF) LAUNCH_SOLE_RANK};

// clang-format off
// Build systems and container images set the first five, and PyTorch reads the others.
static const char *const foreign_names[] = {
    "NCCL_HOME", "NCCL_ROOT", "NCCL_VERSION", "NCCL_INCLUDE_DIR", "NCCL_LIB_DIR", "NCCL_ASYNC_ERROR_HANDLING",
    "NCCL_BLOCKING_WAIT",
};

// Other releases, and network plugins, have further names that start with these.
static const char *const ignored_families[] = {
    "NCCL_CE_", "NCCL_COLLNET_", "NCCL_CUMEM_", "NCCL_GDR_", "NCCL_GDRCOPY_", "NCCL_GIN_", "NCCL_GRAPH_", "NCCL_IB_", "NCCL_MNNVL_",
    "NCCL_NET_", "NCCL_NVB_", "NCCL_NVLS_", "NCCL_OOB_", "NCCL_P2P_", "NCCL_PROXY_", "NCCL_PXN_", "NCCL_RAS_",
    "NCCL_RMA_", "NCCL_SYM_", "NCCL_TOPO_", "NCCL_UID_", "NCCL_WIN_",
};
// clang-format on

enum { LONGEST_NAME = 63, FAR = 100 };

#define IS_LISTED(name, list) is_listed(name, list, COUNT_OF(list))

static bool is_listed(const char *name, const char *const *list, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (strcmp(name, list[i]) == 0) return true;
  }
  return false;
}

// The letters added, dropped, changed or swapped between the two, whatever the case of `typed`.
static int edit_distance(const char *typed, const char *known) {
  size_t rows = strlen(typed), columns = strlen(known);
  if (rows > LONGEST_NAME || columns > LONGEST_NAME) return FAR;
  int cost[LONGEST_NAME + 1][LONGEST_NAME + 1];
  for (size_t i = 0; i <= rows; i++) {
    for (size_t j = 0; j <= columns; j++) {
      cost[i][j] = (int)(i + j);
      if (i == 0 || j == 0) continue;
      int letter = toupper((unsigned char)typed[i - 1]);
      cost[i][j] = min_int(min_int(cost[i - 1][j], cost[i][j - 1]) + 1, cost[i - 1][j - 1] + (letter != known[j - 1]));
      if (i > 1 && j > 1 && letter == known[j - 2] && toupper((unsigned char)typed[i - 2]) == known[j - 1])
        cost[i][j] = min_int(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost[rows][columns];
}

static bool has_prefix(const char *name) {
  return strncasecmp(name, "NCCL_", 5) == 0 || strncasecmp(name, "TUTTI_", 6) == 0;
}

struct guess {
  const char *name;
  int distance;
};

static void consider(struct guess *best, const char *typed, const char *known) {
  // Other libraries differ from NCCL in the first letter, as RCCL does.
  bool may_be_ours = toupper((unsigned char)typed[0]) == known[0];
  int distance = may_be_ours ? edit_distance(typed, known) : FAR;
  if (has_prefix(typed) && strcasecmp(strchr(typed, '_'), strchr(known, '_')) == 0) distance = min_int(distance, 1);
  int allowed = has_prefix(typed) && strlen(known) > 10 ? 2 : 1;
  if (distance <= allowed && distance < best->distance) *best = (struct guess){known, distance};
}

// For NAME_MISSPELT, *meant is the likely name.
static enum name_kind name_classify(const char *name, const char **meant) {
  struct guess best = {NULL, FAR};
  for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
    if (strcmp(name, setting_traits[setting].name) == 0) return NAME_SETTING;
    consider(&best, name, setting_traits[setting].name);
  }
  if (IS_LISTED(name, external_names)) return NAME_EXTERNAL;
  if (IS_LISTED(name, foreign_names)) return NAME_FOREIGN;
  if (IS_LISTED(name, nccl_names)) return NAME_NO_EFFECT;
  for (size_t i = 0; i < COUNT_OF(external_names); i++) consider(&best, name, external_names[i]);
  for (size_t i = 0; i < COUNT_OF(nccl_names); i++) consider(&best, name, nccl_names[i]);
  *meant = best.name;
  if (best.name != NULL) return NAME_MISSPELT;
  for (size_t i = 0; i < COUNT_OF(ignored_families); i++) {
    if (strncmp(name, ignored_families[i], strlen(ignored_families[i])) == 0) return NAME_NO_EFFECT;
  }
  return has_prefix(name) ? NAME_UNKNOWN : NAME_FOREIGN;
}

static enum status check_filter(enum setting setting, enum filter_kind kind) {
  enum status status = cell_filter_parse(setting_text(setting), kind, &(struct cell_filter){0});
  return status == STATUS_OK
             ? status
             : FAIL(status, "%s: %s", setting_quote(setting_traits[setting].name).text, status_message());
}

// The other sections check the settings that they show the effect of.
static enum status check(enum setting setting) {
  if (setting_traits[setting].kind == SETTING_IS_INTEGER) return setting_integer(setting, &(int){0});
  if (setting_traits[setting].kind == SETTING_IS_SECONDS) return setting_duration(setting, &(int64_t){0});
  if (setting == SETTING_NCCL_SOCKET_FAMILY && address_wanted_family() == AF_UNSPEC)
    return FAIL(STATUS_USAGE, "%s is neither AF_INET nor AF_INET6", QUOTE(NCCL_SOCKET_FAMILY));
  if (setting == SETTING_NCCL_ALGO) return check_filter(setting, FILTER_ALGORITHMS);
  return setting == SETTING_NCCL_PROTO ? check_filter(setting, FILTER_PROTOCOLS) : STATUS_OK;
}

static void show_setting(struct doctor_report *report, enum setting setting) {
  const struct setting_traits *traits = &setting_traits[setting];
  const char *text = setting_text(setting);
  if (text != NULL) {
    doctor_row(report, traits->name, "%s (from %s)", setting == SETTING_TUTTI_SECRET ? "hidden" : text,
               conf_source(traits->name));
    doctor_passes(report, check(setting));
  } else if (traits->kind == SETTING_IS_TEXT || traits->fallback < 0) {
    doctor_row(report, traits->name, "unset");
  } else {
    doctor_row(report, traits->name, "%d (default)", traits->fallback);
  }
}

// With `title` NULL, the rows go under the section before.
static void show_variables(struct doctor_report *report, enum name_kind kind, const char *title) {
  for (char **entry = environ; *entry != NULL; entry++) {
    char name[256];
    size_t length = strcspn(*entry, "=");
    snprintf(name, sizeof name, "%.*s", (int)length, *entry);
    const char *meant = NULL;
    if ((*entry)[length] == '\0' || name_classify(name, &meant) != kind) continue;
    if (title != NULL) doctor_section(report, title);
    title = NULL;
    // The value of a variable that is not understood might be a secret.
    if (kind == NAME_MISSPELT) {
      doctor_row(report, name, "did you mean %s? (from %s)", meant, conf_source(name));
      report->warnings++;
    } else if (kind == NAME_UNKNOWN) {
      doctor_row(report, name, "(from %s)", conf_source(name));
    } else {
      doctor_row(report, name, "%s (from %s)", *entry + length + 1, conf_source(name));
    }
  }
}

// The log checks its own settings, and warns on standard error. It must not empty a job's log file to do so.
static void check_log_settings(void) {
  unsetenv("NCCL_DEBUG_FILE");
  fflush(stdout);
  log_wants(LOG_WARN, 0);
}

void examine_settings(struct doctor_report *report) {
  doctor_section(report, "Settings");
  for (enum setting setting = 0; setting < SETTING_COUNT; setting++) show_setting(report, setting);
  show_variables(report, NAME_EXTERNAL, NULL);
  if (conf_warnings()[0] != '\0') doctor_problem(report, "%s", conf_warnings());
  check_conf_lines(report);
  check_log_settings();
  show_variables(report, NAME_NO_EFFECT, "NCCL settings that have no effect here");
  show_variables(report, NAME_MISSPELT, "Likely misspellings");
  show_variables(report, NAME_UNKNOWN, "Unknown to Tutti, and so without effect");
}
