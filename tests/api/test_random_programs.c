// Seeded random programs on hosts that are network namespaces. All ranks make the same calls in the same order, but
// each chooses its own streams, groups, memory and pauses. Some programs get a fault. Nobody may hang, succeed with
// wrong data, fail without cause, or name a rank that is not at fault. Usage: test_random_programs [PROGRAMS
// [FIRST_SEED]]. A seed fixes its program, though not the timing.
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/network.h"
#include "support/rank.h"
#include "support/testing.h"
#include "support/trial.h"

enum fault { NO_FAULT, KILL, STOP, PACKET_LOSS, OUTAGE, CUT, FAULTS };
static const char *const fault_names[FAULTS] = {"no fault", "kill", "stop", "packet loss", "outage", "cut link"};
enum {
  MOST_RANKS = 6,
  STEPS = 10,
  STREAMS = 2,
  LATE_STREAM = STREAMS,
  BLOCKING = -1,
  MOST_PENDING = 16,
  GUARD = 64,
  UNTOUCHED = 0xa5
};

struct program {
  uint64_t seed;
  char hosts[MOST_RANKS + 1], other_host;  // the second is the one that the victim's host loses
  enum fault fault;
  int victim, fault_step;
  bool has_small_buffers, has_child, survivors_wait;
};
static struct program program;

// Between the job and the process that disturbs its network.
static struct {
  atomic_bool has_begun, has_ended;
  atomic_long calls_checked, errors_checked;
} * signals;

static struct program make_program(uint64_t seed) {
  static const enum fault faults[] = {KILL, KILL,        KILL,        KILL,        KILL,   STOP,
                                      STOP, PACKET_LOSS, PACKET_LOSS, PACKET_LOSS, OUTAGE, CUT};
  struct program made = {seed, .fault = seed % 4 == 0 ? faults[seed / 4 % (sizeof faults / sizeof *faults)] : NO_FAULT};
  int ranks = 2 + random_below(&seed, MOST_RANKS - 1), hosts = 1 + random_below(&seed, NETWORK_HOSTS);
  for (int rank = 0; rank < ranks; rank++) made.hosts[rank] = (char)('a' + random_below(&seed, hosts));
  made.victim = random_below(&seed, ranks);
  char *other = &made.hosts[(made.victim + 1 + random_below(&seed, ranks - 1)) % ranks];
  if (made.fault >= PACKET_LOSS && *other == made.hosts[made.victim]) *other = *other == 'a' ? 'b' : 'a';
  made.other_host = *other;
  made.fault_step = random_below(&seed, STEPS);
  made.has_small_buffers = random_below(&seed, 2);
  // A rank that gives up one communicator because another has failed is rightly named there, so those wait for each
  // other.
  made.has_child = made.fault != CUT && random_below(&seed, 3) == 0;
  made.survivors_wait = made.fault == KILL && (made.has_child || random_below(&seed, 2));
  return made;
}

// The rest of this part is one rank's.

struct call {
  struct pattern pattern;
  struct layout layout;
  char *memory, *input, *output;
  size_t bytes;
  bool is_from_library;
  int stream;
};

static struct {
  uint64_t common_seed, own_seed;
  ncclComm_t comms[2];
  cudaStream_t streams[STREAMS + 1];
  struct call pending[MOST_PENDING];
  int pending_count, group_depth;
  bool has_failed;
} own;

static bool one_in(uint64_t *seed, int chances) { return random_below(seed, chances) == 0; }

static bool is_at_fault(long pid) {
  for (int rank = 0; program.hosts[rank] != '\0'; rank++) {
    bool is_cut = program.hosts[rank] == program.hosts[program.victim] || program.hosts[rank] == program.other_host;
    if (job_shared->pids[rank] == pid) return program.fault == KILL ? rank == program.victim : is_cut;
  }
  return false;
}

