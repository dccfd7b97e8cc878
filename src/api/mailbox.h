// The inside of a mailbox: tagged messages, on top of a communicator's ordered transfers and host streams.
//
// A message is two transfers: an envelope with its tag and size, and then its data. A rank receives envelopes from a
// peer only while it has a posted receive that could match. Data that matches none is kept in memory, as an unexpected
// message, so that those behind it can pass. Whoever starts or waits for a message advances the mailbox, and a thread
// of its own does so when nobody else is there.
// Threads: any. `mutex` guards everything but the fields that say otherwise, and is taken before LOCK_PROGRESS.
#pragma once
#include <pthread.h>
#include <unistd.h>

#include "api/api.h"
#include "exec/executor.h"

struct envelope {
  int64_t tag, count, datatype;
};
enum { ENVELOPE_WORDS = sizeof(struct envelope) / sizeof(int64_t) };

enum interest { UNWATCHED, POLLED, AWAITED, INTERESTS };

struct tuttiMessage {
  struct tuttiMailbox *box;
  struct envelope envelope;
  void *buffer;  // owned if `is_unexpected`
  int peer;
  bool is_send, is_unexpected, has_ended;
  enum interest interest;
  int users;                      // under LOCK_PROGRESS: the program, and the mailbox until the end
  tuttiEvent_t event;             // after the transfer of its data, while that runs
  struct tuttiMessage *claimant;  // the receive that has matched this unexpected message before it was whole
  struct tuttiMessage *next;
  tuttiCallInfo_t call;
  struct error error;
};

struct list {
  struct tuttiMessage *first, **end;
};

// One direction of the traffic with one peer.
struct flow {
  struct tuttiMailbox *box;
  cudaStream_t stream;      // made at its first use
  atomic_bool has_news;     // one of its events has been reached
  int watchers[INTERESTS];  // how many of its messages have each interest
};

struct peer_state {
  struct flow out, in;
  struct list sends;
  int posted;                // receives that name it and have not been matched
  struct envelope envelope;  // is on its way while `envelope_event` is set
  tuttiEvent_t envelope_event;
  struct tuttiMessage *incoming;  // whose data is on its way
};

struct tuttiMailbox {
  ncclComm_t comm;
  int rank, ranks;
  pid_t process;
  pthread_t thread;
  pthread_mutex_t mutex;
  struct list posted, unexpected;
  int posted_for_any, awaited_from_any, sends;
  struct demand *demands;  // owned
  struct error error;      // the first, after which no transfer starts

  // Under LOCK_PROGRESS:
  int users;     // the program, and each message
  int visitors;  // threads of the program that are advancing it
  uint64_t changes;
  bool has_news, is_closed;
  pthread_cond_t changed, left_alone;

  struct peer_state peers[];
};

// Each frees its object once it has no user. Neither needs the mutex.
void mailbox_release(struct tuttiMailbox *box);
void message_release(struct tuttiMessage *message);

// The rest need the mutex.

// NULL if there is no memory.
struct tuttiMessage *message_create(struct tuttiMailbox *box, struct envelope envelope, int peer, int users);

// Decides what the watchdog makes of a message that is stuck.
void message_set_interest(struct tuttiMessage *message, enum interest interest);

// A failure becomes the message's outcome.
void mailbox_start_send(struct tuttiMailbox *box, struct tuttiMessage *send);
void mailbox_start_receive(struct tuttiMailbox *box, struct tuttiMessage *receive);

// Does all that can be done without waiting. Returns the count of changes that it has taken into account.
uint64_t mailbox_advance(struct tuttiMailbox *box);

// Frees the communicator and the streams, and fails the messages that remain.
void mailbox_close(struct tuttiMailbox *box);
