#include "sched/call_fields.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/status.h"

_Static_assert(COLLECTIVES <= 1 << 4 && DATATYPES <= 1 << 4 && REDOPS <= 1 << 3 && SCHEDULES <= 1 << 5,
               "each must fit its bits of `what`");
_Static_assert(MAX_RANKS <= 1 << (44 - ROOT_SHIFT) && PROTOCOLS <= 1 << 2 && MAX_CHANNELS <= 1 << 2,
               "each must fit its bits of `how`");

struct signature signature_begin(const struct call_fields *fields) {
  return (struct signature){fields->count | (uint64_t)fields->collective << 48 | (uint64_t)fields->type << 52 |
                                (uint64_t)fields->schedule << 59,
                            (uint64_t)(fields->epoch % (1U << EPOCH_BITS)) << NUMBER_BITS |
                                (uint64_t)fields->protocol << 44 | (uint64_t)((fields->channels - 1) & 3) << 46 |
                                (uint64_t)(fields->chunk_bytes / CHUNK_UNIT_BYTES - 1) << 48};
}

static unsigned field(uint64_t word, int shift, int bits, unsigned limit) {
  return (unsigned)(word >> shift & ((1U << bits) - 1)) % limit;
}

struct call_fields signature_read(struct signature signature, uint64_t near) {
  uint64_t period = 1U << NUMBER_BITS, ahead = (signature.how - near) % period;
  enum collective collective = field(signature.what, 48, 4, COLLECTIVES);
  return (struct call_fields){
      .collective = collective == TUNED_COLLECTIVES ? COLLECTIVE_SEND : collective,
      .count = signature.what & MAX_COUNT,
      .type = field(signature.what, 52, 4, DATATYPES),
      .op = field(signature.what, 56, 3, REDOPS),
      .schedule = field(signature.what, 59, 5, SCHEDULES),
      .epoch = field(signature.how, NUMBER_BITS, EPOCH_BITS, 1U << EPOCH_BITS),
      .number = near + ahead - (ahead > period / 2 && near + ahead >= period ? period : 0),
      .root = (int)field(signature.how, ROOT_SHIFT, 20, MAX_RANKS),
      .protocol = field(signature.how, 44, 2, PROTOCOLS),
      .channels = (int)field(signature.how, 46, 2, MAX_CHANNELS) + 1,
      .chunk_bytes = ((signature.how >> 48) + 1) * CHUNK_UNIT_BYTES,
  };
}

struct call_text call_describe(const struct call_fields *fields) {
  const struct collective_traits *traits = &collective_traits[fields->collective];
  const char *role = traits->rooted ? "root" : fields->collective == COLLECTIVE_SEND ? "to" : "from";
  char root[40] = "";
  if (traits->rooted || collective_is_p2p(fields->collective)) {
    snprintf(root, sizeof root, ", %s %s%d", role, traits->rooted ? "" : "rank ", fields->root);
  }
  struct call_text out;
  snprintf(out.text, sizeof out.text, "%s(count %zu, %s%s%s%s)", traits->name, fields->count,
           datatype_traits[fields->type].name, traits->reduces ? ", " : "",
           traits->reduces ? redop_names[fields->op] : "", root);
  return out;
}

static struct call_text describe_choice(const struct call_fields *fields) {
  struct call_text out;
  snprintf(out.text, sizeof out.text, "%s/%s with %d channel%s and chunks of %zu bytes",
           algorithm_names[schedule_algorithm(fields->schedule)], protocol_names[fields->protocol], fields->channels,
           fields->channels == 1 ? "" : "s", fields->chunk_bytes);
  return out;
}

void describe_disagreement(int rank, const struct call_fields *own, int other_rank, struct signature other) {
  struct call_fields theirs = signature_read(other, own->number);
  if (theirs.collective == COLLECTIVE_SEND) theirs.root = rank;
  struct call_text mine = call_describe(own), other_call = call_describe(&theirs);
  bool is_same_call = theirs.count == own->count && theirs.type == own->type &&
                      (collective_is_p2p(own->collective)
                           ? theirs.collective == COLLECTIVE_SEND
                           : theirs.collective == own->collective && theirs.op == own->op && theirs.root == own->root);
  if (theirs.number != own->number) {
    status_describe(HERE, 0,
                    "ranks disagree on call %" PRIu64 ": rank %d is in call %" PRIu64
                    ", %s, and met data from call %" PRIu64 " of rank %d, %s",
                    theirs.number < own->number ? theirs.number : own->number, rank, own->number, mine.text,
                    theirs.number, other_rank, other_call.text);
  } else if (!is_same_call) {
    status_describe(HERE, 0, "ranks disagree on call %" PRIu64 ": rank %d called %s, but rank %d called %s",
                    own->number, rank, mine.text, other_rank, other_call.text);
  } else {
    status_describe(HERE, 0,
                    "ranks disagree on call %" PRIu64 ", %s: rank %d chose %s, but rank %d chose %s; tuner plugins and "
                    "per-call settings must give every rank the same answer",
                    own->number, mine.text, rank, describe_choice(own).text, other_rank, describe_choice(&theirs).text);
  }
}