static bool succeeds(ncclResult_t result) {
  if (result == ncclSuccess) return true;
  const char *text = ncclGetLastError(NULL), *named = strstr(text, ", pid ");
  bool is_right = (program.fault == KILL || program.fault == CUT) && result == ncclRemoteError && named != NULL;
  for (; named != NULL; named = strstr(named + 1, ", pid "))
    is_right &= is_at_fault(strtol(named + strlen(", pid "), NULL, 10));
  if (!is_right) check_failed(__FILE__, __LINE__, "error %d: %s", result, text);
  signals->errors_checked++;
  own.has_failed = true;
  return false;
}

static struct call *prepare(struct pattern pattern, bool is_in_place, int stream) {
  CHECK(own.pending_count < MOST_PENDING);
  struct call *call = &own.pending[own.pending_count++];
  struct layout layout = pattern_layout(&pattern);
  *call = (struct call){pattern, layout, .is_from_library = one_in(&own.own_seed, 3), .stream = stream};
  is_in_place &= layout.input_bytes > 0 && layout.output_bytes > 0;
  size_t output_at = (layout.input_bytes + 7) / 8 * 8 + GUARD;
  call->bytes = output_at + layout.output_bytes + (size_t)2 * GUARD;
  if (call->is_from_library) CHECK_OK(ncclMemAlloc((void **)&call->memory, call->bytes));
  if (!call->is_from_library) CHECK((call->memory = malloc(call->bytes)) != NULL);
  memset(call->memory, UNTOUCHED, call->bytes);
  call->input = call->memory + GUARD + (is_in_place ? layout.input_in_place : 0);
  call->output = call->memory + GUARD + (is_in_place ? layout.output_in_place : output_at);
  pattern_write_input(&pattern, call->input);
  return call;
}

static void release(const struct call *call) {
  for (size_t i = 0; i < GUARD; i++)
    CHECK(call->memory[i] == (char)UNTOUCHED && call->memory[call->bytes - 1 - i] == (char)UNTOUCHED);
  memset(call->memory, 0, call->bytes);
  if (call->is_from_library) CHECK_OK(ncclMemFree(call->memory));
  if (!call->is_from_library) free(call->memory);
}

// Ends the group, waits for the first streams, and checks the calls that have then finished.
static void finish_calls(int streams) {
  for (; own.group_depth > 0; own.group_depth--) succeeds(ncclGroupEnd());
  for (int i = 0; i < streams && !own.has_failed; i++) succeeds(tuttiStreamSynchronize(own.streams[i]));
  if (own.has_failed) return;
  int kept = 0;
  for (const struct call *call = own.pending; call < own.pending + own.pending_count; call++) {
    if (call->stream >= streams) {
      own.pending[kept++] = *call;
      continue;
    }
    CHECK(call->layout.output_bytes == 0 || pattern_count_wrong(&call->pattern, call->output) == 0);
    signals->calls_checked++;
    release(call);
  }
  own.pending_count = kept;
}

// This rank's own way into its next call. Returns the stream.
static int improvise(void) {
  if (one_in(&own.own_seed, 30)) sleep_us(random_below(&own.own_seed, 4000));
  if (own.group_depth == 0 || one_in(&own.own_seed, 2) || own.pending_count > MOST_PENDING / 2)
    finish_calls(one_in(&own.own_seed, 3) || own.pending_count > MOST_PENDING / 2 ? STREAMS : 0);
  if (one_in(&own.own_seed, 4)) own.group_depth += ncclGroupStart() == ncclSuccess;
  return one_in(&own.own_seed, 2) ? BLOCKING : random_below(&own.own_seed, STREAMS);
}

static cudaStream_t stream_of(const struct call *call) {
  return call->stream == BLOCKING ? NULL : own.streams[call->stream];
}

static struct pattern random_pattern(ncclComm_t comm, size_t most_count) {
  struct pattern pattern;
  CHECK_OK(ncclCommUserRank(comm, &pattern.rank));
  CHECK_OK(ncclCommCount(comm, &pattern.ranks));
  struct trial trial = trial_random(&own.common_seed, pattern.ranks, most_count);
  return (struct pattern){trial.kind, trial.count,  trial.type,    trial.op % ncclNumOps,
                          trial.root, pattern.rank, pattern.ranks, trial.seed};
}

