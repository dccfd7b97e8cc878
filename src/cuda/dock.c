#include "cuda/dock.h"

#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/log.h"

void dock_init(struct dock *dock, int *device) {
  dock->home = cuda_current_context();
  if (dock->home != NULL) cuda_driver.functions.cuCtxGetDevice(device);
}

void dock_open(struct dock *dock, int queues, size_t staging_bytes) {
  dock->queues = queues;
  dock->staging_bytes = staging_bytes;
  INFO(LOG_INIT, "CUDA: %s", cuda_describe());
  if (dock->home == NULL) return;
  struct cuda_visit visit = {0};
  if (cuda_enter(&visit, dock->home) != STATUS_OK || dock_fit(dock, dock->home, 0) != STATUS_OK)
    INFO(LOG_INIT, "CUDA: no staging yet: %s", status_message());
  cuda_leave(&visit);
}

enum status dock_fit(struct dock *dock, CUcontext context, size_t staging_bytes) {
  struct station *old = dock_station(dock), *fitting;
  if (old != NULL && old->context == context && old->staging_bytes >= staging_bytes) return STATUS_OK;
  TRY(station_take(context, max_size(dock->staging_bytes, staging_bytes), dock->queues, &fitting));
  atomic_store_explicit(&dock->station, fitting, memory_order_release);
  station_retire(old);
  return STATUS_OK;
}

void dock_close(struct dock *dock) {
  station_retire(dock_station(dock));
  free(dock->tails);
}
