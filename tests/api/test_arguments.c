// A bad argument gets NCCL's code and a text that names it. Nothing is written, and the communicator stays usable.
#include "support/testing.h"
#include "support/trial.h"

#define INVALID(call, text) CHECK_FAILS(call, ncclInvalidArgument, text)
#define MISUSED(call, text) CHECK_FAILS(call, ncclInvalidUsage, text)

static void still_works(ncclComm_t comm) { trial_run(comm, &(struct trial){ALL_REDUCE, 100, ncclFloat, .seed = 1}); }

static void bad_collectives(struct rank *self) {
  ncclComm_t comm = self->comm;
  int in[8] = {1, 2, 3, 4}, out[8] = {0};
  if (self->rank == 0) {  // alone, so a refused call must not count as one
    INVALID(ncclAllReduce(in, out, 4, ncclInt, ncclSum, NULL, NULL), "comm is NULL");
    INVALID(ncclAllReduce(in, out, 4, ncclInt, ncclSum, (ncclComm_t)in, NULL), "not a communicator");
    INVALID(ncclAllReduce(NULL, out, 4, ncclInt, ncclSum, comm, NULL), "ncclAllReduce: sendbuff is NULL");
    INVALID(ncclAllReduce(in, NULL, 4, ncclInt, ncclSum, comm, NULL), "recvbuff is NULL");
    INVALID(ncclAllReduce(in, out, 4, ncclNumTypes, ncclSum, comm, NULL), "datatype is 12");
    INVALID(ncclAllReduce(in, out, 4, (ncclDataType_t)-1, ncclSum, comm, NULL), "datatype is -1");
    INVALID(ncclAllReduce(in, out, 4, ncclInt, ncclNumOps, comm, NULL), "op 5");
    INVALID(ncclAllReduce(in, out, 0, ncclInt, (ncclRedOp_t)-3, comm, NULL), "op -3");
    INVALID(ncclAllReduce(in, out, SIZE_MAX / 2, ncclInt, ncclSum, comm, NULL), "count");
    INVALID(ncclAllGather(in, out, (size_t)1 << 47, ncclChar, comm, NULL), "overflows");
    INVALID(ncclAllReduce((char *)in + 1, out, 4, ncclInt, ncclSum, comm, NULL), "not aligned");
    INVALID(ncclAllReduce(out, out + 1, 4, ncclInt, ncclSum, comm, NULL), "overlap");
    INVALID(ncclAllGather(out + 2, out, 2, ncclInt, comm, NULL), "overlap");
    INVALID(ncclBroadcast(in, out, 4, ncclInt, 2, comm, NULL), "root is 2");
    INVALID(ncclReduce(in, out, 0, ncclInt, ncclSum, -1, comm, NULL), "root is -1");
    INVALID(ncclGather(in, NULL, 4, ncclInt, 0, comm, NULL), "recvbuff");
    INVALID(ncclSend(in, 4, ncclInt, 7, comm, NULL), "peer is 7");
    INVALID(ncclRecv(NULL, 4, ncclInt, 1, comm, NULL), "recvbuff");
    MISUSED(ncclSend(in, 4, ncclInt, 0, comm, NULL), "same group");
    CHECK(memcmp(out, (int[8]){0}, sizeof out) == 0);
  }
  CHECK_OK(ncclAllReduce(NULL, NULL, 0, ncclInt, ncclSum, comm, NULL));
  still_works(comm);
}

TEST(collectives) { assert_string_equal(run_job(&(struct job){2, bad_collectives, .as_threads = true}), ""); }

static void bad_operators(struct rank *self) {
  ncclRedOp_t op = ncclSum;
  ncclComm_t other;
  float scalar = 2, value = 1;
  INVALID(ncclRedOpCreatePreMulSum(NULL, &scalar, ncclFloat, ncclScalarHostImmediate, self->comm), "op is NULL");
  INVALID(ncclRedOpCreatePreMulSum(&op, NULL, ncclFloat, ncclScalarHostImmediate, self->comm), "scalar is NULL");
  INVALID(ncclRedOpCreatePreMulSum(&op, &scalar, ncclFloat, (ncclScalarResidence_t)2, self->comm), "residence");
  CHECK(op == ncclSum);
  CHECK_OK(ncclRedOpCreatePreMulSum(&op, &scalar, ncclFloat, ncclScalarHostImmediate, self->comm));
  CHECK_OK(ncclCommSplit(self->comm, 0, 0, &other, NULL));
  INVALID(ncclAllReduce(&value, &value, 1, ncclInt, op, self->comm, NULL), "created for f32");
  INVALID(ncclAllReduce(&value, &value, 1, ncclFloat, op, other, NULL), "of this communicator");
  INVALID(ncclRedOpDestroy(ncclSum, self->comm), "built in");
  CHECK_OK(ncclRedOpDestroy(op, self->comm));
  INVALID(ncclRedOpDestroy(op, self->comm), "op ");
  INVALID(ncclAllReduce(&value, &value, 1, ncclFloat, op, self->comm, NULL), "op ");
  CHECK(value == 1);
  CHECK_OK(ncclCommDestroy(other));
}

