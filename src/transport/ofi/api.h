// The part of libfabric's ABI that Tutti uses, as of the symbol version FABRIC_1.3, which later releases keep. Each
// struct ofi_x is libfabric's fi_x, or fid_x for an object. Those that libfabric allocates end at the last field that
// is used; a `newer_field` is room for what later releases have added. tests/ofi/check_declarations.c compares all this
// with libfabric's headers. Threads: any.
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define OFI_LIBRARY "libfabric.so.1"
#define OFI_VERSION(major, minor) ((uint32_t)(major) << 16 | (uint32_t)(minor))

// OFI_X is libfabric's FI_X.
#define OFI_CONSTANTS(X)  \
  X(EP_RDM, 3)            \
  X(THREAD_DOMAIN, 3)     \
  X(PROGRESS_MANUAL, 2)   \
  X(RM_ENABLED, 2)        \
  X(AV_TABLE, 2)          \
  X(SOCKADDR, 1)          \
  X(SOCKADDR_IN, 2)       \
  X(SOCKADDR_IN6, 3)      \
  X(MR_LOCAL, 1 << 2)     \
  X(MR_VIRT_ADDR, 1 << 4) \
  X(MR_ALLOCATED, 1 << 5) \
  X(MR_PROV_KEY, 1 << 6)  \
  X(MR_ENDPOINT, 1 << 9)  \
  X(WAIT_NONE, 0)         \
  X(WAIT_FD, 3)           \
  X(CQ_FORMAT_MSG, 2)     \
  X(GETWAIT, 5)           \
  X(ENABLE, 6)            \
  X(EAVAIL, 259)
#define OFI_ENUMERATOR(name, value) OFI_##name = (value),
enum { OFI_CONSTANTS(OFI_ENUMERATOR) };

#define OFI_TAGGED (UINT64_C(1) << 3)
#define OFI_RECV (UINT64_C(1) << 10)
#define OFI_SEND (UINT64_C(1) << 11)
#define OFI_REMOTE_COMM (UINT64_C(1) << 52)
#define OFI_NUMERICHOST (UINT64_C(1) << 55)
#define OFI_SOURCE (UINT64_C(1) << 57)
#define OFI_CONTEXT (UINT64_C(1) << 59)
#define OFI_CONTEXT2 (UINT64_C(1) << 52)
#define OFI_ADDR_UNSPEC UINT64_MAX

struct ofi_tx_attr {
  uint64_t caps, mode, op_flags, msg_order, comp_order;
  size_t inject_size, size, iov_limit, rma_iov_limit;
  uint32_t tclass;
};

struct ofi_rx_attr {
  uint64_t caps, mode, op_flags, msg_order, comp_order;
  size_t total_buffered_recv, size, iov_limit;
};

struct ofi_ep_attr {
  uint32_t type, protocol, protocol_version;
  size_t max_msg_size, unused_sizes[4];
  uint64_t mem_tag_format;
  size_t tx_ctx_cnt, rx_ctx_cnt, auth_key_size;
  uint8_t *auth_key;
  void *newer_field;
};

struct ofi_domain_attr {
  void *domain;
  char *name;
  uint32_t threading, control_progress, data_progress, resource_mgmt, av_type;
  int mr_mode;
  size_t unused_limits[12];
  uint64_t caps, mode;
  uint8_t *auth_key;
  size_t auth_key_size, max_err_data, mr_cnt;
  uint32_t tclass;
};

struct ofi_fabric_attr {
  void *fabric;
  char *name, *prov_name;
  uint32_t prov_version, api_version;
};

struct ofi_link_attr {
  char *address;
  size_t mtu, speed;
};

struct ofi_av_attr {
  uint32_t type;
  int rx_ctx_bits;
  size_t count, ep_per_node;
  const char *name;
  void *map_addr;
  uint64_t flags;
};

struct ofi_cq_attr {
  size_t size;
  uint64_t flags;
  uint32_t format, wait_obj;
  int signaling_vector;
  uint32_t wait_cond;
  void *wait_set, *newer_field;
};

struct ofi_cq_msg_entry {
  void *op_context;
  uint64_t flags;
  size_t len;
};

struct ofi_cq_err_entry {
  void *op_context;
  uint64_t flags;
  size_t len;
  void *buf;
  uint64_t data, tag;
  size_t olen;
  int err, prov_errno;
  void *err_data;
  size_t err_data_size;
  uint64_t newer_field;
};

struct ofi_context2 {
  void *internal[8];
};

