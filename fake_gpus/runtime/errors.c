// The last error, and the names of errors.
#include <stdatomic.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "fake_gpus/runtime/runtime.h"

// clang-format off
#define ERRORS_NEVER_RETURNED(X) \
  X(CudartUnloading, 4) X(ProfilerDisabled, 5) X(ProfilerNotInitialized, 6) X(ProfilerAlreadyStarted, 7) \
  X(ProfilerAlreadyStopped, 8) X(InvalidConfiguration, 9) X(InvalidSymbol, 13) X(InvalidHostPointer, 16) \
  X(InvalidDevicePointer, 17) X(InvalidTexture, 18) X(InvalidTextureBinding, 19) X(InvalidChannelDescriptor, 20) \
  X(AddressOfConstant, 22) X(TextureFetchFailed, 23) X(TextureNotBound, 24) X(SynchronizationError, 25) \
  X(InvalidFilterSetting, 26) X(InvalidNormSetting, 27) X(MixedDeviceExecution, 28) X(NotYetImplemented, 31) \
  X(MemoryValueTooLarge, 32) X(StubLibrary, 34) X(InsufficientDriver, 35) X(CallRequiresNewerDriver, 36) \
  X(InvalidSurface, 37) X(DuplicateVariableName, 43) X(DuplicateTextureName, 44) X(DuplicateSurfaceName, 45) \
  X(DevicesUnavailable, 46) X(IncompatibleDriverContext, 49) X(MissingConfiguration, 52) X(PriorLaunchFailure, 53) \
  X(LaunchMaxDepthExceeded, 65) X(LaunchFileScopedTex, 66) X(LaunchFileScopedSurf, 67) X(SyncDepthExceeded, 68) \
  X(LaunchPendingCountExceeded, 69) X(InvalidDeviceFunction, 98) X(DeviceNotLicensed, 102) \
  X(SoftwareValidityNotEstablished, 103) X(StartupFailure, 127) X(InvalidKernelImage, 200) \
  X(DeviceUninitialized, 201) X(MapBufferObjectFailed, 205) X(UnmapBufferObjectFailed, 206) X(ArrayIsMapped, 207) \
  X(AlreadyMapped, 208) X(NoKernelImageForDevice, 209) X(AlreadyAcquired, 210) X(NotMapped, 211) \
  X(NotMappedAsArray, 212) X(NotMappedAsPointer, 213) X(ECCUncorrectable, 214) X(UnsupportedLimit, 215) \
  X(DeviceAlreadyInUse, 216) X(PeerAccessUnsupported, 217) X(InvalidPtx, 218) X(InvalidGraphicsContext, 219) \
  X(NvlinkUncorrectable, 220) X(JitCompilerNotFound, 221) X(UnsupportedPtxVersion, 222) \
  X(JitCompilationDisabled, 223) X(UnsupportedExecAffinity, 224) X(UnsupportedDevSideSync, 225) X(Contained, 226) \
  X(InvalidSource, 300) X(FileNotFound, 301) X(SharedObjectSymbolNotFound, 302) X(SharedObjectInitFailed, 303) \
  X(OperatingSystem, 304) X(IllegalState, 401) X(LossyQuery, 402) X(SymbolNotFound, 500) X(IllegalAddress, 700) \
  X(LaunchOutOfResources, 701) X(LaunchTimeout, 702) X(LaunchIncompatibleTexturing, 703) \
  X(SetOnActiveProcess, 708) X(ContextIsDestroyed, 709) X(Assert, 710) X(TooManyPeers, 711) \
  X(HardwareStackError, 714) X(IllegalInstruction, 715) X(MisalignedAddress, 716) X(InvalidAddressSpace, 717) \
  X(InvalidPc, 718) X(LaunchFailure, 719) X(CooperativeLaunchTooLarge, 720) X(TensorMemoryLeak, 721) \
  X(SystemNotReady, 802) X(SystemDriverMismatch, 803) X(CompatNotSupportedOnDevice, 804) \
  X(MpsConnectionFailed, 805) X(MpsRpcFailure, 806) X(MpsServerNotReady, 807) X(MpsMaxClientsReached, 808) \
  X(MpsMaxConnectionsReached, 809) X(MpsClientTerminated, 810) X(CdpNotSupported, 811) X(CdpVersionMismatch, 812) \
  X(StreamCaptureUnsupported, 900) X(StreamCaptureInvalidated, 901) X(StreamCaptureMerge, 902) \
  X(StreamCaptureUnmatched, 903) X(StreamCaptureUnjoined, 904) X(StreamCaptureIsolation, 905) \
  X(StreamCaptureImplicit, 906) X(CapturedEvent, 907) X(StreamCaptureWrongThread, 908) X(Timeout, 909) \
  X(GraphExecUpdateFailure, 910) X(ExternalDevice, 911) X(InvalidClusterSize, 912) X(FunctionNotLoaded, 913) \
  X(InvalidResourceType, 914) X(InvalidResourceConfiguration, 915) X(ApiFailureBase, 10000)
