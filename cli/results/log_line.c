#include "cli/results/log_line.h"

#include <ctype.h>
#include <string.h>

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

// The colon after the host in "host:pid:tid [device]".
static char *find_host_end(char *line, const char *limit) {
  for (char *colon = line; (colon = strchr(colon, ':')) != NULL && colon < limit; colon++) {
    const char *second = colon + 1 + strspn(colon + 1, DIGITS);
    if (second == colon + 1 || *second != ':') continue;
    const char *after = second + 1 + strspn(second + 1, DIGITS);
    if (after > second + 1 && after[0] == ' ' && after[1] == '[') return colon;
  }
  return NULL;
}

static void cut_before_host(char *line, char *host_end, json_t *hosts) {
  char *word = host_end;
  while (word > line && word[-1] != ' ' && word[-1] != ':' && host_end - word < MAX_HOST_BYTES) word--;
  *host_end = '\0';
  // Fields are padded, so one never starts a line.
  if (word == line && json_object_get(hosts, word) == NULL) json_object_set_new(hosts, word, json_true());
  char *host = word;
  while (host < host_end && json_object_get(hosts, host) == NULL) host++;
  if (host == host_end) *host++ = LOG_LINE_SPOILT;
  *host = '\0';
  // The time may come first, in brackets.
  char *bracket = strrchr(line, '[');
  if (bracket != NULL && strspn(bracket + 1, "0123456789-:. ]") == strlen(bracket + 1)) *bracket = '\0';
}

const char *log_line_split(char *line, json_t *hosts) {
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
