#include "bootstrap/failed_child.h"

#include <stdlib.h>

#include "bootstrap/connection.h"
#include "bootstrap/control.h"

struct failed_child {
  struct endpoint endpoint;
  struct error_report report;
  size_t report_bytes;
  struct failed_child *next;
};

static enum verdict_code admit(struct endpoint *endpoint, const struct hello *hello) {
  (void)endpoint;
  return hello->purpose == PURPOSE_CONTROL ? VERDICT_WELCOME : VERDICT_GONE;
}

// The connection stays until the peer has read the report and closed it.
static bool opened(struct endpoint *endpoint, struct connection *connection) {
  const struct failed_child *child = CONTAINER_OF(endpoint, struct failed_child, endpoint);
  return connection_send(connection, MESSAGE_ERROR, &child->report, child->report_bytes) == STATUS_OK;
}

static bool received(struct endpoint *endpoint, struct connection *connection, enum message_kind kind, const void *data,
                     size_t bytes) {
  (void)endpoint, (void)connection, (void)kind, (void)data, (void)bytes;
  return true;
}

static void ended(struct endpoint *endpoint, struct connection *connection, enum status status) {
  (void)endpoint, (void)status;
  connection_close(connection);
}

static void ignore(struct endpoint *endpoint) { (void)endpoint; }

static const struct endpoint_ops failed_child_ops = {admit, opened, received, ended, ignore, ignore, NULL};

enum status failed_child_create(struct failed_child **out) {
  *out = calloc(1, sizeof **out);
  return *out != NULL ? STATUS_OK : FAIL_NO_MEMORY("a communicator");
}

void failed_child_place(struct failed_child **failed_child, const struct bootstrap *parent, uint64_t child_id,
                        const struct error *error, struct failed_child **list) {
  struct failed_child *own = *failed_child;
  own->report_bytes = error_report_write(error, &own->report);
  service_lock();
  // The token is the one that join_from_parent gives. The parent keeps the service running, so enrolling succeeds.
  own->endpoint = (struct endpoint){&failed_child_ops, hash_mix(parent->endpoint.token, child_id),
                                    .secret = parent->endpoint.secret};
  if (service_enroll(&own->endpoint) == STATUS_OK) {
    own->next = *list;
    *list = own;
    *failed_child = NULL;
  }
  service_unlock();
}

void failed_children_destroy(struct failed_child *list) {
  for (struct failed_child *next; list != NULL; list = next) {
    next = list->next;
    service_lock();
    service_withdraw(&list->endpoint);
    service_unlock();
    free(list);
  }
}
