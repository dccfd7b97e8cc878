#include "bootstrap/root.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "bootstrap/connection.h"

struct joiner {
  struct connection *connection;  // NULL before and after
  struct check_in check_in;
  bool has_come;
};

struct root {
  struct endpoint endpoint;
  struct listener *listener;     // of a fixed id
  const struct endpoint *grown;  // the communicator that its id is to grow, or NULL
  struct check_in first;         // the others must agree with it
  struct joiner *joiners;        // by rank; NULL until the first comes
  int64_t timeout_ns;            // of the rank whose time runs out first
  int expected, arrived, connected;
  bool is_complete;
  struct error error;  // after a failure, the root stays to tell those still to come
};

static struct root *root_of(struct endpoint *endpoint) { return CONTAINER_OF(endpoint, struct root, endpoint); }

static void destroy(struct root *root) {
  service_stop_listening(&root->listener);
  service_withdraw(&root->endpoint);
  free(root->joiners);
  free(root);
}

static void send_error(const struct root *root, struct connection *connection) {
  struct error_report report;
  if (connection_send(connection, MESSAGE_ERROR, &report, error_report_write(&root->error, &report)) != STATUS_OK)
    shutdown(connection->watcher.fd, SHUT_RDWR);
}

static void fail_job(struct root *root, enum status status) {
  if (root->error.status != STATUS_OK) return;
  error_save(&root->error, status);
  for (int rank = 0; root->joiners != NULL && rank < root->first.ranks; rank++) {
    if (root->joiners[rank].connection != NULL) send_error(root, root->joiners[rank].connection);
  }
}

static bool is_expected(const struct root *root, int rank) {
  return checks_in_with(root->first.shard, rank, root->first.ranks, root->first.shards);
}

static enum status answer(const struct root *root, int rank) {
  struct connection *connection = root->joiners[rank].connection;
  int ranks = root->first.ranks;
  // Children check in with their parent's own root.
  bool is_own = shard_of(rank, ranks, root->first.shards) == root->first.shard;
  for (int child = rank + 1; is_own && child < tree_end(rank, ranks); child = tree_end(child, ranks))
    TRY(connection_send(connection, MESSAGE_CHILD, &root->joiners[child].check_in.contact, sizeof(struct contact)));
  return connection_send(connection, MESSAGE_DATA, &root->joiners[tree_parent(rank)].check_in.contact,
                         sizeof(struct contact));
}

static void answer_joiners(struct root *root) {
  // The same fixed id may serve the next communicator at once.
  service_stop_listening(&root->listener);
  root->endpoint.token = 0;
  root->is_complete = true;
  // Another root of the job may start later and time out later, and this one must be there to pass that on.
  root->endpoint.alarm_ns = clock_now_ns() + 2 * root->timeout_ns;
  for (int rank = 0; rank < root->first.ranks; rank++) {
    enum status status = root->joiners[rank].connection != NULL ? answer(root, rank) : STATUS_OK;
    if (status != STATUS_OK) fail_job(root, status);
  }
}

static enum status add_joiner(struct root *root, struct connection *connection, const struct check_in *in) {
  if (root->joiners == NULL) {
    root->joiners = calloc((size_t)in->ranks, sizeof *root->joiners);
    if (root->joiners == NULL) return FAIL_NO_MEMORY("the root's table of ranks");
    root->first = *in;
    for (int rank = 0; rank < in->ranks; rank++) root->expected += is_expected(root, rank);
  }
  int64_t deadline_ns = clock_now_ns() + in->timeout_ns;
  if (root->endpoint.alarm_ns == 0 || deadline_ns < root->endpoint.alarm_ns) {
    root->endpoint.alarm_ns = deadline_ns;
    root->timeout_ns = in->timeout_ns;
    service_wake_by(deadline_ns);
  }
  const struct check_in *first = &root->first;
  if (in->ranks != first->ranks) {
    root->expected = max_int(root->expected, in->ranks);
    return FAIL(STATUS_USAGE,
                "ranks disagree on the rank count: rank %d (host %s) says %d, but rank %d (host %s) says %d",
                first->rank, first->host, first->ranks, in->rank, in->host, in->ranks);
  }
  if (in->shards != first->shards || in->shard != first->shard || !is_expected(root, in->rank)) {
    return FAIL_RANK(STATUS_USAGE, in->rank, "rank %d and rank %d passed different lists of unique ids", first->rank,
                     in->rank);
  }
  struct joiner *joiner = &root->joiners[in->rank];
  if (joiner->has_come) {
    return FAIL_RANK(STATUS_USAGE, in->rank,
                     "rank %d is claimed twice: by process %d on host %s and by process %d on host %s; either a rank "
                     "number is repeated, or one unique id is used for two communicators at once",
                     in->rank, joiner->check_in.pid, joiner->check_in.host, in->pid, in->host);
  }
  *joiner = (struct joiner){connection, *in, true};
  return STATUS_OK;
}

