// Preloaded in front of the library, it flips a bit in the result of every float AllReduce.
#include <tutti/nccl.h>

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  ncclResult_t result = pncclAllReduce(sendbuff, recvbuff, count, datatype, op, comm, stream);
  if (datatype == ncclFloat) ((char *)recvbuff)[4 * (count - 1)] ^= 1;
  return result;
}