static void make_collective(bool may_transfer) {
  static const char *const selections[] = {NULL,   NULL,      NULL,      "ring",       "tree",         "direct",
                                           "hier", "halving", "ring_ll", "tree_ll128", "direct_simple"};
  ncclComm_t comm = own.comms[program.has_child && one_in(&own.common_seed, 2)];
  struct pattern pattern = random_pattern(comm, 60000);
  if (may_transfer && one_in(&own.common_seed, 5)) pattern.kind = SEND_RECV;
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  config.algSelection = selections[random_below(&own.common_seed, sizeof selections / sizeof *selections)];
  config.forceAlgSelection = 0;
  config.minCTAs = 1 + random_below(&own.common_seed, 2);
  // Repeats reach the cache of plans, and go round the rings of frames.
  for (int repeats = pattern.count < 64 && one_in(&own.common_seed, 8) ? 20 : 1; repeats > 0;
       repeats--, pattern.seed++) {
    int stream = improvise();
    if (own.has_failed) return;
    struct call *call = prepare(pattern, pattern.kind != SEND_RECV && one_in(&own.own_seed, 3), stream);
    succeeds(pattern_call(&pattern, call->input, call->output, (ncclRedOp_t)pattern.op, comm, stream_of(call),
                          config.algSelection != NULL ? &config : NULL));
  }
}

// A send whose receive is posted only after other calls. It is checked as a Broadcast between the two.
static void make_late_transfer(void) {
  struct pattern pattern = random_pattern(own.comms[0], 1 << 20);
  pattern.kind = BROADCAST;
  int receiver = (pattern.root + 1 + random_below(&own.common_seed, pattern.ranks - 1)) % pattern.ranks;
  if (pattern.rank == pattern.root) {
    finish_calls(0);
    struct call *call = prepare(pattern, true, LATE_STREAM);
    succeeds(ncclSend(call->input, pattern.count, pattern.type, receiver, own.comms[0], stream_of(call)));
  }
  for (int calls = 1 + random_below(&own.common_seed, 2); calls > 0; calls--) make_collective(false);
  if (pattern.rank == receiver) {
    struct call *call = prepare(pattern, false, improvise());
    succeeds(ncclRecv(call->output, pattern.count, pattern.type, pattern.root, own.comms[0], stream_of(call)));
  }
  if (pattern.rank == pattern.root) finish_calls(STREAMS + 1);
}

static void *inject(void *unused) {
  sleep_us((int)(program.seed * 37 % 2000));
  if (program.fault == KILL) job_kill_self(program.victim);
  if (program.fault == STOP) raise(SIGSTOP);
  signals->has_begun = true;
  return unused;
}

static void run_rank(struct rank *self) {
  pthread_t injector;
  bool has_injector = false;
  own.common_seed = program.seed << 20;
  own.own_seed = program.seed << 8 | (uint64_t)self->rank;
  own.comms[0] = self->comm;
  for (int i = 0; i <= STREAMS; i++) CHECK_OK(tuttiStreamCreate(&own.streams[i]));
  for (int step = 0; step < STEPS && !own.has_failed; step++) {
    if (self->rank == program.victim && step == program.fault_step)
      has_injector = pthread_create(&injector, NULL, inject, NULL) == 0;
    if (step == 0 && program.has_child) {
      succeeds(ncclCommSplit(self->comm, 0, random_below(&own.own_seed, 100), &own.comms[1], NULL));
    } else if (one_in(&own.common_seed, 5)) {
      make_late_transfer();
    } else {
      make_collective(true);
    }
  }
  finish_calls(STREAMS + 1);
  if (has_injector) pthread_join(injector, NULL);
  if (program.survivors_wait) job_barrier(0, self->ranks - 1);
  if (!own.has_failed && one_in(&own.own_seed, 5)) exit(0);
  for (int i = 0; i < 2; i++) CHECK_OK(own.has_failed ? ncclCommAbort(own.comms[i]) : ncclCommDestroy(own.comms[i]));
  self->comm = NULL;
  for (int i = 0; i <= STREAMS; i++) CHECK_OK(tuttiStreamDestroy(own.streams[i]));
  while (own.pending_count > 0) release(&own.pending[--own.pending_count]);
}

