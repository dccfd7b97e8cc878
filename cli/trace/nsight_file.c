#include "cli/trace/nsight_file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/hash.h"
#include "base/types.h"
#include "cli/directory.h"
#include "cli/gzip.h"
#include "cli/libraries.h"
#include "cli/memory.h"
#include "cli/names.h"
#include "cli/order.h"
#include "cli/variables.h"

static const char MAGIC[] = "SQLite format 3";

bool nsight_file_is_likely(const struct reader *reader) { return strcmp(reader->at, MAGIC) == 0; }

#if HAVE_SQLITE3
#include <sqlite3.h>

// NCCL marks each of its functions with an NVTX range, whose payload has the arguments. A kernel belongs to the range
// in which its thread launched it. Values are -1 where the payload has none.
struct range {
  int64_t thread, start_ns, end_ns;
  int64_t comm, bytes, ranks, rank;
};

struct ranges {
  struct range *calls, *inits;  // owned; the calls are sorted by thread and time
  size_t call_count, init_count;
};

// A global id has the pid in its bits 24 to 47, and a thread's has the tid below.
static int pid_of(int64_t global_id) { return (int)((uint64_t)global_id >> 24 & 0xffffff); }

static const char *column_text(sqlite3_stmt *row, int column) {
  const unsigned char *text = sqlite3_column_text(row, column);
  return text != NULL ? (const char *)text : "";
}

// NULL if the export lacks a table or a column of the query.
static sqlite3_stmt *prepare(sqlite3 *database, const char *query) {
  sqlite3_stmt *rows;
  sqlite3_prepare_v2(database, query, -1, &rows, NULL);
  return rows;
}

static bool step(sqlite3_stmt *rows) { return rows != NULL && sqlite3_step(rows) == SQLITE_ROW; }

// The export has the whole environment, of which variables_read_entry keeps only the library's.
static void read_context(sqlite3 *database, struct trace_heading *heading) {
  sqlite3_stmt *rows = prepare(database, "SELECT value FROM TARGET_INFO_SYSTEM_ENV WHERE name = 'Hostname'");
  if (step(rows)) heading->host = name_intern(column_text(rows, 0));
  sqlite3_finalize(rows);
  rows = prepare(database, "SELECT utcEpochNs FROM TARGET_INFO_SESSION_START_TIME WHERE utcEpochNs BETWEEN 0 AND 4e18");
  if (step(rows)) heading->opened_unix_ns = sqlite3_column_int64(rows, 0);
  sqlite3_finalize(rows);
  rows = prepare(database, "SELECT value FROM META_DATA_CAPTURE WHERE name LIKE '%ENVIRONMENT_VARIABLE'");
  while (step(rows)) heading->variables = variables_read_entry(heading->variables, column_text(rows, 0));
  sqlite3_finalize(rows);
}

// A payload follows a header of four 64-bit words, and the row has the offsets of its fields.
static int64_t read_payload(sqlite3_stmt *row, int offset_column, size_t bytes) {
  const size_t header = 32;
  const char *blob = sqlite3_column_blob(row, 3);
  size_t size = (size_t)sqlite3_column_bytes(row, 3), offset = (size_t)sqlite3_column_int64(row, offset_column);
  int64_t value = 0;
  if (sqlite3_column_type(row, offset_column) == SQLITE_NULL || offset > size || header + offset + bytes > size)
    return -1;
  memcpy(&value, blob + header + offset, bytes);
  return value;
}