// clang-format on
#define NAME_AS_TEXT(name, number) {number, "cudaError" #name, "cudaError" #name},

static const struct error {
  unsigned number;
  const char *name, *text;
} errors[] = {{0, "cudaSuccess", "no error"},
              {1, "cudaErrorInvalidValue", "invalid argument"},
              {2, "cudaErrorMemoryAllocation", "out of memory"},
              {3, "cudaErrorInitializationError", "initialization error"},
              {12, "cudaErrorInvalidPitchValue", "invalid pitch argument"},
              {21, "cudaErrorInvalidMemcpyDirection", "invalid copy direction for memcpy"},
              {100, "cudaErrorNoDevice", "no CUDA-capable device is detected"},
              {101, "cudaErrorInvalidDevice", "invalid device ordinal"},
              {400, "cudaErrorInvalidResourceHandle", "invalid resource handle"},
              {600, "cudaErrorNotReady", "device not ready"},
              {704, "cudaErrorPeerAccessAlreadyEnabled", "peer access is already enabled"},
              {705, "cudaErrorPeerAccessNotEnabled", "peer access has not been enabled"},
              {712, "cudaErrorHostMemoryAlreadyRegistered", "the memory is already registered"},
              {713, "cudaErrorHostMemoryNotRegistered", "the memory is not registered"},
              {800, "cudaErrorNotPermitted", "operation not permitted"},
              {801, "cudaErrorNotSupported", "operation not supported"},
              {999, "cudaErrorUnknown", "unknown error"},
              ERRORS_NEVER_RETURNED(NAME_AS_TEXT)};

static _Thread_local unsigned last_error;

static const struct error *find_error(unsigned number) {
  static const struct error unknown = {0, "unrecognized error code", "unrecognized error code"};
  for (size_t i = 0; i < COUNT_OF(errors); i++) {
    if (errors[i].number == number) return &errors[i];
  }
  return &unknown;
}

EXPORT const char *cudaGetErrorName(unsigned error) { return find_error(error)->name; }
EXPORT const char *cudaGetErrorString(unsigned error) { return find_error(error)->text; }
EXPORT unsigned cudaPeekAtLastError(void) { return last_error; }

EXPORT unsigned cudaGetLastError(void) {
  unsigned error = last_error;
  last_error = CUDA_SUCCESS;
  return error;
}

unsigned runtime_begin(void) {
  static atomic_flag has_explained = ATOMIC_FLAG_INIT;
  unsigned error = check_device(0);
  if (error != CUDA_ERROR_NOT_INITIALIZED) return error;
  if (!atomic_flag_test_and_set(&has_explained))
    simulated_log(
        "this is Tutti's stand-in for the CUDA runtime, which has devices only under tutti run --fake-gpus N");
  return CUDA_ERROR_NO_DEVICE;
}

unsigned runtime_end(unsigned error) {
  if (error != CUDA_SUCCESS && error != CUDA_ERROR_NOT_READY) last_error = error;
  return error;
}

unsigned runtime_refuse(const char *name, _Atomic bool *is_logged) {
  if (!atomic_exchange(is_logged, true)) simulated_log("%s is not supported", name);
  return runtime_end(CUDA_ERROR_NOT_SUPPORTED);
}
