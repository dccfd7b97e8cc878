#include "cli/launch/broker.h"

#include <poll.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/interface.h"
#include "base/socket.h"
#include "base/thread.h"
#include "bootstrap/broker.h"
#include "cli/command.h"
#include "cli/process.h"

// Somebody may still come with an id that was shared: another thread or a child of a process that is held back, or in a
// job that forks its ranks some other program. Threads that have had their time once get little the next time.
#define GRACE_NS (2 * SECOND_NS)
#define OTHER_PROGRAM_GRACE_NS (5 * SECOND_NS)
#define KNOWN_THREADS_GRACE_NS (100 * MILLISECOND_NS)
#define MISMATCH_WARNING_NS (3 * SECOND_NS)
enum { HELD_POLL_MS = 20 };

// A unique id. It may make several communicators in turn, each through a root of its own.
struct id {
  uint64_t number;
  struct job_id root;
  int expected, arrived;  // at that root; equal when the next rank needs a new one
  int use;                // counts the roots
  bool was_taken_as_own;  // it made a communicator with other ids, before anyone showed that it was shared
  bool has_made_one;      // some root has had all its ranks
  int ranks;              // of the communicator that `pids` describes
  pid_t *pids;            // owned; by rank, 0 for one that has not come
};

enum client_state { CLIENT_SILENT, CLIENT_HELD, CLIENT_ANSWERED };

