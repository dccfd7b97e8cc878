// A profiler that prints all that it is told, as JSON. It exports VERSION alone, and asks for the events in MASK. It
// reads events at NCCL's offsets, and so shares no declarations with the host that it checks.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct handle {
  int rank, id;
};

// Handles outlive their events, since children come after their parent's stop.
struct context {
  int rank, events;
  struct handle handles[4096];
};

static int *mask;

// Version 8 has a time and its uncertainty before the details of an event or a state.
enum { TIME_BYTES = VERSION == 8 ? 16 : 0 };

// One write for each line, since the ranks share the stream.
#define PRINT(event, rank, format, ...) \
  dprintf(1, "{\"event\":\"" event "\",\"rank\":%d," format "}\n", rank, __VA_ARGS__)

static uint64_t number_at(const char *event, size_t offset, size_t bytes) {
  uint64_t number = 0;
  memcpy(&number, event + offset, bytes);
  return number;
}

static const void *pointer_at(const char *event, size_t offset) {
  const void *pointer;
  memcpy(&pointer, event + offset, sizeof pointer);
  return pointer;
}

static const char *text_at(const char *event, size_t offset) { return pointer_at(event, offset); }

static int id_at(const char *event, size_t offset) {
  const struct handle *handle = pointer_at(event, offset);
  return handle != NULL ? handle->id : 0;
}

static int setting(const char *name, int absent) {
  const char *text = getenv(name);
  return text != NULL ? (int)strtol(text, NULL, 0) : absent;
}

#if VERSION == 4
static int init(void **out, int *events, const char *name, uint64_t comm, int nodes, int ranks, int rank, void *log) {
#elif VERSION == 8
static int init(void **out, uint64_t comm, int *events, const char *name, int nodes, int ranks, int rank, void *log,
                uint32_t *config) {
  config[0] = (uint32_t)setting("CPU_CLOCK", 0);
  config[1] = (uint32_t)setting("GPU_CLOCK_SYNC", 0);
#else
static int init(void **out, uint64_t comm, int *events, const char *name, int nodes, int ranks, int rank, void *log) {
#endif
  if (setting("INIT_ERROR", 0) != 0 || name != NULL || log == NULL) return 3;
  struct context *context = *out = calloc(1, sizeof *context);
  context->rank = rank;
  mask = events;
  *mask = setting("MASK", 0xfff);
  PRINT("init", rank, "\"comm\":\"0x%" PRIx64 "\",\"nodes\":%d,\"ranks\":%d", comm, nodes, ranks);
  return 0;
}

static void describe(uint64_t type, const char *event, char *out, size_t bytes) {
  if (type == 0x2) {
    snprintf(out, bytes,
             ",\"seq\":%" PRIu64 ",\"func\":\"%s\",\"count\":%" PRIu64 ",\"datatype\":\"%s\",\"channels\":%" PRIu64
             ",\"algo\":\"%s\",\"proto\":\"%s\",\"group\":%d",
             number_at(event, 24, 8), text_at(event, 32), number_at(event, 56, 8), text_at(event, 72),
             number_at(event, 80, 1), text_at(event, 88), text_at(event, 96), VERSION > 4 ? id_at(event, 104) : 0);
  } else if (type == 0x4) {
    snprintf(out, bytes,
             ",\"func\":\"%s\",\"datatype\":\"%s\",\"count\":%" PRIu64 ",\"peer\":%" PRIu64 ",\"channels\":%" PRIu64
             ",\"group\":%d",
             text_at(event, 24), text_at(event, 40), number_at(event, 48, 8), number_at(event, 56, 4),
             number_at(event, 60, 1), VERSION > 4 ? id_at(event, 64) : 0);
  } else if (type == 0x40) {
    snprintf(out, bytes, ",\"channel\":%" PRIu64 ",\"ns\":%" PRIu64, number_at(event, 24, 1), number_at(event, 32, 8));
  } else if (type == 0x200 || type == 0x400) {
    snprintf(out, bytes, ",\"func\":\"%s\",\"count\":%" PRIu64 ",\"datatype\":\"%s\"", text_at(event, 24),
             number_at(event, 32, 8), text_at(event, 40));
  }
}

static int start(struct context *context, struct handle **out, const char *event) {
  if (context->events == sizeof context->handles / sizeof *context->handles) abort();
  *out = &context->handles[context->events++];
  **out = (struct handle){context->rank, context->events};
  uint64_t type = number_at(event, 0, VERSION == 4 ? 1 : 8);
  char details[400] = "";
  describe(type, event + TIME_BYTES, details, sizeof details);
  // Tutti has no tags.
  if (VERSION >= 7 && number_at(event + TIME_BYTES, type == 0x2 ? 128 : type == 0x400 ? 64 : 72, 8) != 0) abort();
  PRINT("start", (int)number_at(event, 16, 4), "\"id\":%d,\"type\":%" PRIu64 ",\"parent\":%d,\"cpu_ns\":%" PRIu64 "%s",
        context->events, type, id_at(event, 8), VERSION == 8 ? number_at(event, 24, 8) : 0, details);
  if (type == 0x2) *mask = setting("LATER_MASK", *mask);
  return 0;
}

// Only version 8 passes the event.
static int stop(const struct handle *handle, const char *event) {
  PRINT("stop", handle->rank, "\"id\":%d,\"cpu_ns\":%" PRIu64, handle->id, VERSION == 8 ? number_at(event, 24, 8) : 0);
  return 0;
}

static int record(const struct handle *handle, int state, const char *args) {
  PRINT("state", handle->rank, "\"id\":%d,\"state\":%d,\"ns\":%" PRIu64, handle->id, state,
        state == 22 ? number_at(args, TIME_BYTES, 8) : 0);
  return 0;
}

static int finalize(struct context *context) {
  PRINT("finalize", context->rank, "\"events\":%d", context->events);
  free(context);
  return 0;
}

#define SYMBOL_OF(version) ncclProfiler_v##version
#define SYMBOL(version) SYMBOL_OF(version)
const struct {
  const char *name;
  __typeof__(init) *init;
  __typeof__(start) *start;
  __typeof__(stop) *stop;
  __typeof__(record) *record;
  __typeof__(finalize) *finalize;
} SYMBOL(VERSION) = {"recorder", init, start, stop, record, finalize};
