// This module reads NCCL's configuration files: NCCL_CONF_FILE or else ~/.nccl.conf, then /etc/nccl.conf. The
// environment wins over them, and the first definition over later ones. Values go into the environment, which is where
// plugins look. The strings that it returns last as long as the process.
// Threads: any.
#pragma once

// Acts once per process.
void conf_files_load(void);

// "the environment", or the file and line that gave the variable its present value.
const char *conf_source(const char *name);

// The paths of the files that were read, in order, and then NULL.
const char *const *conf_paths(void);

// What the user should know about the files, or an empty text.
const char *conf_warnings(void);