static struct ranges read_ranges(sqlite3 *database) {
#define OFFSET_OF(name) "max(CASE name WHEN '" name "' THEN coalesce(offset, 0) END)"
  // The header starts with the ids of the domain and the schema, least significant byte first.
  sqlite3_stmt *rows = prepare(
      database,
      "WITH schemas AS (SELECT printf('%02X%02X%02X%02X', schemaId & 255, schemaId >> 8 & 255, schemaId >> 16 & 255, "
      "schemaId >> 24 & 255) AS id, domainId, " OFFSET_OF("NCCL communicator ID") " AS comm, "  //
      OFFSET_OF("Message size [bytes]") " AS bytes, " OFFSET_OF("No. of ranks") " AS ranks, "   //
      OFFSET_OF("Rank") " AS rank FROM NVTX_PAYLOAD_SCHEMA_ENTRIES GROUP BY domainId, schemaId) "
                        "SELECT globalTid, start, end, binaryData, comm, bytes, ranks, rank FROM NVTX_EVENTS e JOIN "
                        "schemas s "
                        "ON s.id = hex(substr(binaryData, 9, 4)) AND s.domainId = e.domainId "
                        "WHERE binaryData IS NOT NULL AND comm IS NOT NULL ORDER BY globalTid, start");
  struct ranges ranges = {0};
  while (step(rows)) {
    struct range range = {sqlite3_column_int64(rows, 0), sqlite3_column_int64(rows, 1), sqlite3_column_int64(rows, 2),
                          read_payload(rows, 4, 8),      read_payload(rows, 5, 8),      read_payload(rows, 6, 4),
                          read_payload(rows, 7, 4)};
    if (range.bytes >= 0) {
      ranges.calls = make_room(ranges.calls, ranges.call_count, sizeof range);
      ranges.calls[ranges.call_count++] = range;
    } else if (range.rank >= 0 && range.rank < range.ranks && range.ranks <= MAX_RANKS) {
      ranges.inits = make_room(ranges.inits, ranges.init_count, sizeof range);
      ranges.inits[ranges.init_count++] = range;
    }
  }
  sqlite3_finalize(rows);
  return ranges;
}

static int locate_launch(const void *launch, const void *range) {
  const struct range *a = launch, *b = range;
  ORDER_BY(a->thread, b->thread);
  return a->start_ns < b->start_ns ? -1 : a->start_ns > b->end_ns;
}

// Returns the call's size.
static uint64_t describe_launch(const struct ranges *ranges, struct range launch, struct call_kind *kind) {
  const struct range *range =
      ranges->call_count > 0 ? bsearch(&launch, ranges->calls, ranges->call_count, sizeof launch, locate_launch) : NULL;
  if (range == NULL) return NO_SIZE;
  kind->comm = (uint64_t)range->comm;
  for (size_t i = 0; i < ranges->init_count; i++) {
    if (ranges->inits[i].comm == range->comm) kind->ranks = (int)ranges->inits[i].ranks;
  }
  return (uint64_t)range->bytes;
}

#define KERNEL_COLUMNS "SELECT s.value, k.start, k.end, k.blockX, k.gridX, k.deviceId, k.globalPid"
#define KERNEL_TABLES " FROM CUPTI_ACTIVITY_KIND_KERNEL k CROSS JOIN StringIds s ON s.id = k.demangledName"
#define KERNEL_FILTER " WHERE k.demangledName IN (SELECT id FROM StringIds WHERE value LIKE '%ccl%')"

