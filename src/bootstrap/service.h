// The service thread: one per process, alive while anyone is enrolled. It listens, makes connections and reads control
// messages, so none of that waits for a peer's next API call.
// Threads: everything here and in connection.h runs under the service lock, callbacks included.
#pragma once
#include <pthread.h>
#include <stdbool.h>

#include "bootstrap/wire.h"

struct connection;
struct endpoint;

struct endpoint_ops {
  // A hello has proved the secret. Its purpose and rank have not been checked.
  enum verdict_code (*admit)(struct endpoint *self, const struct hello *hello);
  // The handshake is over, whichever side began it. Returning false closes the connection.
  bool (*opened)(struct endpoint *self, struct connection *connection);
  // Returning false ends the connection, with a call to `ended`.
  bool (*received)(struct endpoint *self, struct connection *connection, enum message_kind kind, const void *data,
                   size_t bytes);
  // This thread's message says why. The callee must close the connection, now or later.
  void (*ended)(struct endpoint *self, struct connection *connection, enum status status);
  // `alarm_ns` has passed.
  void (*alarm)(struct endpoint *self);
  // The process cannot accept connections. This thread's message says why.
  void (*starved)(struct endpoint *self);
  // The process is exiting normally. Unless this returns 0, it is called again after that many nanoseconds. May be
  // NULL.
  int64_t (*exiting)(struct endpoint *self);
};

struct endpoint {
  const struct endpoint_ops *ops;
  uint64_t token;
  struct secret secret;
  int64_t alarm_ns;         // 0 for none
  int64_t host_timeout_ns;  // for its connections; 0 for none
  struct endpoint *next;
};

// Something that the thread watches.
struct watcher {
  int fd;
  void (*ready)(struct watcher *self);
};

struct listener;

void service_lock(void);

// Also stops the thread, and waits for that, if nobody is enrolled any more.
void service_unlock(void);

// Drops the lock until `changed` is signalled or the deadline passes. The condition uses the monotonic clock.
void service_await(pthread_cond_t *changed, int64_t deadline_ns);

MUST_USE enum status service_enroll(struct endpoint *endpoint);

// Closes the endpoint's connections too.
void service_withdraw(struct endpoint *endpoint);

struct endpoint *service_find(uint64_t token);
struct endpoint *service_endpoints(void);  // the first of the list
uint64_t service_locality(void);

// A link-local address names an interface by a number that means something only on its own machine. This gives the
// address as it must be dialled from here.
union address service_localise(union address address);

// Fills in everything but the token. Endpoints share one listener per interface, which lasts as long as the thread.
MUST_USE enum status service_contact(const union address *interface, struct contact *out);

// A listener on a given port.
MUST_USE enum status service_listen(const union address *address, struct listener **out);
void service_stop_listening(struct listener **listener);

// Sets or changes the epoll events. Closing goes through service_unwatch, which accepts a descriptor of -1.
MUST_USE enum status service_watch(struct watcher *watcher, uint32_t events);
void service_unwatch(struct watcher *watcher);

// Makes the thread look at all alarms by then.
void service_wake_by(int64_t time_ns);

// Runs as the process exits: a program that returns from main with communicators open has left, not died. Takes the
// lock.
void service_say_goodbye(void);
