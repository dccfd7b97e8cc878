// The buffers of a group's calls. Calls of one queue run in order, and any number may read one buffer. Other calls run
// side by side, so NCCL leaves the result undefined if one writes what another uses.
//
// Among the transfers of one communicator, some such cases have an evident meaning, that of making the calls in turn:
//   - A send, then a receive into its buffer. The send reads a snapshot.
//   - A receive, then a send of more than that buffer, or of a buffer that was sent before the receive too. The send
//     waits for the receive.
// They get that meaning, with a warning, and the rest are refused. A receive and then a send of one buffer may be meant
// to swap data, or to pass it on.
// Threads: whoever has the group.
#pragma once
#include "exec/task.h"

// Memory that one task reads or writes.
struct access {
  uintptr_t start, end;
  struct task *task;
  bool is_write;
  size_t next_write, next_queue;  // in sorted order, the first later one that writes, or is of another queue
};
enum { ACCESSES_PER_TASK = 3 };

// What a group with overlaps needs. Tasks are named by their places in it.
struct overlaps {
  size_t count;
  struct overlap {
    void *snapshot;            // owned, or NULL; the task's input
    const void *early_source;  // if the snapshot is to be taken before the group starts, of what
    const void *late_source;   // the same, if it is taken when the receives that the task waits for have ended
    size_t first_edge;         // of those that start at this task, plus one; or 0
    bool replaces_sent_data;
  } * tasks;  // owned
  size_t edge_count;
  struct edge {
    size_t from, to, next;  // `to` waits for a receive to end, or for a send's late snapshot
    bool is_doubtful;       // the send may not mean to wait
  } * edges;                // owned
};

// The group's tasks have their plans. This joins the two halves of each transfer between a rank and itself into one
// task, and sets `has_overlaps`. If so, it sets the tasks' `waits`, and points sends at snapshots that are yet to be
// taken.
MUST_USE enum status overlaps_resolve(struct task_group *group);

// Call when a task has finished. Calls `offer` for each task that now waits for no other.
void overlaps_release(const struct task *task, void (*offer)(struct task *task));

void overlaps_destroy(struct overlaps *overlaps);
