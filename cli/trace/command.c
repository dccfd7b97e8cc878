// tutti trace
#include "cli/command.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"
#include "cli/trace/summary.h"
#include "cli/trace/walk.h"
#include "cli/whole_file.h"

static const struct command_option option_table[] = {
    {"merge", 'M', LONG_ONLY, "FILE",
     "also write all traces as one timeline, for Perfetto; with -, instead of the text"},
    {"html", 'H', LONG_ONLY, "FILE", "also write a self-contained page with charts; with -, instead of the text"},
    HELP_OPTION,
    {0},
};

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

static bool take_option(int code, void *context) {
  struct job *job = context;
  if (code == 'M') job->merge_path = optarg;
  if (code == 'H') job->html_path = optarg;
  return true;
}

static int trace_main(int argc, char **argv) {
  struct job job = {0};
  int status = options_read(&trace_command, argc, argv, take_option, &job);
  if (status != KEEP_GOING) return status;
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

const struct command trace_command = {
    .name = "trace",
    .summary = "sum up traces and logs: what ran, who was late, where ranks diverged",
    .run = trace_main,
    .order = OPTIONS_ANYWHERE,
    .options = option_table,
    .help_column = 21,
    .usage = "Usage: tutti trace PATH... [OPTION]...\n",
    .description =
        "Sums up a job's calls by collective, size, algorithm and protocol, names the rank that arrives last and what\n"
        "that costs, and finds the first call at which ranks diverge.\n"
        "\n"
        "A PATH is a trace, a log, a folder of these, or - for standard input. Traces come from TUTTI_TRACE=DIR, in "
        "NCCL\n"
        "and RCCL with NCCL_PROFILER_PLUGIN=libnccl-profiler-tutti.so. Logs come from NCCL_DEBUG=INFO with\n"
        "NCCL_DEBUG_SUBSYS=TUNING, and have no times. The exit status is 1 if some input cannot be read.\n",
    .examples = "  TUTTI_TRACE=traces tutti bench -n 4\n"
                "  tutti trace traces --html report.html --merge timeline.json\n"
                "  tutti trace nccl.log\n",
};