TEST(operators) { run_job(&(struct job){2, bad_operators, .as_threads = true}); }

static void bad_init(struct rank *self) {
  ncclComm_t comm = (ncclComm_t)self, pair[2];
  INVALID(ncclGetUniqueId(NULL), "uniqueId is NULL");
  INVALID(ncclCommInitRank(NULL, 1, self->id, 0), "comm is NULL");
  INVALID(ncclCommInitRank(&comm, 0, self->id, 0), "nranks is 0");
  CHECK(comm == NULL);
  INVALID(ncclCommInitRank(&comm, 2, self->id, 2), "rank is 2");
  INVALID(ncclCommInitRank(&comm, 1, (ncclUniqueId){{0}}, 0), "commId");
  INVALID(ncclCommInitAll(pair, 0, NULL), "ndev is 0");
  INVALID(ncclCommInitAll(pair, 2, (int[]){0, -1}), "devlist[1]");
  MISUSED(ncclCommInitAll(pair, 2, (int[]){3, 3}), "repeats device 3");

  ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER, config = fresh;
  config.magic = 0;
  INVALID(ncclCommInitRankConfig(&comm, 1, self->id, 0, &config), "initializer");
  config = fresh;
  config.blocking = 2;
  INVALID(ncclCommInitRankConfig(&comm, 1, self->id, 0, &config), "config->blocking is 2");
  config = fresh;
  config.minCTAs = 3;
  config.maxCTAs = 2;
  INVALID(ncclCommInitRankConfig(&comm, 1, self->id, 0, &config), "minCTAs");
  CHECK(comm == NULL);

  // NCCL 2.14's struct ends in padding where a later field lies.
  struct {
    size_t size;
    unsigned magic, version;
    int blocking, padding;
  } old = {24, NCCL_API_MAGIC, 21403, 1, -77};
  CHECK_OK(ncclCommInitRankConfig(&self->comm, 1, self->id, 0, (ncclConfig_t *)(void *)&old));
  still_works(self->comm);
}

TEST(init) { run_job(&(struct job){1, bad_init, .joins_itself = true}); }

static void bad_handles(struct rank *self) {
  ncclComm_t gone, next;
  int number = -5;
  INVALID(ncclGetVersion(NULL), "version is NULL");
  INVALID(ncclCommCount(NULL, &number), "comm is NULL");
  INVALID(ncclCommCount(self->comm, NULL), "count is NULL");
  INVALID(ncclCommUserRank(self->comm, NULL), "rank is NULL");
  INVALID(ncclCommGetAsyncError(self->comm, NULL), "asyncError is NULL");
  INVALID(ncclCommSplit(self->comm, 0, 0, NULL, NULL), "newcomm is NULL");
  CHECK_OK(ncclCommDestroy(NULL));
  CHECK_OK(ncclCommAbort(NULL));
  CHECK_OK(ncclCommFinalize(NULL));

  CHECK_OK(ncclCommInitAll(&gone, 1, NULL));
  CHECK_OK(ncclCommFinalize(gone));
  INVALID(ncclCommFinalize(gone), "finalized");
  MISUSED(ncclBcast(&number, 1, ncclInt, 0, gone, NULL), "finalized");
  CHECK_OK(ncclCommDestroy(gone));
  CHECK_OK(ncclCommInitAll(&next, 1, NULL));  // takes the old one's place
  INVALID(ncclCommCount(gone, &number), "destroyed");
  INVALID(ncclBcast(&number, 1, ncclInt, 0, gone, NULL), "destroyed");
  INVALID(ncclCommDestroy(gone), "destroyed");
  CHECK(number == -5);
  still_works(next);
  CHECK_OK(ncclCommDestroy(next));
}

TEST(handles) { run_job(&(struct job){1, bad_handles, .as_threads = true}); }

static void memory(struct rank *self) {
  void *buffer, *registration;
  INVALID(ncclMemAlloc(NULL, 8), "ptr is NULL");
  INVALID(ncclMemAlloc(&buffer, SIZE_MAX), "size");
  CHECK_OK(ncclMemAlloc(&buffer, 5000));
  CHECK((uintptr_t)buffer % 4096 == 0);
  memset(buffer, 1, 5000);
  INVALID(ncclCommRegister(self->comm, buffer, 5000, NULL), "handle is NULL");
  INVALID(ncclCommRegister(self->comm, NULL, 5000, &registration), "buff is NULL");
  CHECK_OK(ncclCommRegister(self->comm, buffer, 5000, &registration));
  CHECK_OK(ncclCommDeregister(self->comm, registration));
  MISUSED(ncclCommDeregister(self->comm, registration), "handle");
  CHECK_OK(ncclCommDeregister(self->comm, NULL));
  INVALID(ncclMemFree(&buffer), "not from ncclMemAlloc");
  CHECK_OK(ncclMemFree(buffer));
  INVALID(ncclMemFree(buffer), "freed already");
  CHECK_OK(ncclMemFree(NULL));
}

TEST(allocation_and_registration) { run_job(&(struct job){1, memory, .as_threads = true}); }

