// This module opens an input file that may be gzipped, as a stream of its unpacked bytes. The caller closes the stream.
#pragma once
#include <errno.h>
#include <stdio.h>

// What errno may be after a failure to open or to read, beside the system's own codes.
enum { GZIP_CUT_OFF = ENODATA, GZIP_DAMAGED = EBADMSG, GZIP_UNSUPPORTED = ELIBACC };

// "-" is standard input. NULL on failure, with errno set.
FILE *gzip_open(const char *path);

// Like strerror, and knows the codes above.
const char *gzip_describe_error(int error);
