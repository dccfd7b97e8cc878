#include "transport/ofi/endpoint.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/log.h"

// More than all the sends and receives that can be under way, since not every provider notices an overrun.
enum { COMPLETIONS = 1024 };

#define SILENCE_NS (20 * MILLISECOND_NS)

static enum status check(const char *function, int result) {
  return result == 0 ? STATUS_OK : ofi_fail(function, result);
}

static enum status open_queue(struct ofi_endpoint *endpoint) {
  struct ofi_domain *domain = endpoint->domain;
  struct ofi_cq_attr attr = {.size = COMPLETIONS, .format = OFI_CQ_FORMAT_MSG, .wait_obj = OFI_WAIT_FD};
  struct ofi_cq *cq;
  if (domain->ops->cq_open(domain, &attr, &cq, NULL) != 0) {
    attr.wait_obj = OFI_WAIT_NONE;
    TRY(check("fi_cq_open", domain->ops->cq_open(domain, &attr, &cq, NULL)));
  }
  endpoint->cq = cq;
  if (attr.wait_obj == OFI_WAIT_NONE || cq->fid.ops->control(&cq->fid, OFI_GETWAIT, &endpoint->wait_fd) != 0)
    endpoint->wait_fd = -1;
  return STATUS_OK;
}

static enum status register_memory(struct ofi_endpoint *endpoint) {
  int mode = endpoint->provider.info->domain_attr->mr_mode;
  if (!(mode & OFI_MR_LOCAL)) return STATUS_OK;
  struct ofi_domain *domain = endpoint->domain;
  struct ofi_mr *mr;
  TRY(check("fi_mr_reg", domain->mr->reg(&domain->fid, endpoint->memory, endpoint->memory_bytes, OFI_SEND | OFI_RECV, 0,
                                         0, 0, &mr, NULL)));
  endpoint->mr = mr;
  if (mode & OFI_MR_ENDPOINT) {
    TRY(check("fi_mr_bind", mr->fid.ops->bind(&mr->fid, &endpoint->ep->fid, 0)));
    TRY(check("fi_mr_enable", mr->fid.ops->control(&mr->fid, OFI_ENABLE, NULL)));
  }
  endpoint->descriptor = mr->mem_desc;
  return STATUS_OK;
}

// A call that fails may leave something in its result, so each is stored only afterwards.
static enum status open_objects(struct ofi_endpoint *endpoint, int ranks) {
  struct ofi_info *info = endpoint->provider.info;
  struct ofi_fabric *fabric;
  TRY(check("fi_fabric", ofi_functions.fi_fabric(info->fabric_attr, &fabric, NULL)));
  endpoint->fabric = fabric;
  struct ofi_domain *domain;
  TRY(check("fi_domain", fabric->ops->domain(fabric, info, &domain, NULL)));
  endpoint->domain = domain;
  struct ofi_av *av;
  struct ofi_av_attr attr = {.type = OFI_AV_TABLE, .count = (size_t)ranks};
  TRY(check("fi_av_open", domain->ops->av_open(domain, &attr, &av, NULL)));
  endpoint->av = av;
  TRY(open_queue(endpoint));
  struct ofi_ep *ep;
  TRY(check("fi_endpoint", domain->ops->endpoint(domain, info, &ep, NULL)));
  endpoint->ep = ep;
  TRY(check("fi_ep_bind", ep->fid.ops->bind(&ep->fid, &av->fid, 0)));
  TRY(check("fi_ep_bind", ep->fid.ops->bind(&ep->fid, &endpoint->cq->fid, OFI_SEND | OFI_RECV)));
  TRY(check("fi_enable", ep->fid.ops->control(&ep->fid, OFI_ENABLE, NULL)));
  return register_memory(endpoint);
}

enum status ofi_endpoint_open(const union address *address, int ranks, size_t memory_bytes, struct ofi_endpoint *out,
                              struct fabric_contact *contact) {
  *out = (struct ofi_endpoint){.memory_bytes = memory_bytes, .wait_fd = -1};
  TRY(ofi_provider_find(address, &out->provider));
  ofi_provider_describe(&out->provider, &contact->description);
  char *memory = mmap(NULL, memory_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (memory == MAP_FAILED) return FAIL_NO_MEMORY("the buffers for libfabric");
  out->memory = memory;
  // After a fork, a write would otherwise move this process to a copy of a page, and leave the card with the original.
  madvise(memory, memory_bytes, MADV_DONTFORK);

  // Threads that the provider starts inherit the mask, and so never run the program's handlers.
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  enum status status = open_objects(out, ranks);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  TRY(status);
  out->is_open = true;
  return check("fi_getname", out->ep->cm->getname(&out->ep->fid, contact->name, &(size_t){sizeof contact->name}));
}

// Every object begins with its fid.
static void close_object(void *object) {
  struct ofi_fid *fid = object;
  size_t class = fid != NULL ? fid->fclass : 0;
  int result = fid != NULL ? fid->ops->close(fid) : 0;
  if (result != 0)
    INFO(LOG_NET, "libfabric keeps an object of class %zu open: %s", class, ofi_functions.fi_strerror(-result));
}

// Peers have been told that this rank has gone, but their last receipts may be on the way.
static void await_silence(struct ofi_cq *cq) {
  int64_t start_ns = clock_now_ns();
  for (int64_t now_ns = start_ns, heard_ns = start_ns;
       now_ns - heard_ns < SILENCE_NS && now_ns - start_ns < 10 * SILENCE_NS; now_ns = clock_now_ns()) {
    ssize_t count = cq->ops->read(cq, &(struct ofi_cq_msg_entry){0}, 1);
    if (count == -OFI_EAVAIL) cq->ops->readerr(cq, &(struct ofi_cq_err_entry){0}, 0);
    if (count != -EAGAIN) heard_ns = now_ns;
    sched_yield();
  }
}

void ofi_endpoint_close(struct ofi_endpoint *endpoint, bool is_cut_short) {
  // rxm can crash if it meets a message while it closes a connection.
  if (endpoint->is_open && strstr(endpoint->provider.info->fabric_attr->prov_name, "ofi_rxm") != NULL) {
    if (is_cut_short) return;
    await_silence(endpoint->cq);
  }
  // A region that is bound to the endpoint must go before it, and any other after the receives that use it.
  bool is_bound = endpoint->mr != NULL && (endpoint->provider.info->domain_attr->mr_mode & OFI_MR_ENDPOINT);
  close_object(is_bound ? (void *)endpoint->mr : endpoint->ep);
  close_object(is_bound ? (void *)endpoint->ep : endpoint->mr);
  close_object(endpoint->cq);
  close_object(endpoint->av);
  close_object(endpoint->domain);
  close_object(endpoint->fabric);
  ofi_provider_release(&endpoint->provider);
  if (endpoint->memory != NULL) munmap(endpoint->memory, endpoint->memory_bytes);
}

enum status ofi_endpoint_resolve(struct ofi_endpoint *endpoint, const struct fabric_contact *contact, uint64_t *out) {
  int inserted = endpoint->av->ops->insert(endpoint->av, contact->name, 1, out, 0, NULL);
  return inserted == 1 ? STATUS_OK : ofi_fail("fi_av_insert", inserted < 0 ? inserted : -EINVAL);
}

bool ofi_endpoint_try_wait(struct ofi_endpoint *endpoint) {
  return endpoint->fabric->ops->trywait(endpoint->fabric, &(struct ofi_fid *){&endpoint->cq->fid}, 1) == 0;
}
