#include "bootstrap/connection.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/socket.h"
#include "bootstrap/handshake.h"

#define HANDSHAKE_NS (30 * SECOND_NS)
#define UNAUTHENTICATED_GRACE_NS (200 * MILLISECOND_NS)
enum { FEW_UNAUTHENTICATED = 8, MAX_UNAUTHENTICATED = 256, MAX_HANG_UPS = 20, LONGEST_RETRY_MS = 32 };

static struct connection *connections;  // newest first
static size_t unauthenticated;

static void on_ready(struct watcher *watcher);

static struct connection *create(void) {
  struct connection *connection = malloc(sizeof *connection);
  if (connection == NULL) return NULL;
  *connection = (struct connection){.watcher = {-1, on_ready},
                                    .liveness.spare_socket = -1,
                                    .data.mutex = PTHREAD_MUTEX_INITIALIZER,
                                    .next = connections,
                                    .link = &connections};
  if (connections != NULL) connections->link = &connection->next;
  return connections = connection;
}

void connection_close(struct connection *connection) {
  if (connection == NULL) return;
  unauthenticated -= connection->owner == NULL;
  *connection->link = connection->next;
  if (connection->next != NULL) connection->next->link = connection->link;
  service_unwatch(&connection->watcher);
  if (connection->body != connection->small_body) free(connection->body);
  descriptor_close(&connection->liveness.spare_socket);
  free(connection->data.drained);
  free(connection->queue);
  free(connection);
}

void connections_close_owned_by(const struct endpoint *owner) {
  for (struct connection *connection = connections, *next; connection != NULL; connection = next) {
    next = connection->next;
    if (connection->owner == owner) connection_close(connection);
  }
}

void connections_forget(void) {
  connections = NULL;
  unauthenticated = 0;
}

// The connection may be gone on return.
static void end(struct connection *connection, enum status status) {
  if (connection->owner == NULL) {
    connection_close(connection);
    return;
  }
  if (connection->phase != OPEN || purpose_has_messages(connection->dial.purpose))
    service_unwatch(&connection->watcher);
  descriptor_close(&connection->liveness.spare_socket);
  connection->phase = ENDED;
  connection->alarm_ns = 0;
  connection->owner->ops->ended(connection->owner, connection, status);
}

static void set_alarm(struct connection *connection, int64_t from_now_ns) {
  connection->alarm_ns = clock_now_ns() + from_now_ns;
  service_wake_by(connection->alarm_ns);
}

static void set_owner(struct connection *connection, struct endpoint *owner) {
  connection->owner = owner;
  connection->liveness.timeout_ns = owner->host_timeout_ns > 0 ? owner->host_timeout_ns : NEVER_NS;
  connection->liveness.heard_ns = clock_now_ns();
}

static void await_liveness_check(struct connection *connection) {
  connection->alarm_ns = connection->liveness.due_ns;
  if (connection->alarm_ns != 0) service_wake_by(connection->alarm_ns);
}

static void watch_liveness(struct connection *connection) {
  liveness_watch(&connection->liveness, connection->watcher.fd, clock_now_ns());
  await_liveness_check(connection);
}

// 1 once `bytes` have come, 0 if more are due, -1 at the end of the connection. Reads nothing beyond them.
static int read_exactly(struct connection *connection, void *into, size_t bytes) {
  ssize_t got = socket_receive(connection->watcher.fd,
                               &(struct iovec){(char *)into + connection->received, bytes - connection->received}, 1);
  if (got < 0) connection->last_error = errno;
  if (got <= 0) return (int)got;
  connection->received += (size_t)got;
  if (connection->received < bytes) return 0;
  connection->received = 0;
  return 1;
}

// A new socket always has room for a handshake. If it is broken, the next read says so.
static void write_small(const struct connection *connection, void *data, size_t bytes) {
  socket_send(connection->watcher.fd, &(struct iovec){data, bytes}, 1);
}

static enum status flush(struct connection *connection) {
  if (connection->flushed < connection->queued) {
    size_t left = connection->queued - connection->flushed;
    ssize_t sent =
        socket_send(connection->watcher.fd, &(struct iovec){connection->queue + connection->flushed, left}, 1);
    connection->flushed += sent < 0 ? left : (size_t)sent;  // on failure, a goodbye may still be there to read
  }
  if (connection->flushed == connection->queued) {
    free(connection->queue);
    connection->queue = NULL;
    connection->flushed = connection->queued = 0;
  }
  return service_watch(&connection->watcher, EPOLLIN | (connection->queued > 0 ? EPOLLOUT : 0));
}

