// Allocations and registrations, and the work that streams do on them.
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fake_gpus/driver/streams.h"

enum { HUGE_PAGE_BYTES = 2 << 20 };

// Under simulated_mutex.
static void *regions;  // a search tree
static size_t used_bytes[MAX_FAKE_GPUS];

// Regions that overlap are equal.
static int compare_regions(const void *left, const void *right) {
  const struct region *a = left, *b = right;
  return ((uintptr_t)a->start >= (uintptr_t)b->start + b->bytes) -
         ((uintptr_t)b->start >= (uintptr_t)a->start + a->bytes);
}

static struct region *find(const void *address) {
  struct region **node = tfind(&(struct region){.start = (char *)address, .bytes = 1}, &regions, compare_regions);
  return node != NULL ? *node : NULL;
}

struct region simulated_region_at(const void *address) {
  pthread_mutex_lock(&simulated_mutex);
  const struct region *found = find(address);
  struct region region = found != NULL ? *found : (struct region){0};
  pthread_mutex_unlock(&simulated_mutex);
  return region;
}

// NOLINTNEXTLINE(performance-no-int-to-ptr)
static void *to_pointer(CUdeviceptr address) { return (void *)(uintptr_t)address; }
static bool is_on_device(enum region_kind kind) { return kind == REGION_DEVICE || kind == REGION_MANAGED; }

size_t simulated_memory_bytes(void) { return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE); }

unsigned cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
  SIMULATED_TRY(simulated_begin_in_context());
  *total_bytes = simulated_memory_bytes();
  pthread_mutex_lock(&simulated_mutex);
  *free_bytes = *total_bytes - used_bytes[simulated_device_of(simulated_context())];
  pthread_mutex_unlock(&simulated_mutex);
  return CUDA_SUCCESS;
}

static unsigned add(struct region contents) {
  struct region *region = malloc(sizeof *region), **node = NULL;
  if (region == NULL) return CUDA_ERROR_OUT_OF_MEMORY;
  *region = contents;
  region->device = simulated_device_of(simulated_context());
  size_t charge = region->kind == REGION_DEVICE ? region->bytes : 0, total_bytes = simulated_memory_bytes();
  pthread_mutex_lock(&simulated_mutex);
  if (charge <= total_bytes - used_bytes[region->device]) node = tsearch(region, &regions, compare_regions);
  unsigned error = node == NULL      ? CUDA_ERROR_OUT_OF_MEMORY
                   : *node != region ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
                                     : CUDA_SUCCESS;
  if (error == CUDA_SUCCESS) used_bytes[region->device] += charge;
  pthread_mutex_unlock(&simulated_mutex);
  if (error == CUDA_SUCCESS) {
    simulated_count_objects(1);
  } else {
    free(region);
  }
  return error;
}

static char *map(size_t bytes, int access) {
  void *start = mmap(NULL, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  if (bytes >= HUGE_PAGE_BYTES) madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}

static void unmap(const struct region *region) {
  if (region->start != NULL && region->start != region->backing) munmap(region->start, region->bytes);
  if (region->backing != NULL && region->kind != REGION_REGISTERED) munmap(region->backing, region->bytes);
}

static unsigned allocate(enum region_kind kind, size_t bytes, void *out) {
  SIMULATED_TRY(simulated_begin_in_context());
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  struct region region = {kind, .backing = map(bytes, PROT_READ | PROT_WRITE), .bytes = bytes};
  bool is_hidden = region.backing != NULL && kind == REGION_DEVICE && simulation.is_strict;
  region.start = is_hidden ? map(bytes, PROT_NONE) : region.backing;
  unsigned error = region.start != NULL ? add(region) : CUDA_ERROR_OUT_OF_MEMORY;
  if (error == CUDA_SUCCESS) {
    memcpy(out, &region.start, sizeof region.start);
  } else {
    unmap(&region);
  }
  return error;
}

// Does nothing if no region starts there any more.
static void remove_region(void *start) {
  pthread_mutex_lock(&simulated_mutex);
  struct region *region = find(start);
  if (region != NULL && region->start != start) region = NULL;
  if (region != NULL) tdelete(region, &regions, compare_regions);
  if (region != NULL && region->kind == REGION_DEVICE) used_bytes[region->device] -= region->bytes;
  pthread_mutex_unlock(&simulated_mutex);
  if (region == NULL) return;
  unmap(region);
  free(region);
  simulated_count_objects(-1);
}

// Waits for the work that may use the memory: that of its device, or for other memory that of all devices.
static unsigned release(void *start, enum region_kind first, enum region_kind last) {
  SIMULATED_TRY(simulated_begin_in_context());
  struct region region = simulated_region_at(start);
  if (region.start != start || region.kind < first || region.kind > last)
    return first == REGION_REGISTERED ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : CUDA_ERROR_INVALID_VALUE;
  bool is_private = region.kind == REGION_DEVICE && !simulation.is_strict;
  queues_synchronize(is_private ? simulated_context_of(region.device) : NULL);
  remove_region(start);
  return CUDA_SUCCESS;
}

unsigned cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) { return allocate(REGION_DEVICE, bytes, pointer); }