// Every object begins with this.
struct ofi_fid {
  size_t fclass;
  void *context;
  struct ofi_ops {
    size_t size;
    int (*close)(struct ofi_fid *fid);
    int (*bind)(struct ofi_fid *fid, struct ofi_fid *other, uint64_t flags);
    int (*control)(struct ofi_fid *fid, int command, void *argument);
  } * ops;
};

struct ofi_nic {
  struct ofi_fid fid;
  void *device_attr, *bus_attr;
  struct ofi_link_attr *link_attr;
};

struct ofi_info {
  struct ofi_info *next;
  uint64_t caps, mode;
  uint32_t addr_format;
  size_t src_addrlen, dest_addrlen;
  void *src_addr, *dest_addr, *handle;
  struct ofi_tx_attr *tx_attr;
  struct ofi_rx_attr *rx_attr;
  struct ofi_ep_attr *ep_attr;
  struct ofi_domain_attr *domain_attr;
  struct ofi_fabric_attr *fabric_attr;
  struct ofi_nic *nic;
};

struct ofi_mr {
  struct ofi_fid fid;
  void *mem_desc;
};

struct ofi_av {
  struct ofi_fid fid;
  struct ofi_ops_av {
    size_t size;
    int (*insert)(struct ofi_av *av, const void *names, size_t count, uint64_t *out, uint64_t flags, void *context);
  } * ops;
};

struct ofi_cq {
  struct ofi_fid fid;
  struct ofi_ops_cq {
    size_t size;
    ssize_t (*read)(struct ofi_cq *cq, void *entries, size_t count);
    void *readfrom;
    ssize_t (*readerr)(struct ofi_cq *cq, struct ofi_cq_err_entry *entry, uint64_t flags);
  } * ops;
};

struct ofi_ep {
  struct ofi_fid fid;
  void *ops;
  struct ofi_ops_cm {
    size_t size;
    void *setname;
    int (*getname)(struct ofi_fid *fid, void *name, size_t *bytes);
  } * cm;
  void *msg, *rma;
  struct ofi_ops_tagged {
    size_t size;
    ssize_t (*recv)(struct ofi_ep *ep, void *buffer, size_t bytes, void *descriptor, uint64_t source, uint64_t tag,
                    uint64_t ignore, void *context);
    void *recvv, *recvmsg;
    ssize_t (*send)(struct ofi_ep *ep, const void *buffer, size_t bytes, void *descriptor, uint64_t destination,
                    uint64_t tag, void *context);
    void *sendv, *sendmsg;
    ssize_t (*inject)(struct ofi_ep *ep, const void *buffer, size_t bytes, uint64_t destination, uint64_t tag);
  } * tagged;
};

struct ofi_domain {
  struct ofi_fid fid;
  struct ofi_ops_domain {
    size_t size;
    int (*av_open)(struct ofi_domain *domain, struct ofi_av_attr *attr, struct ofi_av **out, void *context);
    int (*cq_open)(struct ofi_domain *domain, struct ofi_cq_attr *attr, struct ofi_cq **out, void *context);
    int (*endpoint)(struct ofi_domain *domain, struct ofi_info *info, struct ofi_ep **out, void *context);
  } * ops;
  struct ofi_ops_mr {
    size_t size;
    int (*reg)(struct ofi_fid *domain, const void *memory, size_t bytes, uint64_t access, uint64_t offset, uint64_t key,
               uint64_t flags, struct ofi_mr **out, void *context);
  } * mr;
};

struct ofi_fabric {
  struct ofi_fid fid;
  struct ofi_ops_fabric {
    size_t size;
    int (*domain)(struct ofi_fabric *fabric, struct ofi_info *info, struct ofi_domain **out, void *context);
    void *passive_ep, *eq_open, *wait_open;
    int (*trywait)(struct ofi_fabric *fabric, struct ofi_fid **fids, int count);
  } * ops;
};

// X(name, symbol version, result, parameters). The versions fix the layouts above.
#define OFI_FUNCTIONS(X)                                                                                    \
  X(fi_version, "FABRIC_1.0", uint32_t, void)                                                               \
  X(fi_strerror, "FABRIC_1.0", const char *, int error)                                                     \
  X(fi_fabric, "FABRIC_1.1", int, struct ofi_fabric_attr *attr, struct ofi_fabric **out, void *context)     \
  X(fi_getinfo, "FABRIC_1.3", int, uint32_t version, const char *node, const char *service, uint64_t flags, \
    const struct ofi_info *hints, struct ofi_info **out)                                                    \
  X(fi_freeinfo, "FABRIC_1.3", void, struct ofi_info *info)
