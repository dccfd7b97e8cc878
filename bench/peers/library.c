#include "library.h"

#include <stdlib.h>

#include "job.h"

#ifdef WITH_MPI
#include <mpi.h>

#define OK(call) ((call) == MPI_SUCCESS)

// MPI has two calls for ReduceScatter, with different algorithms behind them.
static bool scatters_by_counts;

bool library_join(int *rank, int *ranks) {
  scatters_by_counts = getenv("HARNESS_SCATTER_BY_COUNTS") != NULL;
  return OK(MPI_Init(NULL, NULL)) && OK(MPI_Comm_rank(MPI_COMM_WORLD, rank)) &&
         OK(MPI_Comm_size(MPI_COMM_WORLD, ranks));
}

void library_leave(void) { MPI_Finalize(); }

void *library_allocate(size_t bytes) {
  void *start;
  return OK(MPI_Alloc_mem((MPI_Aint)bytes, MPI_INFO_NULL, &start)) ? start : NULL;
}

void library_free(void *start) { MPI_Free_mem(start); }

bool library_all_reduce(const float *in, float *out, size_t count) {
  return OK(MPI_Allreduce(in == out ? MPI_IN_PLACE : in, out, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD));
}

bool library_reduce(const float *in, float *out, size_t count, int root) {
  return OK(MPI_Reduce(in, out, (int)count, MPI_FLOAT, MPI_SUM, root, MPI_COMM_WORLD));
}

bool library_broadcast(float *buffer, size_t count, int root) {
  return OK(MPI_Bcast(buffer, (int)count, MPI_FLOAT, root, MPI_COMM_WORLD));
}

bool library_reduce_scatter(const float *in, float *out, size_t part) {
  if (!scatters_by_counts) return OK(MPI_Reduce_scatter_block(in, out, (int)part, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD));
  int parts[MOST_RANKS];
  for (int rank = 0; rank < job.ranks; rank++) parts[rank] = (int)part;
  return OK(MPI_Reduce_scatter(in, out, parts, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD));
}

bool library_all_gather(const float *in, float *out, size_t part) {
  return OK(MPI_Allgather(in, (int)part, MPI_FLOAT, out, (int)part, MPI_FLOAT, MPI_COMM_WORLD));
}

bool library_all_to_all(const float *in, float *out, size_t part) {
  return OK(MPI_Alltoall(in, (int)part, MPI_FLOAT, out, (int)part, MPI_FLOAT, MPI_COMM_WORLD));
}

bool library_send(const float *in, size_t count, int peer) {
  return OK(MPI_Send(in, (int)count, MPI_FLOAT, peer, 0, MPI_COMM_WORLD));
}

bool library_receive(float *out, size_t count, int peer) {
  return OK(MPI_Recv(out, (int)count, MPI_FLOAT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
}
#else
#include <tutti/tutti.h>

#define OK(call) ((call) == ncclSuccess)

ncclComm_t library_comm;

bool library_join(int *rank, int *ranks) {
  return OK(tuttiCommInitFromEnv(&library_comm)) && OK(ncclCommUserRank(library_comm, rank)) &&
         OK(ncclCommCount(library_comm, ranks));
}

void library_leave(void) { ncclCommDestroy(library_comm); }

void *library_allocate(size_t bytes) {
  void *start;
  return OK(ncclMemAlloc(&start, bytes)) ? start : NULL;
}

void library_free(void *start) { ncclMemFree(start); }

bool library_all_reduce(const float *in, float *out, size_t count) {
  return OK(ncclAllReduce(in, out, count, ncclFloat, ncclSum, library_comm, NULL));
}

bool library_reduce(const float *in, float *out, size_t count, int root) {
  return OK(ncclReduce(in, out, count, ncclFloat, ncclSum, root, library_comm, NULL));
}

bool library_broadcast(float *buffer, size_t count, int root) {
  return OK(ncclBroadcast(buffer, buffer, count, ncclFloat, root, library_comm, NULL));
}

bool library_reduce_scatter(const float *in, float *out, size_t part) {
  return OK(ncclReduceScatter(in, out, part, ncclFloat, ncclSum, library_comm, NULL));
}

bool library_all_gather(const float *in, float *out, size_t part) {
  return OK(ncclAllGather(in, out, part, ncclFloat, library_comm, NULL));
}

bool library_all_to_all(const float *in, float *out, size_t part) {
  return OK(ncclAlltoAll(in, out, part, ncclFloat, library_comm, NULL));
}

bool library_send(const float *in, size_t count, int peer) {
  return OK(ncclSend(in, count, ncclFloat, peer, library_comm, NULL));
}

bool library_receive(float *out, size_t count, int peer) {
  return OK(ncclRecv(out, count, ncclFloat, peer, library_comm, NULL));
}
#endif
