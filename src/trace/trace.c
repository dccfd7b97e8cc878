#include "trace/trace.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/thread.h"
#include "trace/file.h"

// How much of its past a killed rank can lose.
#define FLUSH_NS (50 * MILLISECOND_NS)
// How long a call waits for room before it takes the writer to be stuck, and how often it looks.
#define PATIENCE_NS SECOND_NS
#define RETRY_NS (MILLISECOND_NS / 5)

enum { ENTRIES_PER_WAKE = TRACE_RING_ENTRIES / 4, ENTRIES_PER_SWEEP = 512, MOST_WAITING = 1 << 14 };

struct entry {
  uint64_t ticket;  // of the call whose outcome this is, or 0 if one starts
  union {
    struct {
      struct trace_call call;
      uint64_t number;
      int64_t ns;
    } start;
    struct {
      struct trace_outcome outcome;
      bool is_over;
    };
  };
};
_Static_assert(sizeof(struct entry) == CACHE_LINE_BYTES, "a call costs two lines");

// `head` is released by the caller and acquired by the writer, so it vouches for the entries before it. `tail` is
// released by the writer and acquired by the caller, so an entry is fully read before it is overwritten.
struct trace {  // NOLINT(clang-analyzer-optin.performance.Padding): each side has lines of its own
  struct entry ring[TRACE_RING_ENTRIES];
  _Atomic uint64_t head, dropped;
  atomic_uint gaps;
  uint64_t room;  // entries known to be free, less one kept for the end of each call in flight
  uint64_t seen_tail;
  bool is_writer_stuck;  // until it reads on

