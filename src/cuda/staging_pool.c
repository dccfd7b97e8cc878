#include "cuda/staging_pool.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/lock.h"

// For the last copies out of staging. A stream that takes longer is held up by the program's own work.
#define DRAIN_NS (100 * MILLISECOND_NS)
enum { LARGEST_PAGE_BYTES = 1 << 16 };

static struct staging_pool *retired;  // under LOCK_CUDA, as is the next
static size_t pools_in_use;

static void forget_after_fork(void) {
  retired = NULL;
  pools_in_use = 0;
}

static void destroy(struct staging_pool *pool) {
  const struct cuda_functions *cuda = &cuda_driver.functions;
  struct context_scope scope = {0};
  if (cuda_enter(&scope, pool->context) == STATUS_OK) {
    if (pool->mapped != 0) cuda->cuMemHostUnregister(pool->staging);
    if (pool->side_stream != NULL) cuda->cuStreamDestroy(pool->side_stream);
    if (pool->event != NULL) cuda->cuEventDestroy(pool->event);
  }
  cuda_leave(&scope);
  if (pool->staging != NULL) munmap(pool->staging, pool->mapped_bytes);
  free(pool);
}

// The mapping is the library's own, so the progress thread can still read it while the program tears CUDA down.
static enum status allocate_parts(struct staging_pool *pool) {
  size_t counter_bytes = (size_t)pool->queues * sizeof *pool->counters;
  pool->mapped_bytes = round_up(pool->staging_bytes + counter_bytes + sizeof *pool->factor, LARGEST_PAGE_BYTES);
  void *start = mmap(NULL, pool->mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return FAIL_NO_MEMORY("staging for CUDA");
  madvise(start, pool->mapped_bytes, MADV_DONTFORK);
  pool->staging = start;
  pool->counters = (void *)(pool->staging + pool->staging_bytes);
  pool->factor = (void *)(pool->counters + pool->queues);
  TRY(CUDA(cuMemHostRegister, start, pool->mapped_bytes, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
  pool->mapped = (uintptr_t)start;
  TRY(CUDA(cuMemHostGetDevicePointer, &pool->mapped, start, 0));
  TRY(CUDA(cuStreamCreate, &pool->side_stream, CU_STREAM_NON_BLOCKING));
  return CUDA(cuEventCreate, &pool->event, CU_EVENT_DISABLE_TIMING);
}

static enum status create(CUcontext context, size_t staging_bytes, int queues, struct staging_pool **out) {
  struct staging_pool *pool = malloc(sizeof *pool);
  if (pool == NULL) return FAIL_NO_MEMORY("staging for CUDA");
  *pool =
      (struct staging_pool){context, .staging_bytes = round_up(staging_bytes, LARGEST_PAGE_BYTES), .queues = queues};
  enum status status = allocate_parts(pool);
  if (status == STATUS_OK) {
    *out = pool;
    return STATUS_OK;
  }
  struct error error;
  error_save(&error, status);
  destroy(pool);
  TRY(error_restore(&error));
  return status;  // the same, but clang's analyzer cannot see that
}

// The driver is never called under the lock, so the list is taken whole and put back.
static struct staging_pool *take_retired(void) {
  lock_take(LOCK_CUDA);
  struct staging_pool *list = retired;
  retired = NULL;
  lock_drop(LOCK_CUDA);
  return list;
}

static void put_back(struct staging_pool *pool) {
  lock_take(LOCK_CUDA);
  pool->next_retired = retired;
  retired = pool;
  lock_drop(LOCK_CUDA);
}

static void begin_use(void) {
  lock_take(LOCK_CUDA);
  lock_on_fork(LOCK_CUDA, forget_after_fork);
  pools_in_use++;
  lock_drop(LOCK_CUDA);
}

// Returns all the staging pools once none is in use.
static struct staging_pool *end_use(struct staging_pool *pool) {
  lock_take(LOCK_CUDA);
  pool->next_retired = retired;
  bool is_last = --pools_in_use == 0;
  retired = is_last ? NULL : pool;
  lock_drop(LOCK_CUDA);
  return is_last ? pool : NULL;
}

enum status staging_pool_take(CUcontext context, size_t staging_bytes, int queues, struct staging_pool **out) {
  struct staging_pool *found = NULL;
  for (struct staging_pool *pool = take_retired(), *next; pool != NULL; pool = next) {
    next = pool->next_retired;
    if (found == NULL && pool->context == context && pool->staging_bytes >= staging_bytes && pool->queues >= queues &&
        !pool->is_unusable && cuda_driver.functions.cuEventQuery(pool->event) == CUDA_SUCCESS) {
      found = pool;
    } else {
      put_back(pool);
    }
  }
  if (found == NULL) TRY(create(context, staging_bytes, queues, &found));
  // After a failure, a counter may lag behind the others.
  memset(found->counters, 0, (size_t)found->queues * sizeof *found->counters);
  begin_use();
  *out = found;
  return STATUS_OK;
}

static unsigned query(const struct staging_pool *pool) {
  struct context_scope scope = {0};
  bool has_entered = cuda_enter(&scope, pool->context) == STATUS_OK;
  unsigned answer = has_entered ? cuda_driver.functions.cuEventQuery(pool->event) : CUDA_ERROR_INVALID_CONTEXT;
  cuda_leave(&scope);
  return answer;
}

static bool has_drained(const struct staging_pool *pool, int64_t deadline_ns) {
  unsigned answer;
  while ((answer = query(pool)) == CUDA_ERROR_NOT_READY && clock_now_ns() < deadline_ns)
    clock_sleep(100 * MICROSECOND_NS);
  return answer == CUDA_SUCCESS ? !pool->is_unusable : answer != CUDA_ERROR_NOT_READY;
}

void staging_pool_retire(struct staging_pool *pool) {
  if (pool == NULL) return;
  int64_t deadline_ns = clock_now_ns() + DRAIN_NS;
  struct staging_pool *list = end_use(pool);
  bool have_drained = true;
  for (pool = list; pool != NULL && have_drained; pool = pool->next_retired)
    have_drained = pool->is_unusable || has_drained(pool, deadline_ns);
  for (struct staging_pool *next; (pool = list) != NULL; list = next) {
    next = pool->next_retired;
    if (have_drained && has_drained(pool, 0)) {
      destroy(pool);
    } else {
      put_back(pool);
    }
  }
}

enum status staging_pool_check(const struct staging_pool *pool) {
  unsigned answer = query(pool);
  return cuda_check(HERE, "work on the GPU", answer == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : answer);
}
