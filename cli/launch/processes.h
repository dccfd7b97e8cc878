// The processes below this one, as /proc lists them. The caller is a subreaper, so a program stays among them when its
// wrapper script has ended.
// Threads: any.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct process {
  pid_t pid, parent;
  bool has_children;
};

// Lists the living descendants in *out, which the caller frees. There are none if /proc cannot tell.
size_t processes_list(struct process **out);

// A hash of the command line without its digits, which is the same for the ranks of one program.
uint64_t process_command(pid_t pid);

// Returns how many got the signal.
size_t processes_signal(int signal);

// Returns when none is left, including those that were forked meanwhile, or when the rest cannot be killed.
void processes_kill(void);