enum status connection_send(struct connection *connection, enum message_kind kind, const void *data, size_t bytes) {
  struct message_header header = {kind, (uint32_t)bytes};
  char *grown = realloc(connection->queue, connection->queued + sizeof header + bytes);
  if (grown == NULL) return FAIL_NO_MEMORY("a control message");
  memcpy(grown + connection->queued, &header, sizeof header);
  if (bytes > 0) memcpy(grown + connection->queued + sizeof header, data, bytes);
  connection->queue = grown;
  connection->queued += sizeof header + bytes;
  return connection->phase == OPEN ? flush(connection) : STATUS_OK;
}

void connection_supersede(struct connection *dial, struct connection *replacement) {
  replacement->queue = dial->queue;
  replacement->queued = dial->queued;
  dial->queue = NULL;
  connection_close(dial);
}

static void read_message(struct connection *connection) {
  int state = 1;
  if (connection->body == NULL) state = read_exactly(connection, &connection->header, sizeof connection->header);
  size_t bytes = connection->header.bytes;
  if (state > 0 && connection->body == NULL) {
    if (bytes > (connection->dial.purpose == PURPOSE_CHECK_IN ? sizeof connection->small_body : MAX_MESSAGE_BYTES)) {
      end(connection, FAIL(STATUS_INTERNAL, "a peer announced a control message of %zu bytes", bytes));
      return;
    }
    connection->body = bytes <= sizeof connection->small_body ? connection->small_body : malloc(bytes);
    if (connection->body == NULL) {
      end(connection, FAIL_NO_MEMORY("a control message"));
      return;
    }
  }
  if (state > 0 && bytes > 0) state = read_exactly(connection, connection->body, bytes);
  if (state < 0) {
    status_describe(HERE, connection->last_error, "the connection was closed");
    end(connection, STATUS_REMOTE);
  }
  if (state <= 0) return;
  // The callback may close the connection.
  char copy[sizeof connection->small_body];
  char *body = connection->body == connection->small_body ? memcpy(copy, connection->body, bytes) : connection->body;
  connection->body = NULL;
  bool goes_on = connection->owner->ops->received(connection->owner, connection, connection->header.kind, body, bytes);
  if (body != copy) free(body);
  if (!goes_on) end(connection, FAIL(STATUS_REMOTE, "the connection was closed"));
}

// An event comes once, since a socket whose reader is elsewhere stays ready.
static enum status watch_data_socket(struct connection *connection) {
  return service_watch(&connection->watcher, EPOLLRDHUP | EPOLLONESHOT | (connection->is_drained ? EPOLLIN : 0));
}

void connection_drain(struct connection *connection) {
  if (connection->is_drained) return;
  connection->is_drained = true;
  if (connection->phase == OPEN) connection->is_drained = watch_data_socket(connection) == STATUS_OK;
}

static void examine_data_socket(struct connection *connection) {
  if (connection->is_drained) connection->is_drained = socket_drain(&connection->data);
  if (!socket_peer_has_closed(connection->watcher.fd) && watch_data_socket(connection) == STATUS_OK) return;
  shutdown(connection->watcher.fd, SHUT_WR);  // which acknowledges the peer's end at once
  end(connection, FAIL(STATUS_REMOTE, "the connection was closed"));
}

static void open_up(struct connection *connection) {
  connection->phase = OPEN;
  connection->data.fd = connection->watcher.fd;
  connection->liveness.heard_ns = clock_now_ns();
  watch_liveness(connection);
  connection->last_error = 0;
  if (!connection->owner->ops->opened(connection->owner, connection)) {
    connection_close(connection);
    return;
  }
  enum status status =
      purpose_has_messages(connection->dial.purpose) ? flush(connection) : watch_data_socket(connection);
  if (status != STATUS_OK) end(connection, status);
}

// The client's side.

static void retry_soon(struct connection *connection) {
  service_unwatch(&connection->watcher);
  connection->phase = AWAITING_RETRY;
  set_alarm(connection, min_int(1 << min_int(connection->attempts++, 8), LONGEST_RETRY_MS) * MILLISECOND_NS);
}

static bool uses_local_socket(const struct connection *connection) {
  return connection->dial.purpose >= PURPOSE_CONTROL && !connection->avoids_local_socket &&
         connection->dial.contact.locality == service_locality();
}

static void give_up_dialling(struct connection *connection, enum status status, int error, const char *cause) {
  status_describe(HERE, error, "%s %s", cause, address_format(&connection->dial.contact.address).text);
  end(connection, status);
}

