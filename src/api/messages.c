// Mailboxes and their messages: the exports, and the threads that wait.
#include <stdlib.h>

#include "api/mailbox.h"
#include "base/clock.h"
#include "base/lock.h"
#include "base/thread.h"
#include "comm/thread_group.h"
#include "exec/progress.h"

static void *advance_when_left_alone(void *argument) {
  struct tuttiMailbox *box = argument;
  for (;;) {
    lock_take(LOCK_PROGRESS);
    while (!box->is_closed && !(box->has_news && box->visitors == 0))
      pthread_cond_wait(&box->left_alone, lock_mutex(LOCK_PROGRESS));
    bool is_closed = box->is_closed;
    lock_drop(LOCK_PROGRESS);
    if (is_closed) return NULL;
    pthread_mutex_lock(&box->mutex);
    mailbox_advance(box);
    pthread_mutex_unlock(&box->mutex);
  }
}

static enum status enter(struct tuttiMailbox *box) {
  if (box->process != getpid()) return FAIL(STATUS_USAGE, "a forked child cannot use its parent's mailbox");
  if (group_is_open()) return FAIL(STATUS_USAGE, "a mailbox cannot be used inside a group");
  pthread_mutex_lock(&box->mutex);
  lock_take(LOCK_PROGRESS);
  box->visitors++;
  lock_drop(LOCK_PROGRESS);
  return STATUS_OK;
}

static void leave(struct tuttiMailbox *box) {
  lock_take(LOCK_PROGRESS);
  if (--box->visitors == 0 && box->has_news) pthread_cond_signal(&box->left_alone);
  lock_drop(LOCK_PROGRESS);
  pthread_mutex_unlock(&box->mutex);
}

struct sighting {
  const struct tuttiMailbox *box;
  uint64_t changes;
};

static bool is_unchanged(const void *context) {
  const struct sighting *seen = context;
  return seen->box->changes == seen->changes;
}

// Until the message has ended or, if it is NULL, every send. Drops the mutex meanwhile.
static void await(struct tuttiMailbox *box, const struct tuttiMessage *message, int timeout_ms) {
  int64_t deadline_ns = clock_now_ns() + (timeout_ms < 0 ? NEVER_NS : timeout_ms * MILLISECOND_NS);
  struct timespec deadline = clock_timespec(deadline_ns);
  for (;;) {
    struct sighting seen = {box, mailbox_advance(box)};
    if ((message != NULL ? message->has_ended : box->sends == 0) || clock_now_ns() >= deadline_ns) return;
    pthread_mutex_unlock(&box->mutex);
    lock_take(LOCK_PROGRESS);
    progress_help(is_unchanged, &seen);
    for (int error = 0; error == 0 && is_unchanged(&seen);)
      error = pthread_cond_timedwait(&box->changed, lock_mutex(LOCK_PROGRESS), &deadline);
    lock_drop(LOCK_PROGRESS);
    pthread_mutex_lock(&box->mutex);
  }
}

static enum status start(bool is_send, void *buffer, size_t count, ncclDataType_t datatype, int peer, int tag,
                         tuttiMailbox_t mailbox, tuttiMessage_t *message) {
  TRY(NOT_NULL(message));
  *message = NULL;
  TRY(NOT_NULL(mailbox));
  if ((peer < 0 && (is_send || peer != TUTTI_ANY_SOURCE)) || peer >= mailbox->ranks)
    return FAIL(STATUS_ARGUMENT, "peer is %d, and must be from 0 to %d", peer, mailbox->ranks - 1);
  TRY(api_check_elements(is_send ? "sendbuff" : "recvbuff", buffer, count, datatype));
  TRY(enter(mailbox));
  struct tuttiMessage *made = message_create(mailbox, (struct envelope){tag, (int64_t)count, datatype}, peer, 2);
  if (made != NULL) {
    made->buffer = buffer;
    made->is_send = is_send;
    (is_send ? mailbox_start_send : mailbox_start_receive)(mailbox, made);
    mailbox_advance(mailbox);
  }
  leave(mailbox);
  *message = made;
  return made != NULL ? STATUS_OK : FAIL_NO_MEMORY("a message");
}

