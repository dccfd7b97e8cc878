#include "bootstrap/leave.h"

#include "base/clock.h"
#include "base/socket.h"
#include "bootstrap/connection.h"

// Most data is acknowledged by itself within the first. After a failure only its report matters, which gets time to be
// sent twice.
#define UNAIDED_NS (5 * MILLISECOND_NS)
#define REPORT_NS (300 * MILLISECOND_NS)
#define LONGEST_NS (600 * SECOND_NS)
#define SHORTEST_NAP_NS (50 * MICROSECOND_NS)
#define LONGEST_NAP_NS (10 * MILLISECOND_NS)

// Ranks that have finished and left may have broken the control tree. So a rank that has failed also tells those with
// which it has data sockets, and in a job of up to this many, all.
enum { MOST_RANKS_TOLD = 64 };

static struct goodbye write_goodbye(const struct bootstrap *bootstrap) {
  struct goodbye goodbye = {.absence = bootstrap->peers[bootstrap->rank].absence,
                            .latest = call_history_latest(&bootstrap->call_history)};
  for (uint64_t back = 0; back < GOODBYE_CALLS; back++)
    call_history_find(&bootstrap->call_history, goodbye.latest - back, &goodbye.calls[back]);
  return goodbye;
}

static void say_goodbye(struct bootstrap *bootstrap, enum absence why) {
  bootstrap->has_left = true;
  bootstrap->peers[bootstrap->rank].absence = why;
  bootstrap->leaving = (struct leaving){clock_now_ns(), .undelivered_bytes = SIZE_MAX};
  struct goodbye goodbye = write_goodbye(bootstrap);
  bootstrap_tell_all(bootstrap, PURPOSE_CONTROL, MESSAGE_GOODBYE, &goodbye, sizeof goodbye);
  if (bootstrap->link_table != NULL) link_table_stop(bootstrap->link_table, why == ABSENT_EXITED);
  for (int peer = 0; peer < bootstrap->ranks; peer++) {
    bootstrap->peers[peer].has_had_goodbye = bootstrap_connection(bootstrap, peer, PURPOSE_CONTROL) != NULL;
    // After a failure the data sockets stay open until the peer has the report, or it would blame this rank.
    for (int lane = 0; lane < LANES && !bootstrap->has_spread_error; lane++) {
      const struct connection *data = bootstrap_connection(bootstrap, peer, (enum purpose)lane);
      if (data != NULL && data->phase == OPEN) shutdown(data->watcher.fd, SHUT_WR);
    }
  }
}

// For a peer that is no neighbour in the control tree. Failures only cost the wait.
static void send_goodbye(struct bootstrap *bootstrap, int peer) {
  struct connection *control = NULL;
  struct goodbye goodbye = write_goodbye(bootstrap);
  bootstrap->peers[peer].has_had_goodbye = true;
  if (bootstrap_reach(bootstrap, peer, PURPOSE_CONTROL, &control) != STATUS_OK || control == NULL ||
      bootstrap_report_error(bootstrap, control) != STATUS_OK ||
      connection_send(control, MESSAGE_GOODBYE, &goodbye, sizeof goodbye) != STATUS_OK)
    bootstrap_hang_up(bootstrap, peer, PURPOSE_CONTROL);
}

static size_t deliver_to(struct bootstrap *bootstrap, int peer, bool gives_aid) {
  size_t data_bytes = 0;
  bool needs_report = bootstrap->ranks <= MOST_RANKS_TOLD, has_failed = bootstrap->has_spread_error;
  for (int lane = 0; lane < LANES; lane++) {
    struct connection *data = bootstrap_connection(bootstrap, peer, (enum purpose)lane);
    if (data == NULL || data->phase != OPEN) continue;
    needs_report = true;
    if (has_failed) continue;
    data_bytes += socket_undelivered_bytes(data->watcher.fd);
    if (gives_aid) connection_drain(data);  // the peer may be leaving too, and waiting for this rank in turn
  }
  if (!bootstrap->peers[peer].has_had_goodbye && (has_failed ? needs_report : gives_aid && data_bytes > 0))
    send_goodbye(bootstrap, peer);
  const struct connection *control = bootstrap_connection(bootstrap, peer, PURPOSE_CONTROL);
  if (control == NULL) return data_bytes;
  if (control->phase != OPEN) return data_bytes + (has_failed && needs_report ? control->queued : 0);
  return data_bytes + control->queued - control->flushed + socket_undelivered_bytes(control->watcher.fd);
}

// After an outage, TCP may take as long again before it tries.
static int64_t longest_wait_ns(const struct bootstrap *bootstrap) {
  return 2 * (bootstrap->timeouts.host_ns < LONGEST_NS ? bootstrap->timeouts.host_ns : LONGEST_NS);
}

static int64_t nap_after(int64_t waited_ns) {
  return waited_ns / 4 < SHORTEST_NAP_NS  ? SHORTEST_NAP_NS
         : waited_ns / 4 < LONGEST_NAP_NS ? waited_ns / 4
                                          : LONGEST_NAP_NS;
}

int64_t leave_flush(struct bootstrap *bootstrap, enum absence why) {
  bool is_in_transit = false;
  for (int peer = 0; peer < bootstrap->ranks && !bootstrap->has_spread_error; peer++)
    is_in_transit |= link_table_lanes_in_transit(bootstrap->link_table, peer) != 0;
  if (!is_in_transit) return 0;
  int64_t now_ns = clock_now_ns();
  if (bootstrap->leaving.flush_start_ns == 0) bootstrap->leaving.flush_start_ns = now_ns;
  int64_t waited_ns = now_ns - bootstrap->leaving.flush_start_ns;
  return waited_ns < (why == ABSENT_ABORTED ? REPORT_NS : longest_wait_ns(bootstrap)) ? nap_after(waited_ns) : 0;
}

int64_t leave_advance(struct bootstrap *bootstrap, enum absence why) {
  if (bootstrap->peers == NULL) return 0;
  int64_t nap_ns = leave_flush(bootstrap, why);
  if (nap_ns > 0) return nap_ns;
  if (!bootstrap->has_left) say_goodbye(bootstrap, why);
  if (why == ABSENT_ABORTED && !bootstrap->has_spread_error) return 0;
  struct leaving *leaving = &bootstrap->leaving;
  int64_t now_ns = clock_now_ns(), waited_ns = now_ns - leaving->start_ns;
  size_t undelivered_bytes = 0;
  for (int peer = 0; peer < bootstrap->ranks; peer++) {
    if (bootstrap->peers[peer].absence == PRESENT)
      undelivered_bytes += deliver_to(bootstrap, peer, waited_ns >= UNAIDED_NS);
  }
  if (undelivered_bytes < leaving->undelivered_bytes) leaving->progress_ns = now_ns;
  leaving->undelivered_bytes = undelivered_bytes;
  if (undelivered_bytes == 0 ||
      (bootstrap->has_spread_error ? waited_ns >= REPORT_NS
                                   : now_ns - leaving->progress_ns >= longest_wait_ns(bootstrap)))
    return 0;
  return nap_after(waited_ns);
}
