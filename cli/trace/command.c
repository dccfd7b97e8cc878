// tutti trace
#include "cli/command.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"
#include "cli/trace/json_report.h"
#include "cli/trace/summary.h"
#include "cli/trace/walk.h"
#include "cli/whole_file.h"

static const struct command_option option_table[] = {
    {"merge", 'M', LONG_ONLY, "FILE",
     "also write all traces as one timeline, for Perfetto; with -, instead of the text"},
    {"html", 'H', LONG_ONLY, "FILE", "also write a self-contained page with charts; with -, instead of the text"},
    {"json", 'J', LONG_ONLY, NULL, "print the findings and the calls as JSON, instead of the text"},
    {"arrivals", 'A', LONG_ONLY, NULL, "also show who comes last in each communicator, whatever made it late"},
    HELP_OPTION,
    {0},
};

struct job {
  const char *merge_path, *html_path;
  bool prints_json, shows_arrivals;
  struct trace_inputs inputs;
  struct diagnosis diagnosis;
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
  walk_traces(&job->inputs, stream, &job->diagnosis);
  return true;
}

static bool fill_page(FILE *stream, void *diagnosis) {
  trace_summary_write(stream, true, true, diagnosis);
  return true;
}

static bool has_usable_input(const struct job *job) {
  if (!inputs_are_usable(&job->inputs, &job->diagnosis)) return false;
  if (job->diagnosis.traces > 0 || job->merge_path == NULL) return true;
  command_warn("--merge needs traces, since logs have no times");
  return false;
}

static bool analyse(struct job *job) {
  if (!has_usable_input(job) || !may_write(job, "--merge", job->merge_path) ||
      !may_write(job, "--html", job->html_path))
    return false;
  if (job->merge_path == NULL) {
    walk_traces(&job->inputs, NULL, &job->diagnosis);
  } else if (!whole_file_write(job->merge_path, fill_timeline, job)) {
    return false;
  }
  if (job->prints_json)
    json_report_write(stdout, &job->diagnosis);
  else if (!is_standard_output(job->merge_path) && !is_standard_output(job->html_path))
    trace_summary_write(stdout, false, job->shows_arrivals, &job->diagnosis);
  return job->html_path == NULL || whole_file_write(job->html_path, fill_page, &job->diagnosis);
}

static bool take_option(int code, void *context) {
  struct job *job = context;
  if (code == 'M') job->merge_path = optarg;
  if (code == 'H') job->html_path = optarg;
  job->prints_json |= code == 'J';
  job->shows_arrivals |= code == 'A';
  return true;
}

static int trace_main(int argc, char **argv) {
  struct job job = {0};
  int status = options_read(&trace_command, argc, argv, take_option, &job);
  if (status != KEEP_GOING) return status;
  if (optind == argc) return usage_error("name the traces or logs, as in: tutti trace DIR --merge FILE");
  if (job.merge_path != NULL && job.html_path != NULL && strcmp(job.merge_path, job.html_path) == 0)
    return usage_error("--merge and --html need different files");
  if (job.prints_json && (is_standard_output(job.merge_path) || is_standard_output(job.html_path)))
    return usage_error("--json takes standard output, so --merge and --html need files");

  descriptor_raise_limit();
  inputs_gather(&job.inputs, argv + optind, argc - optind, &job.diagnosis);
  bool is_done = analyse(&job) && !job.diagnosis.warnings.has_error;
  inputs_destroy(&job.inputs);
  diagnosis_destroy(&job.diagnosis);
  return is_done ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command trace_command = {
    .name = "trace",
    .summary = "sum up traces and logs: what ran, who is slow, where ranks diverged",
    .run = trace_main,
    .order = OPTIONS_ANYWHERE,
    .options = option_table,
    .help_column = 21,
    .usage = "Usage: tutti trace PATH... [OPTION]...\n",
    .description =
        "Sums up a job's calls by collective, size, algorithm and protocol. Then it lists what is wrong, worst first: "
        "a\n"
        "process that is late, a slow link, a host that fell back to sockets, or ranks that diverge or are set up\n"
        "differently.\n"
        "\n"
        "A PATH is a file, which may be gzipped, a folder, or - for standard input. The files are Tutti's traces\n"
        "(TUTTI_TRACE=DIR, in NCCL and RCCL with NCCL_PROFILER_PLUGIN=libnccl-profiler-tutti.so), torch.profiler's\n"
        "JSON, the SQLite export of Nsight Systems, NCCL Inspector's output, or logs from NCCL_DEBUG=INFO. The exit\n"
        "status is 1 if some input cannot be read.\n",
    .examples = "  TUTTI_TRACE=traces tutti bench -n 4\n"
                "  tutti trace traces --html report.html --merge timeline.json\n"
                "  tutti trace rank*.pt.trace.json.gz --json\n"
                "  tutti trace nccl.log\n",
};