static enum verdict_code admit(struct endpoint *endpoint, const struct hello *hello) {
  struct root *root = root_of(endpoint);
  if (root->is_complete) return VERDICT_GONE;
  if (hello->version != WIRE_VERSION) {
    root->arrived++;
    fail_job(root,
             FAIL(STATUS_USAGE, "incompatible versions of Tutti: rank %u speaks protocol %u, and the root speaks %d",
                  hello->rank, hello->version, WIRE_VERSION));
    return VERDICT_WRONG_VERSION;
  }
  // A rank that has heard of the failure and comes again is waiting for rank 0 to start a new root.
  bool is_back = root->listener != NULL && root->error.status != STATUS_OK &&
                 hello->rank < (uint32_t)root->first.ranks && root->joiners[hello->rank].has_come;
  return hello->purpose != PURPOSE_CHECK_IN ? VERDICT_GONE : is_back ? VERDICT_LATER : VERDICT_WELCOME;
}

static bool opened(struct endpoint *endpoint, struct connection *connection) {
  (void)connection;
  root_of(endpoint)->connected++;
  return true;
}

static struct joiner *joiner_on(const struct root *root, const struct connection *connection) {
  int rank = connection->dial.peer;
  return rank >= 0 && rank < root->first.ranks && root->joiners[rank].connection == connection ? &root->joiners[rank]
                                                                                               : NULL;
}

static bool take_check_in(struct root *root, struct connection *connection, const void *data, size_t bytes) {
  struct check_in in;
  if (bytes != sizeof in || connection->is_greeted) return false;
  memcpy(&in, data, sizeof in);
  in.host[sizeof in.host - 1] = '\0';
  if (in.ranks > MAX_RANKS || in.rank < 0 || in.rank >= in.ranks || in.rank != connection->dial.peer || in.shards < 1 ||
      in.shards > in.ranks || in.timeout_ns < 0 || in.timeout_ns > NEVER_NS) {
    return false;
  }
  connection->is_greeted = true;
  root->arrived++;
  bool had_failed = root->error.status != STATUS_OK;
  enum status status = add_joiner(root, connection, &in);
  if (status != STATUS_OK) fail_job(root, status);
  if (had_failed || status != STATUS_OK) {
    send_error(root, connection);
  } else if (root->arrived == root->expected) {
    answer_joiners(root);
  }
  return true;
}

static bool received(struct endpoint *endpoint, struct connection *connection, enum message_kind kind, const void *data,
                     size_t bytes) {
  struct root *root = root_of(endpoint);
  if (kind == MESSAGE_CHECK_IN) return take_check_in(root, connection, data, bytes);
  struct joiner *joiner = joiner_on(root, connection);
  if (kind == MESSAGE_ERROR && joiner != NULL) fail_job(root, error_report_read(data, bytes));
  if (kind == MESSAGE_GOODBYE && joiner != NULL && root->is_complete) joiner->connection = NULL;
  return false;
}

static void ended(struct endpoint *endpoint, struct connection *connection, enum status status) {
  struct root *root = root_of(endpoint);
  struct joiner *joiner = joiner_on(root, connection);
  connection_close(connection);
  if (joiner != NULL) {
    joiner->connection = NULL;
    const struct check_in *in = &joiner->check_in;
    if (status == STATUS_REMOTE)
      status = FAIL_RANK(status, in->rank, "rank %d (host %s, pid %d) died or left during init", in->rank, in->host,
                         in->pid);
    fail_job(root, status);
  }
  if (--root->connected == 0 && root->joiners != NULL && root->arrived >= root->expected) destroy(root);
}

