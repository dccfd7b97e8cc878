// This module starts, awaits and ends child processes, for tutti run, sweep and plugin. The caller owns a child from
// process_fork until it has reaped it.
// Threads: only a process with one thread forks. Any thread may list and signal.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

// Exit statuses, as shells give them.
enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNALLED = 128 };

// Like fork, but the child gets `orphan_signal` when this process ends, and repeats none of its buffered output.
pid_t process_fork(int orphan_signal);

// Waits until the child has ended, without reaping it. Returns false if `limit_ns` passes first, or if `pause`, which
// does the sleeping, returns false.
bool process_await(pid_t pid, int64_t limit_ns, bool (*pause)(const void *context), const void *context);

// Kills the child if it still runs, or its whole group if `is_group`, and reaps it. Returns waitpid's status.
int process_finish(pid_t pid, bool is_group);

// These take waitpid's status. The text is such as "exited with status 3".
int process_exit_status(int how);
struct process_ending {
  char text[96];
};
struct process_ending process_describe_ending(int how);

// The rest is about all the processes below this one, as /proc lists them. The caller is a subreaper, so a program
// stays among them when its wrapper script has ended.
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
