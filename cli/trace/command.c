// tutti trace
#include "cli/command.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"
#include "cli/trace/summary.h"
#include "cli/trace/walk.h"
#include "cli/whole_file.h"

static const char help[] =
    "Usage: tutti trace PATH... [OPTION]...\n"
    "\n"
    "Sums up a job's calls by collective, size, algorithm and protocol, names the rank that arrives last and what\n"
    "that costs, and finds the first call at which ranks diverge.\n"
    "\n"
    "A PATH is a trace, a log, a folder of these, or - for standard input. Traces come from TUTTI_TRACE=DIR, in NCCL\n"
    "and RCCL with NCCL_PROFILER_PLUGIN=libnccl-profiler-tutti.so. Logs come from NCCL_DEBUG=INFO with\n"
    "NCCL_DEBUG_SUBSYS=TUNING, and have no times. The exit status is 1 if some input cannot be read.\n"
    "\n"
    "      --merge FILE   also write all traces as one timeline, for Perfetto; with -, instead of the text\n"
    "      --html FILE    also write a self-contained page with charts; with -, instead of the text\n"
    "  -h, --help         show this text\n"
    "\n"
    "Examples:\n"
    "  TUTTI_TRACE=traces tutti bench -n 4\n"
    "  tutti trace traces --html report.html --merge timeline.json\n"
    "  tutti trace nccl.log\n";

struct job {
  const char *merge_path, *html_path;
  struct trace_inputs inputs;
  struct findings findings;
};

static bool is_standard_output(const char *path) { return path != NULL && strcmp(path, "-") == 0; }

static bool may_write(const struct job *job, const char *option, const char *path) {
  if (path == NULL) return true;
  if (!inputs_include(&job->inputs, path)) return whole_file_can_write(path);
  command_warn("%s would overwrite %s, which is part of the input", option, path);
  return false;
}

static bool fill_timeline(FILE *stream, void *context) {
  struct job *job = context;
  walk_traces(&job->inputs, stream, &job->findings);
  return true;
}

static bool fill_page(FILE *stream, void *findings) {
  trace_summary_write(stream, true, findings);
  return true;
}

static bool has_usable_input(const struct job *job) {
  const struct findings *findings = &job->findings;
  if (findings->traces == 0 && findings->logs > 0 && findings->logged.count == 0) {
    command_warn("the logs have no TUNING lines; rank 0 writes them under NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=TUNING");
  } else if (findings->traces == 0 && findings->logs == 0) {
    if (!findings->warnings.has_error) command_warn("there is nothing to read");
  } else if (findings->traces == 0 && job->merge_path != NULL) {
    command_warn("--merge needs traces, since logs have no times");
  } else {
    return true;
  }
  return false;
}

static bool analyse(struct job *job) {
  if (!has_usable_input(job) || !may_write(job, "--merge", job->merge_path) ||
      !may_write(job, "--html", job->html_path))
    return false;
  if (job->merge_path == NULL) {
    walk_traces(&job->inputs, NULL, &job->findings);
  } else if (!whole_file_write(job->merge_path, fill_timeline, job)) {
    return false;
  }
  findings_sort(&job->findings);
  if (!is_standard_output(job->merge_path) && !is_standard_output(job->html_path))
    trace_summary_write(stdout, false, &job->findings);
  return job->html_path == NULL || whole_file_write(job->html_path, fill_page, &job->findings);
}

int command_trace(int argc, char **argv) {
  static const struct option options[] = {{"merge", required_argument, NULL, 'M'},
                                          {"html", required_argument, NULL, 'H'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
  struct job job = {0};
  for (int code; (code = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
    switch (code) {
      case 'M': job.merge_path = optarg; break;
      case 'H': job.html_path = optarg; break;
      case 'h': fputs(help, stdout); return EXIT_SUCCESS;
      default: return option_error(code, argv);
    }
  }
  if (optind == argc) return usage_error("name the traces or logs, as in: tutti trace DIR --merge FILE");
  if (job.merge_path != NULL && job.html_path != NULL && strcmp(job.merge_path, job.html_path) == 0)
    return usage_error("--merge and --html need different files");

  descriptor_raise_limit();
  inputs_gather(&job.inputs, argv + optind, argc - optind, &job.findings);
  bool is_done = analyse(&job) && !job.findings.warnings.has_error;
  inputs_destroy(&job.inputs);
  findings_destroy(&job.findings);
  return is_done ? EXIT_SUCCESS : EXIT_FAILURE;
}
