// This module runs a plugin's code in a child process, so that the command can report a crash, a hang or an exit. It
// runs one child at a time, and owns the memory that it shares with them.
#pragma once
#include "cli/plugin/plugin.h"
#include "cli/plugin/pose.h"

enum { NOTED_WARNINGS = 24 };

// In memory shared with the child. Texts may be cut short at any moment, but always end in a zero.
struct child_state {
  char doing[200];  // the call into the plugin that began last
  char name[64];
  int version;                     // of the interface that was found, or 0
  char load_error[MESSAGE_BYTES];  // why the library or the interface was not
  bool is_opened, is_deciding, is_finished;
  struct pose_reads reads;
  int warnings;
  char warned[NOTED_WARNINGS][MESSAGE_BYTES];  // distinct, over all children so far
  char ending[64];                             // such as "crashes (Segmentation fault)"; empty if all went well
};

extern struct child_state *child;

// Zeroed memory that children share. Exits if there is none.
void *child_share(size_t bytes);

// Loads the plugin as `release` would, in a process that takes the pose, and passes it to `body`.
// Returns whether all of that ran to its end.
bool child_run(const struct plugin_options *options, const struct release *release, struct pose pose,
               void (*body)(struct tuner *tuner, void *context), void *context);

// In the child.
void child_note(const char *format, ...) PRINTF_LIKE(1);
void child_log(int level, unsigned long subsystems, const char *file, int line, const char *format, ...) PRINTF_LIKE(5);

// Creates the cluster and calls the plugin's init for it. Returns the plugin's result.
int child_start_tuner(struct tuner *tuner, const struct release *release, int ranks, int nodes, struct cluster *out);
