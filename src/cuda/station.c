#include "cuda/station.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/lock.h"

// For the last copies out of staging. A stream that takes longer is held up by the program's own work.
#define DRAIN_NS (100 * MILLISECOND_NS)
enum { LARGEST_PAGE_BYTES = 1 << 16 };

static struct station *retired;  // under LOCK_CUDA, as is the next
static size_t stations_in_use;

static void forget_after_fork(void) {
  retired = NULL;
  stations_in_use = 0;
}

static void destroy(struct station *station) {
  const struct cuda_functions *cuda = &cuda_driver.functions;
  struct cuda_visit visit = {0};
  if (cuda_enter(&visit, station->context) == STATUS_OK) {
    if (station->mapped != 0) cuda->cuMemHostUnregister(station->staging);
    if (station->side_stream != NULL) cuda->cuStreamDestroy(station->side_stream);
    if (station->event != NULL) cuda->cuEventDestroy(station->event);
  }
  cuda_leave(&visit);
  if (station->staging != NULL) munmap(station->staging, station->mapped_bytes);
  free(station);
}

// The mapping is the library's own, so the progress thread can still read it while the program tears CUDA down.
static enum status equip(struct station *station) {
  size_t counter_bytes = (size_t)station->queues * sizeof *station->counters;
  station->mapped_bytes =
      round_up(station->staging_bytes + counter_bytes + sizeof *station->factor, LARGEST_PAGE_BYTES);
  void *start = mmap(NULL, station->mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return FAIL_NO_MEMORY("staging for CUDA");
  madvise(start, station->mapped_bytes, MADV_DONTFORK);
  station->staging = start;
  station->counters = (void *)(station->staging + station->staging_bytes);
  station->factor = (void *)(station->counters + station->queues);
  TRY(CUDA(cuMemHostRegister, start, station->mapped_bytes,
           CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
  station->mapped = (uintptr_t)start;
  TRY(CUDA(cuMemHostGetDevicePointer, &station->mapped, start, 0));
  TRY(CUDA(cuStreamCreate, &station->side_stream, CU_STREAM_NON_BLOCKING));
  return CUDA(cuEventCreate, &station->event, CU_EVENT_DISABLE_TIMING);
}

static enum status create(CUcontext context, size_t staging_bytes, int queues, struct station **out) {
  struct station *station = malloc(sizeof *station);
  if (station == NULL) return FAIL_NO_MEMORY("staging for CUDA");
  *station = (struct station){context, .staging_bytes = round_up(staging_bytes, LARGEST_PAGE_BYTES), .queues = queues};
  enum status status = equip(station);
  if (status == STATUS_OK) {
    *out = station;
    return STATUS_OK;
  }
  struct failure failure;
  failure_save(&failure, status);
  destroy(station);
  TRY(failure_restore(&failure));
  return status;  // the same, but clang's analyzer cannot see that
}

// The driver is never called under the lock, so the list is taken whole and put back.
static struct station *take_retired(void) {
  lock_take(LOCK_CUDA);
  struct station *list = retired;
  retired = NULL;
  lock_drop(LOCK_CUDA);
  return list;
}

static void put_back(struct station *station) {
  lock_take(LOCK_CUDA);
  station->next_retired = retired;
  retired = station;
  lock_drop(LOCK_CUDA);
}

static void begin_use(void) {
  lock_take(LOCK_CUDA);
  lock_on_fork(LOCK_CUDA, forget_after_fork);
  stations_in_use++;
  lock_drop(LOCK_CUDA);
}

// Returns all the stations once none is in use.
static struct station *end_use(struct station *station) {
  lock_take(LOCK_CUDA);
  station->next_retired = retired;
  bool is_last = --stations_in_use == 0;
  retired = is_last ? NULL : station;
  lock_drop(LOCK_CUDA);
  return is_last ? station : NULL;
}

enum status station_take(CUcontext context, size_t staging_bytes, int queues, struct station **out) {
  struct station *found = NULL;
  for (struct station *station = take_retired(), *next; station != NULL; station = next) {
    next = station->next_retired;
    if (found == NULL && station->context == context && station->staging_bytes >= staging_bytes &&
        station->queues >= queues && !station->is_spoilt &&
        cuda_driver.functions.cuEventQuery(station->event) == CUDA_SUCCESS) {
      found = station;
    } else {
      put_back(station);
    }
  }
  if (found == NULL) TRY(create(context, staging_bytes, queues, &found));
  // After a failure, a counter may lag behind the others.
  memset(found->counters, 0, (size_t)found->queues * sizeof *found->counters);
  begin_use();
  *out = found;
  return STATUS_OK;
}

static unsigned query(const struct station *station) {
  struct cuda_visit visit = {0};
  bool has_entered = cuda_enter(&visit, station->context) == STATUS_OK;
  unsigned answer = has_entered ? cuda_driver.functions.cuEventQuery(station->event) : CUDA_ERROR_INVALID_CONTEXT;
  cuda_leave(&visit);
  return answer;
}

static bool has_drained(const struct station *station, int64_t deadline_ns) {
  unsigned answer;
  while ((answer = query(station)) == CUDA_ERROR_NOT_READY && clock_now_ns() < deadline_ns)
    clock_sleep(100 * MICROSECOND_NS);
  return answer == CUDA_SUCCESS ? !station->is_spoilt : answer != CUDA_ERROR_NOT_READY;
}

void station_retire(struct station *station) {
  if (station == NULL) return;
  int64_t deadline_ns = clock_now_ns() + DRAIN_NS;
  struct station *list = end_use(station);
  bool have_drained = true;
  for (station = list; station != NULL && have_drained; station = station->next_retired)
    have_drained = station->is_spoilt || has_drained(station, deadline_ns);
  for (struct station *next; (station = list) != NULL; list = next) {
    next = station->next_retired;
    if (have_drained && has_drained(station, 0)) {
      destroy(station);
    } else {
      put_back(station);
    }
  }
}

enum status station_check(const struct station *station) {
  unsigned answer = query(station);
  return cuda_check(HERE, "work on the GPU", answer == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : answer);
}
