#include "api/mailbox.h"

#include <stdlib.h>

#include "api/submit.h"
#include "base/clock.h"
#include "base/lock.h"
#include "bootstrap/bootstrap.h"
#include "comm/thread_group.h"

static void list_append(struct list *list, struct tuttiMessage *message) {
  message->next = NULL;
  if (list->first == NULL) list->end = &list->first;
  *list->end = message;
  list->end = &message->next;
}

static struct tuttiMessage *list_remove(struct list *list, struct tuttiMessage **at) {
  struct tuttiMessage *message = *at;
  if ((*at = message->next) == NULL) list->end = at;
  return message;
}

static struct tuttiMessage *list_take_match(struct list *list, int peer, int64_t tag) {
  for (struct tuttiMessage **at = &list->first; *at != NULL; at = &(*at)->next) {
    bool is_peer = (*at)->peer == peer || (*at)->peer == TUTTI_ANY_SOURCE || peer == TUTTI_ANY_SOURCE;
    if (is_peer && (*at)->envelope.tag == tag) return list_remove(list, at);
  }
  return NULL;
}

static size_t bytes_of(const struct envelope *envelope) {
  return (size_t)envelope->count * datatype_traits[envelope->datatype].bytes;
}

void mailbox_release(struct tuttiMailbox *box) {
  lock_take(LOCK_PROGRESS);
  bool is_last = --box->users == 0;
  lock_drop(LOCK_PROGRESS);
  if (!is_last) return;
  pthread_cond_destroy(&box->changed);
  pthread_cond_destroy(&box->left_alone);
  pthread_mutex_destroy(&box->mutex);
  free(box->demands);
  free(box);
}

struct tuttiMessage *message_create(struct tuttiMailbox *box, struct envelope envelope, int peer, int users) {
  struct tuttiMessage *message = malloc(sizeof *message);
  if (message == NULL) return NULL;
  *message = (struct tuttiMessage){.box = box, .envelope = envelope, .peer = peer, .users = users};
  lock_take(LOCK_PROGRESS);
  box->users++;
  lock_drop(LOCK_PROGRESS);
  return message;
}

void message_release(struct tuttiMessage *message) {
  lock_take(LOCK_PROGRESS);
  bool is_last = --message->users == 0;
  lock_drop(LOCK_PROGRESS);
  if (!is_last) return;
  mailbox_release(message->box);
  if (message->is_unexpected) free(message->buffer);
  free(message);
}

// Tells the watchdog. `now_ns` is 0 unless a wait has just begun.
static void publish_demand(struct tuttiMailbox *box, int peer, bool is_send, int64_t now_ns) {
  const struct flow *flow = is_send ? &box->peers[peer].out : &box->peers[peer].in;
  struct demand *demand = &box->demands[1 + (is_send ? 0 : box->ranks) + peer];
  bool is_awaited = flow->watchers[AWAITED] > 0 || (!is_send && box->awaited_from_any > 0);
  bool is_only_source = !is_send && box->awaited_from_any > 0 && box->ranks == 2;
  if (!is_awaited || now_ns != 0)
    atomic_store_explicit(&demand->awaited_since_ns, is_awaited ? now_ns : 0, memory_order_relaxed);
  atomic_store_explicit(&demand->needs_peer, flow->watchers[POLLED] + flow->watchers[AWAITED] > 0 || is_only_source,
                        memory_order_relaxed);
}

void message_set_interest(struct tuttiMessage *message, enum interest interest) {
  struct tuttiMailbox *box = message->box;
  if (interest == message->interest) return;
  int64_t now_ns = interest == AWAITED ? clock_now_ns() : 0;
  if (message->peer == TUTTI_ANY_SOURCE) {
    box->awaited_from_any += (interest == AWAITED) - (message->interest == AWAITED);
    for (int peer = 0; peer < box->ranks; peer++) publish_demand(box, peer, false, now_ns);
  } else {
    struct flow *flow = message->is_send ? &box->peers[message->peer].out : &box->peers[message->peer].in;
    flow->watchers[message->interest] -= message->interest != UNWATCHED;
    flow->watchers[interest] += interest != UNWATCHED;
    publish_demand(box, message->peer, message->is_send, now_ns);
  }
  message->interest = interest;
}

