#include "queues.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_QUEUES = 1024, NAP_US = 30 };

struct queue {
  struct command *first, *last;
  uint64_t added, run;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_commands = PTHREAD_COND_INITIALIZER;
static struct queue queues[MOST_QUEUES];
static int queue_count, pending, depth;

static bool is_reached(struct mark mark) { return mark.queue == NULL || mark.queue->run >= mark.commands; }

static bool can_run(const struct command *command) {
  if (command == NULL || simulated_has_crashed()) return false;
  if (command->kind == WAIT_FOR_WORD) return (int32_t)(*command->word - command->value) >= 0;
  return is_reached(command->mark);
}

static void run(const struct command *command, unsigned *seed) {
  int chance = rand_r(seed) % 256;
  if (chance < 16) usleep(chance == 0 ? 3000 : 100);
  if (command->kind == WRITE_WORD) *command->word = command->value;
  if (command->kind == COPY) memmove(command->to, command->from, command->bytes);
  if (command->kind == CALL) command->function(command->argument);
}

static struct queue *choose(unsigned *seed) {
  for (int i = 0, first = rand_r(seed) % queue_count; i < queue_count; i++) {
    struct queue *queue = &queues[(first + i) % queue_count];
    if (can_run(queue->first)) return queue;
  }
  return NULL;
}

static void nap_unlocked(void) {
  pthread_mutex_unlock(&mutex);
  usleep(NAP_US);
  pthread_mutex_lock(&mutex);
}

static void *work(void *unused) {
  unsigned seed = (unsigned)getpid();
  for (pthread_mutex_lock(&mutex);;) {
    while (pending == 0) pthread_cond_wait(&has_commands, &mutex);
    struct queue *queue = choose(&seed);
    if (queue == NULL) {
      nap_unlocked();
      continue;
    }
    struct command *command = queue->first;
    pthread_mutex_unlock(&mutex);
    run(command, &seed);
    pthread_mutex_lock(&mutex);
    queue->first = command->next;
    queue->run++;
    pending--;
    free(command);
  }
  return unused;
}

struct queue *queue_for_stream(void) {
  pthread_mutex_lock(&mutex);
  if (queue_count == 0) {
    pthread_t thread;
    depth = simulated_setting("SIMULATED_CUDA_DEPTH", 1024);
    if (pthread_create(&thread, NULL, work, NULL) != 0) simulated_abort("no thread");
    pthread_detach(thread);
  }
  if (queue_count == MOST_QUEUES) simulated_abort("too many streams");
  if (queue_count == 0 || !simulated_setting("SIMULATED_CUDA_ONE_QUEUE", 0)) queue_count++;
  struct queue *queue = &queues[queue_count - 1];
  pthread_mutex_unlock(&mutex);
  return queue;
}

void queue_add(struct queue *queue, struct command command) {
  struct command *added = malloc(sizeof *added);
  if (added == NULL) simulated_abort("no memory");
  *added = command;
  pthread_mutex_lock(&mutex);
  while (queue->added - queue->run >= (uint64_t)depth && !simulated_has_crashed()) nap_unlocked();
  *(queue->first == NULL ? &queue->first : &queue->last->next) = added;
  queue->last = added;
  queue->added++;
  pending++;
  pthread_cond_signal(&has_commands);
  pthread_mutex_unlock(&mutex);
}

struct mark queue_end(struct queue *queue) {
  pthread_mutex_lock(&mutex);
  struct mark end = {queue, queue->added};
  pthread_mutex_unlock(&mutex);
  return end;
}

bool mark_is_reached(struct mark mark) {
  pthread_mutex_lock(&mutex);
  bool answer = is_reached(mark);
  pthread_mutex_unlock(&mutex);
  return answer;
}

void mark_await(struct mark mark) {
  while (!mark_is_reached(mark) && !simulated_has_crashed()) usleep(NAP_US);
}

void simulated_synchronize_all(void) {
  for (int i = 0; i < MOST_QUEUES; i++) mark_await(queue_end(&queues[i]));
}
