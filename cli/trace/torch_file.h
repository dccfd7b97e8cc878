// This module takes the kernels of NCCL and RCCL from the records of torch.profiler's JSON.
#pragma once
#include "cli/trace/recording.h"

// It starts zeroed.
struct torch_file {
  struct recording descriptions;  // owned; what the CPU's events tell of calls, numbered by the id that kernels cite
  int pid, device;
  bool has_kernels, has_several_devices;
  bool is_recognised;  // some record could come from nothing else
};

MUST_USE enum status torch_file_take(struct torch_file *file, const struct json_record *record, struct recording *out);
void torch_file_end(struct torch_file *file, struct recording *out);