struct client {
  int fd;
  pid_t pid;
  struct broker_request request;
  enum client_state state;
  int use;  // of its id, once it is answered
  int64_t held_since_ns;
  bool is_warned_of_delay, is_warned_of_mismatch;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct {
  int listener;
  struct secret secret;
  struct client *clients;
  size_t count;
  void *ids;               // a search tree
  uint64_t known_threads;  // of the ranks when their own ids were last joined
  bool has_seen_cuda_runtime;
} broker;

// NULL after the last. Start with NULL.
static struct client *next_client(struct client *client, enum client_state state) {
  for (size_t i = client != NULL ? (size_t)(client - broker.clients) + 1 : 0; i < broker.count; i++) {
    if (broker.clients[i].state == state) return &broker.clients[i];
  }
  return NULL;
}

#define EACH(name, state) for (struct client *name = NULL; (name = next_client(name, state)) != NULL;)
#define EACH_HELD(name) EACH (name, CLIENT_HELD)

// The text is this thread's message.
static void reply(struct client *client, enum status status, const struct job_id *root) {
  struct broker_reply message = {.status = status};
  if (root != NULL) message.root = *root;
  if (status != STATUS_OK) snprintf(message.text, sizeof message.text, "%s", status_message());
  socket_send(client->fd, &(struct iovec){&message, sizeof message}, 1);
  if (status != STATUS_IN_PROGRESS) client->state = CLIENT_ANSWERED;
}

static enum status start_root(struct job_id *out) {
  union address loopback = interface_loopback();
  return root_start(&loopback, out);
}

static int compare_ids(const void *left, const void *right) {
  const struct id *a = left, *b = right;
  return (a->number > b->number) - (a->number < b->number);
}

// NULL without memory.
static struct id *find_id(uint64_t number) {
  struct id *id = calloc(1, sizeof *id);
  if (id == NULL) return NULL;
  id->number = number;
  struct id **node = tsearch(id, &broker.ids, compare_ids);
  if (node == NULL || *node != id) free(id);
  return node != NULL ? *node : NULL;
}

static bool is_in_init(const struct id *id, int rank) {
  EACH (other, CLIENT_ANSWERED) {
    if (other->request.id == id->number && other->use == id->use && other->request.rank == rank) return true;
  }
  return false;
}

// Ranks of two communicators could not be told apart, so an id serves again only the whole job or the same processes.
static enum status check_reuse(const struct id *id, const struct client *client) {
  const struct broker_request *request = &client->request;
  if (id->was_taken_as_own && !request->is_maker) {
    return FAIL(STATUS_USAGE,
                "this unique id has been used already: its maker came alone, as did every other rank, so "
                "their ids were taken for one communicator, whose results are wrong if that was not meant. "
                "Send a new id to all members before any of them starts its init");
  }
  if (!id->has_made_one || request->ranks == request->job_ranks ||
      (request->ranks == id->ranks && id->pids[request->rank] == client->pid))
    return STATUS_OK;
  return FAIL(STATUS_USAGE, "this unique id has been used already, for a communicator of other ranks; make a new id "
                            "with ncclGetUniqueId for each communicator");
}

static enum status begin_use(struct id *id, int ranks) {
  if (!id->has_made_one) {
    free(id->pids);
    id->pids = calloc((size_t)ranks, sizeof *id->pids);
    id->ranks = id->pids != NULL ? ranks : 0;
    if (id->pids == NULL) return FAIL_NO_MEMORY("the table of ranks");
  }
  TRY(start_root(&id->root));
  id->use++;
  id->expected = ranks;
  id->arrived = 0;
  return STATUS_OK;
}

// The root finds fault with ranks that disagree. One that comes back after giving up is trying again.
static enum status admit(struct id *id, struct client *client) {
  int rank = client->request.rank, ranks = client->request.ranks;
  TRY(check_reuse(id, client));
  bool is_retry = !id->has_made_one && rank < id->ranks && id->pids[rank] != 0 && !is_in_init(id, rank);
  if (id->arrived == id->expected || is_retry) TRY(begin_use(id, ranks));
  if (!id->has_made_one && rank < id->ranks) id->pids[rank] = client->pid;
  client->use = id->use;
  id->expected = max_int(id->expected, ranks);
  id->has_made_one |= ++id->arrived == id->expected && id->expected == id->ranks;
  return STATUS_OK;
}

// Whether the holders of an id belong together whatever else comes.
static bool is_settled(const struct id *id, const struct client *client) {
  int holders = 0;
  EACH_HELD (other) {
    if (other->request.id != id->number) continue;
    if (other != client && other->request.rank == client->request.rank) return true;
    holders++;
  }
  return !client->request.is_maker || id->arrived < id->expected || holders >= client->request.ranks;
}

static void take_request(struct client *client) {
  client->state = CLIENT_HELD;
  client->held_since_ns = clock_now_ns();
  struct id *id = find_id(client->request.id);
  if (id == NULL) {
    reply(client, FAIL_NO_MEMORY("the unique ids"), NULL);
  } else if (is_settled(id, client)) {
    EACH_HELD (holder) {
      if (holder->request.id == id->number) reply(holder, admit(id, holder), &id->root);
    }
  }
}

// What the clients that are held back add up to.
struct held_summary {
  int held;
  bool is_one_communicator;  // they agree on its size, and have each of its ranks once
  bool is_every_job_rank;    // of a job of several
  bool is_forked;            // they all have the one rank of their job
  uint64_t threads;          // 0 if each process has one
  int64_t latest_ns;
};

static struct held_summary summarize_held(void) {
  static bool has_rank[MAX_RANKS], has_job_rank[MAX_RANKS];
  struct held_summary summary = {.is_one_communicator = true, .is_forked = true};
  const struct broker_request *first = NULL;
  int job_ranks = 0;
  EACH_HELD (client) {
    const struct broker_request *request = &client->request;
    if (first == NULL) first = request;
    summary.held++;
    summary.is_one_communicator &= request->ranks == first->ranks && !has_rank[request->rank];
    summary.threads += request->threads;
    summary.is_forked &= request->job_ranks <= 1;
    if (client->held_since_ns > summary.latest_ns) summary.latest_ns = client->held_since_ns;
    has_rank[request->rank] = true;
    if (request->job_ranks != first->job_ranks) continue;
    job_ranks += !has_job_rank[request->job_rank];
    has_job_rank[request->job_rank] = true;
  }
  EACH_HELD (client) has_rank[client->request.rank] = has_job_rank[client->request.job_rank] = false;
  summary.is_one_communicator &= first != NULL && summary.held == first->ranks;
  summary.is_every_job_rank = first != NULL && first->job_ranks > 1 && job_ranks == first->job_ranks;
  return summary;
}

static bool is_held(pid_t pid) {
  EACH_HELD (client) {
    if (client->pid == pid) return true;
  }
  return false;
}

// How long to wait for anyone else, or NEVER_NS if some process is likely to be a rank that has yet to come. One with
// children is taken to be waiting for them.
static int64_t choose_grace(const struct held_summary *summary) {
  struct process *all;
  size_t count = processes_list(&all);
  int held = 0;
  bool have_children = false, has_other_program = false, has_late_rank = false;
  uint64_t command = 0;
  for (size_t i = 0; i < count; i++) {
    if (!is_held(all[i].pid)) continue;
    held++;
    have_children |= all[i].has_children;
    if (command == 0) command = process_command(all[i].pid);
  }
  for (size_t i = 0; i < count && !summary->is_every_job_rank; i++) {
    if (all[i].has_children || is_held(all[i].pid)) continue;
    has_other_program = true;
    has_late_rank |= !summary->is_forked || process_command(all[i].pid) == command;
  }
  free(all);
  if (!summary->is_every_job_rank)
    return has_late_rank || held != summary->held ? NEVER_NS : has_other_program ? OTHER_PROGRAM_GRACE_NS : GRACE_NS;
  if (have_children) return GRACE_NS;
  return summary->threads == 0 ? 0 : summary->threads == broker.known_threads ? KNOWN_THREADS_GRACE_NS : GRACE_NS;
}

static void join_own_ids(const struct held_summary *summary, int64_t now_ns) {
  if (!summary->is_one_communicator || now_ns - summary->latest_ns < choose_grace(summary)) return;
  struct job_id root = {0};
  enum status status = start_root(&root);
  EACH_HELD (client) {
    struct id *id = find_id(client->request.id);
    if (id != NULL && id->use == 0) id->was_taken_as_own = true;
    reply(client, status, &root);
  }
  broker.known_threads = summary->threads;
}

static enum status describe_absent(enum status status, const char *opening, const struct client *client) {
  int ranks = client->request.ranks, absent = 0, first = 0;
  for (int rank = ranks - 1; rank >= 0; rank--) {
    bool has_come = false;
    EACH_HELD (other) has_come |= other->request.ranks == ranks && other->request.rank == rank;
    absent += !has_come;
    if (!has_come) first = rank;
  }
  if (absent > 0) {
    return FAIL(status, "%s: %d of %d ranks never came: rank %d%s", opening, absent, ranks, first,
                absent > 1 ? " among them" : "");
  }
  return FAIL(status,
              "%s: no other rank has come with the unique id of rank %d. Ranks may each make their own id only for "
              "one communicator of the whole job at a time; otherwise make one id and send it to the others",
              opening, client->request.rank);
}

static void watch_held(struct client *client, const struct held_summary *summary, int64_t now_ns) {
  int64_t waited_ns = now_ns - client->held_since_ns;
  if (waited_ns >= client->request.timeout_ns) {
    char opening[80];
    snprintf(opening, sizeof opening, "init timed out after %g s (TUTTI_INIT_TIMEOUT)",
             clock_seconds(client->request.timeout_ns));
    // It stays held until it hangs up, so that the others who time out now do not count it as absent.
    reply(client, describe_absent(STATUS_TIMEOUT, opening, client), NULL);
    client->state = CLIENT_HELD;
    client->request.timeout_ns = NEVER_NS;
  } else if (waited_ns >= client->request.warning_ns && !client->is_warned_of_delay) {
    enum status status = describe_absent(STATUS_IN_PROGRESS, "init is still waiting", client);
    reply(client, FAIL(status, "%s" GROUPED_INIT_HINT, status_message()), NULL);
    client->is_warned_of_delay = true;
  } else if (summary->is_every_job_rank && !summary->is_one_communicator && !client->is_warned_of_mismatch &&
             now_ns - summary->latest_ns >= MISMATCH_WARNING_NS) {
    reply(client,
          FAIL(STATUS_IN_PROGRESS,
               "init is still waiting: every rank of the job has come with a unique id of its own, but their ranks and "
               "counts do not form one communicator; this is rank %d of %d",
               client->request.rank, client->request.ranks),
          NULL);
    client->is_warned_of_mismatch = true;
  }
}

static bool is_valid(const struct broker_request *request) {
  return request->ranks <= MAX_RANKS && request->rank >= 0 && request->rank < request->ranks &&
         request->job_rank >= 0 && request->job_rank < MAX_RANKS;
}

// Returns false if the client is to be dropped.
static bool read_request(struct client *client) {
  struct broker_request *request = &client->request;
  ssize_t bytes = socket_receive(client->fd, &(struct iovec){request, sizeof *request}, 1);
  if (bytes == 0) return true;
  if (bytes != sizeof *request || memcmp(&request->secret, &broker.secret, sizeof broker.secret) != 0) return false;
  if (request->version != WIRE_VERSION) {
    reply(client, FAIL(STATUS_USAGE, "incompatible versions of Tutti: this is not the library of tutti run"), NULL);
    return false;
  }
  broker.has_seen_cuda_runtime |= request->subject == BROKER_NOTE_CUDA_RUNTIME;
  if (request->subject != BROKER_FIND_ROOT || !is_valid(request)) return false;
  take_request(client);
  return true;
}

static void drop(struct client *client) {
  descriptor_close(&client->fd);
  *client = broker.clients[--broker.count];
}

static void accept_clients(void) {
  for (int fd; (fd = socket_accept(broker.listener)) >= 0;) {
    struct client *clients = reallocarray(broker.clients, broker.count + 1, sizeof *clients);
    if (clients != NULL) broker.clients = clients;
    struct ucred peer;
    if (clients == NULL || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0) {
      descriptor_close(&fd);
    } else {
      clients[broker.count++] = (struct client){.fd = fd, .pid = peer.pid};
    }
  }
}

// Those who have hung up go first, since what they ask next must not meet what they asked before.
static struct held_summary serve(void) {
  accept_clients();
  for (size_t i = broker.count; i-- > 0;) {
    if (broker.clients[i].state != CLIENT_SILENT && socket_peer_has_closed(broker.clients[i].fd))
      drop(&broker.clients[i]);
  }
  for (size_t i = broker.count; i-- > 0;) {
    if (broker.clients[i].state == CLIENT_SILENT && !read_request(&broker.clients[i])) drop(&broker.clients[i]);
  }
  int64_t now_ns = clock_now_ns();
  struct held_summary summary = summarize_held();
  join_own_ids(&summary, now_ns);
  EACH_HELD (client) watch_held(client, &summary, now_ns);
  return summary;
}

static void *run(void *unused) {
  for (struct pollfd *polled = NULL;;) {
    pthread_mutex_lock(&mutex);
    bool holds_any = serve().held > 0;
    size_t count = broker.count + 1;
    free(polled);
    polled = calloc(count, sizeof *polled);
    for (size_t i = 0; polled != NULL && i < count; i++)
      polled[i] = (struct pollfd){.fd = i < broker.count ? broker.clients[i].fd : broker.listener, .events = POLLIN};
    pthread_mutex_unlock(&mutex);
    poll(polled, polled != NULL ? count : 0, holds_any || polled == NULL ? HELD_POLL_MS : -1);
  }
  return unused;
}

int broker_listen(void) {
  struct broker_address address;
  int listener = -1;
  if (broker_locate(&address) && socket_listen_local(address.name, &listener) == STATUS_OK) {
    broker.secret = address.secret;
  } else {
    command_warn("%s", status_message());
  }
  return listener;
}

bool broker_start(int listener) {
  broker.listener = listener;
  descriptor_raise_limit();
  if (thread_start("tutti-broker", run, NULL, NULL) == STATUS_OK) return true;
  command_warn("%s", status_message());
  return false;
}

bool broker_has_seen_cuda_runtime(void) {
  pthread_mutex_lock(&mutex);
  serve();
  bool has_seen = broker.has_seen_cuda_runtime;
  pthread_mutex_unlock(&mutex);
  return has_seen;
}