EXPORT ncclResult_t tuttiMailboxSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, int tag,
                                     tuttiMailbox_t mailbox, tuttiMessage_t *message) {
  return RESULT(start(true, (void *)sendbuff, count, datatype, peer, tag, mailbox, message));
}

EXPORT ncclResult_t tuttiMailboxRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, int tag,
                                     tuttiMailbox_t mailbox, tuttiMessage_t *message) {
  return RESULT(start(false, recvbuff, count, datatype, peer, tag, mailbox, message));
}

static enum status wait_for(tuttiMessage_t message, int timeout_ms) {
  TRY(NOT_NULL(message));
  TRY(enter(message->box));
  enum interest interest = timeout_ms == 0 ? POLLED : AWAITED;
  if (!message->has_ended) {
    if (interest > message->interest) message_set_interest(message, interest);
    await(message->box, message, timeout_ms);
  }
  enum status status = message->has_ended ? error_restore(&message->error) : STATUS_IN_PROGRESS;
  leave(message->box);
  return status;
}

EXPORT ncclResult_t tuttiMessageWait(tuttiMessage_t message, int timeoutMs) {
  return RESULT(wait_for(message, timeoutMs));
}

static enum status get_info(tuttiMessage_t message, int *peer, tuttiCallInfo_t *info) {
  if (info != NULL) TRY(api_check_call_info(info));
  TRY(wait_for(message, 0));
  if (peer != NULL) *peer = message->peer;
  if (info == NULL) return STATUS_OK;
  size_t size = info->size;
  *info = message->call;
  info->size = size;
  return STATUS_OK;
}

EXPORT ncclResult_t tuttiMessageGetInfo(tuttiMessage_t message, int *peer, tuttiCallInfo_t *info) {
  return RESULT(get_info(message, peer, info));
}

EXPORT ncclResult_t tuttiMessageDestroy(tuttiMessage_t message) {
  if (message != NULL) message_release(message);
  return ncclSuccess;
}

static enum status create(struct comm *comm, tuttiMailbox_t *mailbox) {
  TRY(NOT_NULL(mailbox));
  struct tuttiMailbox *box = calloc(1, sizeof *box + (size_t)comm->ranks * sizeof *box->peers);
  if (box == NULL) return FAIL_NO_MEMORY("a mailbox");
  *box = (struct tuttiMailbox){comm->handle, comm->rank, comm->ranks, getpid(), .users = 1};
  for (int rank = 0; rank < box->ranks; rank++) box->peers[rank].out.box = box->peers[rank].in.box = box;
  pthread_mutex_init(&box->mutex, NULL);
  thread_init_condition(&box->changed);
  thread_init_condition(&box->left_alone);
  box->demands = calloc((size_t)queue_count(box->ranks), sizeof *box->demands);
  enum status status = box->demands != NULL ? thread_start("tutti-mailbox", advance_when_left_alone, box, &box->thread)
                                            : FAIL_NO_MEMORY("a mailbox");
  if (status != STATUS_OK) {
    mailbox_release(box);
    return status;
  }
  executor_await(comm->executor);
  executor_set_demands(comm->executor, box->demands);
  *mailbox = box;
  return STATUS_OK;
}

static enum status hold_to_create(ncclComm_t handle, tuttiMailbox_t *mailbox) {
  return WITH_COMM(handle, HOLD_DRIVING, create(comm, mailbox));
}

EXPORT ncclResult_t tuttiMailboxCreate(ncclComm_t comm, tuttiMailbox_t *mailbox) {
  return RESULT(hold_to_create(comm, mailbox));
}

static enum status destroy(struct tuttiMailbox *box, int timeout_ms) {
  TRY(enter(box));
  await(box, NULL, timeout_ms);
  mailbox_close(box);
  lock_take(LOCK_PROGRESS);
  box->is_closed = true;
  pthread_cond_signal(&box->left_alone);
  lock_drop(LOCK_PROGRESS);
  leave(box);
  pthread_join(box->thread, NULL);
  mailbox_release(box);
  return STATUS_OK;
}

EXPORT ncclResult_t tuttiMailboxDestroy(tuttiMailbox_t mailbox, int timeoutMs) {
  return mailbox == NULL ? ncclSuccess : RESULT(destroy(mailbox, timeoutMs));
}
