#include "cli/log_line.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/types.h"

enum { MAX_HOST_BYTES = 256, MAX_PREFIX_BYTES = 256 };

static const char DIGITS[] = "0123456789";

// Of a tag such as [1,0]<stdout>: or a colour at the start of the text; or 0.
static size_t noise_length(const char *at) {
  if (at[0] == '\033' && at[1] == '[') {
    size_t length = 2 + strspn(at + 2, "0123456789;");
    return length + (isalpha((unsigned char)at[length]) != 0);
  }
  if (*at != '[') return 0;
  size_t length = 1 + strspn(at + 1, "0123456789,");
  bool is_tag = strncmp(at + length, "]<stdout>:", 10) == 0 || strncmp(at + length, "]<stderr>:", 10) == 0;
  return is_tag ? length + 10 : 0;
}

void log_line_clean(char *line) {
  for (char *tab = line; (tab = strchr(tab, '\t')) != NULL;) *tab = ' ';
  if (strchr(line, '<') == NULL && strchr(line, '\033') == NULL) return;
  char *to = line;
  for (const char *from = line; *from != '\0';) {
    size_t noise = noise_length(from);
    if (noise == 0) *to++ = *from++;
    from += noise;
  }
  *to = '\0';
}

bool log_line_find_prefix(const char *line, const char *end, struct log_prefix *out) {
  out->device = memrchr(line, '[', (size_t)(end - line));
  out->pid_end = out->device != NULL ? memrchr(line, ':', (size_t)(out->device - line)) : NULL;
  out->host_end = out->pid_end != NULL ? memrchr(line, ':', (size_t)(out->pid_end - line)) : NULL;
  return out->host_end != NULL;
}

static bool is_number_before(const char *at, const char *next) {
  size_t digits = strspn(at, DIGITS);
  return digits > 0 && strncmp(at + digits, next, strlen(next)) == 0;
}

// Of the first prefix that has its numbers, since ranks that share a stream can put several on one line.
static char *find_host_end(char *line, const char *end) {
  char *first = NULL;
  for (struct log_prefix prefix; log_line_find_prefix(line, end, &prefix); end = prefix.pid_end) {
    if (is_number_before(prefix.host_end + 1, ":") && is_number_before(prefix.pid_end + 1, " ["))
      first = line + (prefix.host_end - line);
  }
  return first;
}

static void cut_before_host(char *line, char *host_end, struct text_set *hosts) {
  char *word = host_end;
  while (word > line && word[-1] != ' ' && word[-1] != ':' && host_end - word < MAX_HOST_BYTES) word--;
  *host_end = '\0';
  // Fields are padded, so one never starts a line.
  if (word == line) text_set_add(hosts, word);
  char *host = word;
  while (host < host_end && !text_set_has(hosts, host)) host++;
  if (host == host_end) *host++ = LOG_LINE_SPOILT;
  *host = '\0';
  // The time may come first, in brackets.
  char *bracket = strrchr(line, '[');
  if (bracket != NULL && strspn(bracket + 1, "0123456789-:. ]") == strlen(bracket + 1)) *bracket = '\0';
}

const char *log_line_split(char *line, struct text_set *hosts) {
  static const char *const marks[] = {"NCCL INFO ", "NCCL WARN ", "NCCL TRACE "};
  for (char *mark = line; (mark = strstr(mark, "NCCL ")) != NULL; mark++) {
    for (size_t i = 0; i < sizeof marks / sizeof *marks; i++) {
      if (strncmp(mark, marks[i], strlen(marks[i])) != 0) continue;
      char *host_end = find_host_end(line, mark);
      if (host_end != NULL)
        cut_before_host(line, host_end, hosts);
      else
        *line = '\0';
      return mark + strlen(marks[i]);
    }
  }
  return NULL;
}

void log_line_drop_prefix_copies(char *line, size_t length) {
  size_t start = strspn(line, " ");
  while (length > start && line[length - 1] == ' ') length--;
  if (length <= start + 1 || length - start > MAX_PREFIX_BYTES || line[length - 1] != ':') return;
  char *to = line + length;
  // Only before a blank: the "0:" of srun is also part of "10:00:00".
  for (const char *from = to; *from != '\0';) {
    if (strncmp(from, line + start, length - start) == 0 && from[length - start] == ' ')
      from += length - start;
    else
      *to++ = *from++;
  }
  *to = '\0';
}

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

static bool is_protocol(const char *name) {
  for (int protocol = 0; protocol < PROTOCOLS; protocol++) {
    if (strcasecmp(name, protocol_names[protocol]) == 0) return true;
  }
  return false;
}

static bool read_choice(const char *at, bool is_whole, struct tuning_line *out) {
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
  // grep -o and cut leave off the rest, and later releases may put something else there.
  const char *rest = at + strspn(at, " \t");
  if (*rest == '\0' || strncmp(rest, "channel{", min_size(strlen(rest), 8)) != 0)
    return is_protocol(out->protocol) && (is_whole || rest > at || strcmp(out->protocol, "LL") != 0);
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

enum tuning_verdict tuning_line_read(const char *line, bool is_whole, struct tuning_line *out) {
  const char *marker = strstr(line, " Bytes -> "), *at = marker;
  if (marker == NULL) return TUNING_OTHER_LINE;
  const char *choice = marker + strlen(" Bytes -> ");
  bool is_copied = strncmp(choice, "cudaMemcpy", 10) == 0 || strncmp(choice, "RMA proxy", 9) == 0;
  if (!is_copied && strncmp(choice, "Algo", min_size(strlen(choice), 4)) != 0 &&
      strncmp(choice, "Kernel", min_size(strlen(choice), 6)) != 0)
    return TUNING_OTHER_LINE;
  *out = (struct tuning_line){.predicted_us = -1};
  while (at > line && isdigit((unsigned char)at[-1])) at--;
  if (at == marker || marker - at > 18) return TUNING_GARBLED;
  out->bytes = strtoull(at, NULL, 10);
  if (step_back(line, &at, ":")) {
    const char *remark = step_back(line, &at, "]") ? memrchr(line, '[', (size_t)(at - line)) : NULL;
    if (remark != NULL) at = remark - (remark > line && remark[-1] == ' ');
    while (at > line && is_name_letter(at[-1])) at--;
    if (!take_name(&at, out->collective)) return TUNING_GARBLED;
  }
  if (is_copied) strcpy(out->algorithm, "COPY_ENGINE");
  return is_copied || read_choice(choice, is_whole, out) ? TUNING_READ : TUNING_GARBLED;
}
