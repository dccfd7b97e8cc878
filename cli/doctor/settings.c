// The settings, and the variables that only look like settings.
#include "base/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/address.h"
#include "base/conf_file.h"
#include "base/log.h"
#include "cli/doctor/names.h"
#include "cli/doctor/sections.h"
#include "tune/cells.h"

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

static void show_setting(struct checkup *checkup, enum setting setting) {
  const struct setting_traits *traits = &setting_traits[setting];
  const char *text = setting_text(setting);
  if (text != NULL) {
    checkup_row(checkup, traits->name, "%s (from %s)", setting == SETTING_TUTTI_SECRET ? "hidden" : text,
                conf_source(traits->name));
    checkup_passes(checkup, check(setting));
  } else if (traits->kind == SETTING_IS_TEXT || traits->fallback < 0) {
    checkup_row(checkup, traits->name, "unset");
  } else {
    checkup_row(checkup, traits->name, "%d (default)", traits->fallback);
  }
}

// With `title` NULL, the rows go under the section before.
static void show_variables(const struct checkup *checkup, enum name_kind kind, const char *title) {
  for (char **entry = environ; *entry != NULL; entry++) {
    char name[256];
    size_t length = strcspn(*entry, "=");
    snprintf(name, sizeof name, "%.*s", (int)length, *entry);
    const char *meant = NULL;
    if ((*entry)[length] == '\0' || name_classify(name, &meant) != kind) continue;
    if (title != NULL) checkup_section(checkup, title);
    title = NULL;
    // The value of a variable that is not understood might be a secret.
    if (kind == NAME_MISSPELT) {
      checkup_row(checkup, name, "did you mean %s? (from %s)", meant, conf_source(name));
    } else if (kind == NAME_UNKNOWN) {
      checkup_row(checkup, name, "(from %s)", conf_source(name));
    } else {
      checkup_row(checkup, name, "%s (from %s)", *entry + length + 1, conf_source(name));
    }
  }
}

// The log checks its own settings, and complains on standard error. It must not empty a job's log file to do so.
static void let_the_log_complain(void) {
  unsetenv("NCCL_DEBUG_FILE");
  fflush(stdout);
  log_wants(LOG_WARN, 0);
}

void examine_settings(struct checkup *checkup) {
  checkup_section(checkup, "Settings");
  for (enum setting setting = 0; setting < SETTING_COUNT; setting++) show_setting(checkup, setting);
  show_variables(checkup, NAME_PLUGIN, NULL);
  if (conf_complaint()[0] != '\0') checkup_problem(checkup, "%s", conf_complaint());
  let_the_log_complain();
  show_variables(checkup, NAME_NO_EFFECT, "NCCL settings that have no effect here");
  show_variables(checkup, NAME_MISSPELT, "Likely misspellings");
  show_variables(checkup, NAME_UNKNOWN, "Unknown to Tutti, and so without effect");
}
