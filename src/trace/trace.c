#include "trace/trace.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/thread.h"
#include "trace/pairing.h"

// How much of its past a killed rank can lose.
#define FLUSH_NS (50 * MILLISECOND_NS)

enum { ENTRIES_PER_WAKE = TRACE_RING_ENTRIES / 4 };

struct entry {
  uint64_t ticket;  // of the call that ends here, or 0 if one starts
  union {
    struct {
      struct trace_call call;
      uint64_t number;
      int64_t ns;
    } start;
    struct trace_outcome outcome;
  };
};
_Static_assert(sizeof(struct entry) == CACHE_LINE_BYTES, "a call costs two lines");

// `head` is released by the caller and acquired by the writer, so it vouches for the entries before it. `tail` is
// released by the writer and acquired by the caller, so an entry is fully read before it is overwritten.
struct trace {  // NOLINT(clang-analyzer-optin.performance.Padding): each side has lines of its own
  struct entry ring[TRACE_RING_ENTRIES];
  _Atomic uint64_t head, dropped;
  uint64_t room;  // entries known to be free, less one kept for the end of each call in flight
  uint64_t seen_tail;

  _Alignas(2 * CACHE_LINE_BYTES) _Atomic uint64_t tail;
  atomic_bool is_closing;
  sem_t wake;
  pthread_t writer;
  struct trace_file *file;  // owned
  struct pairing pairing;
  struct trace *next;  // among those whose writers run
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct trace *running;

static void publish(struct trace *trace, uint64_t head) {
  atomic_store_explicit(&trace->head, head, memory_order_release);
  if (head % ENTRIES_PER_WAKE == 0) sem_post(&trace->wake);
}

uint64_t trace_begin(struct trace *trace, const struct trace_call *call, uint64_t number, int64_t now_ns) {
  if (trace->room < 2) {
    uint64_t tail = atomic_load_explicit(&trace->tail, memory_order_acquire);
    trace->room += tail - trace->seen_tail;
    trace->seen_tail = tail;
  }
  if (trace->room < 2) {
    uint64_t dropped = atomic_load_explicit(&trace->dropped, memory_order_relaxed);
    atomic_store_explicit(&trace->dropped, dropped + 1, memory_order_relaxed);
    return 0;
  }
  trace->room -= 2;
  uint64_t head = atomic_load_explicit(&trace->head, memory_order_relaxed);
  struct entry *entry = &trace->ring[head % TRACE_RING_ENTRIES];
  entry->ticket = 0;
  entry->start.call = *call;
  entry->start.number = number;
  entry->start.ns = now_ns;
  publish(trace, head + 1);
  return head + 1;
}

void trace_end(struct trace *trace, uint64_t ticket, const struct trace_outcome *outcome) {
  if (ticket == 0) return;
  uint64_t head = atomic_load_explicit(&trace->head, memory_order_relaxed);
  struct entry *entry = &trace->ring[head % TRACE_RING_ENTRIES];
  entry->ticket = ticket;
  entry->outcome = *outcome;
  publish(trace, head + 1);
}

// False if the ring was empty.
static bool drain(struct trace *trace) {
  uint64_t tail = atomic_load_explicit(&trace->tail, memory_order_relaxed);
  uint64_t head = atomic_load_explicit(&trace->head, memory_order_acquire);
  if (tail == head) return false;
  while (tail < head) {
    for (uint64_t end = tail + min_size(head - tail, STARTS_PER_SWEEP); tail < end; tail++) {
      const struct entry *entry = &trace->ring[tail % TRACE_RING_ENTRIES];
      if (entry->ticket == 0) {
        pairing_start(&trace->pairing, tail + 1, &entry->start.call, entry->start.number, entry->start.ns);
      } else {
        pairing_end(&trace->pairing, entry->ticket, &entry->outcome);
      }
    }
    atomic_store_explicit(&trace->tail, tail, memory_order_release);
    pairing_sweep(&trace->pairing, trace->file);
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
    if (!drain(trace) && !is_last) continue;
    trace_file_set_dropped(trace->file, atomic_load_explicit(&trace->dropped, memory_order_relaxed));
    pairing_save(&trace->pairing, trace->file, is_last);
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
__attribute__((destructor)) static void finish_all(void) {
  lock_list();
  for (; running != NULL; running = running->next) finish(running);
  unlock_list();
}

static void destroy(struct trace *trace) {
  pairing_destroy(&trace->pairing);
  trace_file_destroy(trace->file);
  sem_destroy(&trace->wake);
  munmap(trace, sizeof *trace);
}

static enum status start_writer(struct trace *trace, const struct trace_owner *owner) {
  trace->room = TRACE_RING_ENTRIES;
  sem_init(&trace->wake, 0, 0);
  TRY(pairing_create(&trace->pairing));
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
