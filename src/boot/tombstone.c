#include "boot/tombstone.h"

#include <stdlib.h>

#include "boot/connection.h"
#include "boot/control.h"

struct tombstone {
  struct recipient recipient;
  struct fault_report report;
  size_t report_bytes;
  struct tombstone *next;
};

static enum verdict_code admit(struct recipient *recipient, const struct hello *hello) {
  (void)recipient;
  return hello->purpose == PURPOSE_CONTROL ? VERDICT_WELCOME : VERDICT_GONE;
}

// The connection stays until the peer has read the report and closed it.
static bool opened(struct recipient *recipient, struct connection *connection) {
  const struct tombstone *tombstone = CONTAINER_OF(recipient, struct tombstone, recipient);
  return connection_send(connection, MESSAGE_FAULT, &tombstone->report, tombstone->report_bytes) == STATUS_OK;
}

static bool received(struct recipient *recipient, struct connection *connection, enum message_kind kind,
                     const void *data, size_t bytes) {
  (void)recipient, (void)connection, (void)kind, (void)data, (void)bytes;
  return true;
}

static void ended(struct recipient *recipient, struct connection *connection, enum status status) {
  (void)recipient, (void)status;
  connection_close(connection);
}

static void ignore(struct recipient *recipient) { (void)recipient; }

static const struct recipient_ops tombstone_ops = {admit, opened, received, ended, ignore, ignore, ignore};

enum status tombstone_create(struct tombstone **out) {
  *out = calloc(1, sizeof **out);
  return *out != NULL ? STATUS_OK : FAIL_NO_MEMORY("a communicator");
}

void tombstone_place(struct tombstone **tombstone, const struct member *parent, uint64_t lineage,
                     const struct failure *failure, struct tombstone **list) {
  struct tombstone *own = *tombstone;
  own->report_bytes = control_write_report(failure, &own->report);
  service_lock();
  // The token is the one that join_from_parent gives. The parent keeps the service running, so enrolling succeeds.
  own->recipient = (struct recipient){&tombstone_ops, hash_mix(parent->recipient.token, lineage),
                                      .secret = parent->recipient.secret};
  if (service_enroll(&own->recipient) == STATUS_OK) {
    own->next = *list;
    *list = own;
    *tombstone = NULL;
  }
  service_unlock();
}

void tombstones_destroy(struct tombstone *list) {
  for (struct tombstone *next; list != NULL; list = next) {
    next = list->next;
    service_lock();
    service_withdraw(&list->recipient);
    service_unlock();
    free(list);
  }
}