// With a failed `status`, keeps this thread's error.
static void end_message(struct tuttiMessage *message, enum status status) {
  error_save(&message->error, status);
  message_set_interest(message, UNWATCHED);
  message->has_ended = true;
  lock_take(LOCK_PROGRESS);
  message->box->changes++;
  pthread_cond_broadcast(&message->box->changed);
  lock_drop(LOCK_PROGRESS);
  message_release(message);
}

static void set_source(struct tuttiMessage *receive, int peer) {
  if (receive->peer == peer) return;
  enum interest interest = receive->interest;
  message_set_interest(receive, UNWATCHED);
  receive->peer = peer;
  message_set_interest(receive, interest);
}

static struct tuttiMessage *take_posted(struct tuttiMailbox *box, int peer, int64_t tag) {
  struct tuttiMessage *receive = list_take_match(&box->posted, peer, tag);
  if (receive == NULL) return NULL;
  if (receive->peer == TUTTI_ANY_SOURCE) {
    box->posted_for_any--;
  } else {
    box->peers[peer].posted--;
  }
  set_source(receive, peer);
  return receive;
}

// Ends a receive with a message that is whole, and in this process.
static void copy_into(struct tuttiMessage *receive, const struct tuttiMessage *sent) {
  const struct envelope *have = &sent->envelope, *want = &receive->envelope;
  enum status status = error_restore(&sent->error);
  if (status == STATUS_OK && (have->count != want->count || have->datatype != want->datatype)) {
    status = FAIL(STATUS_USAGE, "rank %d sent %zu of %s with tag %d, but the receive that matches it has %zu of %s",
                  sent->peer, (size_t)have->count, datatype_traits[have->datatype].name, (int)have->tag,
                  (size_t)want->count, datatype_traits[want->datatype].name);
  }
  if (status == STATUS_OK && have->count > 0) memmove(receive->buffer, sent->buffer, bytes_of(have));
  receive->call = sent->call;
  end_message(receive, status);
}

static enum status add_unexpected(struct tuttiMailbox *box, struct envelope envelope, int peer,
                                  struct tuttiMessage **out) {
  void *buffer = malloc(bytes_of(&envelope) + 1);
  struct tuttiMessage *message = buffer != NULL ? message_create(box, envelope, peer, 1) : NULL;
  if (message == NULL) {
    free(buffer);
    return FAIL_NO_MEMORY("a message that no receive has asked for yet");
  }
  message->buffer = buffer;
  message->is_unexpected = true;
  list_append(&box->unexpected, *out = message);
  return STATUS_OK;
}

// Keeps this thread's error as the mailbox's. Once the communicator has stopped, no transfer uses a buffer.
static void fail_mailbox(struct tuttiMailbox *box, enum status status) {
  if (box->error.status != STATUS_OK) return;
  error_save(&box->error, status);
  struct comm *comm;
  if (handle_peek(box->comm, &comm) == STATUS_OK) {
    if (!error_slot_has(comm->first_error, STOP_ANY)) bootstrap_fail(comm->bootstrap, error_restore(&box->error));
    handle_release(box->comm, HOLD_SHARED);
  }
  for (struct peer_state *peer = box->peers; peer < box->peers + box->ranks; peer++) {
    if (peer->out.stream != NULL) (void)!stream_wait(peer->out.stream, -1);
    if (peer->in.stream != NULL) (void)!stream_wait(peer->in.stream, -1);
  }
}

static void note_news(void *context, ncclResult_t result) {
  (void)result;
  struct flow *flow = context;
  struct tuttiMailbox *box = flow->box;
  atomic_store_explicit(&flow->has_news, true, memory_order_relaxed);  // ordered by LOCK_PROGRESS
  box->has_news = true;
  box->changes++;
  pthread_cond_broadcast(box->visitors > 0 ? &box->changed : &box->left_alone);
}

static enum status queue_transfer(struct flow *flow, enum collective collective, void *buffer, size_t count,
                                  ncclDataType_t datatype, int peer) {
  TRY(error_restore(&flow->box->error));
  if (flow->stream == NULL) TRY(stream_create(&flow->stream));
  bool is_send = collective == COLLECTIVE_SEND;
  return submit(&(struct arguments){collective, is_send ? buffer : NULL, is_send ? NULL : buffer, count, datatype,
                                    ncclSum, peer, flow->box->comm, flow->stream, NULL});
}

static enum status record(struct flow *flow, tuttiEvent_t *out) {
  TRY(event_record(flow->stream, out));
  return event_set_callback(*out, note_news, flow);
}