unsigned cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned flags) {
  if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST) return CUDA_ERROR_INVALID_VALUE;
  return allocate(REGION_MANAGED, bytes, pointer);
}

unsigned cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags) {
  (void)flags;
  return allocate(REGION_PINNED, bytes, (void *)pointer);
}

unsigned cuMemHostRegister_v2(void *pointer, size_t bytes, unsigned flags) {
  (void)flags;
  SIMULATED_TRY(simulated_begin_in_context());
  if (pointer == NULL || bytes == 0 || bytes > UINTPTR_MAX - (uintptr_t)pointer) return CUDA_ERROR_INVALID_VALUE;
  return add((struct region){REGION_REGISTERED, .start = pointer, .backing = pointer, .bytes = bytes});
}

unsigned cuMemFree_v2(CUdeviceptr pointer) { return release(to_pointer(pointer), REGION_DEVICE, REGION_MANAGED); }
unsigned cuMemFreeHost(void *pointer) { return release(pointer, REGION_PINNED, REGION_PINNED); }
unsigned cuMemHostUnregister(void *pointer) { return release(pointer, REGION_REGISTERED, REGION_REGISTERED); }

unsigned simulated_free_on_stream(void *start, CUstream stream) {
  struct region region = simulated_region_at(start);
  if (region.start != start || !is_on_device(region.kind)) return CUDA_ERROR_INVALID_VALUE;
  return stream_enqueue(stream, (struct command){CALL, .function = remove_region, .argument = start});
}

// Under simulated_mutex. twalk passes its function no argument.
static struct {
  int device;
  void *start;
} sought;

static void seek_allocation(const void *node, VISIT visit, int depth) {
  const struct region *region = *(struct region *const *)node;
  (void)visit, (void)depth;
  if (region->device == sought.device && region->kind != REGION_PINNED) sought.start = region->start;
}

// Frees the device's memory and registrations. Its pinned memory, streams and events stay valid.
unsigned cuDevicePrimaryCtxReset_v2(int device) {
  SIMULATED_TRY(cuDeviceGet(&device, device));
  SIMULATED_TRY(queues_synchronize(simulated_context_of(device)));
  for (;;) {
    pthread_mutex_lock(&simulated_mutex);
    sought.device = device;
    sought.start = NULL;
    twalk(regions, seek_allocation);
    void *start = sought.start;
    pthread_mutex_unlock(&simulated_mutex);
    if (start == NULL) return CUDA_SUCCESS;
    remove_region(start);
  }
}

unsigned cuMemHostGetDevicePointer_v2(CUdeviceptr *mapped, void *pointer, unsigned flags) {
  SIMULATED_TRY(simulated_begin_in_context());
  *mapped = (uintptr_t)pointer;
  return flags == 0 && simulated_region_at(pointer).kind >= REGION_PINNED ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// NOLINTNEXTLINE(readability-non-const-parameter)
unsigned cuPointerGetAttributes(unsigned count, unsigned *attributes, void **values, CUdeviceptr pointer) {
  SIMULATED_TRY(simulated_begin());
  struct region region = simulated_region_at(to_pointer(pointer));
  CUcontext context = region.kind != REGION_NONE ? simulated_context_of(region.device) : NULL;
  unsigned type = context == NULL ? 0 : is_on_device(region.kind) ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
  for (unsigned i = 0; i < count; i++) {
    switch (attributes[i]) {
      case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)values[i] = context; break;
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)values[i] = type; break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)values[i] = region.kind == REGION_MANAGED; break;
      default: return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return CUDA_SUCCESS;
}

