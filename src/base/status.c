#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local struct error latest;

static const char *remedy(int error) {
  switch (error) {
    case EMFILE: return "; raise the descriptor limit (ulimit -n)";
    case ENFILE: return "; raise the system's descriptor limit (fs.file-max)";
    case ENOMEM: return "; free some memory or raise its limit (ulimit -v, the container's limit, vm.max_map_count)";
    case ENOBUFS: return "; free some memory or raise the limits on socket memory (net.ipv4.tcp_mem)";
    case EADDRNOTAVAIL: return "; check the address, or widen the range of ports (net.ipv4.ip_local_port_range)";
    default: return "";
  }
}

void status_describe(struct site site, int error, const char *format, ...) {
  char text[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  if (error != 0) {
    char buffer[128];
    size_t used = strlen(text);
    snprintf(text + used, sizeof text - used, ": %s%s", strerror_r(error, buffer, sizeof buffer), remedy(error));
  }
  memcpy(latest.message, text, strlen(text) + 1);
  latest.site = site;
  latest.rank = NO_RANK;
  latest.errnum = error;
}

void status_prefix(const char *format, ...) {
  char text[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  snprintf(text + strlen(text), sizeof text - strlen(text), ": %s", latest.message);
  memcpy(latest.message, text, sizeof text);
}

void status_set_rank(int rank) { latest.rank = rank; }
int status_rank(void) { return latest.rank; }
int status_errnum(void) { return latest.errnum; }

const char *status_message(void) { return latest.message; }

struct site status_site(void) {
  return latest.site;
}

void error_save(struct error *out, enum status status) {
  *out = latest;
  out->status = status;
}

__attribute__((noinline)) enum status error_restore(const struct error *error) {
  if (error->status != STATUS_OK) latest = *error;
  return error->status;
}