static void attempt_failed(struct connection *connection, int error) {
  connection->last_error = error;
  bool hung_up =
      error == 0 || error == ECONNRESET || error == EPIPE;  // a busy server drops peers that have not proved the secret
  if (error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS || error == EADDRNOTAVAIL) {
    give_up_dialling(connection, STATUS_SYSTEM, error, "cannot open a socket to");
  } else if (error == EAGAIN || connection->dial.awaits_listener ||
             (hung_up && ++connection->hang_ups < MAX_HANG_UPS) ||
             (socket_error_is_outage(error) && !liveness_has_expired(&connection->liveness, clock_now_ns()))) {
    retry_soon(connection);
  } else if (uses_local_socket(connection) && connection->dial.purpose != PURPOSE_ARENA) {
    connection->avoids_local_socket = true;
    connection->attempts = 0;
    retry_soon(connection);
  } else {
    give_up_dialling(connection, STATUS_REMOTE, hung_up ? ECONNRESET : error, "cannot connect to");
  }
}

// Returns errno, or 0 if the attempt is under way.
static int attempt(struct connection *connection) {
  const struct contact *contact = &connection->dial.contact;
  connection->watcher.fd = uses_local_socket(connection) ? socket_start_connecting_local(contact->local_name)
                                                         : socket_start_connecting(&contact->address);
  if (connection->watcher.fd < 0) return errno;
  connection->phase = AWAITING_CHALLENGE;
  connection->received = 0;
  watch_liveness(connection);
  return service_watch(&connection->watcher, EPOLLIN) == STATUS_OK ? 0 : ENOMEM;
}

enum status connection_dial(struct endpoint *owner, const struct dial *dial, struct connection **out) {
  struct hello hello = {WIRE_MAGIC,          WIRE_VERSION,
                        dial->purpose,       (uint32_t)dial->own_rank,
                        dial->contact.token, .ancestor = dial->ancestor};
  TRY(random_fill(hello.nonce, sizeof hello.nonce));
  struct connection *connection = create();
  if (connection == NULL) return FAIL_NO_MEMORY("a connection");
  set_owner(connection, owner);
  connection->dial = *dial;
  connection->dial.contact.address = service_localise(dial->contact.address);
  connection->hello = hello;
  // After a failure the service thread tries again, so that callbacks never run inside this call.
  if (attempt(connection) != 0) {
    service_unwatch(&connection->watcher);
    connection->phase = AWAITING_RETRY;
    set_alarm(connection, 0);
  }
  *out = connection;
  return STATUS_OK;
}

static void answer_challenge(struct connection *connection) {
  if (connection->challenge.magic != WIRE_MAGIC) {
    give_up_dialling(connection, STATUS_REMOTE, 0, "something other than Tutti listens on");
    return;
  }
  connection->hello.proof =
      handshake_proof(&connection->dial.secret, PROVER_CLIENT, &connection->challenge, &connection->hello);
  write_small(connection, &connection->hello, sizeof connection->hello);
  connection->phase = AWAITING_VERDICT;
  connection->liveness.heard_ns = clock_now_ns();
}

static void take_verdict(struct connection *connection) {
  uint64_t code = connection->verdict.code;
  uint64_t proof = handshake_proof(&connection->dial.secret, PROVER_SERVER, &connection->challenge, &connection->hello);
  if (connection->challenge.version != WIRE_VERSION) {
    end(connection,
        FAIL(STATUS_USAGE,
             "incompatible versions of Tutti: this process speaks protocol %d, and the one at %s speaks %u",
             WIRE_VERSION, address_format(&connection->dial.contact.address).text, connection->challenge.version));
  } else if (code == VERDICT_WELCOME && connection->verdict.proof == proof) {
    open_up(connection);
  } else if (code == VERDICT_LATER || (code == VERDICT_GONE && connection->dial.awaits_listener)) {
    retry_soon(connection);
  } else if (code == VERDICT_GONE) {
    give_up_dialling(connection, STATUS_REMOTE, 0, "nobody is waiting any more at");
  } else {
    give_up_dialling(connection, STATUS_USAGE, 0, "TUTTI_SECRET differs from that of the job at");
  }
}

// The server's side.

// Peers that have not proved the secret never hold so many descriptors that the job lacks them.
static bool has_too_many_unauthenticated(void) {
  return unauthenticated > FEW_UNAUTHENTICATED &&
         unauthenticated > min_size(MAX_UNAUTHENTICATED, descriptor_limit() / 4);
}

bool connections_shed_unauthenticated(void) {
  struct connection *oldest = NULL;
  for (struct connection *connection = connections; connection != NULL; connection = connection->next) {
    if (connection->owner == NULL) oldest = connection;
  }
  // A bootstrap answers within moments, and is given that long.
  if (oldest != NULL &&
      (has_too_many_unauthenticated() || clock_now_ns() > oldest->alarm_ns - HANDSHAKE_NS + UNAUTHENTICATED_GRACE_NS)) {
    connection_close(oldest);
  }
  return oldest != NULL;
}

