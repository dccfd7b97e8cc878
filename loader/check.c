// This file turns a library's result code into the loader's status.
#include <stdio.h>

#include "tutti/loader.h"

static tuttiLoaderCode_t code_of(tuttiCclResult_t result) {
  switch (result) {
    case tuttiCclSuccess: return tuttiLoaderOk;
    case tuttiCclUnhandledCudaError: return tuttiLoaderDeviceError;
    case tuttiCclSystemError: return tuttiLoaderSystemError;
    case tuttiCclInvalidArgument: return tuttiLoaderInvalidArgument;
    case tuttiCclInvalidUsage: return tuttiLoaderInvalidUsage;
    case tuttiCclRemoteError: return tuttiLoaderRemoteError;
    case tuttiCclInProgress: return tuttiLoaderInProgress;
    case tuttiCclTimeout: return tuttiLoaderTimeout;
    default: return tuttiLoaderInternalError;
  }
}

tuttiLoaderCode_t tuttiLoaderCheck(const tuttiLoader_t *loader, tuttiCclResult_t result, tuttiLoaderStatus_t *status) {
  tuttiLoaderCode_t code = code_of(result);
  if (status == NULL) return code;
  status->code = code;
  status->message[0] = '\0';
  if (code == tuttiLoaderOk) return code;
  const char *kind = loader->GetErrorString != NULL ? loader->GetErrorString(result) : NULL;
  // The last error of a call that is merely unfinished is some earlier call's.
  const char *detail =
      loader->GetLastError != NULL && code != tuttiLoaderInProgress ? loader->GetLastError(NULL) : NULL;
  if (detail == NULL) detail = "";
  snprintf(status->message, sizeof status->message, "%s%s%s", kind != NULL ? kind : "unknown result",
           detail[0] != '\0' ? ": " : "", detail);
  return code;
}
