// The calls under test, on floats: MPI's when built WITH_MPI, and otherwise Tutti's. Each returns true on success.
#pragma once
#include <stdbool.h>
#include <stddef.h>

bool library_join(int *rank, int *ranks);
void library_leave(void);

// Memory from the library's own allocator, or NULL.
void *library_allocate(size_t bytes);
void library_free(void *start);

// In place if `in` is `out`.
bool library_all_reduce(const float *in, float *out, size_t count);
bool library_reduce(const float *in, float *out, size_t count, int root);
bool library_broadcast(float *buffer, size_t count, int root);

// `part` is the count for each rank.
bool library_reduce_scatter(const float *in, float *out, size_t part);
bool library_all_gather(const float *in, float *out, size_t part);
bool library_all_to_all(const float *in, float *out, size_t part);

bool library_send(const float *in, size_t count, int peer);
bool library_receive(float *out, size_t count, int peer);

// Tutti only: the communicator that the calls use, which a harness may swap for another.
extern struct ncclComm *library_comm;
