#include "bootstrap/broker.h"

#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/interface.h"
#include "base/launcher.h"
#include "base/socket.h"

enum { ABORT_CHECK_MS = 10 };

// Not setting_text: no configuration file is the launcher's, and this runs while the library loads.
bool broker_locate(struct broker_address *out) {
  const char *address = getenv("NCCL_COMM_ID"), *secret = getenv("TUTTI_SECRET");
  if (address == NULL || secret == NULL) return false;
  // Everyone can list the names of local sockets, so the name must not give the secret away.
  out->secret = (struct secret){{hash_text(3, secret), hash_text(4, secret)}};
  out->name = hash_keyed(&out->secret, address, strlen(address));
  return true;
}

// A local socket with a full backlog refuses with EAGAIN.
static int dial(uint64_t name) {
  int fd;
  while ((fd = socket_start_connecting_local(name)) < 0 && errno == EAGAIN) clock_sleep(MILLISECOND_NS);
  return fd;
}

bool broker_make_id(struct job_id *out) {
  struct broker_address broker;
  uint64_t number;
  if (!broker_locate(&broker) || random_fill(&number, sizeof number) != STATUS_OK) return false;
  int fd = dial(broker.name);
  if (fd < 0 && errno == ECONNREFUSED) return false;
  descriptor_close(&fd);
  *out = (struct job_id){
      .magic = WIRE_MAGIC,
      .is_brokered = true,
      .root = {interface_loopback(), .locality = (uint64_t)getpid(), .local_name = broker.name, .token = number},
      .secret = broker.secret};
  return true;
}

static bool send_request(int fd, struct broker_request request) {
  request.version = WIRE_VERSION;
  return fd >= 0 && socket_send(fd, &(struct iovec){&request, sizeof request}, 1) == sizeof request;
}

// The library's own threads never start an init.
static uint64_t identify_threads(void) {
  glob_t files;
  if (glob("/proc/self/task/*/comm", 0, NULL, &files) != 0) return 1;
  uint64_t identity = 0;
  size_t count = 0;
  for (size_t i = 0; i < files.gl_pathc; i++) {
    char name[32] = "";
    FILE *file = fopen(files.gl_pathv[i], "re");
    bool is_library = file != NULL && fgets(name, sizeof name, file) != NULL && strcmp(name, "tutti-init\n") != 0 &&
                      (strncmp(name, "tutti-", strlen("tutti-")) == 0 || strcmp(name, "fake-gpu\n") == 0);
    if (file != NULL) fclose(file);
    if (!is_library) identity = hash_text(identity, files.gl_pathv[i]);
    count += !is_library;
  }
  globfree(&files);
  return count == 1 ? 0 : identity;
}

static enum status lose_broker(void) {
  return FAIL(STATUS_REMOTE, "the unique id was made under a tutti run that has ended, or is on another host");
}

static enum status await_reply(const struct bootstrap *bootstrap, int fd, struct job_id *root) {
  for (;;) {
    struct broker_reply reply;
    poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, ABORT_CHECK_MS);
    TRY(bootstrap_check(bootstrap));
    ssize_t bytes = socket_receive(fd, &(struct iovec){&reply, sizeof reply}, 1);
    if (bytes == 0 && clock_now_ns() < bootstrap->deadline_ns + 2 * SECOND_NS) continue;
    if (bytes != sizeof reply) return lose_broker();
    reply.text[sizeof reply.text - 1] = '\0';
    *root = reply.root;
    if (reply.status == STATUS_OK) return STATUS_OK;
    if (reply.status != STATUS_IN_PROGRESS) return FAIL(reply.status, "%s", reply.text);
    NOTICE("%s", reply.text);
  }
}

enum status broker_find_root(const struct bootstrap *bootstrap, int rank, int ranks, const struct job_id *id,
                             struct job_id *root, int *connection) {
  struct launch launch;
  if (launch_read(&launch) != STATUS_OK) launch = (struct launch){0};
  struct broker_request request = {id->secret,
                                   .subject = BROKER_FIND_ROOT,
                                   .id = id->root.token,
                                   .ranks = ranks,
                                   .rank = rank,
                                   .job_ranks = launch.ranks,
                                   .job_rank = launch.rank,
                                   .warning_ns = bootstrap->timeouts.warning_ns,
                                   .timeout_ns = bootstrap->timeouts.init_ns,
                                   .is_maker = id->root.locality == (uint64_t)getpid(),
                                   .threads = identify_threads()};
  *connection = dial(id->root.local_name);
  if (*connection < 0 && errno != ECONNREFUSED) return FAIL_ERRNO("cannot reach tutti run for the unique id");
  return send_request(*connection, request) ? await_reply(bootstrap, *connection, root) : lose_broker();
}

void broker_note_cuda_runtime(void) {
  struct broker_address broker;
  if (!broker_locate(&broker)) return;
  int fd = socket_start_connecting_local(broker.name);
  send_request(fd, (struct broker_request){broker.secret, .subject = BROKER_NOTE_CUDA_RUNTIME});
  descriptor_close(&fd);
}
