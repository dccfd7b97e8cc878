#include "cli/results/units.h"

#include <ctype.h>

#include "base/arithmetic.h"
#include "plugins/readers/values.h"

double unit_bytes(const char *unit) { return name_is(unit, "b byte bytes") ? 1 : (double)value_size_unit(unit); }

// The text has been folded to ASCII, which makes a question mark of a micro sign.
double unit_microseconds(const char *unit) {
  return *unit == '\0' || name_is(unit, "us ?s usec usecs microseconds") ? 1
         : name_is(unit, "ns nsec nanoseconds")                          ? 1e-3
         : name_is(unit, "ms msec milliseconds")                         ? 1e3
         : name_is(unit, "s sec secs seconds")                           ? 1e6
                                                                         : 0;
}

// Removes the words, which have underscores between them, if the text starts or ends with them.
static bool take_words(char *text, const char *words) {
  size_t length = strlen(text), taken = strlen(words);
  if (length <= taken) return false;
  if (strncmp(text, words, taken) == 0 && text[taken] == '_') {
    memmove(text, text + taken + 1, length - taken);
    return true;
  }
  if (strcmp(text + length - taken, words) != 0 || text[length - taken - 1] != '_') return false;
  text[length - taken - 1] = '\0';
  return true;
}

static void take_placement(struct title *title) {
  static const char *const placements[] = {"out_of_place", "in_place", "outofplace", "inplace", "oop", "ip"};
  for (size_t i = 0; i < COUNT_OF(placements); i++) {
    if (take_words(title->quantity, placements[i])) title->in_place = (int)(i % 2);
  }
}

struct title title_read(const char *text) {
  struct title title = {.in_place = UNKNOWN};
  size_t used = 0;
  bool has_brackets = strpbrk(text, "([") != NULL;
  for (; *text != '\0' && used + 1 < sizeof title.quantity; text++) {
    if (isalnum((unsigned char)*text) || *text == '?')
      title.quantity[used++] = (char)tolower((unsigned char)*text);
    else if (used > 0 && title.quantity[used - 1] != '_')
      title.quantity[used++] = '_';
  }
  if (used > 0 && title.quantity[used - 1] == '_') title.quantity[used - 1] = '\0';
  take_placement(&title);
  char *last = strrchr(title.quantity, '_'), *unit = last != NULL ? last + 1 : title.quantity;
  bool is_unit = unit_bytes(unit) > 0 || unit_microseconds(unit) > 0;
  if (last != NULL ? is_unit : has_brackets) {
    snprintf(title.unit, sizeof title.unit, "%s", unit);
    title.quantity[last != NULL ? last - title.quantity : 0] = '\0';
  }
  take_placement(&title);
  return title;
}
