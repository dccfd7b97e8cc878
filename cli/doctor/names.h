// What a variable's name means to Tutti.
#pragma once

enum name_kind {
  NAME_FOREIGN,    // nothing to do with Tutti or NCCL
  NAME_SETTING,    // in the library's table
  NAME_PLUGIN,     // read by Tutti's plugins
  NAME_NO_EFFECT,  // NCCL's, and without meaning here
  NAME_MISSPELT,
  NAME_UNKNOWN,  // has the prefix, but is like no name that is known
};

// For NAME_MISSPELT, *meant is the likely name.
enum name_kind name_classify(const char *name, const char **meant);
