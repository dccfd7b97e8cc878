// Compiles only if our declarations agree with libfabric's.
#include <stdio.h>
#include <stdlib.h>

#ifdef HAS_LIBFABRIC_HEADERS
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "transport/ofi/api.h"

#define SAME_VALUE(name, ...) _Static_assert((uint64_t)OFI_##name == (uint64_t)FI_##name, #name);
OFI_CONSTANTS(SAME_VALUE)
#define FLAGS(X) \
  X(TAGGED, )    \
  X(RECV, ) X(SEND, ) X(REMOTE_COMM, ) X(NUMERICHOST, ) X(SOURCE, ) X(CONTEXT, ) X(CONTEXT2, ) X(ADDR_UNSPEC, )
FLAGS(SAME_VALUE)
_Static_assert(OFI_VERSION(1, 18) == FI_VERSION(1, 18), "versions");

#define FIELD_BYTES(type, field) sizeof(__typeof__(((struct type *)NULL)->field))
#define SAME_FIELD(prefix, type, field)                                                        \
  _Static_assert(offsetof(struct ofi_##type, field) == offsetof(struct prefix##type, field) && \
                     FIELD_BYTES(ofi_##type, field) == FIELD_BYTES(prefix##type, field),       \
                 #type "." #field)
#define FIELD(type, field) SAME_FIELD(fi_, type, field)
#define OBJECT_FIELD(type, field) SAME_FIELD(fid_, type, field)

// For the structs that Tutti allocates. Later releases add more to fi_domain_attr, which the symbol versions keep away.
#define HAS_ROOM(type) _Static_assert(sizeof(struct ofi_##type) >= sizeof(struct fi_##type), #type)
HAS_ROOM(tx_attr);
HAS_ROOM(rx_attr);
HAS_ROOM(ep_attr);
HAS_ROOM(fabric_attr);
HAS_ROOM(info);
HAS_ROOM(av_attr);
HAS_ROOM(cq_attr);
HAS_ROOM(cq_err_entry);
HAS_ROOM(context2);
_Static_assert(sizeof(struct ofi_cq_msg_entry) == sizeof(struct fi_cq_msg_entry), "an array of them is read");
_Static_assert(sizeof(struct ofi_fid) == sizeof(struct fid) &&
                   offsetof(struct ofi_fid, ops) == offsetof(struct fid, ops),
               "fid");

FIELD(tx_attr, inject_size);
FIELD(ep_attr, type);
FIELD(ep_attr, protocol);
FIELD(ep_attr, protocol_version);
FIELD(ep_attr, max_msg_size);
FIELD(domain_attr, name);
FIELD(domain_attr, threading);
FIELD(domain_attr, data_progress);
FIELD(domain_attr, resource_mgmt);
FIELD(domain_attr, mr_mode);
FIELD(domain_attr, tclass);
FIELD(fabric_attr, prov_name);
FIELD(link_attr, speed);
FIELD(av_attr, type);
FIELD(av_attr, count);
FIELD(cq_attr, size);
FIELD(cq_attr, format);
FIELD(cq_attr, wait_obj);
FIELD(cq_msg_entry, op_context);
FIELD(cq_msg_entry, len);
FIELD(cq_err_entry, op_context);
FIELD(cq_err_entry, err);
FIELD(info, next);
FIELD(info, caps);
FIELD(info, mode);
FIELD(info, addr_format);
FIELD(info, src_addrlen);
FIELD(info, src_addr);
FIELD(info, tx_attr);
FIELD(info, rx_attr);
FIELD(info, ep_attr);
FIELD(info, domain_attr);
FIELD(info, fabric_attr);
FIELD(info, nic);
FIELD(ops, close);
FIELD(ops, bind);
FIELD(ops, control);
FIELD(ops_av, insert);
FIELD(ops_cq, read);
FIELD(ops_cq, readerr);
FIELD(ops_cm, getname);
FIELD(ops_tagged, recv);
FIELD(ops_tagged, send);
FIELD(ops_tagged, inject);
FIELD(ops_domain, av_open);
FIELD(ops_domain, cq_open);
FIELD(ops_domain, endpoint);
FIELD(ops_mr, reg);
FIELD(ops_fabric, domain);
FIELD(ops_fabric, trywait);
OBJECT_FIELD(nic, link_attr);
OBJECT_FIELD(mr, mem_desc);
OBJECT_FIELD(av, ops);
OBJECT_FIELD(cq, ops);
OBJECT_FIELD(ep, cm);
OBJECT_FIELD(ep, tagged);
OBJECT_FIELD(domain, ops);
OBJECT_FIELD(domain, mr);
OBJECT_FIELD(fabric, ops);

int main(void) {
  printf("The declarations agree with the headers of libfabric %d.%d\n", FI_MAJOR_VERSION, FI_MINOR_VERSION);
  return EXIT_SUCCESS;
}
#else
#include "support/skips.h"

enum { SKIPPED = 77 };

int main(void) { return skip_is_expected("libfabric: there is no rdma/fabric.h") ? SKIPPED : EXIT_FAILURE; }
#endif
