// NCCL's parameter interface, over Tutti's settings. A handle is a row of the table.
#include <stdio.h>

#include "api/api.h"
#include "base/settings.h"

static enum status find_key(const char *key, enum setting *out) {
  TRY(NOT_NULL(key));
  for (*out = 0; *out < SETTING_COUNT; ++*out) {
    if (strcmp(key, setting_traits[*out].name) == 0) return STATUS_OK;
  }
  return FAIL(STATUS_ARGUMENT, "key %s is no setting of Tutti", key);
}

static enum status find_handle(ncclParamHandle_t h, enum setting *out) {
  for (*out = 0; *out < SETTING_COUNT; ++*out) {
    if ((const void *)h == &setting_traits[*out]) return STATUS_OK;
  }
  return FAIL(STATUS_ARGUMENT, "h is not from ncclParamBind");
}

static enum status bind_key(ncclParamHandle_t *out, const char *key) {
  enum setting setting;
  TRY(NOT_NULL(out));
  TRY(find_key(key, &setting));
  *out = (ncclParamHandle_t)(void *)&setting_traits[setting];
  return STATUS_OK;
}

NCCL_API(ncclParamBind, ncclParamHandle_t *out, const char *key) { return RESULT(bind_key(out, key)); }

static enum status read_integer(ncclParamHandle_t h, const void *out, long long least, long long most, int *value) {
  enum setting setting;
  TRY(NOT_NULL(out));
  TRY(find_handle(h, &setting));
  if (setting_traits[setting].kind != SETTING_IS_INTEGER)
    return FAIL(STATUS_ARGUMENT, "h is bound to %s, which is not an integer", setting_traits[setting].name);
  TRY(setting_integer(setting, value));
  return *value >= least && *value <= most
             ? STATUS_OK
             : FAIL(STATUS_ARGUMENT, "%s is %d, which does not fit out", setting_traits[setting].name, *value);
}

#define INTEGER_GETTER(suffix, type, least, most)                   \
  NCCL_API(ncclParamGet##suffix, ncclParamHandle_t h, type *out) {  \
    int value = 0;                                                  \
    enum status status = read_integer(h, out, least, most, &value); \
    if (status == STATUS_OK) *out = (type)value;                    \
    return RESULT(status);                                          \
  }

INTEGER_GETTER(I8, int8_t, INT8_MIN, INT8_MAX)
INTEGER_GETTER(I16, int16_t, INT16_MIN, INT16_MAX)
INTEGER_GETTER(I32, int32_t, INT_MIN, INT_MAX)
INTEGER_GETTER(I64, int64_t, INT_MIN, INT_MAX)
INTEGER_GETTER(U8, uint8_t, 0, UINT8_MAX)
INTEGER_GETTER(U16, uint16_t, 0, UINT16_MAX)
INTEGER_GETTER(U32, uint32_t, 0, INT_MAX)
INTEGER_GETTER(U64, uint64_t, 0, INT_MAX)

// Valid until this thread's next call.
static const char *value_text(enum setting setting) {
  static _Thread_local char number[16];
  const char *text = setting_text(setting);
  if (text != NULL) return setting == SETTING_TUTTI_SECRET ? "(hidden)" : text;
  if (setting_traits[setting].kind == SETTING_IS_TEXT) return "";
  snprintf(number, sizeof number, "%d", setting_traits[setting].fallback);
  return number;
}

static enum status read_text(ncclParamHandle_t h, const char **out) {
  enum setting setting;
  TRY(NOT_NULL(out));
  TRY(find_handle(h, &setting));
  *out = value_text(setting);
  return STATUS_OK;
}

NCCL_API(ncclParamGetStr, ncclParamHandle_t h, const char **out) { return RESULT(read_text(h, out)); }

// An int for an integer setting, and otherwise text with its final zero.
static enum status read_bytes(ncclParamHandle_t h, void *out, int maxLen, int *len) {
  enum setting setting;
  int value;
  TRY(NOT_NULL(out));
  TRY(NOT_NULL(len));
  TRY(find_handle(h, &setting));
  bool is_integer = setting_traits[setting].kind == SETTING_IS_INTEGER;
  if (is_integer) TRY(setting_integer(setting, &value));
  const void *source = is_integer ? (const void *)&value : value_text(setting);
  size_t bytes = is_integer ? sizeof value : strlen(source) + 1;
  if (maxLen < (int)bytes) return FAIL(STATUS_ARGUMENT, "maxLen is %d, but the value has %zu bytes", maxLen, bytes);
  memcpy(out, source, bytes);
  *len = (int)bytes;
  return STATUS_OK;
}

NCCL_API(ncclParamGet, ncclParamHandle_t h, void *out, int maxLen, int *len) {
  return RESULT(read_bytes(h, out, maxLen, len));
}

static enum status read_by_key(const char *key, const char **value, int *valueLen) {
  enum setting setting;
  TRY(NOT_NULL(value));
  TRY(NOT_NULL(valueLen));
  TRY(find_key(key, &setting));
  *value = value_text(setting);
  *valueLen = (int)strlen(*value);
  return STATUS_OK;
}

NCCL_API(ncclParamGetParameter, const char *key, const char **value, int *valueLen) {
  return RESULT(read_by_key(key, value, valueLen));
}

#define KEY(name, ...) #name,
#define TEXT_KEY(name) #name,

static enum status list_keys(const char ***table, int *tableLen) {
  static const char *keys[] = {SETTINGS(TEXT_KEY, KEY, KEY)};
  TRY(NOT_NULL(table));
  TRY(NOT_NULL(tableLen));
  *table = keys;
  *tableLen = SETTING_COUNT;
  return STATUS_OK;
}

NCCL_API(ncclParamGetAllParameterKeys, const char ***table, int *tableLen) {
  return RESULT(list_keys(table, tableLen));
}

API(void, ncclParamDumpAll, void) {
  for (enum setting setting = 0; setting < SETTING_COUNT; setting++)
    log_write(LOG_INFO, HERE, "%s=%s", setting_traits[setting].name, value_text(setting));
}
