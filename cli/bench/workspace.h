// This module owns a rank's buffers for tutti bench: host memory, or device memory with a stream and a copy on the
// host. On failure, its functions print an error and return false.
#pragma once
#include <stdbool.h>
#include <stddef.h>

struct buffer {
  char *host;    // owned
  char *passed;  // what the library gets: `host`, or owned device memory
};

struct workspace {
  struct buffer input, output;
  void *stream;  // owned; NULL on the host
  int device;
  char device_name[64];
};

// Loads the driver and no more, so a process may still fork. `advice` follows the error message.
bool workspace_load_cuda(const char *advice);

// On a GPU, it makes that device's context current. The ranks of a machine take its GPUs in turn.
bool workspace_open(bool is_on_gpu, size_t bytes, struct workspace *out);

// Accepts what a failed open leaves.
void workspace_close(struct workspace *workspace);

// These wait for the stream, and do nothing on the host.
bool workspace_synchronize(const struct workspace *workspace);
bool workspace_upload(const struct workspace *workspace, struct buffer part, size_t bytes);
bool workspace_download(const struct workspace *workspace, struct buffer part, size_t bytes);

static inline struct buffer buffer_at(struct buffer buffer, size_t offset) {
  return (struct buffer){buffer.host + offset, buffer.passed + offset};
}
