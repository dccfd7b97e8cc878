#include "cli/tuning_line.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/types.h"

static bool is_name_letter(char letter) { return isalnum((unsigned char)letter) || letter == '_'; }

static bool skip(const char **at, const char *text) {
  *at += strspn(*at, " \t");
  if (strncmp(*at, text, strlen(text)) != 0) return false;
  *at += strlen(text);
  return true;
}

static bool take_name(const char **at, char out[TUNING_NAME_BYTES]) {
  *at += strspn(*at, " \t");
  size_t length = 0;
  while (is_name_letter((*at)[length])) length++;
  snprintf(out, TUNING_NAME_BYTES, "%.*s", (int)length, *at);
  *at += length;
  return length > 0 && length < TUNING_NAME_BYTES;
}

static bool take_number(const char **at, int *out) {
  *at += strspn(*at, " \t");
  size_t digits = strspn(*at, "0123456789");
  if (digits == 0 || digits > 6) return false;
  *out = (int)strtol(*at, NULL, 10);
  *at += digits;
  return true;
}

static bool take_choice(const char **at, const char *const *names, int count, char out[TUNING_NAME_BYTES]) {
  if (!take_name(at, out)) return false;
  if (out[1] == '\0' && *out >= '0' && *out < '0' + count) snprintf(out, TUNING_NAME_BYTES, "%s", names[*out - '0']);
  return true;
}

// Something must follow the protocol, or LL could be an LL128 that was cut short.
static bool read_choice(const char *at, struct tuning_line *out) {
  if (skip(&at, "Kernel"))
    return take_name(&at, out->algorithm) && skip(&at, "nchannels") && take_number(&at, &out->channels);
  if (!skip(&at, "Algo") || !take_choice(&at, row_names, TABLE_ROWS, out->algorithm) || !skip(&at, "proto") ||
      !take_choice(&at, protocol_names, PROTOCOLS, out->protocol))
    return false;
  if (skip(&at, "time")) {
    char *end;
    out->predicted_us = strtod(at, &end);
    out->counts_all_ranks = true;
    return end > at && out->predicted_us < 1e15 && out->predicted_us > -1e15;
  }
  int low, high;
  if (!skip(&at, "channel{Lo..Hi}={") || !take_number(&at, &low) || !skip(&at, "..") || !take_number(&at, &high) ||
      !skip(&at, "}") || high < low)
    return false;
  out->channels = high - low + 1;
  return true;
}

static bool step_back(const char *line, const char **at, const char *text) {
  const char *end = *at;
  while (end > line && isblank((unsigned char)end[-1])) end--;
  size_t length = strlen(text);
  if ((size_t)(end - line) < length || strncmp(end - length, text, length) != 0) return false;
  *at = end - length;
  return true;
}

enum tuning_verdict tuning_line_read(const char *line, struct tuning_line *out) {
  const char *marker = strstr(line, " Bytes -> "), *at = marker;
  if (marker == NULL) return TUNING_OTHER_LINE;
  *out = (struct tuning_line){.predicted_us = -1};
  while (at > line && isdigit((unsigned char)at[-1])) at--;
  if (at == marker || marker - at > 18) return TUNING_GARBLED;
  out->bytes = strtoull(at, NULL, 10);
  if (step_back(line, &at, ":")) {
    step_back(line, &at, " [Symmetric]");
    while (at > line && is_name_letter(at[-1])) at--;
    if (!take_name(&at, out->collective)) return TUNING_GARBLED;
  }
  return read_choice(marker + strlen(" Bytes -> "), out) ? TUNING_READ : TUNING_GARBLED;
}
