#include "cli/plugin/pose.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/launcher.h"
#include "cli/launch/environment.h"

// The first host is this one. The others differ in their names' lengths, and in their first and last characters.
static const char *const host_names[POSES] = {NULL, "node1", "gpu-host-028"};

// They go back, so that no wait for a time of day gets longer. The last changes every field of a date.
static const int64_t seconds_ago[POSES] = {0, 1, ((INT64_C(403) * 24 + 13) * 60 + 31) * 60 + 8};

static struct pose taken;
static struct pose_reads *noted;  // NULL until a pose is taken
static const bool *is_racing;
static int64_t first_second, shift_ns;
static _Atomic int64_t raced_ns;

static int read_clock(clockid_t clock, struct timespec *out) {
  static _Atomic(void *) next;
  void *found = atomic_load_explicit(&next, memory_order_relaxed);
  if (found == NULL) atomic_store_explicit(&next, found = dlsym(RTLD_NEXT, "clock_gettime"), memory_order_relaxed);
  int (*function)(clockid_t, struct timespec *);
  memcpy((void *)&function, (const void *)&found, sizeof found);
  return function(clock, out);
}

static int64_t time_of_day_ns(void) {
  struct timespec now;
  read_clock(CLOCK_REALTIME, &now);
  return now.tv_sec * SECOND_NS + now.tv_nsec;
}

void pose_prepare(void) {
  if (first_second == 0) first_second = time_of_day_ns() / SECOND_NS - 1;
}

void pose_take(struct pose pose, const bool *is_deciding, struct pose_reads *reads) {
  for (int i = 0; i < LAUNCHERS; i++) {
    environment_set_number(launchers[i].rank, pose.rank);
    environment_set_number(launchers[i].local_rank, pose.rank);
  }
  // PMIx gives no size, so it is not among the launchers. Nothing shows that a variable is read, so these go by rank.
  static const char *const numbers[] = {"PMIX_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_NODEID"};
  static const char *const names[] = {"HOSTNAME", "SLURMD_NODENAME", "NCCL_HOSTID"};
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) environment_set_number(numbers[i], pose.rank);
  for (size_t i = 0; i < sizeof names / sizeof *names && pose.rank > 0; i++) setenv(names[i], host_names[pose.rank], 1);
  // The fraction of a second stays real, so that a seed taken from it differs between any two children.
  int64_t now_ns = time_of_day_ns();
  shift_ns = (first_second - seconds_ago[pose.time]) * SECOND_NS + now_ns % MILLISECOND_NS - now_ns;
  is_racing = pose.time == POSES - 1 ? is_deciding : NULL;
  taken = pose;
  noted = reads;
}

int clock_gettime(clockid_t clock_id, struct timespec *tp) {
  int result = read_clock(clock_id, tp);
  if (noted == NULL || result != 0) return result;
  noted->time = true;
  if (is_racing != NULL && *is_racing) raced_ns += SECOND_NS;
  bool is_time_of_day = clock_id == CLOCK_REALTIME || clock_id == CLOCK_REALTIME_COARSE;
  *tp = clock_timespec(tp->tv_sec * SECOND_NS + tp->tv_nsec + raced_ns + (is_time_of_day ? shift_ns : 0));
  return 0;
}

#if __GLIBC_PREREQ(2, 31)
int gettimeofday(struct timeval *restrict tv, void *restrict tz) {
#else
int gettimeofday(struct timeval *restrict tv, struct timezone *restrict tz) {
#endif
  (void)tz;
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  *tv = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
  return 0;
}

time_t time(time_t *timer) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  if (timer != NULL) *timer = now.tv_sec;
  return now.tv_sec;
}

int uname(struct utsname *name) {
  int result = (int)syscall(SYS_uname, name);
  if (noted != NULL) noted->host = true;
  if (result == 0 && taken.host > 0) snprintf(name->nodename, sizeof name->nodename, "%s", host_names[taken.host]);
  return result;
}

int gethostname(char *name, size_t len) {
  struct utsname names;
  if (uname(&names) != 0) return -1;
  size_t bytes = strlen(names.nodename) + 1;
  memcpy(name, names.nodename, bytes < len ? bytes : len);
  if (bytes > len) errno = ENAMETOOLONG;
  return bytes > len ? -1 : 0;
}
