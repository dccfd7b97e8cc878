// Allocations and registrations.
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "simulated.h"

enum kind { DEVICE, MANAGED, PINNED, REGISTERED };

struct region {
  enum kind kind;
  char *start, *backing;  // they differ for device memory, whose addresses are mapped without access
  size_t bytes;
  CUcontext context;
  struct region *next;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct region *regions;

// Zeroed if there is none.
static struct region find(CUdeviceptr address) {
  pthread_mutex_lock(&mutex);
  const struct region *region = regions;
  while (region != NULL && address - (uintptr_t)region->start >= region->bytes) region = region->next;
  struct region found = region != NULL ? *region : (struct region){0};
  pthread_mutex_unlock(&mutex);
  return found;
}

char *simulated_reach(CUdeviceptr start, size_t bytes) {
  struct region region = find(start);
  size_t offset = start - (uintptr_t)region.start;
  return region.start != NULL && bytes <= region.bytes - offset ? region.backing + offset : NULL;
}

static void add(struct region contents) {
  struct region *region = malloc(sizeof *region);
  if (region == NULL) simulated_abort("no memory");
  pthread_mutex_lock(&mutex);
  *region = contents;
  region->context = simulated_context();
  region->next = regions;
  regions = region;
  pthread_mutex_unlock(&mutex);
  simulated_count_objects(1);
}

static char *map(size_t bytes, int access) {
  void *start = mmap(NULL, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start != MAP_FAILED ? start : NULL;
}

static unsigned allocate(enum kind kind, size_t bytes, void *out) {
  SIMULATED_TRY(simulated_begin_in_context());
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  char *backing = bytes >> 32 == 0 ? map(bytes, PROT_READ | PROT_WRITE) : NULL;
  char *start = backing != NULL && kind == DEVICE ? map(bytes, PROT_NONE) : backing;
  if (start == NULL) return CUDA_ERROR_OUT_OF_MEMORY;
  add((struct region){kind, start, backing, .bytes = bytes});
  memcpy(out, &start, sizeof start);
  return CUDA_SUCCESS;
}

static unsigned release(CUdeviceptr start, enum kind first, enum kind last) {
  SIMULATED_TRY(simulated_begin_in_context());
  simulated_synchronize_all();
  pthread_mutex_lock(&mutex);
  struct region **at = &regions;
  while (*at != NULL && ((uintptr_t)(*at)->start != start || (*at)->kind < first || (*at)->kind > last))
    at = &(*at)->next;
  struct region *region = *at;
  if (region != NULL) *at = region->next;
  pthread_mutex_unlock(&mutex);
  if (region == NULL) return CUDA_ERROR_INVALID_VALUE;
  if (region->kind == DEVICE) munmap(region->start, region->bytes);
  if (region->kind != REGISTERED) munmap(region->backing, region->bytes);
  free(region);
  simulated_count_objects(-1);
  return CUDA_SUCCESS;
}

unsigned cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) { return allocate(DEVICE, bytes, pointer); }

unsigned cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned flags) {
  return flags == CU_MEM_ATTACH_GLOBAL ? allocate(MANAGED, bytes, pointer) : CUDA_ERROR_INVALID_VALUE;
}

unsigned cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags) {
  (void)flags;
  return allocate(PINNED, bytes, (void *)pointer);
}

unsigned cuMemHostRegister_v2(void *pointer, size_t bytes, unsigned flags) {
  (void)flags;
  SIMULATED_TRY(simulated_begin_in_context());
  add((struct region){REGISTERED, pointer, pointer, .bytes = bytes});
  return CUDA_SUCCESS;
}

unsigned cuMemFree_v2(CUdeviceptr pointer) { return release(pointer, DEVICE, MANAGED); }
unsigned cuMemFreeHost(void *pointer) { return release((uintptr_t)pointer, PINNED, PINNED); }
unsigned cuMemHostUnregister(void *pointer) { return release((uintptr_t)pointer, REGISTERED, REGISTERED); }

unsigned cuMemHostGetDevicePointer_v2(CUdeviceptr *mapped, void *pointer, unsigned flags) {
  SIMULATED_TRY(simulated_begin_in_context());
  *mapped = (uintptr_t)pointer;
  return flags == 0 && find(*mapped).kind >= PINNED ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// NOLINTNEXTLINE(readability-non-const-parameter)
unsigned cuPointerGetAttributes(unsigned count, unsigned *attributes, void **values, CUdeviceptr pointer) {
  SIMULATED_TRY(simulated_begin());
  struct region region = find(pointer);
  unsigned type = region.start == NULL ? 0 : region.kind >= PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  for (unsigned i = 0; i < count; i++) {
    switch (attributes[i]) {
      case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)values[i] = region.context; break;
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)values[i] = type; break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)values[i] = region.kind == MANAGED; break;
      default: return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return CUDA_SUCCESS;
}
