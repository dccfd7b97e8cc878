// NCCL programs as people write them for GPUs, with a rank on each device.
#include <pthread.h>

#include "program.h"

enum { COUNT = 300001, MOST_RANKS = 8 };

static int ranks;
static ncclUniqueId id;
static struct rank {
  int number;
  ncclComm_t comm;
  cudaStream_t stream;
  int *data;
} all[MOST_RANKS];

#define EACH(self) for (struct rank *self = all; self < all + ranks; self++)

// Odd ranks use the NULL stream. Element i of rank r's data is (r + 1) * i.
static void set_up(struct rank *self) {
  int *host = malloc(COUNT * sizeof *host);
  CHECK(host != NULL);
  self->number = (int)(self - all);
  for (int i = 0; i < COUNT; i++) host[i] = (self->number + 1) * i;
  if (self->number > 0) OK(cudaSetDevice(self->number));
  OK(ncclMemAlloc((void **)&self->data, COUNT * sizeof *host));
  struct cudaPointerAttributes attributes;
  OK(cudaPointerGetAttributes(&attributes, self->data));
  CHECK(attributes.type == cudaMemoryTypeDevice && attributes.device == self->number);
  if (self->number % 2 == 0) OK(cudaStreamCreate(&self->stream));
  OK(cudaMemcpyAsync(self->data, host, COUNT * sizeof *host, cudaMemcpyHostToDevice, self->stream));
  free(host);
}

static void expect(const struct rank *self, int factor) {
  int *host = malloc(COUNT * sizeof *host), device;
  CHECK(host != NULL);
  OK(ncclCommCuDevice(self->comm, &device));
  CHECK(device == self->number);
  OK(cudaSetDevice(device));
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM  // whose copies wait for no stream but the NULL stream
  OK(cudaStreamSynchronize(self->stream));
#endif
  OK(cudaMemcpy(host, self->data, COUNT * sizeof *host, cudaMemcpyDeviceToHost));
  for (int i = 0; i < COUNT; i++) CHECK(host[i] == factor * i);
  free(host);
}

static void tear_down(struct rank *self) { OK(ncclCommDestroy(self->comm) || ncclMemFree(self->data)); }

static void set_up_all(void) {
  ncclComm_t comms[MOST_RANKS];
  EACH (self) set_up(self);
  CHECK(ncclCommInitAll(comms, 1, &ranks) == ncclInvalidArgument);
  OK(ncclCommInitAll(comms, ranks, NULL));
  EACH (self) self->comm = comms[self->number];
}

static void reduce(const struct rank *self, ncclRedOp_t op, ncclComm_t comm) {
  OK(ncclAllReduce(self->data, self->data, COUNT, ncclInt, op, comm, self->stream));
}

static int sum_of_factors(void) { return ranks * (ranks + 1) / 2; }

static void in_a_group(void) {
  set_up_all();
  OK(ncclGroupStart());
  EACH (self) reduce(self, ncclSum, self->comm);
  OK(ncclGroupEnd());
  EACH (self) expect(self, sum_of_factors());
  EACH (self) tear_down(self);
}

static void without_a_group(void) {
  set_up_all();
  EACH (self) reduce(self, ncclSum, self->comm);
  EACH (self) expect(self, sum_of_factors());
  EACH (self) tear_down(self);
}

static void *run_thread(void *argument) {
  struct rank *self = argument;
  set_up(self);
  OK(ncclCommInitRank(&self->comm, ranks, id, self->number));
  reduce(self, ncclSum, self->comm);
  expect(self, sum_of_factors());
  return NULL;
}

static void in_threads(void) {
  pthread_t threads[MOST_RANKS];
  OK(ncclGetUniqueId(&id));
  EACH (self) OK(pthread_create(&threads[self - all], NULL, run_thread, self));
  EACH (self) OK(pthread_join(threads[self - all], NULL));
  EACH (self) tear_down(self);
}

// Neighbours use two communicators in opposite orders, each on a stream of its own.
static void in_opposite_orders(void) {
  ncclComm_t others[MOST_RANKS];
  cudaStream_t streams[MOST_RANKS];
  int *counters[MOST_RANKS];
  set_up_all();
  OK(ncclCommInitAll(others, ranks, NULL));
  for (int i = 0; i < ranks; i++) {
    OK(cudaSetDevice(i) || cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking));
    OK(cudaMallocManaged((void **)&counters[i], sizeof(int), cudaMemAttachGlobal));
    *counters[i] = 1;
  }
  for (int i = 0; i < ranks; i++) {
    if (i % 2 == 0) reduce(&all[i], ncclMax, all[i].comm);
    OK(ncclAllReduce(counters[i], counters[i], 1, ncclInt, ncclSum, others[i], streams[i]));
    if (i % 2 == 1) reduce(&all[i], ncclMax, all[i].comm);
  }
  EACH (self) expect(self, ranks);
  for (int i = 0; i < ranks; i++) CHECK(cudaStreamSynchronize(streams[i]) == cudaSuccess && *counters[i] == ranks);
  for (int i = 0; i < ranks; i++) OK(ncclCommDestroy(others[i]));
  EACH (self) tear_down(self);
}

static int left_of(const struct rank *self) { return (self->number + ranks - 1) % ranks; }

static void send_right_and_receive(const struct rank *self) {
  OK(ncclSend(self->data, COUNT, ncclInt, (self->number + 1) % ranks, self->comm, self->stream));
  OK(ncclRecv(self->data, COUNT, ncclInt, left_of(self), self->comm, self->stream));
}

static void shift_in_place(void) {
  set_up_all();
  OK(ncclGroupStart());
  EACH (self) send_right_and_receive(self);
  OK(ncclGroupEnd());
  EACH (self) expect(self, left_of(self) + 1);
  EACH (self) tear_down(self);
}

static void facing_sends(void) {
  set_up_all();
  EACH (self) send_right_and_receive(self);
  EACH (self) {
    ncclResult_t error;
    OK(cudaSetDevice(self->number) || cudaStreamSynchronize(self->stream) || ncclCommGetAsyncError(self->comm, &error));
    CHECK(error == ncclInvalidUsage && strstr(ncclGetLastError(self->comm), "deadlock in a cycle") != NULL);
  }
  EACH (self) OK(ncclCommAbort(self->comm));
}

int main(int argc, char **argv) {
  static const struct scenario scenarios[] = {{"group", in_a_group},
                                              {"no-group", without_a_group},
                                              {"threads", in_threads},
                                              {"opposite", in_opposite_orders},
                                              {"shift", shift_in_place},
                                              {"facing", facing_sends},
                                              {0}};
  OK(cudaGetDeviceCount(&ranks));
  CHECK(ranks <= MOST_RANKS);
  return run_scenario(scenarios, argc, argv);
}
