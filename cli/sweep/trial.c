#include "cli/sweep/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "cli/command.h"
#include "cli/memory.h"
#include "cli/process.h"
#include "cli/results/input.h"
#include "cli/variables.h"
#include "plugins/readers/ascii.h"

// The one form of name that every release of NCCL and RCCL accepts.
#define PLUGIN "libnccl-tuner-csv.so"

// A launcher needs time to end the ranks on other nodes.
#define STOP_NS (10 * SECOND_NS)
#define POLL_NS (200 * MILLISECOND_NS)

static sigset_t watched;
static int interruption;

bool trials_begin(void) {
  static const char *const overriding[] = {"NCCL_ALGO", "NCCL_PROTO", "NCCL_TUNER_PLUGIN", "NCCL_TUNER_CONFIG_FILE"};
  static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
  for (size_t i = 0; i < COUNT_OF(overriding); i++) {
    const char *value = getenv(overriding[i]);
    if (value != NULL && *value != '\0')
      command_warn("%s=%s is not passed on, since it would decide what is measured", overriding[i], value);
    unsetenv(overriding[i]);
  }
  sigemptyset(&watched);
  for (size_t i = 0; i < COUNT_OF(signals); i++) {
    struct sigaction action;
    if (sigaction(signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
      sigaddset(&watched, signals[i]);  // as under nohup
  }
  sigaddset(&watched, SIGCHLD);
  sigprocmask(SIG_BLOCK, &watched, NULL);

  char *plugin = format_text("%s/" PLUGIN, library_folder());
  bool is_there = access(plugin, R_OK) == 0;
  if (!is_there) command_warn("cannot find the csv plugin %s: %s", plugin, strerror(errno));
  free(plugin);
  return is_there;
}

int trials_interrupted_status(void) { return EXIT_SIGNALLED + interruption; }

static _Noreturn void become_command(const struct trial *trial, const int files[3]) {
  const char *path = getenv("LD_LIBRARY_PATH");
  setpgid(0, 0);
  for (int fd = 0; fd < 3; fd++) dup2(files[fd], fd);
  setenv("LD_LIBRARY_PATH",
         path != NULL && *path != '\0' ? format_text("%s:%s", path, library_folder()) : library_folder(), 1);
  if (trial->rules != NULL) {
    setenv("NCCL_TUNER_PLUGIN", PLUGIN, 1);
    setenv("NCCL_TUNER_CONFIG_FILE", trial->rules, 1);
  }
  if (trial->assignment != NULL) putenv((char *)trial->assignment);
  if (trial->logs_tuning) {
    setenv("NCCL_DEBUG", "INFO", 1);
    setenv("NCCL_DEBUG_SUBSYS", "INIT,TUNING", 1);
    unsetenv("NCCL_DEBUG_FILE");
  }
  sigprocmask(SIG_UNBLOCK, &watched, NULL);
  execvp(trial->command[0], trial->command);
  fprintf(stderr, "cannot run %s: %s\n", trial->command[0], strerror(errno));
  _exit(EXIT_NOT_FOUND);
}

static void await_signal(int64_t ns) {
  struct timespec timeout = clock_timespec(ns);
  int signal = sigtimedwait(&watched, NULL, &timeout);
  if (signal > 0 && signal != SIGCHLD) interruption = signal;
}

static bool is_flooded(const int files[3]) {
  struct stat out, err;
  return fstat(files[1], &out) == 0 && fstat(files[2], &err) == 0 && out.st_size + err.st_size > MAX_INPUT_BYTES;
}

static bool pause_while_running(const void *files) {
  await_signal(POLL_NS);
  return interruption == 0 && !is_flooded(files);
}

static bool pause_while_stopping(const void *unused) {
  (void)unused;
  await_signal(POLL_NS);
  return true;
}

static void supervise(const struct trial *trial, pid_t pid, const int files[3], struct trial_result *result) {
  bool is_stopped = !process_await(pid, trial->timeout_s * SECOND_NS, pause_while_running, files);
  if (is_stopped) kill(-pid, SIGTERM);
  process_await(pid, STOP_NS, pause_while_stopping, NULL);
  int how = process_finish(pid, true);
  await_signal(0);  // a batch system signals the command too, which is then no failure of the setting
  if (!is_stopped && process_exit_status(how) == 0) return;
  result->end = interruption != 0 ? TRIAL_INTERRUPTED : TRIAL_FAILED;
  if (is_flooded(files))
    snprintf(result->cause, sizeof result->cause, "printed more than %d MiB", MAX_INPUT_BYTES >> 20);
  else if (is_stopped)
    snprintf(result->cause, sizeof result->cause, "timed out after %d s", trial->timeout_s);
  else
    snprintf(result->cause, sizeof result->cause, "%s", process_describe_ending(how).text);
}

static void execute(const struct trial *trial, const char *out, const char *err, struct trial_result *result) {
  // New files, since a run whose sweep was killed may still be writing to the old.
  unlink(out);
  unlink(err);
  int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC;
  int files[3] = {open("/dev/null", O_RDONLY | O_CLOEXEC), open(out, flags, 0666), open(err, flags, 0666)};
  pid_t pid = files[0] >= 0 && files[1] >= 0 && files[2] >= 0 ? process_fork(SIGTERM) : -1;
  if (pid == 0) become_command(trial, files);
  if (pid > 0) {
    setpgid(pid, pid);
    supervise(trial, pid, files, result);
  } else {
    result->end = TRIAL_FAILED;
    snprintf(result->cause, sizeof result->cause, "could not be started: %s", strerror(errno));
  }
  for (int fd = 0; fd < 3; fd++) {
    if (files[fd] >= 0) close(files[fd]);
  }
}

static void look_for_plugin(const char *text, struct trial_result *result) {
  result->has_log |= strstr(text, "NCCL INFO") != NULL;
  result->has_plugin |= strstr(text, "TUNER/csv: ") != NULL && strstr(text, " of them for ") != NULL;
  result->has_hits |= strstr(text, " hits (") != NULL || strstr(text, " calls matched no rule") == NULL;
}

static void add_first_line(struct trial_result *result, const char *text) {
  size_t used = strlen(result->cause);
  text += strspn(text, " \t\n-");
  if (*text != '\0')
    snprintf(result->cause + used, sizeof result->cause - used, ": %.*s", (int)min_size(strcspn(text, "\n"), 200),
             text);
}

// The command's output may show more variables than were passed on to it, as from nccl.conf.
static void add_variables(const struct trial *trial, struct measurements *measurements) {
  const char *passed = NULL, *shown = NULL;
  for (char **entry = environ; *entry != NULL; entry++) passed = variables_read_entry(passed, *entry);
  const char *all = variables_merge(passed, trial->assignment);
  for (size_t i = 0; i < measurements->count; i++) {
    struct measurement *one = &measurements->items[i];
    if (one->variables != shown)
      all = variables_merge(variables_merge(passed, shown = one->variables), trial->assignment);
    one->variables = all;
  }
}

static void judge(const struct trial *trial, struct trial_result *result) {
  for (size_t i = 0; i < result->measurements.count; i++) {
    if (result->measurements.items[i].check == CHECK_WRONG) result->end = TRIAL_WRONG;
  }
  if (result->end == TRIAL_WRONG) snprintf(result->cause, sizeof result->cause, "gave wrong results");
  if (result->end != TRIAL_PASSED || result->measurements.count > 0 || trial->is_any_program) return;
  result->end = TRIAL_FAILED;
  snprintf(result->cause, sizeof result->cause, "printed no measurements on standard output");
}

struct trial_result trial_run(const struct trial *trial, bool speaks) {
  struct trial_result result = {.end = TRIAL_PASSED};
  await_signal(0);
  if (interruption != 0) return (struct trial_result){.end = TRIAL_INTERRUPTED};
  char *out = format_text("%s.out", trial->log), *err = format_text("%s.err", trial->log), cause[80];
  int64_t start_ns = clock_now_ns();
  execute(trial, out, err, &result);
  result.seconds = clock_seconds(clock_now_ns() - start_ns);
  if (result.end != TRIAL_INTERRUPTED) {
    struct input_options options = {trial->flags, trial->setting,
                                    .is_quiet = !speaks || result.end != TRIAL_PASSED || trial->is_any_program};
    char *text = ascii_load(out, MAX_INPUT_BYTES, cause, sizeof cause),
         *errors = ascii_load(err, MAX_INPUT_BYTES, cause, sizeof cause);
    if (text != NULL) look_for_plugin(text, &result);
    if (text != NULL) input_read_text(out, text, &options, &result.measurements, &result.is_tutti);
    add_variables(trial, &result.measurements);
    if (!trial->logs_tuning) judge(trial, &result);
    if (errors != NULL && result.end == TRIAL_FAILED) add_first_line(&result, errors);
    free(errors);
  }
  free(err);
  free(out);
  return result;
}
