#include "plugins/readers/values.h"

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char DIGITS[] = "0123456789";
enum { MOST_DIGITS = 112 };

bool value_is_any(const char *text) {
  if (strncmp(text, "-1", 2) != 0) return name_is(text, "* any default");
  return text[2] == '\0' || ((text[2] == '.' || text[2] == ',') && text[3 + strspn(text + 3, "0")] == '\0');
}

const char *value_collective(const char *text, int *out) {
  if (name_find(text, file_collective_names, TUTTI_COLLECTIVES, out)) return NULL;
  return "is none of broadcast, reduce, allgather, reducescatter and allreduce";
}

const char *value_algorithm(const char *text, int *out) {
  if (name_find(text, file_algorithm_names, TUTTI_ALGOS, out) || value_is_any(text)) return NULL;
  return "is none of tree, ring, collnet_direct, collnet_chain, nvls, nvls_tree, pat and -1";
}

const char *value_protocol(const char *text, int *out) {
  if (name_find(text, file_protocol_names, TUTTI_PROTOS, out) || value_is_any(text)) return NULL;
  return "is none of ll, ll128, simple and -1";
}

// A number as digits * 10^exponent. Written so, it has no decimal point, and libc reads it alike in every locale.
struct decimal {
  char text[MOST_DIGITS + 16];
  int digits, exponent;
  bool has_exponent;
  const char *rest;
};

static int take_digits(struct decimal *number, bool is_fraction) {
  int count = 0;
  for (; *number->rest >= '0' && *number->rest <= '9' && number->digits < MOST_DIGITS; count++)
    number->text[number->digits++] = *number->rest++;
  if (is_fraction) number->exponent -= count;
  return count;
}

static bool is_group(const char *at, char mark) { return *at == mark && strspn(at + 1, DIGITS) == 3; }

// A point or a comma starts the fraction, unless `groups` allows it to set off thousands.
static bool read_decimal(const char *text, bool groups, struct decimal *out) {
  *out = (struct decimal){.rest = text + (*text == '+')};
  int count = take_digits(out, false);
  char mark = *out->rest;
  bool is_grouped = groups && count >= 1 && count <= 3 && out->text[strspn(out->text, "0")] != '\0' && mark != '\0' &&
                    strchr(",.' _", mark) != NULL && is_group(out->rest, mark);
  while (is_grouped && is_group(out->rest, mark)) out->rest++, take_digits(out, false);
  if ((*out->rest == '.' || *out->rest == ',') && !(is_grouped && *out->rest == mark)) {
    out->rest++;
    count += take_digits(out, true);
  }
  if (count == 0 || (*out->rest != 'e' && *out->rest != 'E')) return count > 0;
  const char *power = out->rest + 1;
  char *end;
  long exponent = strtol(power, &end, 10);
  if (strspn(power + (*power == '-' || *power == '+'), DIGITS) == 0 || exponent > 999 || exponent < -999) return false;
  out->exponent += (int)exponent;
  out->has_exponent = true;
  out->rest = end;
  return true;
}

size_t value_size_unit(const char *suffix) {
  static const char *const units[] = {"b byte bytes", "k kb kib", "m mb mib", "g gb gib", "t tb tib"};
  int unit = 0;
  suffix += strspn(suffix, " ");
  return *suffix == '\0' || name_find(suffix, units, sizeof units / sizeof *units, &unit) ? (size_t)1 << 10 * unit : 0;
}

static const char *read_whole(const char *text, bool groups, bool takes_unit, size_t *out) {
  const char *malformed = takes_unit ? "is not a size such as 4096 or 64K" : "is not a whole number";
  struct decimal number;
  if (!read_decimal(text, groups, &number)) return malformed;
  size_t unit = takes_unit ? value_size_unit(number.rest) : number.rest[strspn(number.rest, " ")] == '\0';
  if (unit == 0) return malformed;
  if (number.has_exponent && number.exponent > 0) return "may have been rounded by a spreadsheet; write every digit";
  for (; number.exponent < 0 && number.digits > 0 && number.text[number.digits - 1] == '0'; number.exponent++)
    number.text[--number.digits] = '\0';
  errno = 0;
  unsigned __int128 value = (unsigned __int128)strtoull(number.text, NULL, 10) * unit;
  if (errno != 0) return "is too large";
  for (; number.exponent < 0 && value % 10 == 0; number.exponent++) value /= 10;
  if (number.exponent < 0) return "is not a whole number";
  *out = (size_t)value;
  return value > SIZE_MAX ? "is too large" : NULL;
}

// 65,536 can only be grouped and 1.5K only a fraction, but 64.000 could be either.
static const char *read_unambiguous(const char *text, bool takes_unit, size_t *out) {
  size_t grouped;
  const char *cause = read_whole(text, false, takes_unit, out);
  if (read_whole(text, true, takes_unit, &grouped) != NULL) return cause;
  if (cause == NULL && *out != grouped) return "can be read in two ways; write it without a point or comma";
  *out = grouped;
  return NULL;
}

const char *value_count(const char *text, int least, int most, int *out) {
  size_t value;
  *out = TUTTI_ANY;
  if (value_is_any(text)) return NULL;
  const char *cause = *text == '-' ? "is negative, and only -1 may be" : read_unambiguous(text, false, &value);
  if (cause != NULL) return cause;
  if (value < (size_t)least || value > (size_t)most) return value > (size_t)most ? "is too large" : "is too small";
  *out = (int)value;
  return NULL;
}

const char *value_size(const char *text, size_t *out) {
  *out = SIZE_MAX;
  return value_is_any(text) || name_is(text, "inf max") ? NULL : read_unambiguous(text, true, out);
}

static const char *read_real(const char *text, bool groups, double *out) {
  struct decimal number;
  if (!read_decimal(text + (*text == '-'), groups, &number)) return "is not a number";
  bool is_percentage = name_is(number.rest + strspn(number.rest, " "), "%");
  if (*number.rest != '\0' && !is_percentage) return "is not a number";
  if (is_percentage) number.exponent -= 2;
  snprintf(number.text + number.digits, sizeof number.text - MOST_DIGITS, "e%d", number.exponent);
  *out = strtod(number.text, NULL);
  if (*out > 1e15) return "is too large";
  if (*text == '-') *out = -*out;
  return NULL;
}

const char *value_real(const char *text, double *out) {
  return read_real(text, false, out) == NULL ? NULL : read_real(text, true, out);
}