// Destroys the event if it has been reached, and returns its outcome.
static enum status collect(tuttiEvent_t *event, tuttiCallInfo_t *call) {
  enum status status = event_describe_call(*event, call);
  if (status == STATUS_IN_PROGRESS) return status;
  TRY(event_destroy(*event));
  *event = NULL;
  return status;
}

static enum status queue_data(struct flow *flow, enum collective collective, struct tuttiMessage *message) {
  return queue_transfer(flow, collective, message->buffer, (size_t)message->envelope.count,
                        (ncclDataType_t)message->envelope.datatype, message->peer);
}

static void end_incoming(struct peer_state *peer, enum status status) {
  struct tuttiMessage *message = peer->incoming;
  peer->incoming = NULL;
  if (!message->is_unexpected) {
    end_message(message, status);
    return;
  }
  error_save(&message->error, status);
  message->has_ended = true;
  if (message->claimant == NULL) return;
  copy_into(message->claimant, message);
  message_release(message);
}

// A posted receive asks for its own size, so that the two ranks' disagreement is found and described as any other is.
static enum status open_envelope(struct tuttiMailbox *box, int rank) {
  struct peer_state *peer = &box->peers[rank];
  if ((uint64_t)peer->envelope.datatype >= ncclNumTypes || (uint64_t)peer->envelope.count > MAX_COUNT)
    return FAIL(STATUS_USAGE, "rank %d has sent something other than a tagged message", rank);
  peer->incoming = take_posted(box, rank, peer->envelope.tag);
  if (peer->incoming == NULL) TRY(add_unexpected(box, peer->envelope, rank, &peer->incoming));
  TRY(queue_data(&peer->in, COLLECTIVE_RECV, peer->incoming));
  return record(&peer->in, &peer->incoming->event);
}

static enum status advance_receiving(struct tuttiMailbox *box, int rank) {
  struct peer_state *peer = &box->peers[rank];
  if (peer->envelope_event != NULL) {
    tuttiCallInfo_t call;
    TRY(collect(&peer->envelope_event, &call));
    TRY(open_envelope(box, rank));
  }
  if (peer->incoming != NULL) {
    TRY(collect(&peer->incoming->event, &peer->incoming->call));
    end_incoming(peer, STATUS_OK);
  }
  if (peer->posted + box->posted_for_any == 0) return STATUS_OK;
  TRY(queue_transfer(&peer->in, COLLECTIVE_RECV, &peer->envelope, ENVELOPE_WORDS, ncclInt64, rank));
  return record(&peer->in, &peer->envelope_event);
}

static void advance_sending(struct tuttiMailbox *box, struct peer_state *peer) {
  for (struct tuttiMessage *send; (send = peer->sends.first) != NULL;) {
    enum status status = collect(&send->event, &send->call);
    if (status == STATUS_IN_PROGRESS) break;
    if (status != STATUS_OK) fail_mailbox(box, status);
    box->sends--;
    end_message(list_remove(&peer->sends, &peer->sends.first),
                status == STATUS_OK ? status : error_restore(&box->error));
  }
}

static bool take_news(struct flow *flow) {
  return atomic_load_explicit(&flow->has_news, memory_order_relaxed) &&
         atomic_exchange_explicit(&flow->has_news, false, memory_order_relaxed);
}

// After a failure, every event has been reached. A message whose data had arrived by then still succeeds.
static void fail_messages(struct tuttiMailbox *box) {
  for (struct peer_state *peer = box->peers; peer < box->peers + box->ranks; peer++) {
    tuttiCallInfo_t call;
    advance_sending(box, peer);
    if (peer->envelope_event != NULL) (void)!collect(&peer->envelope_event, &call);
    if (peer->incoming != NULL) {
      bool has_arrived =
          peer->incoming->event != NULL && collect(&peer->incoming->event, &peer->incoming->call) == STATUS_OK;
      end_incoming(peer, has_arrived ? STATUS_OK : error_restore(&box->error));
    }
    peer->posted = 0;
  }
  box->posted_for_any = 0;
  while (box->posted.first != NULL)
    end_message(list_remove(&box->posted, &box->posted.first), error_restore(&box->error));
}