  _Alignas(2 * CACHE_LINE_BYTES) _Atomic uint64_t tail;
  atomic_bool is_closing;
  sem_t wake;
  pthread_t writer;
  struct trace_file *file;       // owned
  struct waiting_call *waiting;  // owned; by ticket
  size_t waiting_count;
  struct trace *next;  // among those whose writers run
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct trace *running;

static void publish(struct trace *trace, uint64_t head) {
  atomic_store_explicit(&trace->head, head, memory_order_release);
  if (head % ENTRIES_PER_WAKE == 0) sem_post(&trace->wake);
}

static inline bool take_room(struct trace *trace, uint64_t entries) {
  if (trace->room < entries) {
    uint64_t tail = atomic_load_explicit(&trace->tail, memory_order_acquire);
    trace->room += tail - trace->seen_tail;
    trace->is_writer_stuck &= tail == trace->seen_tail;
    trace->seen_tail = tail;
  }
  if (trace->room < entries) return false;
  trace->room -= entries;
  return true;
}

// Sleeping also gives the writer a processor. Once it has read all, the ring is full of calls in flight.
__attribute__((noinline)) static bool await_room(struct trace *trace, uint64_t entries) {
  int64_t deadline_ns = clock_now_ns() + PATIENCE_NS;
  while (!trace->is_writer_stuck && trace->seen_tail != atomic_load_explicit(&trace->head, memory_order_relaxed) &&
         !atomic_load_explicit(&trace->is_closing, memory_order_relaxed)) {
    sem_post(&trace->wake);
    clock_sleep(RETRY_NS);
    if (take_room(trace, entries)) return true;
    trace->is_writer_stuck = clock_now_ns() > deadline_ns;
  }
  return false;
}

uint64_t trace_begin(struct trace *trace, const struct trace_call *call, uint64_t number, int64_t now_ns) {
  if (!take_room(trace, 2) && !await_room(trace, 2)) {
    uint64_t dropped = atomic_load_explicit(&trace->dropped, memory_order_relaxed);
    atomic_store_explicit(&trace->dropped, dropped + 1, memory_order_relaxed);
    return 0;
  }
  uint64_t head = atomic_load_explicit(&trace->head, memory_order_relaxed);
  struct entry *entry = &trace->ring[head % TRACE_RING_ENTRIES];
  entry->ticket = 0;
  entry->start.call = *call;
  entry->start.number = number;
  entry->start.ns = now_ns;
  publish(trace, head + 1);
  return head + 1;
}

static inline void put_outcome(struct trace *trace, uint64_t ticket, const struct trace_outcome *outcome,
                               bool is_over) {
  uint64_t head = atomic_load_explicit(&trace->head, memory_order_relaxed);
  struct entry *entry = &trace->ring[head % TRACE_RING_ENTRIES];
  entry->ticket = ticket;
  entry->outcome = *outcome;
  entry->is_over = is_over;
  publish(trace, head + 1);
}

void trace_end(struct trace *trace, uint64_t ticket, const struct trace_outcome *outcome) {
  if (ticket != 0) put_outcome(trace, ticket, outcome, true);
}

void trace_update(struct trace *trace, uint64_t ticket, const struct trace_outcome *outcome) {
  if (ticket != 0 && take_room(trace, 1)) put_outcome(trace, ticket, outcome, false);
}

void trace_set_gaps(struct trace *trace, unsigned gaps) {
  atomic_store_explicit(&trace->gaps, gaps, memory_order_relaxed);
}

// A call that has started, and is not yet in the file for good.
struct waiting_call {
  uint64_t ticket;
  bool is_over;
  struct trace_record record;
};

static void note_start(struct trace *trace, uint64_t ticket, const struct entry *entry) {
  struct waiting_call *waiting = &trace->waiting[trace->waiting_count++];
  waiting->ticket = ticket;
  waiting->is_over = false;
  waiting->record.call = entry->start.call;
  waiting->record.number = entry->start.number;
  waiting->record.outcome =
      (struct trace_outcome){"unknown", "unknown", entry->start.ns, entry->start.ns, TRACE_UNFINISHED};
}

static int compare_ticket(const void *ticket, const void *call) {
  uint64_t wanted = *(const uint64_t *)ticket, found = ((const struct waiting_call *)call)->ticket;
  return (wanted > found) - (wanted < found);
}

static void note_outcome(struct trace *trace, const struct entry *entry) {
  if (trace->waiting_count == 0) return;
  struct waiting_call *call = &trace->waiting[trace->waiting_count - 1];
  if (call->ticket != entry->ticket)
    call = bsearch(&entry->ticket, trace->waiting, trace->waiting_count, sizeof *call, compare_ticket);
  if (call == NULL) return;
  call->is_over = entry->is_over;
  call->record.outcome = entry->outcome;
}

// Moves the calls that are ready to the file, and the oldest too if more than `most` wait. Collectives go in the order
// of their starts, so that a reader can walk many ranks' files side by side. Transfers go once they are over.
static void keep_at_most(struct trace *trace, size_t most) {
  size_t kept = 0;
  bool holds_collective = false;
  for (size_t i = 0; i < trace->waiting_count; i++) {
    const struct waiting_call *call = &trace->waiting[i];
    bool is_transfer = call->record.call.is_transfer;
    if ((call->is_over && (is_transfer || !holds_collective)) || trace->waiting_count - i > most) {
      trace_file_add(trace->file, &call->record);
    } else {
      holds_collective |= !is_transfer;
      trace->waiting[kept++] = *call;
    }
  }
  trace->waiting_count = kept;
}

// False if the ring was empty.
static bool drain(struct trace *trace) {
  uint64_t tail = atomic_load_explicit(&trace->tail, memory_order_relaxed);
  uint64_t head = atomic_load_explicit(&trace->head, memory_order_acquire);
  if (tail == head) return false;
  while (tail < head) {
    for (uint64_t end = tail + min_size(head - tail, ENTRIES_PER_SWEEP); tail < end; tail++) {
      const struct entry *entry = &trace->ring[tail % TRACE_RING_ENTRIES];
      if (entry->ticket == 0) {
        note_start(trace, tail + 1, entry);
      } else {
        note_outcome(trace, entry);
      }
    }
    atomic_store_explicit(&trace->tail, tail, memory_order_release);
    keep_at_most(trace, SIZE_MAX);
    if (trace->waiting_count > MOST_WAITING) keep_at_most(trace, MOST_WAITING);
  }
  return true;
}

static void nap(struct trace *trace) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  struct timespec deadline = clock_timespec(now.tv_sec * SECOND_NS + now.tv_nsec + FLUSH_NS);
  sem_timedwait(&trace->wake, &deadline);
}