// The rest is the test's own process, and the one that disturbs the network.

static void cut(bool one_way, bool other_way) {
  network_drop(program.hosts[program.victim], program.other_host, one_way);
  network_drop(program.other_host, program.hosts[program.victim], other_way);
}

static _Noreturn void disturb_network(void) {
  uint64_t seed = program.seed;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  AWAIT(signals->has_begun || signals->has_ended);
  cut(program.fault != PACKET_LOSS, program.fault != PACKET_LOSS);
  if (program.fault == OUTAGE) sleep_us(random_below(&seed, 900000));
  if (program.fault == OUTAGE) cut(false, false);
  while (!signals->has_ended) {
    if (program.fault == PACKET_LOSS) cut(one_in(&seed, 8), one_in(&seed, 8));
    sleep_us(1000);
  }
  cut(false, false);
  _exit(0);
}

static void enter_host(int rank) { network_enter(program.hosts[rank]); }

static void run_program(void) {
  signals->has_begun = signals->has_ended = false;
  network_limit_buffers(program.has_small_buffers);
  pid_t disturber = program.fault >= PACKET_LOSS ? fork() : -1;
  if (disturber == 0) disturb_network();
  run_job(FAULT_JOB(program.hosts, run_rank, .prepare = enter_host, .pause_ms = 1 + program.fault_step * 30,
                    .settings = SETTINGS_OF("TUTTI_ZERO_COPY_KIB=8", "TUTTI_TIMEOUT=100",
                                            program.fault == CUT      ? "TUTTI_HOST_TIMEOUT=1"
                                            : program.fault == OUTAGE ? "TUTTI_HOST_TIMEOUT=2"
                                                                      : "TUTTI_HOST_TIMEOUT=30")));
  signals->has_ended = true;
  int how = 0;
  if (disturber > 0) assert_true(waitpid(disturber, &how, 0) == disturber && how == 0);
}

static long programs = 48, first_seed = 1;
static bool has_network;

TEST(every_call_ends_with_the_right_data_or_names_the_rank_at_fault) {
  if (!has_network) skip_because("namespaces: this needs user namespaces with veth devices");
  long tally[FAULTS] = {0};
  signals = mmap(NULL, sizeof *signals, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  assert_true(signals != MAP_FAILED);
  for (long seed = first_seed; seed < first_seed + programs; seed++) {
    program = make_program((uint64_t)seed);
    run_program();
    tally[program.fault]++;
  }
  for (enum fault fault = 0; fault < FAULTS; fault++)
    print_message("%6ld programs with %s\n", tally[fault], fault_names[fault]);
  print_message("%6ld calls checked\n%6ld errors checked\n", (long)signals->calls_checked,
                (long)signals->errors_checked);
}

int main(int argc, char **argv) {
  if (argc > 1) programs = strtol(argv[1], NULL, 10);
  if (argc > 2) first_seed = strtol(argv[2], NULL, 10);
  if (argc > 3 || programs < 1 || first_seed < 1) {
    fputs("Usage: test_random_programs [PROGRAMS [FIRST_SEED]], both at least 1\n", stderr);
    return 2;
  }
  has_network = network_create(argv);
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_call_ends_with_the_right_data_or_names_the_rank_at_fault)};
  if (cmocka_run_group_tests(tests, NULL, NULL) == 0) return 0;
  fprintf(stderr, "The hosts were %s, with %s for rank %d at step %d. To repeat it: %s 1 %ld\n", program.hosts,
          fault_names[program.fault], program.victim, program.fault_step, argv[0], (long)program.seed);
  return 1;
}