// One end of a copy.
struct span {
  enum region_kind kind;
  char *bytes;  // where a worker can reach them
};

// Fails if the rows start in a region and run past its end.
static unsigned locate(const void *start, size_t pitch, const struct copy *copy, struct span *out) {
  struct region region = simulated_region_at(start);
  size_t offset = (uintptr_t)start - (uintptr_t)region.start, length;
  if (start == NULL || __builtin_mul_overflow(pitch, copy->rows - 1, &length) ||
      __builtin_add_overflow(length, copy->width, &length) ||
      (region.kind != REGION_NONE && length > region.bytes - offset)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *out = (struct span){region.kind, region.kind != REGION_NONE ? region.backing + offset : (char *)start};
  return CUDA_SUCCESS;
}

// A program may reuse pageable memory as soon as the call returns, so a copy from it reads a snapshot.
static unsigned take_snapshot(struct command *command) {
  struct copy *copy = &command->copy;
  size_t length = copy->from_pitch * (copy->rows - 1) + copy->width;
  if ((command->argument = malloc(length)) == NULL) return CUDA_ERROR_OUT_OF_MEMORY;
  copy->from = memcpy(command->argument, copy->from, length);
  return CUDA_SUCCESS;
}

unsigned simulated_copy(struct copy copy, CUstream stream, bool waits) {
  struct queue *queue;
  SIMULATED_TRY(stream_begin_work(stream, &queue));
  if (copy.width == 0 || copy.rows == 0) return CUDA_SUCCESS;
  struct span to, from = {.kind = REGION_DEVICE};
  SIMULATED_TRY(locate(copy.to, copy.to_pitch, &copy, &to));
  if (copy.from != NULL) SIMULATED_TRY(locate(copy.from, copy.from_pitch, &copy, &from));
  struct command command = {COPY, .copy = copy};
  command.copy.to = to.bytes;
  command.copy.from = from.bytes;
  bool blocks = to.kind == REGION_NONE || (!is_on_device(to.kind) && !is_on_device(from.kind)) ||
                (waits && (to.kind != REGION_DEVICE || from.kind != REGION_DEVICE)) ||
                (from.kind == REGION_NONE && simulation.is_strict);
  if (!blocks && from.kind == REGION_NONE) SIMULATED_TRY(take_snapshot(&command));
  struct mark end = queue_add(queue, command);
  return blocks ? mark_await(end) : CUDA_SUCCESS;
}

unsigned cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (simulated_region_at(to_pointer(from)).kind == REGION_NONE) return CUDA_ERROR_INVALID_VALUE;
  return simulated_copy((struct copy){to, to_pointer(from), bytes, .rows = 1}, stream, false);
}

unsigned cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  if (from == NULL || simulated_region_at(to_pointer(to)).kind == REGION_NONE) return CUDA_ERROR_INVALID_VALUE;
  return simulated_copy((struct copy){to_pointer(to), from, bytes, .rows = 1}, stream, false);
}

static unsigned use_word(CUstream stream, CUdeviceptr address, unsigned flags, struct command command) {
  struct span word;
  SIMULATED_TRY(locate(to_pointer(address), 0, &(struct copy){.width = sizeof(uint32_t), .rows = 1}, &word));
  command.word = (void *)word.bytes;
  return word.kind != REGION_NONE && flags == 0 ? stream_enqueue(stream, command) : CUDA_ERROR_INVALID_VALUE;
}

unsigned cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr word, uint32_t value, unsigned flags) {
  return use_word(stream, word, flags, (struct command){WAIT_FOR_WORD, .value = value});
}

unsigned cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr word, uint32_t value, unsigned flags) {
  return use_word(stream, word, flags, (struct command){WRITE_WORD, .value = value});
}
