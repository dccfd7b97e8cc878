#include "cli/trace/summary.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "cli/chart/chart.h"
#include "cli/document.h"
#include "cli/trace/charts.h"

enum { LISTED_COMMUNICATORS = 5, LISTED_INCIDENTS = 10, LISTED_FINDINGS = 20 };

#define TIME(ns) (chart_label((double)(ns) / 1000, CHART_MICROSECONDS).text)
#define COUNTED(count, noun) (uint64_t)(count), noun, (count) == 1 ? "" : "s"
#define COUNT "%" PRIu64 " %s%s"

static double percent(double part, double whole) { return whole > 0 ? 100 * part / whole : 0; }

static void put_count(struct document *document, int count) { document_field(document, count > 0 ? "%d" : "-", count); }

// The nodes are shown only where they tell two rows apart.
static bool needs_nodes(const struct tally *tally) {
  for (size_t i = 1; i < tally->count; i++) {
    const struct tally_row *a = tally->rows[i - 1], *b = tally->rows[i];
    if (a->collective == b->collective && a->ranks == b->ranks && a->nodes != b->nodes) return true;
  }
  return false;
}

static void put_kind(struct document *document, const struct tally_row *row, bool shows_nodes) {
  document_field(document, "%s", row->collective);
  put_count(document, row->ranks);
  put_count(document, shows_nodes ? row->nodes : 0);
  document_field(document, "%s", label_sizes(row).text);
  document_field(document, "%s", row->algorithm);
  document_field(document, "%s%s", row->protocol, row->is_inferred ? " (inferred)" : "");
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

static void write_traced(struct document *document, const struct diagnosis *diagnosis) {
  static const char *const titles[] = {"collective", "ranks", "nodes", "size", "algo",    "proto", "ch",
                                       "chosen by",  "calls", "time",  "mean", "waiting", "algbw", "busbw"};
  const struct tally *tally = &diagnosis->traced;
  document_heading(document, "Calls");
  if (document->is_html) chart_traced_time(document->stream, tally, diagnosis->processes);
  bool shows_nodes = needs_nodes(tally), has_inferred = false, has_untimed = false;
  document_table_begin(document, "lrrrllrlrrrrrr", titles);
  for (size_t i = 0; i < tally->count; i++) {
    const struct tally_row *row = tally->rows[i];
    bool is_timed = row->timed_calls > 0;
    has_inferred |= row->is_inferred;
    has_untimed |= row->timed_calls < row->calls;
    put_kind(document, row, shows_nodes);
    document_field(document, "%s", strcmp(row->chooser, "unknown") != 0 ? row->chooser : "-");
    document_field(document, "%" PRIu64, row->calls);
    document_field(document, "%s", is_timed ? TIME(row->rank_time_ns / (double)diagnosis->processes) : "-");
    document_field(document, "%s", is_timed ? TIME(row->time_ns / (double)row->timed_calls) : "-");
    document_field(document, row->knows_waiting ? "%.0f%%" : "-", percent(row->waiting_ns, row->time_ns));
    put_bandwidth(document, tally_algorithm_bandwidth(row));
    put_bandwidth(document, tally_bus_bandwidth(row));
  }
  document_table_end(document);
  document_paragraph(document, "Sizes are per rank, and times are means over the ranks. Bandwidths are in GB/s, and "
                               "leave out the waiting for the last rank where that is known.");
  if (has_inferred) {
    document_paragraph(document, "A kernel's name does not tell its protocol. One marked as inferred follows from the "
                                 "size of the kernel's blocks.");
  }
  if (has_untimed) document_paragraph(document, "Some calls were not timed; they count as calls, and add no time.");
  if (document->is_html) chart_traced_bandwidth(document->stream, tally);
}

static void write_logged(struct document *document, const struct diagnosis *diagnosis) {
  static const char *const titles[] = {"collective", "ranks", "nodes", "size",  "algo",
                                       "proto",      "ch",    "calls", "total", "predicted"};
  const struct tally *tally = &diagnosis->logged;
  document_heading(document, "Calls in the logs");
  if (document->is_html) chart_logged_calls(document->stream, tally);
  bool shows_nodes = needs_nodes(tally), lacks_choices = false, lacks_ranks = false;
  document_table_begin(document, "lrrrllrrrr", titles);
  for (size_t i = 0; i < tally->count; i++) {
    const struct tally_row *row = tally->rows[i];
    lacks_choices |= strcmp(row->algorithm, "unknown") == 0;
    lacks_ranks |= row->ranks == 0;
    put_kind(document, row, shows_nodes);
    document_field(document, "%" PRIu64, row->calls);
    document_field(document, "%s", chart_label(row->bytes, CHART_BYTES).text);
    document_field(document, "%s",
                   row->predictions > 0 ? TIME(1000 * row->predicted_us / (double)row->predictions) : "-");
  }
  document_table_end(document);
  if (lacks_choices) {
    document_paragraph(document,
                       "Where no TUNING line tells the choice, a call counts once for each rank that logged it.");
  }
  if (lacks_ranks) {
    document_paragraph(document,
                       "A row without ranks may be of several communicators; add COLL to NCCL_DEBUG_SUBSYS to "
                       "tell them apart.");
  }
  if (diagnosis->loggers > 1)
    document_paragraph(document, "These lines come from %zu ranks or runs; a call counts once for each that logged it.",
                       diagnosis->loggers);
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

static void write_arrivals(struct document *document, const struct diagnosis *diagnosis) {
  if (document->is_html) page_fold_begin(document->stream, "Arrivals in each communicator");
  if (!document->is_html) document_heading(document, "Arrivals");
  document_paragraph(document, "A rank may come last here only because it waited elsewhere, or by chance.");
  size_t listed = min_size(diagnosis->arrival_count, LISTED_COMMUNICATORS), others = diagnosis->arrival_count - listed;
  for (size_t i = 0; i < listed; i++) write_late_ranks(document, &diagnosis->arrivals[i]);
  if (others > 0) document_paragraph(document, "Less is lost in " COUNT ".", COUNTED(others, "other communicator"));
  if (document->is_html) page_fold_end(document->stream);
}

static void write_findings(struct document *document, const struct diagnosis *diagnosis) {
  size_t listed = min_size(diagnosis->finding_count, LISTED_FINDINGS), others = diagnosis->finding_count - listed;
  if (listed == 0 && diagnosis->incident_count > 0) return;
  document_heading(document, "Findings");
  for (size_t i = 0; i < listed; i++) {
    const struct finding *finding = &diagnosis->findings[i];
    if (finding->cost_ns > 0) {
      document_paragraph(document, "%zu. %s That cost %s, or %.0f%% of the time traced.", i + 1, finding->text,
                         TIME(finding->cost_ns), fmin(percent(finding->cost_ns, diagnosis->span_ns), 100));
    } else {
      document_paragraph(document, "%zu. %s", i + 1, finding->text);
    }
  }
  if (others > 0) document_paragraph(document, "--json also has " COUNT ".", COUNTED(others, "lesser finding"));
  if (listed == 0) document_paragraph(document, "None.");
  if (diagnosis->records == 0 || diagnosis->compared > 0) return;
  document_paragraph(document, "Who is slow cannot be told, since %s.",
                     diagnosis->unassigned > 0 ? "the files do not say which kernels belong to one call"
                                               : "no communicator has the traces of two ranks");
}

static void write_incidents(struct document *document, const struct diagnosis *diagnosis) {
  document_heading(document, "Divergence");
  size_t listed = min_size(diagnosis->incident_count, LISTED_INCIDENTS), others = diagnosis->incident_count - listed;
  for (const struct incident *incident = diagnosis->incidents; listed-- > 0; incident++) {
    document_paragraph(document, "%s, %s into the run:", incident->headline,
                       TIME(incident->at_ns - diagnosis->first_ns));
    document_lines(document, incident->details);
  }
  if (others > 0) document_paragraph(document, "That is followed by " COUNT ".", COUNTED(others, "later incident"));
  if (diagnosis->incident_count == 0) {
    document_paragraph(document, "%s",
                       diagnosis->gap_count > 0 ? "None among the calls that the traces hold, but some may be missing."
                                                : "None: the ranks agree on every call that their traces hold.");
  }
  if (diagnosis->unfinished > 0) {
    document_paragraph(document, "The times leave out " COUNT " that failed, did not finish or differed between ranks.",
                       COUNTED(diagnosis->unfinished, "call"));
  }
}

static void write_setup(struct document *document, const struct diagnosis *diagnosis) {
  struct setup job = setups_summarise(&diagnosis->setups);
  if (job.release != NULL) document_paragraph(document, "Library: %s", job.release);
  if (job.network != NULL && diagnosis->finding_count == 0) document_paragraph(document, "Network: %s", job.network);
  if (job.variables != NULL) document_paragraph(document, "Settings: %s", job.variables);
}

static void write_overview(struct document *document, const struct diagnosis *diagnosis) {
  if (diagnosis->traces > 0 && diagnosis->unassigned > 0) {
    document_paragraph(document, COUNT " of %zu process%s over %s.", COUNTED(diagnosis->records, "record"),
                       diagnosis->processes, diagnosis->processes == 1 ? "" : "es",
                       TIME(diagnosis->last_ns - diagnosis->first_ns));
  } else if (diagnosis->traces > 0) {
    document_paragraph(document, COUNT " of " COUNT ", with " COUNT " over %s.", COUNTED(diagnosis->traces, "trace"),
                       COUNTED(diagnosis->communicators, "communicator"), COUNTED(diagnosis->records, "record"),
                       TIME(diagnosis->last_ns - diagnosis->first_ns));
  }
  if (diagnosis->records == 0 && (diagnosis->traces > 0 || diagnosis->logs == 0))
    document_paragraph(document, "The traces hold no calls.");
  for (size_t i = 0; i < diagnosis->gap_count; i++) {
    document_unwrapped(document, "The traces may be incomplete: %s (%zu of %zu traces).", diagnosis->gaps[i].sentence,
                       diagnosis->gaps[i].traces, diagnosis->traces);
  }
  uint64_t calls = 0;
  for (size_t i = 0; i < diagnosis->logged.count; i++) calls += diagnosis->logged.rows[i]->calls;
  if (diagnosis->logs > 0) {
    document_paragraph(
        document, COUNT ", with " COUNT ".%s", COUNTED(diagnosis->logs, "log"), COUNTED(calls, "call"),
        calls > 0 ? "" : " Calls are logged under NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,ENV,COLL,TUNING.");
  }
  write_setup(document, diagnosis);
  if (!document->is_html) return;
  const struct warnings *warnings = &diagnosis->warnings;
  for (size_t i = 0; i < min_size(warnings->count, KEPT_WARNINGS); i++)
    page_warning(document->stream, "%s", warnings->texts[i]);
  if (warnings->count > KEPT_WARNINGS) page_warning(document->stream, "and %zu more", warnings->count - KEPT_WARNINGS);
}

// On the page, what went wrong comes first. In a terminal it comes last, where it stays in sight.
void trace_summary_write(FILE *stream, bool is_html, bool shows_arrivals, const struct diagnosis *diagnosis) {
  struct document document = {stream, .is_html = is_html};
  bool has_verdict = (diagnosis->verified > 0 && diagnosis->records > 0) || diagnosis->incident_count > 0;
  if (is_html) page_begin(stream, "Collective calls");
  write_overview(&document, diagnosis);
  if (is_html && diagnosis->incident_count > 0) write_incidents(&document, diagnosis);
  if (is_html) write_findings(&document, diagnosis);
  if (diagnosis->traced.count > 0) write_traced(&document, diagnosis);
  if (diagnosis->logged.count > 0) write_logged(&document, diagnosis);
  if (diagnosis->arrival_count > 0 && (is_html || shows_arrivals)) write_arrivals(&document, diagnosis);
  if (has_verdict && (!is_html || diagnosis->incident_count == 0)) write_incidents(&document, diagnosis);
  if (!is_html) write_findings(&document, diagnosis);
  if (is_html) page_end(stream);
}
