// The loader's own types, its statuses and its one-rank fall-back.
#include "cli/bench/elements.h"
#include "support/testing.h"
#include "tutti/loader.h"

#define SAME(name) _Static_assert((int)tuttiCcl##name == (int)nccl##name, #name);
#define SAME4(a, b, c, d) SAME(a) SAME(b) SAME(c) SAME(d)
SAME4(Success, UnhandledCudaError, SystemError, InternalError)
SAME4(InvalidArgument, InvalidUsage, RemoteError, InProgress)
SAME4(Int8, Uint8, Int32, Uint32)
SAME4(Int64, Uint64, Float16, Float32)
SAME4(Float64, Bfloat16, Float8e4m3, Float8e5m2)
SAME4(Sum, Prod, Max, Min)
SAME4(Avg, Timeout, ScalarDevice, ScalarHostImmediate)
_Static_assert(sizeof(tuttiCclUniqueId_t) == sizeof(ncclUniqueId), "the id is passed by value");
_Static_assert(offsetof(tuttiCclConfig_t, blocking) == offsetof(ncclConfig_t, blocking), "config");

static tuttiLoader_t ccl;
static tuttiCclComm_t comm;

static int join(void **state __attribute__((unused))) {
  tuttiCclUniqueId_t id;
  tuttiLoaderOpenFallback(&ccl);
  return ccl.GetUniqueId(&id) != tuttiCclSuccess || ccl.CommInitRank(&comm, 1, id, 0) != tuttiCclSuccess;
}

static int leave(void **state __attribute__((unused))) { return ccl.CommDestroy(comm) != tuttiCclSuccess; }

static void assert_refused(tuttiCclResult_t result, tuttiLoaderCode_t code, const char *words) {
  tuttiLoaderStatus_t status;
  assert_int_equal(tuttiLoaderCheck(&ccl, result, &status), code);
  assert_contains(status.message, words);
}

TEST(has_every_required_function) {
#define PRESENT(result, name, ...) assert_true(ccl.name != NULL);
#define IGNORE(...)
  TUTTI_CCL_FUNCTIONS(PRESENT, IGNORE)
  assert_true(tuttiLoaderFind(&ccl, "ncclAllReduce") == NULL);
}

TEST(collectives_copy_exactly_their_bytes) {
  static const char in[] = "three elements of any type";
  for (tuttiCclDataType_t type = 0; type <= tuttiCclFloat8e5m2; type++) {
    char out[8][sizeof in] = {{0}};
    assert_false(ccl.AllReduce(in, out[0], 3, type, tuttiCclAvg, comm, NULL) ||
                 ccl.Reduce(in, out[1], 3, type, tuttiCclMin, 0, comm, NULL) ||
                 ccl.ReduceScatter(in, out[2], 3, type, tuttiCclProd, comm, NULL) ||
                 ccl.AllGather(in, out[3], 3, type, comm, NULL) || ccl.Broadcast(in, out[4], 3, type, 0, comm, NULL) ||
                 ccl.AlltoAll(in, out[5], 3, type, comm, NULL) || ccl.Gather(in, out[6], 3, type, 0, comm, NULL) ||
                 ccl.Scatter(in, out[7], 3, type, 0, comm, NULL));
    char wanted[sizeof in] = {0};
    memcpy(wanted, in, 3 * element_bytes((ncclDataType_t)type));
    for (int i = 0; i < 8; i++) assert_memory_equal(out[i], wanted, sizeof in);
  }
}

