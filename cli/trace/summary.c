#include "cli/trace/summary.h"

#include <inttypes.h>
#include <string.h>

#include "base/arithmetic.h"
#include "cli/chart/chart.h"
#include "cli/trace/charts.h"
#include "cli/trace/document.h"

enum { LISTED_COMMUNICATORS = 5, LISTED_INCIDENTS = 10 };

#define TIME(ns) (chart_label((double)(ns) / 1000, CHART_MICROSECONDS).text)
#define COUNTED(count, noun) (uint64_t)(count), noun, (count) == 1 ? "" : "s"
#define COUNT "%" PRIu64 " %s%s"

static double percent(double part, double whole) { return whole > 0 ? 100 * part / whole : 0; }

static void put_choice(struct document *document, const struct tally_row *row) {
  document_field(document, "%s", label_sizes(row).text);
  document_field(document, "%s", row->algorithm);
  document_field(document, "%s", strcmp(row->protocol, "unknown") != 0 ? row->protocol : "-");
  if (row->most_channels == 0) {
    document_field(document, "-");
  } else if (row->fewest_channels == row->most_channels || row->fewest_channels == 0) {
    document_field(document, "%d", row->most_channels);
  } else {
    document_field(document, "%d-%d", row->fewest_channels, row->most_channels);
  }
}

static void put_bandwidth(struct document *document, double gbps) {
  document_field(document, gbps <= 0 ? "-" : gbps < 0.01 ? "%.4f" : "%.2f", gbps);
}

static void write_traced(struct document *document, const struct findings *findings) {
  static const char *const titles[] = {"collective", "ranks", "size", "algo",    "proto", "ch",   "chosen by",
                                       "calls",      "time",  "mean", "waiting", "algbw", "busbw"};
  const struct tally *tally = &findings->traced;
  document_heading(document, "Calls");
  if (document->is_html) chart_traced_time(document->stream, tally);
  document_table_begin(document, "lrrllrlrrrrrr", titles);
  for (size_t i = 0; i < tally->count; i++) {
    const struct tally_row *row = tally->rows[i];
    document_field(document, "%s", row->collective);
    document_field(document, "%d", row->ranks);
    put_choice(document, row);
    document_field(document, "%s", strcmp(row->chooser, "unknown") != 0 ? row->chooser : "-");
    document_field(document, "%" PRIu64, row->calls);
    document_field(document, "%s", TIME(row->time_ns));
    document_field(document, "%s", TIME(row->time_ns / (double)row->calls));
    document_field(document, row->knows_waiting ? "%.0f%%" : "-", percent(row->waiting_ns, row->time_ns));
    put_bandwidth(document, tally_algorithm_bandwidth(row));
    put_bandwidth(document, tally_bus_bandwidth(row));
  }
  document_table_end(document);
  document_paragraph(document, "Sizes are per rank, and times are means over the ranks. Bandwidths are in GB/s, and "
                               "leave out the waiting for the last rank where that is known.");
  if (document->is_html) chart_traced_bandwidth(document->stream, tally);
}

static void write_logged(struct document *document, const struct findings *findings) {
  static const char *const titles[] = {"collective", "size", "algo", "proto", "ch", "calls", "total", "predicted"};
  const struct tally *tally = &findings->logged;
  document_heading(document, "Calls in the logs");
  if (document->is_html) chart_logged_calls(document->stream, tally);
  document_table_begin(document, "lrllrrrr", titles);
  for (size_t i = 0; i < tally->count; i++) {
    const struct tally_row *row = tally->rows[i];
    document_field(document, "%s", row->collective);
    put_choice(document, row);
    document_field(document, "%" PRIu64, row->calls);
    document_field(document, "%s", chart_label(row->bytes, CHART_BYTES).text);
    document_field(document, "%s",
                   row->predictions > 0 ? TIME(1000 * row->predicted_us / (double)row->predictions) : "-");
  }
  document_table_end(document);
  if (findings->loggers > 1)
    document_paragraph(document, "These lines come from %zu ranks or runs; a call counts once for each that logged it.",
                       findings->loggers);
  document_paragraph(document,
                     "Logs measure no times. For those, for late ranks and for divergence, trace the job with "
                     "NCCL_PROFILER_PLUGIN=libnccl-profiler-tutti.so.");
}

