#include "bootstrap/service.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/lock.h"
#include "base/machine.h"
#include "base/socket.h"
#include "base/thread.h"
#include "bootstrap/connection.h"

#define ACCEPT_PAUSE_NS (50 * MILLISECOND_NS)

struct listener {
  struct watcher watcher;
  union address address;
  bool is_shared, is_paused;
  struct listener *next;
};

// One life of the thread. A new one can start while the last is still ending.
struct loop {
  pthread_t thread;
  int epoll;
  struct watcher wakeup;
};

static struct {
  struct loop *loop;  // NULL when stopped
  struct endpoint *endpoints;
  struct listener *listeners;
  uint64_t local_name, locality;
  int64_t alarm_ns;
  struct watcher **watchers;  // by descriptor, so that an event for one closed meanwhile finds nothing
  size_t watcher_capacity;
} service;

// The child has no thread and no descriptors.
static void forget_after_fork(void) {
  memset(&service, 0, sizeof service);
  connections_forget();
}

void service_lock(void) {
  lock_take(LOCK_SERVICE);
  lock_on_fork(LOCK_SERVICE, forget_after_fork);
}

void service_await(pthread_cond_t *changed, int64_t deadline_ns) {
  struct timespec deadline = clock_timespec(deadline_ns);
  pthread_cond_timedwait(changed, lock_mutex(LOCK_SERVICE), &deadline);
}

enum status service_watch(struct watcher *watcher, uint32_t events) {
  size_t fd = (size_t)watcher->fd;
  if (fd >= service.watcher_capacity) {
    size_t capacity = 2 * fd + 64;
    struct watcher **grown = realloc(service.watchers, capacity * sizeof(struct watcher *));
    if (grown == NULL) return FAIL_NO_MEMORY("the table of connections");
    memset(grown + service.watcher_capacity, 0, (capacity - service.watcher_capacity) * sizeof(struct watcher *));
    service.watchers = grown;
    service.watcher_capacity = capacity;
  }
  struct epoll_event event = {.events = events, .data.fd = watcher->fd};
  if (epoll_ctl(service.loop->epoll, service.watchers[fd] != NULL ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, watcher->fd,
                &event)) {
    return FAIL_ERRNO("cannot watch a socket");
  }
  service.watchers[fd] = watcher;
  return STATUS_OK;
}

void service_unwatch(struct watcher *watcher) {
  if (watcher->fd >= 0 && (size_t)watcher->fd < service.watcher_capacity && service.watchers[watcher->fd] != NULL) {
    epoll_ctl(service.loop->epoll, EPOLL_CTL_DEL, watcher->fd, NULL);
    service.watchers[watcher->fd] = NULL;
  }
  descriptor_close(&watcher->fd);
}

void service_wake_by(int64_t time_ns) {
  if (time_ns >= service.alarm_ns) return;
  service.alarm_ns = time_ns;
  eventfd_write(service.loop->wakeup.fd, 1);
}

static void drain_wakeup(struct watcher *wakeup) { eventfd_read(wakeup->fd, &(eventfd_t){0}); }

// Without a pause, the waiting connection would keep the thread busy.
static void cope_with_shortage(struct listener *listener, int error) {
  listener->is_paused = service_watch(&listener->watcher, 0) == STATUS_OK;
  service_wake_by(clock_now_ns() + ACCEPT_PAUSE_NS);
  if (connections_shed_unauthenticated()) return;
  for (struct endpoint *endpoint = service.endpoints, *next; endpoint != NULL; endpoint = next) {
    next = endpoint->next;
    status_describe(HERE, error, "cannot accept a connection");
    endpoint->ops->starved(endpoint);
  }
}

static void accept_one(struct watcher *watcher) {
  int fd = socket_accept(watcher->fd);
  if (fd >= 0) {
    connection_accept(fd);
  } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
    cope_with_shortage(CONTAINER_OF(watcher, struct listener, watcher), errno);
  }
}

void service_stop_listening(struct listener **listener) {
  struct listener *closing = *listener;
  for (struct listener **at = &service.listeners; *at != NULL; at = &(*at)->next) {
    if (*at != closing) continue;
    *listener = NULL;
    *at = closing->next;
    service_unwatch(&closing->watcher);
    free(closing);
    return;
  }
}

// A NULL address means the local socket.
enum status service_listen(const union address *address, struct listener **out) {
  struct listener *listener = malloc(sizeof *listener);
  if (listener == NULL) return FAIL_NO_MEMORY("a listener");
  *listener = (struct listener){.watcher = {-1, accept_one}, .next = service.listeners};
  service.listeners = *out = listener;
  if (address != NULL) listener->address = *address;
  enum status status = address != NULL ? socket_listen(&listener->address, &listener->watcher.fd)
                                       : socket_listen_local(service.local_name, &listener->watcher.fd);
  if (status == STATUS_OK) status = service_watch(&listener->watcher, EPOLLIN);
  if (status != STATUS_OK) service_stop_listening(out);
  return status;
}

enum status service_contact(const union address *interface, struct contact *out) {
  struct listener *listener = service.listeners;
  while (listener != NULL && !(listener->is_shared && address_same_network(&listener->address, interface, NULL))) {
    listener = listener->next;
  }
  if (listener == NULL) {
    union address any_port = *interface;
    any_port.v4.sin_port = 0;
    TRY(service_listen(&any_port, &listener));
    listener->is_shared = true;
  }
  *out = (struct contact){.address = listener->address, .locality = service.locality, .local_name = service.local_name};
  return STATUS_OK;
}

