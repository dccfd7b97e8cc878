#include "cli/launch/environment.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/interface.h"
#include "base/launcher.h"
#include "cli/command.h"

void environment_set_number(const char *name, int value) {
  char text[16];
  snprintf(text, sizeof text, "%d", value);
  setenv(name, text, 1);
}

static const char *text_of(const char *name) {
  const char *text = getenv(name);
  return text != NULL ? text : "";
}

static void set_list(const char *name, const char *first, const char *second) {
  char *joined;
  if (asprintf(&joined, "%s%s%s", first, *first != '\0' && *second != '\0' ? ":" : "", second) < 0) return;
  setenv(name, joined, 1);
  free(joined);
}

// `names` ends with NULL. Preloading beats a program's RPATH, but cannot take a path with spaces.
static bool use_libraries(const char *subfolder, const char *const *names) {
  char folder[PATH_MAX], library[PATH_MAX + 32];
  snprintf(folder, sizeof folder, "%s/%s", library_folder(), subfolder);
  for (; *names != NULL; names++) {
    snprintf(library, sizeof library, "%s/%s", folder, *names);
    if (access(library, R_OK) != 0) {
      command_warn("cannot find the drop-in library %s: %s", library, strerror(errno));
      return false;
    }
    set_list("LD_PRELOAD", text_of("LD_PRELOAD"), strchr(library, ' ') != NULL ? *names : library);
  }
  set_list("LD_LIBRARY_PATH", folder, text_of("LD_LIBRARY_PATH"));
  return true;
}

bool environment_use_drop_in(void) {
  set_list("ASAN_OPTIONS", "verify_asan_link_order=0", text_of("ASAN_OPTIONS"));
  return use_libraries("tutti", (const char *[]){"libnccl.so.2", NULL});
}

bool environment_use_fake_gpus(int devices) {
  environment_set_number("TUTTI_FAKE_GPUS", devices);
  unsetenv("CUDA_VISIBLE_DEVICES");  // so far it has been about real ones
  return use_libraries("tutti/fake-gpus", (const char *[]){"libcudart.so.13", "libcudart.so.12", NULL});
}

int environment_describe_job(int ranks) {
  union address root = interface_loopback();
  socklen_t bytes = address_bytes(&root);
  struct secret secret;
  int fd = socket(root.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0 || bind(fd, &root.any, bytes) != 0 || getsockname(fd, &root.any, &bytes) != 0 ||
      setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
      random_fill(&secret, sizeof secret) != STATUS_OK) {
    command_warn("cannot reserve a port on loopback: %s", strerror(errno));
    return -1;
  }
  char text[40];
  snprintf(text, sizeof text, "%016" PRIx64 "%016" PRIx64, secret.words[0], secret.words[1]);
  setenv("TUTTI_SECRET", text, 1);
  setenv("NCCL_COMM_ID", address_format(&root).text, 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  // See launch_read.
  struct launch outer;
  if (launch_read(&outer) == STATUS_OK && outer.launcher == NULL && ranks == 1) {
    setenv(LAUNCH_SOLE_RANK, "1", 1);
  } else {
    unsetenv(LAUNCH_SOLE_RANK);
  }
  environment_set_number("WORLD_SIZE", ranks);
  environment_set_number("LOCAL_WORLD_SIZE", ranks);
  return fd;
}