static void *write_until_closed(void *argument) {
  struct trace *trace = argument;
  for (bool is_last = false; !is_last;) {
    nap(trace);
    is_last = atomic_load_explicit(&trace->is_closing, memory_order_acquire);
    bool has_new_gaps = trace_file_set_gaps(trace->file, atomic_load_explicit(&trace->gaps, memory_order_relaxed));
    if (!drain(trace) && !has_new_gaps && !is_last) continue;
    trace_file_set_dropped(trace->file, atomic_load_explicit(&trace->dropped, memory_order_relaxed));
    if (is_last) keep_at_most(trace, 0);
    for (size_t i = 0; i < trace->waiting_count && trace_file_add_provisional(trace->file, &trace->waiting[i].record);)
      i++;
    trace_file_save(trace->file, is_last);
  }
  return NULL;
}

static void lock_list(void) { pthread_mutex_lock(&list_lock); }
static void unlock_list(void) { pthread_mutex_unlock(&list_lock); }

// A forked child has none of the writers, and the files are its parent's.
static void forget_list(void) {
  running = NULL;
  unlock_list();
}

static void watch_forks(void) { pthread_atfork(lock_list, unlock_list, forget_list); }

static void finish(struct trace *trace) {
  atomic_store_explicit(&trace->is_closing, true, memory_order_release);
  sem_post(&trace->wake);
  pthread_join(trace->writer, NULL);
}

// Many programs exit without destroying their communicators. Their threads may still make calls, so the rings stay.
// The priority puts this after ordinary destructors, which may have calls to add.
__attribute__((destructor(200))) static void finish_all(void) {
  lock_list();
  for (; running != NULL; running = running->next) finish(running);
  unlock_list();
}

static void destroy(struct trace *trace) {
  free(trace->waiting);
  trace_file_destroy(trace->file);
  sem_destroy(&trace->wake);
  munmap(trace, sizeof *trace);
}

static enum status start_writer(struct trace *trace, const struct trace_owner *owner) {
  trace->room = TRACE_RING_ENTRIES;
  sem_init(&trace->wake, 0, 0);
  trace->waiting = malloc((MOST_WAITING + ENTRIES_PER_SWEEP) * sizeof *trace->waiting);
  if (trace->waiting == NULL) return FAIL_NO_MEMORY("a trace");
  TRY(trace_file_create(owner, &trace->file));
  return thread_start("tutti-trace", write_until_closed, trace, &trace->writer);
}

struct trace *trace_open(const struct trace_owner *owner) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  // Populated, so that no call pays for a page fault.
  struct trace *trace =
      mmap(NULL, sizeof *trace, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  enum status status = trace != MAP_FAILED ? start_writer(trace, owner) : FAIL_NO_MEMORY("a trace");
  if (status != STATUS_OK) {
    char message[MESSAGE_BYTES];
    snprintf(message, sizeof message, "the job runs without a trace: %s", status_message());
    owner->warn(message);
    if (trace != MAP_FAILED) destroy(trace);
    return NULL;
  }
  lock_list();
  trace->next = running;
  running = trace;
  unlock_list();
  return trace;
}

void trace_close(struct trace *trace) {
  if (trace == NULL) return;
  lock_list();
  struct trace **at = &running;
  while (*at != NULL && *at != trace) at = &(*at)->next;
  bool was_running = *at != NULL;
  if (was_running) *at = trace->next;
  unlock_list();
  if (was_running) finish(trace);
  destroy(trace);
}
