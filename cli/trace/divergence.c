#include "cli/trace/divergence.h"

#include <inttypes.h>
#include <stdarg.h>

#include <stdlib.h>
#include <string.h>
#include "cli/memory.h"

enum { MOST_SIDES = 8, MOST_RANGES = 12 };

enum call_state { CALL_MADE, CALL_NEVER_MADE, CALL_AFTER_TRACE_END, CALL_DROPPED };

static enum call_state state_of(const struct rank_file *file, uint64_t number) {
  if (file->has_call) return file->call.number == number ? CALL_MADE : CALL_DROPPED;
  if (file->ending.dropped > 0 || file->ending.gaps[0] != NULL) return CALL_DROPPED;
  return file->ending.is_closed ? CALL_NEVER_MADE : CALL_AFTER_TRACE_END;
}

static bool are_on_one_side(const struct rank_file *a, const struct rank_file *b, uint64_t number) {
  enum call_state state = state_of(a, number);
  return state == state_of(b, number) &&
         (state != CALL_MADE || (calls_agree(&a->call, &b->call) && a->call.status == b->call.status &&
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
static void list_side(FILE *stream, const struct comm_traces *comm, size_t first, uint64_t number, bool *is_listed) {
  const struct rank_file *files = comm->files;
  size_t members = 0, ranges = 0;
  for (size_t i = first; i < comm->count; i++) members += are_on_one_side(&files[first], &files[i], number);
  fputs(members > 1 ? "ranks" : "rank", stream);
  for (size_t i = first, end; i < comm->count; i = end + (end == i)) {
    for (end = i; end < comm->count && are_on_one_side(&files[first], &files[end], number) &&
                  (size_t)(files[end].heading.rank - files[i].heading.rank) == end - i;)
      is_listed[end++] = true;
    if (end == i || ranges++ >= MOST_RANGES) continue;
    fprintf(stream, "%s %d", ranges > 1 ? "," : "", files[i].heading.rank);
    if (end - i > 1) fprintf(stream, "-%d", files[end - 1].heading.rank);
  }
  if (ranges > MOST_RANGES) fprintf(stream, " and others, %zu in all", members);
}

static char *describe_sides(const struct comm_traces *comm, uint64_t number) {
  static const char *const absences[] = {
      [CALL_NEVER_MADE] = "never made this call",
      [CALL_AFTER_TRACE_END] = "the trace stops before this call, and was not closed",
      [CALL_DROPPED] = "unknown, since records were dropped"};
  char *text;
  size_t bytes;
  FILE *stream = or_exit(open_memstream(&text, &bytes));
  bool *is_listed = or_exit(calloc(comm->count, sizeof *is_listed));
  for (size_t i = 0, sides = 0; i < comm->count; i++) {
    if (is_listed[i]) continue;
    if (sides++ == MOST_SIDES) {
      fputs("and more ranks, with yet other calls\n", stream);
      break;
    }
    list_side(stream, comm, i, number, is_listed);
    fputs(": ", stream);
    enum call_state state = state_of(&comm->files[i], number);
    if (state == CALL_MADE) divergence_describe_call(stream, &comm->files[i].call);
    if (state != CALL_MADE) fprintf(stream, "%s\n", absences[state]);
  }
  free(is_listed);
  fclose(stream);
  return or_exit(text);
}

static enum severity severity_of(const struct comm_traces *comm, const struct matched_calls *matched) {
  if (!matched_calls_agree(matched)) return SEVERITY_DISAGREEMENT;
  enum severity severity = SEVERITY_NONE;
  for (size_t i = 0; i < comm->count; i++) {
    enum call_state state = state_of(&comm->files[i], matched->files[0]->call.number);
    if (state == CALL_NEVER_MADE) return SEVERITY_DISAGREEMENT;
    if (state == CALL_MADE && comm->files[i].call.status != TRACE_DONE) severity = SEVERITY_UNFINISHED;
    if (state == CALL_AFTER_TRACE_END && severity == SEVERITY_NONE) severity = SEVERITY_TRACE_ENDS;
  }
  return severity;
}

void divergence_examine(struct divergence *divergence, const struct comm_traces *comm,
                        const struct matched_calls *matched) {
  static const char *const verdicts[] = {[SEVERITY_TRACE_ENDS] = "some traces stop before",
                                         [SEVERITY_UNFINISHED] = "not all ranks finish",
                                         [SEVERITY_DISAGREEMENT] = "the ranks diverge at"};
  if (divergence->severity == SEVERITY_DISAGREEMENT) return;
  enum severity severity = severity_of(comm, matched);
  if (severity <= divergence->severity) return;
  uint64_t number = matched->files[0]->call.number;
  divergence_note(divergence, severity, rank_file_now_ns(matched->files[0]), describe_sides(comm, number),
                  "In %s, %s call %" PRIu64, comm->title, verdicts[severity], number);
}

void divergence_note(struct divergence *divergence, enum severity severity, int64_t at_ns, char *details,
                     const char *headline, ...) {
  if (severity < divergence->severity || (severity == divergence->severity && at_ns >= divergence->incident.at_ns)) {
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
  *divergence = (struct divergence){severity, {at_ns, or_exit(strdup(text)), details}};
}

void divergence_end(struct divergence *divergence, struct diagnosis *diagnosis) {
  if (divergence->severity == SEVERITY_NONE) return;
  diagnosis->incidents = make_room(diagnosis->incidents, diagnosis->incident_count, sizeof *diagnosis->incidents);
  diagnosis->incidents[diagnosis->incident_count++] = divergence->incident;
}