// As in "rank 1, rank 4 to rank 7".
static void list_missing(const struct root *root, char *out, size_t size) {
  out[0] = '\0';
  for (int rank = 0, start = -1; rank <= root->first.ranks; rank++) {
    bool is_missing = rank < root->first.ranks && is_expected(root, rank) && !root->joiners[rank].has_come;
    if (is_missing && start < 0) start = rank;
    if (is_missing || start < 0) continue;
    size_t used = strlen(out);
    const char *form = start == rank - 1   ? "%srank %d"
                       : start == rank - 2 ? "%srank %d, rank %d"
                                           : "%srank %d to rank %d";
    if (used + 48 > size) form = "%s...";
    snprintf(out + used, size - used, form, used > 0 ? ", " : "", start, rank - 1);
    if (used + 48 > size) return;
    start = -1;
  }
}

static void time_out(struct endpoint *endpoint) {
  struct root *root = root_of(endpoint);
  char missing[MESSAGE_BYTES / 2];
  list_missing(root, missing, sizeof missing);
  if (!root->is_complete) {
    fail_job(root, FAIL(STATUS_TIMEOUT, "init timed out after %g s (TUTTI_INIT_TIMEOUT): %d of %d ranks never came: %s",
                        clock_seconds(root->timeout_ns), root->expected - root->arrived, root->first.ranks, missing));
  }
  destroy(root);
}

static void starved(struct endpoint *endpoint) {
  if (!root_of(endpoint)->is_complete) fail_job(root_of(endpoint), STATUS_SYSTEM);
}

static const struct endpoint_ops root_ops = {admit, opened, received, ended, time_out, starved, NULL};

// Gives a random id its contact.
static enum status start(struct job_id *id, const struct endpoint *grown) {
  descriptor_raise_limit();  // the root holds a socket per rank
  struct root *root = calloc(1, sizeof *root);
  if (root == NULL) return FAIL_NO_MEMORY("a root");
  root->grown = grown;
  root->endpoint = (struct endpoint){&root_ops, id->root.token, .secret = id->secret};
  service_lock();
  struct endpoint *earlier = service_find(id->root.token);
  if (earlier != NULL && earlier->ops == &root_ops && root_of(earlier)->error.status != STATUS_OK)
    destroy(root_of(earlier));
  enum status status = service_enroll(&root->endpoint);
  if (status == STATUS_OK) {
    status = id->is_fixed ? service_listen(&id->root.address, &root->listener)
                          : service_contact(&id->root.address, &id->root);
  }
  id->root.token = root->endpoint.token;
  if (status != STATUS_OK) destroy(root);
  service_unlock();
  return status;
}

enum status root_start(const union address *interface, struct job_id *out) {
  return root_start_for(interface, NULL, out);
}

enum status root_start_for(const union address *interface, const struct endpoint *grown, struct job_id *out) {
  *out = (struct job_id){.magic = WIRE_MAGIC, .root.address = *interface};
  TRY(random_fill(&out->secret, sizeof out->secret));
  TRY(random_fill(&out->root.token, sizeof out->root.token));
  return start(out, grown);
}

enum status root_start_fixed(const struct job_id *id) {
  struct job_id copy = *id;
  return start(&copy, NULL);
}

void root_cancel(const struct job_id *id) {
  service_lock();
  struct endpoint *endpoint = service_find(id->root.token);
  if (endpoint != NULL && endpoint->ops == &root_ops) destroy(root_of(endpoint));
  service_unlock();
}

static struct root *find_root_for(const struct endpoint *grown, struct endpoint *from) {
  while (from != NULL && (from->ops != &root_ops || root_of(from)->grown != grown)) from = from->next;
  return from != NULL ? root_of(from) : NULL;
}

void roots_fail_for(const struct endpoint *grown, const struct error *error) {
  for (struct root *root = find_root_for(grown, service_endpoints()); root != NULL;
       root = find_root_for(grown, root->endpoint.next)) {
    if (!root->is_complete) fail_job(root, error_restore(error));
  }
}

void roots_forget(const struct endpoint *grown) {
  for (struct root *root; (root = find_root_for(grown, service_endpoints())) != NULL;) {
    root->grown = NULL;
    if (root->error.status != STATUS_OK) destroy(root);
  }
}
