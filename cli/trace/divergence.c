#include "cli/trace/divergence.h"

#include <inttypes.h>
#include <stdarg.h>

#include <stdlib.h>
#include <string.h>
#include "cli/memory.h"

enum { MOST_SIDES = 8, MOST_RANGES = 12 };

enum stance { STANCE_CALLED, STANCE_NEVER_CALLED, STANCE_TRACE_ENDS, STANCE_DROPPED };

static enum stance stance_of(const struct rank_file *file, uint64_t number) {
  if (file->window != NULL) return file->call.number == number ? STANCE_CALLED : STANCE_DROPPED;
  if (file->ending.dropped > 0) return STANCE_DROPPED;
  return file->ending.is_closed ? STANCE_NEVER_CALLED : STANCE_TRACE_ENDS;
}

static bool are_on_one_side(const struct rank_file *a, const struct rank_file *b, uint64_t number) {
  enum stance stance = stance_of(a, number);
  return stance == stance_of(b, number) &&
         (stance != STANCE_CALLED || (calls_agree(&a->call, &b->call) && a->call.status == b->call.status &&
                                      a->call.protocol == b->call.protocol));
}

void divergence_describe_call(FILE *stream, const struct traced_call *call) {
  fprintf(stream, "%s, %" PRIu64 " bytes", call->name, call->bytes);
  if (call->root >= 0) fprintf(stream, ", %s %d", call->is_transfer ? "peer" : "root", call->root);
  if (strcmp(call->protocol, "unknown") != 0) fprintf(stream, ", %s", call->protocol);
  fprintf(stream, ", %d channel%s%s\n", call->channels, call->channels == 1 ? "" : "s",
          call->status == TRACE_FAILED       ? ": failed"
          : call->status == TRACE_UNFINISHED ? ": unfinished"
                                             : "");
}

// Such as "ranks 0-2, 5". Marks them as listed.
static void list_side(FILE *stream, const struct roster *roster, size_t first, uint64_t number, bool *is_listed) {
  const struct rank_file *files = roster->files;
  size_t members = 0, ranges = 0;
  for (size_t i = first; i < roster->count; i++) members += are_on_one_side(&files[first], &files[i], number);
  fputs(members > 1 ? "ranks" : "rank", stream);
  for (size_t i = first, end; i < roster->count; i = end + (end == i)) {
    for (end = i; end < roster->count && are_on_one_side(&files[first], &files[end], number) &&
                  (size_t)(files[end].heading.rank - files[i].heading.rank) == end - i;)
      is_listed[end++] = true;
    if (end == i || ranges++ >= MOST_RANGES) continue;
    fprintf(stream, "%s %d", ranges > 1 ? "," : "", files[i].heading.rank);
    if (end - i > 1) fprintf(stream, "-%d", files[end - 1].heading.rank);
  }
  if (ranges > MOST_RANGES) fprintf(stream, " and others, %zu in all", members);
}

static char *describe_sides(const struct roster *roster, uint64_t number) {
  static const char *const absences[] = {[STANCE_NEVER_CALLED] = "never made this call",
                                         [STANCE_TRACE_ENDS] = "the trace stops before this call, and was not closed",
                                         [STANCE_DROPPED] = "unknown, since records were dropped"};
  char *text;
  size_t bytes;
  FILE *stream = or_exit(open_memstream(&text, &bytes));
  bool *is_listed = or_exit(calloc(roster->count, sizeof *is_listed));
  for (size_t i = 0, sides = 0; i < roster->count; i++) {
    if (is_listed[i]) continue;
    if (sides++ == MOST_SIDES) {
      fputs("and more ranks, with yet other calls\n", stream);
      break;
    }
    list_side(stream, roster, i, number, is_listed);
    fputs(": ", stream);
    enum stance stance = stance_of(&roster->files[i], number);
    if (stance == STANCE_CALLED) divergence_describe_call(stream, &roster->files[i].call);
    if (stance != STANCE_CALLED) fprintf(stream, "%s\n", absences[stance]);
  }
  free(is_listed);
  fclose(stream);
  return or_exit(text);
}

static enum gravity weigh(const struct roster *roster, const struct meeting *meeting) {
  if (!meeting_agrees(meeting)) return GRAVITY_DISAGREEMENT;
  enum gravity gravity = GRAVITY_NONE;
  for (size_t i = 0; i < roster->count; i++) {
    enum stance stance = stance_of(&roster->files[i], meeting->files[0]->call.number);
    if (stance == STANCE_NEVER_CALLED) return GRAVITY_DISAGREEMENT;
    if (stance == STANCE_CALLED && roster->files[i].call.status != TRACE_DONE) gravity = GRAVITY_UNFINISHED;
    if (stance == STANCE_TRACE_ENDS && gravity == GRAVITY_NONE) gravity = GRAVITY_TRACE_ENDS;
  }
  return gravity;
}

void divergence_examine(struct divergence *divergence, const struct roster *roster, const struct meeting *meeting) {
  static const char *const verdicts[] = {[GRAVITY_TRACE_ENDS] = "some traces stop before",
                                         [GRAVITY_UNFINISHED] = "not all ranks finish",
                                         [GRAVITY_DISAGREEMENT] = "the ranks diverge at"};
  if (divergence->gravity == GRAVITY_DISAGREEMENT) return;
  enum gravity gravity = weigh(roster, meeting);
  if (gravity <= divergence->gravity) return;
  uint64_t number = meeting->files[0]->call.number;
  divergence_note(divergence, gravity, rank_file_now_ns(meeting->files[0]), describe_sides(roster, number),
                  "In %s, %s call %" PRIu64, roster->title, verdicts[gravity], number);
}

void divergence_note(struct divergence *divergence, enum gravity gravity, int64_t at_ns, char *details,
                     const char *headline, ...) {
  if (gravity < divergence->gravity || (gravity == divergence->gravity && at_ns >= divergence->incident.at_ns)) {
    free(details);
    return;
  }
  char text[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, headline);
  vsnprintf(text, sizeof text, headline, arguments);
  va_end(arguments);
  free(divergence->incident.headline);
  free(divergence->incident.details);
  *divergence = (struct divergence){gravity, {at_ns, or_exit(strdup(text)), details}};
}

void divergence_end(struct divergence *divergence, struct findings *findings) {
  if (divergence->gravity == GRAVITY_NONE) return;
  findings->incidents = make_room(findings->incidents, findings->incident_count, sizeof *findings->incidents);
  findings->incidents[findings->incident_count++] = divergence->incident;
}
