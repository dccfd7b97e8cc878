#include "base/settings.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/conf_file.h"
#include "base/log.h"

#define TEXT_TRAITS(setting) {.name = #setting},
#define INTEGER_TRAITS(setting, fallback, least, most) {#setting, SETTING_IS_INTEGER, fallback, least, most},
#define SECONDS_TRAITS(setting, fallback) {#setting, SETTING_IS_SECONDS, fallback, 0, INT_MAX},
const struct setting_traits setting_traits[SETTING_COUNT] = {SETTINGS(TEXT_TRAITS, INTEGER_TRAITS, SECONDS_TRAITS)};

const char *setting_text(enum setting setting) {
  conf_files_load();
  const char *text = getenv(setting_traits[setting].name);
  return text != NULL && text[0] != '\0' ? text : NULL;
}

struct setting_quote setting_quote(const char *name) {
  const char *value = getenv(name);
  struct setting_quote out;
  snprintf(out.text, sizeof out.text, "%s=%.200s (from %.200s)", name, value != NULL ? value : "", conf_source(name));
  return out;
}

bool parse_integer(const char *text, int base, long long *out) {
  char *end;
  errno = 0;
  *out = strtoll(text, &end, base);
  return errno == 0 && end != text && end[strspn(end, " \t\r\n")] == '\0';
}

static bool is_in_range(const struct setting_traits *traits, long long value) {
  return value >= traits->least && value <= traits->most;
}

enum status setting_integer(enum setting setting, int *out) {
  const struct setting_traits *traits = &setting_traits[setting];
  const char *text = setting_text(setting);
  long long value = traits->fallback;
  bool is_number = text == NULL || parse_integer(text, 0, &value);
  // NCCL's settings may be given the number that stands for unset.
  bool is_unset = text == NULL || (value == traits->fallback && strncmp(traits->name, "NCCL_", 5) == 0);
  if (!is_number || !(is_unset || is_in_range(traits, value))) {
    return FAIL(STATUS_USAGE, "%s is not a whole number from %d to %d", setting_quote(traits->name).text, traits->least,
                traits->most);
  }
  *out = (int)value;
  return STATUS_OK;
}

// NCCL takes the number with which the text begins, so a word counts as 0, and it ignores one that overflows.
static int read_as_nccl_does(enum setting setting) {
  const struct setting_traits *traits = &setting_traits[setting];
  errno = 0;
  long long value = strtoll(setting_text(setting), NULL, 0);
  if (errno != 0 || value == traits->fallback) return traits->fallback;
  if (is_in_range(traits, value)) return (int)value;
  if (value > INT_MAX && traits->most == INT_MAX) return INT_MAX;
  bool counts_as_one = setting == SETTING_NCCL_MAX_NCHANNELS || setting == SETTING_NCCL_MULTI_RANK_GPU_ENABLE;
  return counts_as_one ? 1 : traits->fallback;
}

int setting_nccl_integer(enum setting setting) {
  int value;
  if (setting_integer(setting, &value) == STATUS_OK) return value;
  value = read_as_nccl_does(setting);
  if (value < 0) {
    NOTICE("%s; as in NCCL, it is ignored", status_message());
  } else {
    NOTICE("%s; as in NCCL, it counts as %d", status_message(), value);
  }
  return value;
}

// Takes plain decimals only, with a point whatever the program's locale is.
static bool parse_seconds(const char *text, int64_t *out_ns) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (plain == (locale_t)0) return false;
  char *end;
  double seconds = strtod_l(text, &end, plain);
  freelocale(plain);
  if (end == text || end > text + strspn(text, " \t0123456789.") || seconds >= 1e9) return false;
  *out_ns = (int64_t)(seconds * (double)SECOND_NS + 0.5);
  return end[strspn(end, " \t\r\n")] == '\0';
}

enum status setting_duration(enum setting setting, int64_t *out_ns) {
  const char *text = setting_text(setting);
  int64_t ns = setting_traits[setting].fallback * SECOND_NS;
  if (text != NULL && !parse_seconds(text, &ns)) {
    return FAIL(STATUS_USAGE, "%s is not a number of seconds, such as 30 or 0.5",
                setting_quote(setting_traits[setting].name).text);
  }
  *out_ns = ns == 0 ? NEVER_NS : ns;
  return STATUS_OK;
}