union address service_localise(union address address) {
  for (const struct listener *own = service.listeners; own != NULL && address_is_link_local(&address);
       own = own->next) {
    if (address_is_link_local(&own->address)) address.v6.sin6_scope_id = own->address.v6.sin6_scope_id;
  }
  return address;
}

static void ring_alarms(int64_t now) {
  service.alarm_ns = NEVER_NS;
  for (struct listener *listener = service.listeners; listener != NULL; listener = listener->next) {
    if (listener->is_paused) listener->is_paused = service_watch(&listener->watcher, EPOLLIN) != STATUS_OK;
  }
  connections_ring_alarms(now);
  for (struct endpoint *endpoint = service.endpoints, *next; endpoint != NULL; endpoint = next) {
    next = endpoint->next;
    if (endpoint->alarm_ns > now) service_wake_by(endpoint->alarm_ns);
    if (endpoint->alarm_ns == 0 || endpoint->alarm_ns > now) continue;
    endpoint->alarm_ns = 0;
    endpoint->ops->alarm(endpoint);
  }
}

// Closes everything but the loop's own two descriptors, and returns the loop.
static struct loop *retire(void) {
  struct loop *loop = service.loop;
  connections_close_owned_by(NULL);
  while (service.listeners != NULL) service_stop_listening(&(struct listener *){service.listeners});
  free(service.watchers);
  memset(&service, 0, sizeof service);
  return loop;
}

static void destroy_loop(struct loop *loop) {
  descriptor_close(&loop->epoll);
  descriptor_close(&loop->wakeup.fd);
  free(loop);
}

static void *serve(void *argument) {
  struct loop *loop = argument;
  struct epoll_event events[64];
  service_lock();
  while (service.loop == loop && service.endpoints != NULL) {
    int64_t wait_ms = (service.alarm_ns - clock_now_ns() + MILLISECOND_NS - 1) / MILLISECOND_NS;
    lock_drop(LOCK_SERVICE);
    int count = epoll_wait(loop->epoll, events, COUNT_OF(events),
                           wait_ms < 0           ? 0
                           : wait_ms > INT32_MAX ? -1
                                                 : (int)wait_ms);
    service_lock();
    if (service.loop != loop) break;
    for (int i = 0; i < count; i++) {
      struct watcher *watcher = service.watchers[events[i].data.fd];
      if (watcher != NULL) watcher->ready(watcher);
    }
    int64_t now = clock_now_ns();
    if (now >= service.alarm_ns) ring_alarms(now);
  }
  if (service.loop == loop) {  // the last endpoint left on this thread, so nobody will join it
    pthread_detach(pthread_self());
    destroy_loop(retire());
  }
  lock_drop(LOCK_SERVICE);
  return NULL;
}

void service_unlock(void) {
  struct loop *stopped = service.loop != NULL && service.endpoints == NULL ? retire() : NULL;
  lock_drop(LOCK_SERVICE);
  if (stopped == NULL) return;
  eventfd_write(stopped->wakeup.fd, 1);
  pthread_join(stopped->thread, NULL);
  destroy_loop(stopped);
}

static enum status start_loop(struct loop *loop) {
  loop->epoll = DESCRIPTOR_OPEN(epoll_create1(EPOLL_CLOEXEC));
  loop->wakeup =
      (struct watcher){loop->epoll < 0 ? -1 : DESCRIPTOR_OPEN(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)), drain_wakeup};
  if (loop->wakeup.fd < 0) return FAIL_ERRNO("cannot open the service thread's descriptors");
  service.alarm_ns = NEVER_NS;
  service.locality = machine_locality();
  TRY(service_watch(&loop->wakeup, EPOLLIN));
  TRY(random_fill(&service.local_name, sizeof service.local_name));
  TRY(service_listen(NULL, &(struct listener *){NULL}));
  return thread_start("tutti-service", serve, loop, &loop->thread);
}

enum status service_enroll(struct endpoint *endpoint) {
  if (service.loop == NULL) {
    service.loop = calloc(1, sizeof *service.loop);
    if (service.loop == NULL) return FAIL_NO_MEMORY("the service thread");
    enum status status = start_loop(service.loop);
    if (status != STATUS_OK) {
      destroy_loop(retire());
      return status;
    }
  }
  endpoint->next = service.endpoints;
  service.endpoints = endpoint;
  return STATUS_OK;
}

void service_withdraw(struct endpoint *endpoint) {
  connections_close_owned_by(endpoint);
  for (struct endpoint **at = &service.endpoints; *at != NULL; at = &(*at)->next) {
    if (*at != endpoint) continue;
    *at = endpoint->next;
    return;
  }
}

struct endpoint *service_find(uint64_t token) {
  struct endpoint *endpoint = service.endpoints;
  while (endpoint != NULL && endpoint->token != token) endpoint = endpoint->next;
  return endpoint;
}

struct endpoint *service_endpoints(void) {
  return service.endpoints;
}
uint64_t service_locality(void) { return service.locality; }

__attribute__((destructor)) void service_say_goodbye(void) {
  // exit() may come from a signal handler that interrupted the holder of the lock.
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec++;
  if (pthread_mutex_timedlock(lock_mutex(LOCK_SERVICE), &deadline) != 0) return;
  for (;; service_lock()) {
    int64_t nap_ns = 0;
    for (struct endpoint *endpoint = service.endpoints; endpoint != NULL; endpoint = endpoint->next) {
      int64_t own_ns = endpoint->ops->exiting != NULL ? endpoint->ops->exiting(endpoint) : 0;
      if (own_ns > nap_ns) nap_ns = own_ns;
    }
    lock_drop(LOCK_SERVICE);
    if (nap_ns == 0) return;
    clock_sleep(nap_ns);
  }
}
