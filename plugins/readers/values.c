#include "plugins/readers/values.h"

#include <stdint.h>
#include <string.h>

const char *const tuner_collective_names[] = {"broadcast", "reduce", "allgather", "reducescatter", "allreduce"};
const char *const tuner_algorithm_names[] = {"tree",      "ring", "collnet_direct", "collnet_chain", "nvls",
                                             "nvls_tree", "pat"};
const char *const tuner_protocol_names[] = {"ll", "ll128", "simple"};

static const char DIGITS[] = "0123456789";

static bool is_same_letter(char written, char lower) {
  return written == lower || (written >= 'A' && written <= 'Z' && written - 'A' + 'a' == lower);
}

static bool is_spelling(const char *text, const char *name) {
  for (;; name++) {
    name += *name == '_';
    if (*name == ' ' || *name == '\0') return *text == '\0';
    if (!is_same_letter(*text, *name)) return false;
    text += 1 + strspn(text + 1, " _-");
  }
}

bool value_is(const char *text, const char *names) {
  for (; *names != '\0'; names += strcspn(names, " "), names += *names == ' ') {
    if (is_spelling(text, names)) return true;
  }
  return false;
}

bool value_is_any(const char *text) {
  if (strncmp(text, "-1", 2) != 0) return value_is(text, "* any default");
  return text[2] == '\0' || ((text[2] == '.' || text[2] == ',') && text[3 + strspn(text + 3, "0")] == '\0');
}

static bool find_name(const char *text, const char *const *names, int count, int *out) {
  for (*out = 0; *out < count; ++*out) {
    if (value_is(text, names[*out])) return true;
  }
  *out = TUTTI_ANY;
  return false;
}

const char *value_collective(const char *text, int *out) {
  if (find_name(text, tuner_collective_names, TUTTI_COLLECTIVES, out)) return NULL;
  return "is none of broadcast, reduce, allgather, reducescatter and allreduce";
}

const char *value_algorithm(const char *text, int *out) {
  if (find_name(text, tuner_algorithm_names, TUTTI_ALGOS, out) || value_is_any(text)) return NULL;
  return "is none of tree, ring, collnet_direct, collnet_chain, nvls, nvls_tree, pat and -1";
}

const char *value_protocol(const char *text, int *out) {
  if (find_name(text, tuner_protocol_names, TUTTI_PROTOS, out) || value_is_any(text)) return NULL;
  return "is none of ll, ll128, simple and -1";
}

// digits * 10^exponent, exactly.
struct decimal {
  unsigned __int128 digits;
  int exponent;
  bool has_exponent;
  const char *rest;
};

// Past 30 digits, further ones only keep the magnitude.
static int take_digits(struct decimal *number, bool is_fraction) {
  const unsigned __int128 full = (unsigned __int128)1000000000000000 * 1000000000000000;
  int count = (int)strspn(number->rest, DIGITS);
  for (int i = 0; i < count; i++, number->rest++) {
    bool fits = number->digits < full;
    if (fits) number->digits = number->digits * 10 + (unsigned)(*number->rest - '0');
    number->exponent += !fits - is_fraction;
  }
  return count;
}

static bool is_group(const char *at, char mark) { return *at == mark && strspn(at + 1, DIGITS) == 3; }

// A point or a comma starts the fraction, unless `groups` allows it to set off thousands.
static bool read_decimal(const char *text, bool groups, struct decimal *out) {
  *out = (struct decimal){.rest = text + (*text == '+')};
  int count = take_digits(out, false);
  char mark = *out->rest;
  bool is_grouped = groups && count >= 1 && count <= 3 && out->digits > 0 && mark != '\0' &&
                    strchr(",.' _", mark) != NULL && is_group(out->rest, mark);
  while (is_grouped && is_group(out->rest, mark)) out->rest++, take_digits(out, false);
  if ((*out->rest == '.' || *out->rest == ',') && !(is_grouped && *out->rest == mark)) {
    out->rest++;
    count += take_digits(out, true);
  }
  if (count == 0 || (*out->rest != 'e' && *out->rest != 'E')) return count > 0;
  bool is_negative = out->rest[1] == '-';
  out->rest += 1 + (is_negative || out->rest[1] == '+');
  struct decimal power = {.rest = out->rest};
  if (take_digits(&power, false) == 0 || power.digits > 999) return false;
  out->exponent += is_negative ? -(int)power.digits : (int)power.digits;
  out->has_exponent = true;
  out->rest = power.rest;
  return true;
}

static const char *read_whole(const char *text, bool groups, bool takes_unit, size_t *out) {
  static const char *const units[] = {"b byte bytes", "k kb kib", "m mb mib", "g gb gib", "t tb tib"};
  const char *malformed = takes_unit ? "is not a size such as 4096 or 64K" : "is not a whole number";
  struct decimal number;
  if (!read_decimal(text, groups, &number)) return malformed;
  const char *suffix = number.rest + strspn(number.rest, " ");
  int unit = 0;
  if (*suffix != '\0' && !(takes_unit && find_name(suffix, units, sizeof units / sizeof *units, &unit)))
    return malformed;
  if (number.has_exponent && number.exponent > 0) return "may have been rounded by a spreadsheet; write every digit";
  for (; number.exponent < 0 && number.digits % 10 == 0; number.exponent++) number.digits /= 10;
  if (number.exponent > 0 || number.digits > SIZE_MAX) return "is too large";
  number.digits <<= 10 * unit;
  for (; number.exponent < 0 && number.digits % 10 == 0; number.exponent++) number.digits /= 10;
  if (number.exponent < 0) return "is not a whole number";
  *out = (size_t)number.digits;
  return number.digits > SIZE_MAX ? "is too large" : NULL;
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
  return value_is_any(text) || value_is(text, "inf max") ? NULL : read_unambiguous(text, true, out);
}

static const char *read_real(const char *text, bool groups, double *out) {
  struct decimal number;
  if (!read_decimal(text + (*text == '-'), groups, &number)) return "is not a number";
  bool is_percentage = value_is(number.rest + strspn(number.rest, " "), "%");
  if (*number.rest != '\0' && !is_percentage) return "is not a number";
  int exponent = number.exponent - (is_percentage ? 2 : 0);
  double scale = 1;
  for (int i = 0; i < abs(exponent) && i < 300; i++) scale *= 10;
  *out = exponent < 0 ? (double)number.digits / scale : (double)number.digits * scale;
  if (*out > 1e15) return "is too large";
  if (*text == '-') *out = -*out;
  return NULL;
}

const char *value_real(const char *text, double *out) {
  return read_real(text, false, out) == NULL ? NULL : read_real(text, true, out);
}
