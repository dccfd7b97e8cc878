#include "cli/results/headings.h"

#include <ctype.h>
#include <string.h>

#include "base/arithmetic.h"
#include "cli/variables.h"

static void clear_from(struct headings *headings, int level) {
  for (; level < HEADING_LEVELS; level++) headings->levels[level] = NO_ASSIGNMENTS;
}

void headings_clear(struct headings *headings) {
  clear_from(headings, 0);
  headings->has_run = false;
}

// Such as "Run 2" or "repeat #3", which says nothing new of the runs below it.
static bool counts_repeats(const char *text) {
  static const char *const words[] = {"run", "repeat", "rep", "repetition", "iteration", "iter", "trial", "round"};
  for (size_t i = 0; i < COUNT_OF(words); i++) {
    size_t length = strlen(words[i]);
    if (strncasecmp(text, words[i], length) == 0 && isdigit((unsigned char)text[length + strspn(text + length, " #")]))
      return text[length + strspn(text + length, " #0123456789/:=-*of")] == '\0';
  }
  return false;
}

// One '#' starts most lines of nccl-tests, so it makes a heading only of a line that assigns and is no command.
int heading_level(const char *line, bool assigns) {
  const char *start = line + strspn(line, " "), *hashes = strstr(line, "##"), *text;
  bool is_command = strstr(line, "_perf") != NULL;
  int level;
  if (hashes != NULL) {
    level = min_int((int)strspn(hashes, "#"), HEADING_LEVELS - 2);
    text = hashes + strspn(hashes, "# ");
  } else if (strspn(start, "=") >= 2 || strspn(start, "-") >= 3 || strspn(start, "*") >= 2) {
    level = *start == '=' ? 1 : 2;
    text = start + strspn(start, "=-* ");
  } else if (strncmp(start += strspn(start, "$+ "), "export ", 7) == 0 || strncmp(start, "unset ", 6) == 0) {
    return is_command ? NO_HEADING : 0;
  } else if (!assigns || is_command) {
    return NO_HEADING;
  } else {
    return *start == '#' || start[strlen(start) - 1] == ':' ? HEADING_LEVELS - 1 : NO_HEADING;
  }
  return assigns || (isalnum((unsigned char)*text) && !counts_repeats(text)) ? level : NO_HEADING;
}

static void unset(struct assignments *shell, const char *names) {
  char *rest = strndupa(names, 1000);
  for (const char *name; (name = strsep(&rest, " ;")) != NULL;) {
    if (strcmp(name, "NCCL_ALGO") == 0) shell->algorithms = NULL;
    if (strcmp(name, "NCCL_PROTO") == 0) shell->protocols = NULL;
    shell->variables = variables_set(shell->variables, name, NULL);
  }
}

void headings_take(struct headings *headings, int level, const char *line) {
  struct assignments own = NO_ASSIGNMENTS;
  if (level == 0) {
    assignments_read(&headings->levels[0], line);
    if (strstr(line, "unset ") != NULL) unset(&headings->levels[0], strstr(line, "unset "));
    return;
  }
  bool assigns = assignments_read(&own, line);
  if (!assigns && setting_is_default(labels_from_name(line).setting)) own.algorithms = own.protocols = "";
  // Comment lines that follow each other describe one run, and so do a heading and a title below it.
  if (!headings->has_run && (!assigns || level == HEADING_LEVELS - 1)) {
    assignments_merge(&headings->levels[level], &own);
    return;
  }
  clear_from(headings, level);
  headings->levels[level] = own;
  headings->has_run = false;
}

static bool contradicts(const char *own, const char *inherited) {
  return own != NULL && inherited != NULL && strcasecmp(own, inherited) != 0;
}

void headings_apply(struct headings *headings, struct assignments *own) {
  struct assignments all = NO_ASSIGNMENTS;
  for (int level = 0; level < HEADING_LEVELS; level++) assignments_merge(&all, &headings->levels[level]);
  if (contradicts(own->algorithms, all.algorithms) || contradicts(own->protocols, all.protocols))
    clear_from(headings, 1);
  assignments_merge(&all, own);
  *own = all;
  headings->has_run = true;
}
