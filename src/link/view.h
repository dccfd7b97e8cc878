// A read-only mapping of another rank's heap. Nothing that a borrower does can write to a lender's buffers.
#pragma once
#include "base/status.h"
#include "link/heap.h"

// Zeroed maps nothing.
struct view {
  uint64_t inode;
  char *start;
  size_t bytes;
};

// Whether this process may open the descriptors of the other, judged by one that both have for the same file.
bool view_is_possible(int pid, int their_fd, int own_fd);

// Makes the view reach the loan, which invalidates earlier pointers into it.
MUST_USE enum status view_extend(struct view *view, int pid, const struct loan *loan, size_t bytes);

// NULL unless the view reaches it.
static inline const char *view_find(const struct view *view, const struct loan *loan, size_t bytes) {
  bool is_within = loan->inode == view->inode && loan->offset <= view->bytes && bytes <= view->bytes - loan->offset;
  return is_within ? view->start + loan->offset : NULL;
}

void view_close(struct view *view);
