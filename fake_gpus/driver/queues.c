#include "fake_gpus/driver/queues.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

// Nothing tells a strict driver that a word has been written, or any driver of a crash, so these are polled. Otherwise
// the library calls simulated_advance, and polling serves only words that programs write.
#define STRICT_POLL_NS (50 * MICROSECOND_NS)
#define POLL_NS (10 * MILLISECOND_NS)

struct queue {
  CUcontext context;
  enum queue_kind kind;
  bool is_acquired, is_running;  // the second while a worker runs its first command
  struct command *first, *last;
  uint64_t added, run;
  uint64_t earliest_awaited;  // the least count of commands for which a thread sleeps; 0 if none does
  struct queue *next, *next_active;
};

// All under simulated_mutex.
static struct queue *queues, *active;  // the active ones have commands
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER, has_advanced = PTHREAD_COND_INITIALIZER;
static int free_workers, polling_workers;  // the free ones are not running a command
static uint64_t commands_added;

static bool is_reached(struct mark mark) { return mark.queue == NULL || mark.queue->run >= mark.commands; }
static bool needs_worker(const struct command *command) { return simulation.is_strict || command->kind >= COPY; }

static bool can_run(const struct queue *queue) {
  const struct command *command = queue->first;
  if (command == NULL || queue->is_running || simulated_has_crashed()) return false;
  if (command->kind == WAIT_FOR_WORD) return (int32_t)(*command->word - command->value) >= 0;
  return is_reached(command->mark);
}

static void run(const struct command *command) {
  const struct copy *copy = &command->copy;
  if (command->kind == WRITE_WORD) *command->word = command->value;
  if (command->kind == CALL || command->kind == CALL_AT_ONCE) command->function(command->argument);
  if (command->kind != COPY) return;
  for (size_t row = 0; row < copy->rows; row++) {
    char *to = (char *)copy->to + row * copy->to_pitch;
    if (copy->from != NULL) {
      memmove(to, (const char *)copy->from + row * copy->from_pitch, copy->width);
    } else {
      memset(to, copy->value, copy->width);
    }
  }
  free(command->argument);
}

static void remove_first(struct queue *queue) {
  struct command *command = queue->first;
  queue->first = command->next;
  free(command);
  if (++queue->run == queue->earliest_awaited) {
    queue->earliest_awaited = 0;
    pthread_cond_broadcast(&has_advanced);
  }
  if (queue->first != NULL) return;
  struct queue **at = &active;
  while (*at != queue) at = &(*at)->next_active;
  *at = queue->next_active;
}

// Runs the commands that need no worker, and returns how many queues can go on with one.
static int advance(void) {
  int ready = 0;
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    ready = 0;
    for (struct queue *queue = active, *next; queue != NULL; queue = next) {
      next = queue->next_active;
      for (; can_run(queue) && !needs_worker(queue->first); has_moved = true) {
        run(queue->first);
        remove_first(queue);
      }
      ready += can_run(queue);
    }
  }
  return ready;
}

static void sleep_on(pthread_cond_t *condition, int64_t most_ns) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  struct timespec deadline = clock_timespec(now.tv_sec * SECOND_NS + now.tv_nsec + most_ns);
  pthread_cond_timedwait(condition, &simulated_mutex, &deadline);
}

static void wake_worker(void);

static void run_on_worker(struct queue *queue, unsigned *seed) {
  const struct command *command = queue->first;
  queue->is_running = true;
  free_workers--;
  // Another worker takes over the other queues, since this command may be long.
  bool has_others = active != queue || queue->next_active != NULL;
  if (command->kind >= COPY && has_others && (advance() > 0 || polling_workers == 0)) wake_worker();
  pthread_mutex_unlock(&simulated_mutex);
  int chance = simulation.is_strict ? rand_r(seed) % 256 : 256;
  if (chance < 16) usleep(chance == 0 ? 3000 : 100);
  if (command->kind != CALL_AT_ONCE) run(command);
  pthread_mutex_lock(&simulated_mutex);
  if (command->kind == CALL_AT_ONCE) run(command);
  free_workers++;
  queue->is_running = false;
  remove_first(queue);
}

// One of those that can run, each as likely as the others.
static struct queue *choose(unsigned *seed) {
  struct queue *chosen = NULL;
  int ready = 0;
  for (struct queue *queue = active; queue != NULL; queue = queue->next_active) {
    if (can_run(queue) && rand_r(seed) % ++ready == 0) chosen = queue;
  }
  return chosen;
}

static void *work(void *unused) {
  pthread_setname_np(pthread_self(), "fake-gpu");
  simulated_forbid_calls();
  unsigned seed = (unsigned)clock_now_ns();
  uint64_t commands_seen = 0;
  for (pthread_mutex_lock(&simulated_mutex);;) {
    struct queue *queue = advance() > 0 ? choose(&seed) : NULL;
    if (queue != NULL) {
      run_on_worker(queue, &seed);
    } else if (polling_workers == 0 && (active != NULL || commands_seen != commands_added)) {
      // It goes on polling between the calls of a busy program, which then need not wake it.
      commands_seen = commands_added;
      polling_workers++;
      sleep_on(&has_work, simulation.is_strict ? STRICT_POLL_NS : POLL_NS);
      polling_workers--;
    } else {
      pthread_cond_wait(&has_work, &simulated_mutex);
    }
  }
  return unused;
}