static void call_configs(struct rank *self) {
  int value = 1, all[2];
  ncclCollConfig_t fresh = NCCL_COLLCONFIG_INITIALIZER, config = fresh;
  config.algSelection = "rign";
  INVALID(ncclAllGatherConfig(&value, all, 1, ncclInt, self->comm, NULL, &config), "'rign'");
  config.algSelection = "tree";
  INVALID(ncclAllGatherConfig(&value, all, 1, ncclInt, self->comm, NULL, &config), "algSelection");
  config.forceAlgSelection = 0;
  for (enum pattern_kind kind = 0; kind <= SCATTER; kind++)
    trial_run(self->comm, &(struct trial){kind, 300, ncclInt, .config = &config});
  config = fresh;
  config.maxCTAs = 0;
  INVALID(ncclAllGatherConfig(&value, all, 1, ncclInt, self->comm, NULL, &config), "maxCTAs");
  config = fresh;
  config.launchCompletionEvent = (cudaEvent_t)(void *)all;
  MISUSED(ncclAllGatherConfig(&value, all, 1, ncclInt, self->comm, NULL, &config), "launchCompletionEvent");
}

TEST(per_call_configuration) { run_job(&(struct job){2, call_configs, .as_threads = true}); }

// From NCCL's device headers.
struct properties {
  size_t size;
  unsigned magic, version;
  int rank, ranks, device, nvml_device;
  bool has_device_api, has_multimem;
  char beyond;
};
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, struct properties *props);
ncclResult_t ncclDevCommCreate(ncclComm_t comm, const void *requirements, void *out);

static void gpu_calls(struct rank *self) {
  ncclWindow_t window = (ncclWindow_t)(void *)self;
  CHECK_OK(ncclCommWindowRegister(self->comm, self, sizeof *self, &window, NCCL_WIN_COLL_SYMMETRIC));
  CHECK(window == NULL);
  CHECK_OK(ncclCommWindowDeregister(self->comm, window));
  MISUSED(ncclDevCommCreate(self->comm, self, self), "ncclDevCommCreate: this needs GPU");
  MISUSED(ncclSignal(0, 0, 0, 0, self->comm, NULL), "does not implement");
  MISUSED(ncclCommSuspend(self->comm, NCCL_SUSPEND_MEM), "does not implement");
  struct properties properties = {offsetof(struct properties, beyond), NCCL_API_MAGIC, 22902, .has_device_api = true,
                                  .beyond = 7};
  CHECK_OK(ncclCommQueryProperties(self->comm, &properties));
  CHECK(properties.rank == self->rank && properties.ranks == 2 && !properties.has_device_api && properties.beyond == 7);

  ncclEncryptionConfig_t encryption = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
  CHECK_OK(ncclSetEncryption(&encryption));
  encryption.mode = NCCL_ENCRYPTION_MODE_PSK;
  encryption.psk = "key";
  MISUSED(ncclSetEncryption(&encryption), "encryption");
  still_works(self->comm);
}

TEST(what_needs_a_gpu_or_encryption_declines) { run_job(&(struct job){2, gpu_calls, .as_threads = true}); }

static void queries(struct rank *self) {
  (void)self;
  int version, length;
  int8_t narrow;
  const char *text, **keys;
  ncclParamHandle_t handle;
  CHECK(strcmp(ncclGetLastError(NULL), "") == 0);
  CHECK_OK(ncclGetVersion(&version));
  CHECK(version == 23007);
  setenv("TUTTI_NCCL_VERSION", "22703", 1);
  CHECK_OK(pncclGetVersion(&version));
  CHECK(version == 22703);
  CHECK(strcmp(ncclGetErrorString(ncclSuccess), "no error") == 0 &&
        strcmp(ncclGetErrorString(ncclTimeout), "timeout") == 0);
  CHECK(strcmp(ncclGetErrorString(ncclNumResults), "unknown result code") == 0);

  INVALID(ncclParamBind(&handle, "NCCL_NOTHING"), "NCCL_NOTHING");
  CHECK_OK(ncclParamBind(&handle, "TUTTI_NCCL_VERSION"));
  CHECK_OK(ncclParamGetI32(handle, &version));
  CHECK(version == 22703);
  INVALID(ncclParamGetI8(handle, &narrow), "does not fit");
  CHECK_OK(ncclParamGetParameter("NCCL_SOCKET_IFNAME", &text, &length));
  CHECK(strcmp(text, "lo") == 0 && length == 2);
  CHECK_OK(ncclParamGetAllParameterKeys(&keys, &length));
  CHECK(length > 10 && strcmp(keys[0], "NCCL_DEBUG") == 0);
}

TEST(versions_strings_and_parameters) { run_job(&(struct job){1, queries, .as_threads = false}); }

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(collectives),
                                     cmocka_unit_test(operators),
                                     cmocka_unit_test(init),
                                     cmocka_unit_test(handles),
                                     cmocka_unit_test(allocation_and_registration),
                                     cmocka_unit_test(per_call_configuration),
                                     cmocka_unit_test(what_needs_a_gpu_or_encryption_declines),
                                     cmocka_unit_test(versions_strings_and_parameters)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
