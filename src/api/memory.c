// Allocating and registering buffers.
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "api/api.h"
#include "base/arithmetic.h"
#include "base/lock.h"
#include "base/settings.h"
#include "comm/registry.h"
#include "cuda/memory.h"
#include "sched/call_fields.h"
#include "transport/shm/heap.h"

enum { PAGE_BYTES = 4096, HUGE_PAGE_BYTES = 2 << 20 };

// Kept so that freeing anything else is an error and not a crash.
struct allocation {
  void *start;
  CUcontext context;         // NULL for host memory
  struct heap_block *block;  // NULL for private memory
};
static void *allocations;  // a search tree, under LOCK_MEMORY

static int compare_starts(const void *left, const void *right) {
  uintptr_t a = (uintptr_t)((const struct allocation *)left)->start,
            b = (uintptr_t)((const struct allocation *)right)->start;
  return (a > b) - (a < b);
}

static enum status allocate_on_host(size_t bytes, struct allocation *allocation) {
  int may_share, zcopy_kib;
  void **out = &allocation->start;
  TRY(setting_integer(SETTING_TUTTI_SHARE_BUFFERS, &may_share));
  TRY(setting_integer(SETTING_TUTTI_ZERO_COPY_KIB, &zcopy_kib));
  if (may_share && bytes >= (size_t)zcopy_kib << 10 && (allocation->block = heap_allocate(bytes, out)) != NULL)
    return STATUS_OK;
  size_t alignment = bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : PAGE_BYTES;
  *out = aligned_alloc(alignment, round_up(bytes, alignment));
  errno = ENOMEM;
  if (*out == NULL) return FAIL_ERRNO("cannot allocate %zu bytes", bytes);
  if (bytes >= HUGE_PAGE_BYTES) madvise(*out, round_up(bytes, alignment), MADV_HUGEPAGE);
  return STATUS_OK;
}

static enum status free_allocation(struct allocation *allocation) {
  enum status status = STATUS_OK;
  if (allocation->block != NULL) {
    heap_free(allocation->block);
  } else if (allocation->context == NULL) {
    free(allocation->start);
  } else if (allocation->start != NULL) {
    status = memory_free_on_device(allocation->start, allocation->context);
  }
  free(allocation);
  return status;
}

static enum status allocate(void **ptr, size_t size) {
  TRY(NOT_NULL(ptr));
  *ptr = NULL;
  if (size == 0) return STATUS_OK;
  if (size > MAX_COUNT) return FAIL(STATUS_ARGUMENT, "size %zu is larger than any address space", size);
  struct allocation *allocation = calloc(1, sizeof *allocation);
  if (allocation == NULL) return FAIL_NO_MEMORY("a buffer");
  allocation->context = cuda_allocation_context();
  enum status status = allocation->context != NULL
                           ? memory_allocate_on_device(size, allocation->context, &allocation->start)
                           : allocate_on_host(size, allocation);
  lock_take(LOCK_MEMORY);
  if (status == STATUS_OK && tsearch(allocation, &allocations, compare_starts) == NULL)
    status = FAIL_NO_MEMORY("a buffer");
  lock_drop(LOCK_MEMORY);
  if (status != STATUS_OK) TRY(free_allocation(allocation));
  if (status == STATUS_OK) *ptr = allocation->start;
  return status;
}

NCCL_API(ncclMemAlloc, void **ptr, size_t size) { return RESULT(allocate(ptr, size)); }

static enum status release(void *ptr) {
  if (ptr == NULL) return STATUS_OK;
  lock_take(LOCK_MEMORY);
  struct allocation **found = tfind(&(struct allocation){.start = ptr}, &allocations, compare_starts);
  struct allocation *allocation = found != NULL ? *found : NULL;
  if (allocation != NULL) tdelete(allocation, &allocations, compare_starts);
  lock_drop(LOCK_MEMORY);
  if (allocation != NULL) return free_allocation(allocation);
  return FAIL(STATUS_ARGUMENT, "ptr %p is not from ncclMemAlloc, or has been freed already", ptr);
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