static void wake_worker(void) {
  pthread_cond_signal(&has_work);
  if (free_workers > 0) return;
  pthread_t thread;
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  if (pthread_create(&thread, NULL, work, NULL) != 0) simulated_abort("cannot start a thread for the streams");
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  pthread_detach(thread);
  free_workers++;
}

static void dispatch(void) {
  if (advance() > 0 || (active != NULL && polling_workers == 0 && !active->is_running)) wake_worker();
}

void simulated_advance(void) {
  pthread_mutex_lock(&simulated_mutex);
  dispatch();
  pthread_mutex_unlock(&simulated_mutex);
}

static void lock(void) { pthread_mutex_lock(&simulated_mutex); }
static void unlock(void) { pthread_mutex_unlock(&simulated_mutex); }

// A child keeps its parent's memory and streams, but neither its workers nor its commands.
static void reset_after_fork(void) {
  has_work = has_advanced = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  free_workers = polling_workers = 0;
  while (active != NULL) {
    active->is_running = false;
    remove_first(active);
  }
  unlock();
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(lock, unlock, reset_after_fork); }

struct queue *queue_acquire(CUcontext context, enum queue_kind kind) {
  lock();
  struct queue *queue = queues;
  while (queue != NULL && !simulation.has_one_queue && (queue->is_acquired || queue->first != NULL))
    queue = queue->next;
  if (queue == NULL) {
    if ((queue = calloc(1, sizeof *queue)) == NULL) simulated_abort("no memory for a stream");
    queue->next = queues;
    queues = queue;
  }
  queue->context = context;
  queue->kind = kind;
  queue->is_acquired = true;
  unlock();
  return queue;
}

void queue_release(struct queue *queue) {
  lock();
  queue->is_acquired = false;
  unlock();
}

static void await(struct mark mark) {
  while (!is_reached(mark) && !simulated_has_crashed()) {
    uint64_t *earliest = &mark.queue->earliest_awaited;
    if (*earliest == 0 || mark.commands < *earliest) *earliest = mark.commands;
    sleep_on(&has_advanced, 10 * POLL_NS);
  }
}

static void append(struct queue *queue, struct command command) {
  struct command *added = malloc(sizeof *added);
  if (added == NULL) simulated_abort("no memory for a stream's work");
  *added = command;
  if (queue->first == NULL) {
    queue->first = added;
    queue->next_active = active;
    active = queue;
  } else {
    queue->last->next = added;
  }
  queue->last = added;
  queue->added++;
  commands_added++;
}

static void follow_null_stream_rule(struct queue *queue) {
  if (queue->kind == QUEUE_NON_BLOCKING) return;
  enum queue_kind awaited = queue->kind == QUEUE_BLOCKING ? QUEUE_NULL_STREAM : QUEUE_BLOCKING;
  for (struct queue *other = active; other != NULL; other = other->next_active) {
    if (other->context == queue->context && other->kind == awaited)
      append(queue, (struct command){WAIT_FOR_MARK, .mark = {other, other->added}});
  }
}

struct mark queue_add(struct queue *queue, struct command command) {
  lock();
  if (queue->added - queue->run >= simulation.queue_depth)
    await((struct mark){queue, queue->added - simulation.queue_depth + 1});
  follow_null_stream_rule(queue);
  append(queue, command);
  struct mark end = {queue, queue->added};
  dispatch();
  unlock();
  return end;
}

static bool has_work_in(const struct queue *queue, CUcontext context, enum queue_kind last_kind) {
  return queue->first != NULL && (context == NULL || queue->context == context) && queue->kind <= last_kind;
}

// Queues are only ever added at the head, so the list may be walked across sleeps.
static unsigned synchronize(CUcontext context, enum queue_kind last_kind) {
  lock();
  for (struct queue *queue = queues; queue != NULL; queue = queue->next) {
    if (has_work_in(queue, context, last_kind)) await((struct mark){queue, queue->added});
  }
  unlock();
  return simulated_has_crashed() ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

unsigned queues_synchronize(CUcontext context) {
  return synchronize(simulation.has_one_queue ? NULL : context, QUEUE_NON_BLOCKING);
}

unsigned queue_synchronize(struct queue *queue) {
  lock();
  struct mark end = {queue, queue->added};
  CUcontext context = queue->kind == QUEUE_NULL_STREAM ? queue->context : NULL;
  unlock();
  return context != NULL ? synchronize(context, QUEUE_BLOCKING) : mark_await(end);
}

bool queue_is_idle(const struct queue *queue) {
  lock();
  bool is_idle = queue->first == NULL;
  for (const struct queue *other = active; other != NULL && queue->kind == QUEUE_NULL_STREAM;
       other = other->next_active)
    is_idle &= !has_work_in(other, queue->context, QUEUE_BLOCKING);
  unlock();
  return is_idle;
}

bool mark_is_reached(struct mark mark) {
  lock();
  bool answer = is_reached(mark);
  unlock();
  return answer;
}

unsigned mark_await(struct mark mark) {
  lock();
  await(mark);
  unlock();
  return simulated_has_crashed() ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}