uint64_t mailbox_advance(struct tuttiMailbox *box) {
  for (;;) {
    lock_take(LOCK_PROGRESS);
    bool has_news = box->has_news;
    uint64_t changes = box->changes;
    box->has_news = false;
    lock_drop(LOCK_PROGRESS);
    if (!has_news) return changes;
    for (int rank = 0; rank < box->ranks && box->error.status == STATUS_OK; rank++) {
      if (take_news(&box->peers[rank].out)) advance_sending(box, &box->peers[rank]);
      enum status status = take_news(&box->peers[rank].in) ? advance_receiving(box, rank) : STATUS_OK;
      if (status != STATUS_OK && status != STATUS_IN_PROGRESS) fail_mailbox(box, status);
    }
    if (box->error.status != STATUS_OK) fail_messages(box);
  }
}

static enum status send_to_self(struct tuttiMailbox *box, struct tuttiMessage *send) {
  struct tuttiMessage *receive = take_posted(box, box->rank, send->envelope.tag), *copy;
  send->call =
      (tuttiCallInfo_t){sizeof send->call, "Send", "COPY", "NONE", "NONE", "model", .bytes = bytes_of(&send->envelope)};
  if (receive != NULL) {
    copy_into(receive, send);
    return STATUS_OK;
  }
  TRY(add_unexpected(box, send->envelope, box->rank, &copy));
  if (send->envelope.count > 0) memcpy(copy->buffer, send->buffer, bytes_of(&send->envelope));
  copy->call = send->call;
  copy->has_ended = true;
  return STATUS_OK;
}

void mailbox_start_send(struct tuttiMailbox *box, struct tuttiMessage *send) {
  struct peer_state *peer = &box->peers[send->peer];
  if (send->peer == box->rank) {
    end_message(send, send_to_self(box, send));
    return;
  }
  group_start();
  enum status status =
      queue_transfer(&peer->out, COLLECTIVE_SEND, &send->envelope, ENVELOPE_WORDS, ncclInt64, send->peer);
  if (status == STATUS_OK) status = queue_data(&peer->out, COLLECTIVE_SEND, send);
  if (status != STATUS_OK) group_note_failure(status);
  if ((status = group_end()) != STATUS_OK) {
    end_message(send, status);
  } else if ((status = record(&peer->out, &send->event)) != STATUS_OK) {
    fail_mailbox(box, status);
    end_message(send, error_restore(&box->error));
    fail_messages(box);
  } else {
    list_append(&peer->sends, send);
    box->sends++;
  }
}

void mailbox_start_receive(struct tuttiMailbox *box, struct tuttiMessage *receive) {
  struct tuttiMessage *sent = list_take_match(&box->unexpected, receive->peer, receive->envelope.tag);
  if (sent != NULL) {
    set_source(receive, sent->peer);
    sent->claimant = receive;
    if (!sent->has_ended) return;
    copy_into(receive, sent);
    message_release(sent);
    return;
  }
  list_append(&box->posted, receive);
  if (receive->peer == TUTTI_ANY_SOURCE) {
    box->posted_for_any++;
  } else {
    box->peers[receive->peer].posted++;
  }
  lock_take(LOCK_PROGRESS);
  box->has_news = true;
  for (int rank = 0; rank < box->ranks; rank++) {
    if (rank != box->rank && (receive->peer == rank || receive->peer == TUTTI_ANY_SOURCE))
      atomic_store_explicit(&box->peers[rank].in.has_news, true, memory_order_relaxed);
  }
  lock_drop(LOCK_PROGRESS);
}

void mailbox_close(struct tuttiMailbox *box) {
  bool is_busy = box->sends > 0;
  for (int rank = 0; rank < box->ranks; rank++)
    is_busy |= box->peers[rank].envelope_event != NULL || box->peers[rank].incoming != NULL;
  (void)!api_end(box->comm, is_busy ? ABSENT_ABORTED : ABSENT_DESTROYED);  // the program may have aborted it
  fail_mailbox(box, FAIL(STATUS_USAGE, "the mailbox was destroyed, which aborted the message"));
  fail_messages(box);
  while (box->unexpected.first != NULL) message_release(list_remove(&box->unexpected, &box->unexpected.first));
  for (struct peer_state *peer = box->peers; peer < box->peers + box->ranks; peer++) {
    if (peer->out.stream != NULL) (void)!stream_destroy(peer->out.stream);
    if (peer->in.stream != NULL) (void)!stream_destroy(peer->in.stream);
  }
}
