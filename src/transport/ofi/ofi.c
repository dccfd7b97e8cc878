// The libfabric transport: links over the FIFOs of ofi/messages.h.
//
// Providers move data, and accept connections, only while they are called. So each communicator has a thread that calls
// its provider whenever the engine does not, which does for it what the kernel does for TCP. One mutex keeps the two
// apart. A fabric says nothing of a peer that has gone, so a rank also dials one socket to each peer that it uses. That
// carries nothing, and the control network watches it as it does those of the TCP transport.
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/thread.h"
#include "transport/link_table.h"
#include "transport/ofi/messages.h"

// The thread takes over when the engine has not called the provider during a nap. Naps grow while it finds nothing to
// do, since waking every millisecond cost a tenth of the speed where every processor has a rank. With the provider's
// descriptor it sleeps instead, but still looks now and then, as fi_cxi(7) advises.
enum { SHORTEST_NAP_MS = 1, LONGEST_NAP_MS = 16, SLEEP_MS = 100, TRIES_TO_SLEEP = 16 };

// A send fails when its peer goes, and the control network gets this long to say so.
#define EXPLANATION_NS SECOND_NS

struct fabric {
  pthread_mutex_t mutex;  // guards all that can change
  struct ofi_messages messages;
  struct link_table *table;
  int64_t connect_timeout_ns;
  bool is_stopped, is_process_ending;
  bool was_polled;        // by the engine, since the thread last looked
  bool engine_may_sleep;  // and needs the doorbell if the thread takes its news

  pthread_t thread;
  bool has_thread, thread_sleeps;
  int eventfd;  // ends the thread's sleep
};

struct ofi_link {
  struct link base;
  struct fabric *fabric;
  struct ofi_fifo *fifo;
  struct drainable_socket *socket;  // borrowed; NULL until connected, and never used
  const struct ofi_buffer *next;    // as of the last poll_receive
  uint32_t completed;               // sends, as of the last `complete`
};

static struct ofi_link *ofi_of(const struct link *link) { return (struct ofi_link *)link; }

// Returns true if a message has come or gone.
static bool stand_in(struct fabric *fabric) {
  struct ofi_messages *messages = &fabric->messages;
  bool had_news = messages->has_news;
  messages->has_news = false;
  ofi_messages_progress(messages);
  bool has_news = messages->has_news;
  messages->has_news |= had_news;
  if (has_news && fabric->engine_may_sleep) link_table_wake(fabric->table);
  return has_news;
}

// Returns how long the thread may sleep, and sets *fd if it may watch the provider meanwhile.
static int take_turn(struct fabric *fabric, int nap_ms, int *fd) {
  struct ofi_endpoint *endpoint = &fabric->messages.endpoint;
  bool was_polled = fabric->was_polled;
  fabric->was_polled = false;
  for (int tries = 0; !was_polled && tries < TRIES_TO_SLEEP; tries++) {
    if (stand_in(fabric)) return 0;
    if (endpoint->wait_fd < 0) break;
    if (!ofi_endpoint_try_wait(endpoint)) continue;
    *fd = endpoint->wait_fd;
    fabric->thread_sleeps = true;
    return ofi_messages_must_retry(&fabric->messages) ? nap_ms : SLEEP_MS;
  }
  return nap_ms;
}

static void *run_thread(void *argument) {
  struct fabric *fabric = argument;
  for (int nap_ms = SHORTEST_NAP_MS;;) {
    struct pollfd targets[] = {{.fd = fabric->eventfd, .events = POLLIN}, {.fd = -1, .events = POLLIN}};
    int timeout_ms = nap_ms;
    // Whoever holds the mutex is at work, and would have to wake a thread that waited for it.
    if (pthread_mutex_trylock(&fabric->mutex) == 0) {
      bool is_stopped = fabric->is_stopped;
      fabric->thread_sleeps = false;
      if (!is_stopped) timeout_ms = take_turn(fabric, nap_ms, &targets[1].fd);
      pthread_mutex_unlock(&fabric->mutex);
      if (is_stopped) return NULL;
    }
    int ready = poll(targets, COUNT_OF(targets), timeout_ms);
    if (targets[0].revents != 0) eventfd_read(fabric->eventfd, &(eventfd_t){0});
    nap_ms = ready > 0 || timeout_ms == 0 ? SHORTEST_NAP_MS : min_int(2 * nap_ms, LONGEST_NAP_MS);
  }
}