void connection_accept(int fd) {
  struct connection *connection = create();
  if (connection == NULL) {
    service_unwatch(&(struct watcher){.fd = fd});
    return;
  }
  unauthenticated++;
  connection->watcher.fd = fd;
  connection->phase = AWAITING_HELLO;
  connection->challenge = (struct challenge){.magic = WIRE_MAGIC, .version = WIRE_VERSION};
  if (random_fill(connection->challenge.nonce, sizeof connection->challenge.nonce) != STATUS_OK ||
      service_watch(&connection->watcher, EPOLLIN) != STATUS_OK) {
    connection_close(connection);
    return;
  }
  write_small(connection, &connection->challenge, sizeof connection->challenge);
  set_alarm(connection, HANDSHAKE_NS);
  if (has_too_many_unauthenticated()) connections_shed_unauthenticated();
}

static void judge_hello(struct connection *connection) {
  const struct hello *hello = &connection->hello;
  struct endpoint *endpoint = hello->magic == WIRE_MAGIC ? service_find(hello->token) : NULL;
  struct verdict verdict = {.code = VERDICT_WRONG_SECRET};
  if (endpoint == NULL) {
    verdict.code = hello->ancestor != 0 && service_find(hello->ancestor) != NULL ? VERDICT_LATER : VERDICT_GONE;
  } else if (hello->proof == handshake_proof(&endpoint->secret, PROVER_CLIENT, &connection->challenge, hello)) {
    verdict.proof = handshake_proof(&endpoint->secret, PROVER_SERVER, &connection->challenge, hello);
    verdict.code = endpoint->ops->admit(endpoint, hello);
  }
  write_small(connection, &verdict, sizeof verdict);
  if (endpoint == NULL || verdict.code != VERDICT_WELCOME) {
    connection_close(connection);
    return;
  }
  unauthenticated--;
  set_owner(connection, endpoint);
  connection->dial = (struct dial){.purpose = hello->purpose, .peer = (int)hello->rank};
  open_up(connection);
}

static void on_ready(struct watcher *watcher) {
  struct connection *connection = CONTAINER_OF(watcher, struct connection, watcher);
  int state = 0;
  switch (connection->phase) {
    case AWAITING_CHALLENGE:
      state = read_exactly(connection, &connection->challenge, sizeof connection->challenge);
      if (state > 0) answer_challenge(connection);
      break;
    case AWAITING_VERDICT:
      state = read_exactly(connection, &connection->verdict, sizeof connection->verdict);
      if (state > 0) take_verdict(connection);
      break;
    case AWAITING_HELLO:
      state = read_exactly(connection, &connection->hello, sizeof connection->hello);
      if (state > 0) judge_hello(connection);
      if (state < 0) connection_close(connection);
      return;
    case OPEN:
      if (!purpose_has_messages(connection->dial.purpose)) {
        examine_data_socket(connection);
      } else if (connection->queued == 0 || flush(connection) == STATUS_OK) {
        read_message(connection);
      }
      return;
    default: return;
  }
  if (state < 0) attempt_failed(connection, connection->last_error);
}

// Returns errno if the attempt has failed, and ends an open connection that has.
static int check_liveness(struct connection *connection, int64_t now) {
  enum liveness_verdict verdict =
      liveness_check(&connection->liveness, connection->watcher.fd, &connection->dial.contact.address, now);
  await_liveness_check(connection);
  if (verdict == LIVENESS_ALIVE) return 0;
  if (connection->phase != OPEN) return ETIMEDOUT;
  shutdown(connection->watcher.fd, SHUT_RDWR);  // a data socket's reader still gets what has come
  connection->last_error = ETIMEDOUT;
  status_describe(HERE, ETIMEDOUT, "the connection was lost");
  end(connection, STATUS_REMOTE);
  return ETIMEDOUT;
}

void connections_ring_alarms(int64_t now) {
  // A callback may close any connection, so the search starts again after each that could have run one.
  for (struct connection *connection = connections, *next; connection != NULL; connection = next) {
    next = connection->next;
    if (connection->alarm_ns > now) service_wake_by(connection->alarm_ns);
    if (connection->alarm_ns == 0 || connection->alarm_ns > now) continue;
    if (connection->phase == AWAITING_HELLO) {
      connection_close(connection);
      continue;
    }
    bool is_open = connection->phase == OPEN;
    int error = connection->phase == AWAITING_RETRY ? attempt(connection) : check_liveness(connection, now);
    if (error == 0) continue;
    if (!is_open) attempt_failed(connection, error);
    next = connections;
  }
}