static enum status read_kernels(sqlite3 *database, const struct ranges *ranges, struct recording *out) {
  sqlite3_stmt *rows =
      ranges->call_count == 0
          ? NULL
          : prepare(database, KERNEL_COLUMNS ", r.globalTid, r.start" KERNEL_TABLES
                                             " LEFT JOIN CUPTI_ACTIVITY_KIND_RUNTIME r ON r.correlationId ="
                                             " k.correlationId AND r.globalTid >> 24 = k.globalPid >> 24" KERNEL_FILTER
                                             " GROUP BY k.rowid");
  if (rows == NULL) rows = prepare(database, KERNEL_COLUMNS ", NULL, NULL" KERNEL_TABLES KERNEL_FILTER);
  if (rows == NULL && sqlite3_errcode(database) == SQLITE_ERROR)
    return FAIL(STATUS_ARGUMENT,
                "it is a database without the kernels of Nsight Systems (%s); profile with -t cuda,nvtx",
                sqlite3_errmsg(database));
  enum status status = STATUS_OK;
  while (status == STATUS_OK && step(rows)) {
    struct call_kind kind;
    memset(&kind, 0, sizeof kind);
    if (!kernel_read_name(column_text(rows, 0), &kind.kernel)) continue;
    int64_t start_ns = sqlite3_column_int64(rows, 1), end_ns = sqlite3_column_int64(rows, 2);
    kind.kernel.threads = sqlite3_column_int(rows, 3);
    kind.kernel.blocks = max_int(sqlite3_column_int(rows, 4), 0);
    kind.device = sqlite3_column_int(rows, 5);
    kind.pid = pid_of(sqlite3_column_int64(rows, 6));
    kind.rank = -1;
    struct range launch = {sqlite3_column_int64(rows, 7), .start_ns = sqlite3_column_int64(rows, 8)};
    uint64_t bytes = describe_launch(ranges, launch, &kind);
    if (start_ns < -(int64_t)LONGEST_US * 1000 || end_ns < start_ns || end_ns > (int64_t)LATEST_US * 1000)
      status = FAIL(STATUS_USAGE, "a kernel's start or end is out of range");
    else
      recording_add(out, &kind, (struct stored_call){NULL, bytes, 0, start_ns, end_ns - start_ns});
  }
  if (sqlite3_finalize(rows) != SQLITE_OK || rows == NULL)
    return FAIL(STATUS_USAGE, "it is damaged or cut off: %s", sqlite3_errmsg(database));
  return status;
}

static enum status read_database(const char *path, struct recording *out) {
  static uint64_t files;
  sqlite3 *database;
  // A bare name that starts with "file:" would be taken for a URI.
  char *name = format_text("%s%s", *path == '/' ? "" : "./", path);
  enum status status = sqlite3_open_v2(name, &database, SQLITE_OPEN_READONLY, NULL) == SQLITE_OK
                           ? STATUS_OK
                           : FAIL(STATUS_SYSTEM, "%s", sqlite3_errmsg(database));
  if (status == STATUS_OK) {
    out->heading.clock = hash_mix(0, ++files);  // all the processes of an export are on one time axis
    read_context(database, &out->heading);
    struct ranges ranges = read_ranges(database);
    status = read_kernels(database, &ranges, out);
    free(ranges.calls);
    free(ranges.inits);
  }
  sqlite3_close(database);
  free(name);
  return status;
}

static bool is_plain_file(const char *path) {
  char start[sizeof MAGIC];
  int fd = strcmp(path, "-") != 0 ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
  bool is_plain =
      fd >= 0 && pread(fd, start, sizeof start, 0) == sizeof start && memcmp(start, MAGIC, sizeof start) == 0;
  if (fd >= 0) close(fd);
  return is_plain;
}

static enum status copy_out(struct reader *reader, int fd, const char *copy) {
  while (reader->at < reader->end) {
    ssize_t bytes = write(fd, reader->at, (size_t)(reader->end - reader->at));
    if (bytes < 0) return FAIL_ERRNO("cannot unpack it to %s", copy);
    reader_advance(reader, (size_t)bytes);
  }
  return reader->error == 0 ? STATUS_OK : FAIL(STATUS_SYSTEM, "%s", gzip_describe_error(reader->error));
}

enum status nsight_file_read(const char *path, struct reader *reader, struct recording *out) {
  if (is_plain_file(path)) return read_database(path, out);
  char *copy = format_text("%s/tutti-trace-XXXXXX", temporary_folder());
  int fd = mkostemp(copy, O_CLOEXEC);
  enum status status = fd >= 0 ? copy_out(reader, fd, copy) : FAIL_ERRNO("cannot unpack it to %s", copy);
  if (status == STATUS_OK) status = read_database(copy, out);
  if (fd >= 0) {
    unlink(copy);
    close(fd);
  }
  free(copy);
  return status;
}
#else
enum status nsight_file_read(const char *path, struct reader *reader, struct recording *out) {
  (void)path, (void)reader, (void)out;
  return FAIL(STATUS_INTERNAL, "it is a database, and " LACKS_SQLITE);
}
#endif