// Takes the mutex, unless the fabric has stopped, or exit() has come from a signal handler that interrupted its holder.
// Using the provider voids what the thread has set up for its sleep.
static bool enter(struct fabric *fabric) {
  if (pthread_mutex_lock(&fabric->mutex) != 0) return false;
  if (fabric->is_stopped) {
    pthread_mutex_unlock(&fabric->mutex);
    return false;
  }
  if (fabric->thread_sleeps) eventfd_write(fabric->eventfd, 1);
  fabric->thread_sleeps = false;
  return true;
}

static void leave(struct fabric *fabric) { pthread_mutex_unlock(&fabric->mutex); }

static void progress(struct fabric *fabric) {
  fabric->was_polled = true;
  fabric->engine_may_sleep = false;
  ofi_messages_progress(&fabric->messages);
}

static enum status describe(const union address *address, struct fabric_description *out) {
  struct ofi_provider provider;
  TRY(ofi_provider_find(address, &provider));
  ofi_provider_describe(&provider, out);
  ofi_provider_release(&provider);
  return STATUS_OK;
}

static enum status open_fabric(struct link_table *table, const struct fabric_setup *setup,
                               struct fabric_contact *contact) {
  struct fabric *fabric = table->fabric = calloc(1, sizeof *fabric);
  if (fabric == NULL) return FAIL_NO_MEMORY("the buffers for libfabric");
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ERRORCHECK);
  pthread_mutex_init(&fabric->mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
  fabric->table = table;
  fabric->connect_timeout_ns = setup->connect_timeout_ns;
  fabric->eventfd = DESCRIPTOR_OPEN(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (fabric->eventfd < 0) return FAIL_ERRNO("cannot make the descriptor that wakes libfabric's thread");
  return ofi_messages_open(setup, table, &fabric->messages, contact);
}

static enum status start(struct link_table *table, struct fabric_contact *contacts) {
  struct fabric *fabric = table->fabric;
  fabric->messages.contacts = contacts;
  TRY(thread_start("tutti-ofi", run_thread, fabric, &fabric->thread));
  fabric->has_thread = true;
  return STATUS_OK;
}

static void stop(struct link_table *table, bool is_process_ending) {
  struct fabric *fabric = table->fabric;
  bool is_locked = pthread_mutex_lock(&fabric->mutex) == 0;
  fabric->is_stopped = true;
  fabric->is_process_ending |= is_process_ending;
  if (is_locked) leave(fabric);
  eventfd_write(fabric->eventfd, 1);
}

static void close_fabric(struct link_table *table) {
  struct fabric *fabric = table->fabric;
  stop(table, false);
  if (fabric->is_process_ending) return;  // libfabric's own destructor may have run
  if (fabric->has_thread) pthread_join(fabric->thread, NULL);
  ofi_messages_close(&fabric->messages);
  descriptor_close(&fabric->eventfd);
  pthread_mutex_destroy(&fabric->mutex);
  free(fabric);
}

static bool has_gone(const struct fabric *fabric, int rank) {
  return atomic_load_explicit(&fabric->table->is_gone[rank], memory_order_relaxed);
}

static uint64_t lanes_in_transit(struct link_table *table, int rank) {
  struct fabric *fabric = table->fabric;
  if (has_gone(fabric, rank) || !enter(fabric)) return 0;
  const struct ofi_peer *peer = fabric->messages.peers[rank];
  if (peer != NULL) stand_in(fabric);
  uint64_t lanes = 0;
  for (int lane = 0; peer != NULL && peer->error == 0 && lane < LANES; lane++) {
    if (peer->fifos[lane] != NULL && !ofi_fifo_confirm(&fabric->messages, peer->fifos[lane]))
      lanes |= UINT64_C(1) << lane;
  }
  leave(fabric);
  return lanes;
}

static enum status open_link(struct link *base, enum medium medium) {
  (void)medium;
  struct ofi_link *link = ofi_of(base);
  struct fabric *fabric = link->fabric = base->table->fabric;
  if (!enter(fabric)) return STATUS_OK;  // it will only ever be closed
  link->fifo = ofi_fifo_get(&fabric->messages, base->peer, base->lane);
  enum status status = ofi_messages_check(&fabric->messages);
  leave(fabric);
  return status;
}

// The FIFO is the fabric's.
static void close_link(struct link *base) { (void)base; }

// Not under the mutex, which the control network takes under its own lock.
static enum readiness watch_peer(struct ofi_link *link) {
  struct link_table *table = link->base.table;
  return link->socket != NULL ? LINK_READY : table->dial(table->dial_context, link->base.peer, 0, &link->socket);
}

static bool has_any_gone(const struct fabric *fabric) {
  for (int rank = 0; rank < fabric->table->ranks; rank++) {
    if (has_gone(fabric, rank)) return true;
  }
  return false;
}

// For a link that cannot go on now.
static enum readiness explain(const struct ofi_link *link) {
  struct fabric *fabric = link->fabric;
  struct ofi_messages *messages = &fabric->messages;
  const struct ofi_peer *peer = link->fifo->peer;
  int rank = link->base.peer;
  if (ofi_messages_check(messages) != STATUS_OK) return LINK_FAILED;
  if (has_gone(fabric, rank)) return LINK_PEER_CLOSED;
  if (peer->error != 0 && clock_now_ns() - peer->error_ns >= EXPLANATION_NS) {
    status_describe(HERE, 0,
                    "libfabric cannot send to rank %d: %s; check the fabric between the two, and FI_LOG_LEVEL=warn",
                    rank, ofi_functions.fi_strerror(peer->error));
    return LINK_FAILED;
  }
  if (!peer->has_connected && peer->refused_ns >= fabric->connect_timeout_ns) {
    status_describe(HERE, 0,
                    "libfabric has not connected to rank %d in %.0f s, though TCP has; check that %.60s reaches it, "
                    "that no firewall is between, and that both have the same libfabric",
                    rank, clock_seconds(peer->refused_ns), messages->contacts[messages->rank].description.device);
    return LINK_FAILED;
  }
  if (messages->receive_error == 0 || clock_now_ns() - messages->receive_error_ns < EXPLANATION_NS) return LINK_BLOCKED;
  int error = messages->receive_error;
  messages->receive_error = 0;
  if (has_any_gone(fabric)) return LINK_BLOCKED;  // a rank that aborts may leave a message unfinished
  status_describe(HERE, 0, "libfabric has lost a message to this rank: %s; check the fabric, and FI_LOG_LEVEL=warn",
                  ofi_functions.fi_strerror(error));
  return LINK_FAILED;
}

static bool has_failed(const struct ofi_link *link) {
  return link->fifo->peer->error != 0 || link->fabric->messages.failure.status != STATUS_OK;
}

static enum readiness poll_send(struct link *base, const struct frame *frame) {
  struct ofi_link *link = ofi_of(base);
  enum readiness readiness = watch_peer(link);
  if (readiness != LINK_READY) return readiness;
  if (!enter(link->fabric)) return LINK_PEER_CLOSED;
  if (!ofi_fifo_has_room(link->fifo, frame->bytes)) progress(link->fabric);
  if (!ofi_fifo_has_room(link->fifo, frame->bytes) || has_failed(link) || has_gone(link->fabric, base->peer))
    readiness = explain(link);
  leave(link->fabric);
  return readiness;
}

static char *slot(struct link *base, const struct frame *frame) {
  struct ofi_link *link = ofi_of(base);
  if (!enter(link->fabric)) return NULL;
  char *payload = ofi_fifo_reserve(&link->fabric->messages, link->fifo, frame->bytes);
  leave(link->fabric);
  return payload;
}

static bool is_outstanding(const struct ofi_link *link) {
  return link->fifo->first_unposted != NULL || link->fifo->large_sends > 0 || has_failed(link);
}

static bool send_frame(struct link *base, const struct frame *frame, const char *payload) {
  struct ofi_link *link = ofi_of(base);
  if (!enter(link->fabric)) return true;
  ofi_fifo_send(&link->fabric->messages, link->fifo, frame, payload);
  bool result = is_outstanding(link);
  leave(link->fabric);
  return result;
}

// A peer may take its last frame and leave before the provider reports on that send, or be reported as its failure. So,
// as with a socket, a frame that was handed over before the peer went counts as sent.
static enum readiness complete(struct link *base, bool *moved) {
  struct ofi_link *link = ofi_of(base);
  struct ofi_fifo *fifo = link->fifo;
  if (!enter(link->fabric)) return LINK_PEER_CLOSED;
  if (is_outstanding(link)) progress(link->fabric);
  enum readiness readiness = is_outstanding(link) ? explain(link) : LINK_READY;
  if (readiness == LINK_PEER_CLOSED && fifo->posted == fifo->sent) readiness = LINK_READY;
  *moved |= link->completed != fifo->posted - (uint32_t)fifo->large_sends;
  link->completed = fifo->posted - (uint32_t)fifo->large_sends;
  leave(link->fabric);
  return readiness;
}

static struct signature next_signature(const struct link *base) { return ofi_of(base)->next->header->signature; }

static enum readiness poll_receive(struct link *base, const struct frame *frame, char *destination, bool *moved) {
  (void)destination;
  struct ofi_link *link = ofi_of(base);
  if (base->payload != NULL) return LINK_READY;
  enum readiness readiness = watch_peer(link);
  if (!enter(link->fabric)) return LINK_PEER_CLOSED;
  if (ofi_fifo_next(link->fifo) == NULL) progress(link->fabric);
  link->next = ofi_fifo_next(link->fifo);
  if (link->next == NULL && readiness != LINK_PEER_CLOSED) readiness = explain(link);
  leave(link->fabric);
  if (link->next == NULL) return readiness;
  *moved = true;
  if (!signature_equal(next_signature(base), frame->signature)) return LINK_MISMATCH;
  if (link->next->bytes != frame->bytes) {
    status_describe(HERE, 0, "libfabric has delivered a frame of %zu bytes from rank %d in place of %zu",
                    link->next->bytes, base->peer, frame->bytes);
    return LINK_FAILED;
  }
  base->payload = ofi_buffer_payload(link->next);
  return LINK_READY;
}

static void release(struct link *base, const struct frame *frame) {
  (void)frame;
  struct ofi_link *link = ofi_of(base);
  base->payload = NULL;
  if (!enter(link->fabric)) return;
  ofi_fifo_release(&link->fabric->messages, link->fifo);
  leave(link->fabric);
}

// Polling one link takes in the news of all, including those that the pass has polled already. So any news since the
// last sleep is worth another pass.
static struct pollfd poll_target(const struct link *base, bool is_sending) {
  (void)is_sending;
  struct fabric *fabric = ofi_of(base)->fabric;
  struct ofi_messages *messages = &fabric->messages;
  if (!enter(fabric)) return (struct pollfd){.fd = -1};
  int fd = messages->endpoint.wait_fd;
  if (!fabric->engine_may_sleep && (messages->has_news || (fd >= 0 && !ofi_endpoint_try_wait(&messages->endpoint))))
    link_table_wake(fabric->table);
  bool needs_thread = !fabric->engine_may_sleep && (fd < 0 || ofi_messages_must_retry(messages));
  fabric->was_polled &= !needs_thread;
  messages->has_news = false;
  fabric->engine_may_sleep = true;
  leave(fabric);
  if (needs_thread) eventfd_write(fabric->eventfd, 1);
  return (struct pollfd){.fd = fd, .events = POLLIN};
}

// A sender whose frames have all arrived is blocked by its window alone.
static bool may_be_in_transit(const struct link *base, bool is_sending) {
  return !is_sending || ofi_of(base)->socket == NULL || (lanes_in_transit(base->table, base->peer) >> base->lane & 1);
}

const struct transport ofi_transport = {
    .name = "OFI",
    .link_bytes = sizeof(struct ofi_link),
    .frame_bytes = remote_frame_bytes,
    .open = open_link,
    .close = close_link,
    .poll_send = poll_send,
    .slot = slot,
    .send = send_frame,
    .complete = complete,
    .poll_receive = poll_receive,
    .release = release,
    .next_signature = next_signature,
    .poll_target = poll_target,
    .may_be_in_transit = may_be_in_transit,
    .fabric = &(const struct fabric_ops){describe, open_fabric, start, lanes_in_transit, stop, close_fabric},
};
