#include "cli/directory.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "cli/memory.h"

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

bool directory_list(const char *path, int (*order)(const struct dirent **, const struct dirent **),
                    struct listing *out) {
  struct dirent **entries;
  *out = (struct listing){0};
  int count = scandir(path, &entries, is_visible, order);
  if (count < 0) return false;
  *out = (struct listing){allocate((size_t)count, sizeof *out->paths), (size_t)count};
  for (int i = 0; i < count; i++) {
    out->paths[i] = format_text("%s%s%s", path, path[strlen(path) - 1] == '/' ? "" : "/", entries[i]->d_name);
    free(entries[i]);
  }
  free(entries);
  return true;
}

void listing_destroy(struct listing *listing) {
  for (size_t i = 0; i < listing->count; i++) free(listing->paths[i]);
  free(listing->paths);
}

struct file_id {
  dev_t device;
  ino_t inode;
};

static int compare_ids(const void *left, const void *right) {
  const struct file_id *a = left, *b = right;
  if (a->device != b->device) return a->device < b->device ? -1 : 1;
  return (a->inode > b->inode) - (a->inode < b->inode);
}

bool file_set_has(const struct file_set *set, const struct stat *file) {
  return tfind(&(struct file_id){file->st_dev, file->st_ino}, &set->tree, compare_ids) != NULL;
}

bool file_set_add(struct file_set *set, const struct stat *file) {
  if (file_set_has(set, file)) return false;
  struct file_id id = {file->st_dev, file->st_ino};
  or_exit(tsearch(copy_or_exit(&id, sizeof id), &set->tree, compare_ids));
  return true;
}

void file_set_destroy(struct file_set *set) { tdestroy(set->tree, free); }

const char *temporary_folder(void) {
  const char *folder = getenv("TMPDIR");
  return folder != NULL && *folder != '\0' ? folder : "/tmp";
}