static void write_late_ranks(struct document *document, const struct arrivals *arrivals) {
  static const char *const titles[] = {"rank", "host", "last in", "cost", "share", "worst", "at call"};
  const struct late_rank *worst = arrivals->late_ranks;
  document_paragraph(
      document,
      "In %s, rank %d costs the most: it arrives last at %" PRIu64 " of " COUNT
      ", and waiting for it takes %s, or %.0f%% of their time.%s",
      arrivals->title, worst->rank, worst->calls, COUNTED(arrivals->calls, "call"), TIME(worst->waiting_ns),
      percent(worst->waiting_ns, arrivals->time_ns),
      arrivals->shares_clock ? "" : " The ranks share no clock, so this is judged by whose call was shortest.");
  document_table_begin(document, "rlrrrrr", titles);
  for (const struct late_rank *each = worst; each < worst + arrivals->listed; each++) {
    document_field(document, "%d", each->rank);
    document_field(document, "%s", each->host);
    document_field(document, "%" PRIu64, each->calls);
    document_field(document, "%s", TIME(each->waiting_ns));
    document_field(document, "%.0f%%", percent(each->waiting_ns, arrivals->time_ns));
    document_field(document, "%s", TIME(each->worst_ns));
    document_field(document, "%" PRIu64, each->worst_call);
  }
  document_table_end(document);
  if (document->is_html) chart_arrivals(document->stream, arrivals);
}

static void write_arrivals(struct document *document, const struct findings *findings) {
  document_heading(document, "Late ranks");
  size_t listed = min_size(findings->arrival_count, LISTED_COMMUNICATORS), others = findings->arrival_count - listed;
  for (size_t i = 0; i < listed; i++) write_late_ranks(document, &findings->arrivals[i]);
  if (others > 0) document_paragraph(document, "Less is lost in " COUNT ".", COUNTED(others, "other communicator"));
}

static void write_incidents(struct document *document, const struct findings *findings) {
  document_heading(document, "Divergence");
  size_t listed = min_size(findings->incident_count, LISTED_INCIDENTS), others = findings->incident_count - listed;
  for (const struct incident *incident = findings->incidents; listed-- > 0; incident++) {
    document_paragraph(document, "%s, %s into the run:", incident->headline,
                       TIME(incident->at_ns - findings->first_ns));
    document_lines(document, incident->details);
  }
  if (others > 0) document_paragraph(document, "That is followed by " COUNT ".", COUNTED(others, "later incident"));
  if (findings->incident_count == 0)
    document_paragraph(document, "None: the ranks agree on every call that their traces hold.");
  if (findings->unfinished > 0) {
    document_paragraph(document, "The times leave out " COUNT " that failed, did not finish or differed between ranks.",
                       COUNTED(findings->unfinished, "call"));
  }
}

static void write_overview(struct document *document, const struct findings *findings) {
  if (findings->traces > 0) {
    document_paragraph(document, COUNT " of " COUNT ", with " COUNT " over %s.", COUNTED(findings->traces, "trace"),
                       COUNTED(findings->communicators, "communicator"), COUNTED(findings->records, "record"),
                       TIME(findings->last_ns - findings->first_ns));
  }
  uint64_t lines = 0;
  for (size_t i = 0; i < findings->logged.count; i++) lines += findings->logged.rows[i]->calls;
  if (findings->logs > 0)
    document_paragraph(document, COUNT ", with " COUNT ".", COUNTED(findings->logs, "log"),
                       COUNTED(lines, "TUNING line"));
  if (!document->is_html) return;
  const struct warnings *warnings = &findings->warnings;
  for (size_t i = 0; i < min_size(warnings->count, KEPT_WARNINGS); i++)
    page_warning(document->stream, "%s", warnings->texts[i]);
  if (warnings->count > KEPT_WARNINGS) page_warning(document->stream, "and %zu more", warnings->count - KEPT_WARNINGS);
}

// On the page, what went wrong comes first. In a terminal it comes last, where it stays in sight.
void trace_summary_write(FILE *stream, bool is_html, const struct findings *findings) {
  struct document document = {stream, .is_html = is_html};
  bool has_verdict = findings->compared > 0 || findings->incident_count > 0;
  bool leads_with_verdict = is_html && findings->incident_count > 0;
  if (is_html) page_begin(stream, "Collective calls");
  write_overview(&document, findings);
  if (leads_with_verdict) write_incidents(&document, findings);
  if (findings->traced.count > 0) write_traced(&document, findings);
  if (findings->logged.count > 0) write_logged(&document, findings);
  if (findings->arrival_count > 0) write_arrivals(&document, findings);
  if (has_verdict && !leads_with_verdict) write_incidents(&document, findings);
  if (is_html) page_end(stream);
}
