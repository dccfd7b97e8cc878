// A warm call allocates nothing, and the library's memory does not grow with the message.
#include <malloc.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/testing.h"
#include "support/trial.h"

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
enum { HAS_OWN_MALLOC = 0 };  // the sanitizers have replaced it already
static long allocations;
#else
enum { HAS_OWN_MALLOC = 1 };
static _Thread_local long allocations;

// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t),
    *__libc_memalign(size_t, size_t);
void *malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return allocations++, __libc_calloc(count, bytes); }
void *realloc(void *old, size_t bytes) { return allocations++, __libc_realloc(old, bytes); }
void *aligned_alloc(size_t alignment, size_t bytes) { return allocations++, __libc_memalign(alignment, bytes); }
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
#endif

enum { MOST_BYTES = 32 << 20 };
static char input[MOST_BYTES], output[MOST_BYTES];

static void call_everything(const struct rank *self, size_t bytes) {
  for (enum pattern_kind kind = 0; kind <= SEND_RECV; kind++) {
    struct pattern pattern = {kind, bytes / 4 / (size_t)self->ranks, ncclFloat, .rank = self->rank,
                              .ranks = self->ranks};
    CHECK_OK(pattern_call(&pattern, input, output, ncclAvg, self->comm, NULL, NULL));
  }
}

static void warm_calls(struct rank *self) {
  for (size_t bytes = 16; bytes < 4000000; bytes *= 9) call_everything(self, bytes);
  long before = allocations;
  CHECK(before > 0);  // so the counting works
  for (size_t bytes = 16; bytes < 4000000; bytes *= 9) call_everything(self, bytes);
  CHECK(allocations == before);
}

TEST(a_warm_call_allocates_nothing) {
  if (!HAS_OWN_MALLOC) skip_because("sanitizer: it has its own malloc");
  // Two ranks, since a rank that is stuck for long opens a connection to ask why, unless it has one already.
  run_job(&(struct job){2, warm_calls, .hosts = "aa"});
  run_job(&(struct job){2, warm_calls, .hosts = "ab"});
}

static size_t shared_bytes(void) {
  for (int fd = 0; fd < 100; fd++) {
    char path[32], target[64] = "";
    struct stat file;
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, "memfd:tutti") != NULL && fstat(fd, &file) == 0)
      return (size_t)file.st_blocks * 512;
  }
  return 0;
}

static void growing_messages(struct rank *self) {
  for (size_t bytes = 16; bytes <= MOST_BYTES; bytes *= 8) call_everything(self, bytes);
  struct mallinfo2 heap = mallinfo2();
  size_t own = shared_bytes() / (size_t)self->ranks + heap.uordblks + heap.hblkhd;
  CHECK(shared_bytes() > 0 && own < 8 << 20);
}

TEST(memory_stays_far_below_the_message) {
  if (!HAS_OWN_MALLOC) skip_because("sanitizer: it has its own malloc");
  run_job(&(struct job){8, growing_messages, .as_threads = false});
}

static void exchange_with_all(struct rank *self) {
  for (size_t count = 1; count <= 1 << 15; count *= 8)
    CHECK_OK(ncclAlltoAll(input, output, count, ncclInt8, self->comm, NULL));
  CHECK(shared_bytes() > 0 && shared_bytes() / (size_t)self->ranks < 1152 << 10);  // a broadcast FIFO each
}

TEST(shared_memory_for_alltoall_grows_with_the_ranks_and_not_their_square) {
  if (!HAS_OWN_MALLOC) skip_because("sanitizer: it has its own malloc");
  for (int ranks = 16; ranks <= 64; ranks *= 4) run_job(&(struct job){ranks, exchange_with_all, .as_threads = false});
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_warm_call_allocates_nothing), cmocka_unit_test(memory_stays_far_below_the_message),
      cmocka_unit_test(shared_memory_for_alltoall_grows_with_the_ranks_and_not_their_square)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
