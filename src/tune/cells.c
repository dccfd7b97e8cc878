#include "tune/cells.h"

#include <string.h>

#include "base/log.h"

struct word {
  const char *text;
  size_t length;
};

// Takes what comes before the first of `stops` from `rest`, without blanks around it.
static struct word take(struct word *rest, const char *stops) {
  size_t length = 0;
  while (length < rest->length && strchr(stops, rest->text[length]) == NULL) length++;
  struct word word = {rest->text, length};
  length += length < rest->length;
  *rest = (struct word){rest->text + length, rest->length - length};
  while (word.length > 0 && word.text[0] == ' ') word = (struct word){word.text + 1, word.length - 1};
  while (word.length > 0 && word.text[word.length - 1] == ' ') word.length--;
  return word;
}

static cell_set cells_named(struct word word, enum filter_kind kind) {
  for (int row = 0; (kind & FILTER_ALGORITHMS) && row < TABLE_ROWS; row++) {
    if (name_matches(word.text, word.length, row_names[row]) ||
        name_matches(word.text, word.length, algorithm_names[row])) {
      return cells_in_row(row);
    }
  }
  for (int protocol = 0; (kind & FILTER_PROTOCOLS) && protocol < PROTOCOLS; protocol++) {
    if (name_matches(word.text, word.length, protocol_names[protocol])) return cells_in_column(protocol);
  }
  return 0;
}

static cell_set cell_named(struct word word) {
  cell_set found = 0;
  for (size_t split = 1; split < word.length; split++) {
    found |= cells_named((struct word){word.text, split}, FILTER_ALGORITHMS) &
             cells_named((struct word){word.text + split, word.length - split}, FILTER_PROTOCOLS);
  }
  return found;
}

static enum status parse_list(struct word list, enum filter_kind kind, cell_set *out) {
  bool inverted = list.length > 0 && list.text[0] == '^';
  if (inverted) take(&list, "^");
  *out = 0;
  while (list.length > 0) {
    struct word word = take(&list, ",");
    cell_set cells = cells_named(word, kind) | (kind == FILTER_EITHER ? cell_named(word) : 0);
    if (cells == 0 && word.length > 0) {
      return FAIL(STATUS_USAGE, "'%.*s' is none of %s", (int)word.length, word.text,
                  kind == FILTER_PROTOCOLS
                      ? "LL, LL128 and Simple"
                      : "Tree, Ring, Direct (NVLS), Hier (NVLSTree), Halving (PAT), CollNetDirect and CollNetChain");
    }
    *out |= cells;
  }
  if (inverted) *out ^= ALL_CELLS;
  return STATUS_OK;
}

static int find_collective(struct word name) {
  int found = 0;
  while (found < TUNED_COLLECTIVES && !name_matches(name.text, name.length, collective_traits[found].name)) found++;
  return found;
}

// Splits `collective:list`, and leaves *name empty for a bare list. NCCL skips empty fields and any after the second.
static struct word split_entry(struct word entry, struct word *name) {
  struct word whole = entry, fields[2] = {{entry.text, 0}, {entry.text, 0}};
  size_t count = 0, colons = 0;
  for (size_t i = 0; i < entry.length; i++) colons += entry.text[i] == ':';
  while (count < 2 && entry.length > 0) {
    fields[count] = take(&entry, ":");
    count += fields[count].length > 0;
  }
  bool has_name = count == 2 || (colons > 0 && find_collective(fields[0]) < TUNED_COLLECTIVES);
  if (colons > has_name) {
    NOTICE("'%.*s' has a colon too many; as in NCCL, it counts as '%.*s%s%.*s'", (int)whole.length, whole.text,
           (int)fields[0].length, fields[0].text, has_name ? ":" : "", (int)fields[1].length, fields[1].text);
  }
  *name = has_name ? fields[0] : fields[1];
  return fields[has_name];
}

enum status cell_filter_parse(const char *text, enum filter_kind kind, struct cell_filter *out) {
  for (int i = 0; i <= TUNED_COLLECTIVES; i++) out->allowed[i] = ALL_CELLS;
  struct word rest = {text, text != NULL ? strlen(text) : 0};
  for (bool is_first = true; rest.length > 0; is_first = false) {
    struct word entry = take(&rest, ";");
    if (entry.length == 0) continue;
    int first = 0, last = TUNED_COLLECTIVES;
    struct word name, list = split_entry(entry, &name);
    if (name.length > 0) {
      first = find_collective(name);
      if (first == TUNED_COLLECTIVES) {
        return FAIL(STATUS_USAGE, "'%.*s' is none of Broadcast, Reduce, AllGather, ReduceScatter and AllReduce",
                    (int)name.length, name.text);
      }
      last = first;
    } else if (!is_first) {
      return FAIL(STATUS_USAGE, "'%.*s' names no collective, which only the first entry may leave out",
                  (int)entry.length, entry.text);
    }
    cell_set cells;
    TRY(parse_list(list, kind, &cells));
    for (int i = first; i <= last; i++) out->allowed[i] = cells;
  }
  return STATUS_OK;
}
