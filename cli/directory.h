// This module lists folders and recognises files that were met before, for the commands that take whole folders.
#pragma once
#include <dirent.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

struct listing {
  char **paths;  // owned; each is the folder's path and an entry's name
  size_t count;
};

// Lists the entries that are not hidden, sorted by alphasort or versionsort. On failure, leaves the listing empty and
// returns false with errno set.
bool directory_list(const char *path, int (*order)(const struct dirent **, const struct dirent **),
                    struct listing *out);
void listing_destroy(struct listing *listing);

// A set of files, by device and inode. It starts zeroed.
struct file_set {
  void *tree;  // owned
};

// Returns false if the file is in the set already.
bool file_set_add(struct file_set *set, const struct stat *file);
bool file_set_has(const struct file_set *set, const struct stat *file);
void file_set_destroy(struct file_set *set);

// $TMPDIR, or else /tmp.
const char *temporary_folder(void);