TEST(transfers_pair_up_in_order) {
  int in[] = {1, 2}, out[] = {0, 0};
  assert_false(ccl.GroupStart() || ccl.Recv(&out[0], 1, tuttiCclInt32, 0, comm, NULL) || ccl.GroupStart() ||
               ccl.Recv(&out[1], 1, tuttiCclInt32, 0, comm, NULL) ||
               ccl.Send(&in[0], 1, tuttiCclInt32, 0, comm, NULL) || ccl.GroupEnd() ||
               ccl.Send(&in[1], 1, tuttiCclInt32, 0, comm, NULL) || ccl.GroupEnd());
  assert_memory_equal(in, out, sizeof in);

  ccl.GroupStart();
  ccl.Send(in, 1, tuttiCclInt32, 0, comm, NULL);
  assert_refused(ccl.GroupEnd(), tuttiLoaderInvalidUsage, "no other half");
  ccl.GroupStart();
  ccl.Send(in, 2, tuttiCclInt32, 0, comm, NULL);
  ccl.Recv(out, 1, tuttiCclInt32, 0, comm, NULL);
  assert_refused(ccl.GroupEnd(), tuttiLoaderInvalidUsage, "differ in size");
  assert_refused(ccl.Send(in, 1, tuttiCclInt32, 0, comm, NULL), tuttiLoaderInvalidUsage, "only within a group");
  assert_refused(ccl.GroupEnd(), tuttiLoaderInvalidUsage, "no group is open");
}

TEST(communicators_have_one_rank) {
  tuttiCclComm_t parent, child;
  int ranks = 0, rank = -1, device = 0;
  assert_false(ccl.CommInitAll(&parent, 1, &(int){3}) || ccl.CommSplit(parent, 7, 0, &child, NULL) ||
               ccl.CommCount(child, &ranks) || ccl.CommUserRank(child, &rank) || ccl.CommCuDevice(child, &device) ||
               ccl.CommAbort(child));
  assert_true(ranks == 1 && rank == 0 && device == 3);
  assert_false(ccl.CommSplit(parent, TUTTI_CCL_SPLIT_NOCOLOR, 0, &child, NULL) || ccl.CommDestroy(parent));
  assert_null(child);
  assert_refused(ccl.CommInitRank(&child, 2, (tuttiCclUniqueId_t){{0}}, 0), tuttiLoaderInvalidUsage, "only one rank");
}

TEST(bad_arguments_are_named) {
  char byte = 0;
  tuttiLoaderCode_t code = tuttiLoaderInvalidArgument;
  assert_refused(ccl.Broadcast(&byte, &byte, 1, tuttiCclInt8, 1, comm, NULL), code, "invalid argument: the root");
  assert_refused(ccl.AllGather(&byte, NULL, 1, tuttiCclInt8, comm, NULL), code, "a buffer is NULL");
  assert_refused(ccl.AllGather(&byte, &byte, 1, tuttiCclInt8, NULL, NULL), code, "comm is NULL");
  assert_refused(ccl.AllGather(&byte, &byte, 1, (tuttiCclDataType_t)12, comm, NULL), code, "datatype");
  assert_refused(ccl.AllGather(&byte, &byte, SIZE_MAX / 2, tuttiCclInt64, comm, NULL), code, "too large");
  assert_refused(ccl.AllReduce(&byte, &byte, 1, tuttiCclInt8, (tuttiCclRedOp_t)5, comm, NULL), code, "op");
}

TEST(every_result_has_a_code) {
  static const tuttiLoaderCode_t codes[] = {tuttiLoaderOk,
                                            tuttiLoaderDeviceError,
                                            tuttiLoaderSystemError,
                                            tuttiLoaderInternalError,
                                            tuttiLoaderInvalidArgument,
                                            tuttiLoaderInvalidUsage,
                                            tuttiLoaderRemoteError,
                                            tuttiLoaderInProgress,
                                            tuttiLoaderTimeout,
                                            tuttiLoaderInternalError};
  for (size_t i = 0; i < sizeof codes / sizeof *codes; i++)
    assert_int_equal(tuttiLoaderCheck(&ccl, (tuttiCclResult_t)i, NULL), codes[i]);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(has_every_required_function), cmocka_unit_test(collectives_copy_exactly_their_bytes),
      cmocka_unit_test(transfers_pair_up_in_order),  cmocka_unit_test(communicators_have_one_rank),
      cmocka_unit_test(bad_arguments_are_named),     cmocka_unit_test(every_result_has_a_code)};
  return cmocka_run_group_tests(tests, join, leave);
}
