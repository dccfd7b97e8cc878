// Allocating and registering buffers.
#include <stdlib.h>
#include <sys/mman.h>

#include "api/api.h"
#include "base/lock.h"
#include "base/settings.h"
#include "comm/registry.h"
#include "cuda/memory.h"
#include "engine/step.h"

enum { PAGE_BYTES = 4096, HUGE_PAGE_BYTES = 2 << 20, BUCKETS = 256 };

// Kept so that freeing anything else is an error and not a crash.
struct allocation {
  void *start;
  CUcontext context;  // NULL for host memory
  struct allocation *next;
};
static struct allocation *allocations[BUCKETS];  // under LOCK_MEMORY

static struct allocation **bucket_of(const void *start) {
  return &allocations[hash_mix(0, (uintptr_t)start) % BUCKETS];
}

static enum status allocate_on_host(size_t bytes, void **out) {
  int may_share;
  TRY(setting_integer(SETTING_TUTTI_SHARE_BUFFERS, &may_share));
  *out = may_share && bytes >= LEAST_ZCOPY_BYTES ? heap_allocate(bytes) : NULL;
  if (*out != NULL) return STATUS_OK;
  size_t alignment = bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : PAGE_BYTES;
  *out = aligned_alloc(alignment, round_up(bytes, alignment));
  errno = ENOMEM;
  if (*out == NULL) return FAIL_ERRNO("cannot allocate %zu bytes", bytes);
  if (bytes >= HUGE_PAGE_BYTES) madvise(*out, round_up(bytes, alignment), MADV_HUGEPAGE);
  return STATUS_OK;
}

static enum status allocate(void **ptr, size_t size) {
  TRY(NOT_NULL(ptr));
  *ptr = NULL;
  if (size == 0) return STATUS_OK;
  if (size > MAX_COUNT) return FAIL(STATUS_ARGUMENT, "size %zu is larger than any address space", size);
  struct allocation *allocation = malloc(sizeof *allocation);
  if (allocation == NULL) return FAIL_NO_MEMORY("a buffer");
  CUcontext context = cuda_allocation_context();
  void *start = NULL;
  enum status status =
      context != NULL ? memory_allocate_on_device(size, context, &start) : allocate_on_host(size, &start);
  if (status != STATUS_OK) {
    free(allocation);
    return status;
  }
  lock_take(LOCK_MEMORY);
  *allocation = (struct allocation){start, context, *bucket_of(start)};
  *bucket_of(start) = allocation;
  lock_drop(LOCK_MEMORY);
  *ptr = start;
  return STATUS_OK;
}

NCCL_API(ncclMemAlloc, void **ptr, size_t size) { return RESULT(allocate(ptr, size)); }

static enum status release(void *ptr) {
  if (ptr == NULL) return STATUS_OK;
  lock_take(LOCK_MEMORY);
  struct allocation **at = bucket_of(ptr);
  while (*at != NULL && (*at)->start != ptr) at = &(*at)->next;
  struct allocation *allocation = *at;
  if (allocation != NULL) *at = allocation->next;
  lock_drop(LOCK_MEMORY);
  if (allocation == NULL)
    return FAIL(STATUS_ARGUMENT, "ptr %p is not from ncclMemAlloc, or has been freed already", ptr);
  CUcontext context = allocation->context;
  free(allocation);
  if (context != NULL) return memory_free_on_device(ptr, context);
  if (!heap_free(ptr)) free(ptr);
  return STATUS_OK;
}

NCCL_API(ncclMemFree, void *ptr) { return RESULT(release(ptr)); }

// Registration changes nothing but what tuner plugins are told.
static enum status register_buffer(struct comm *comm, const void *buff, size_t size, void **handle) {
  TRY(NOT_NULL(handle));
  if (size == 0) {
    *handle = NULL;
    return STATUS_OK;
  }
  TRY(NOT_NULL(buff));
  if (size > MAX_COUNT) return FAIL(STATUS_ARGUMENT, "size %zu is larger than any address space", size);
  return registry_add_buffer(comm->registry, buff, size, handle);
}

NCCL_API(ncclCommRegister, ncclComm_t communicator, void *buff, size_t size, void **handle) {
  return RESULT(WITH_COMM(communicator, HOLD_SHARED, register_buffer(comm, buff, size, handle)));
}

static enum status deregister_buffer(struct comm *comm, const void *handle) {
  if (handle == NULL || registry_remove_buffer(comm->registry, handle)) return STATUS_OK;
  return FAIL(STATUS_USAGE, "handle %p is no registration of this communicator", handle);
}

NCCL_API(ncclCommDeregister, ncclComm_t communicator, void *handle) {
  return RESULT(WITH_COMM(communicator, HOLD_SHARED, deregister_buffer(comm, handle)));
}
