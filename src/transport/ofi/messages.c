#include "transport/ofi/messages.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "transport/link_table.h"

// A peer gets at most half the send slots of a size, so one that is stopped holds up no other. For the same reason,
// unread frames leave more receives posted than one peer can occupy.
static const struct {
  size_t bytes;
  int sends, receives;
} sizes[OFI_SIZES] = {{4 << 10, 32, 64}, {64 << 10, 8, 16}, {REMOTE_FRAME_BYTES, 4, 8}};

enum { HEADER_OFFSET = CACHE_LINE_BYTES - sizeof(struct ofi_header), COMPLETIONS_AT_ONCE = 16 };

// A longer gap between two tries means that this process did not run.
#define LONGEST_RETRY_NS (100 * MILLISECOND_NS)

static int most_sends_to_a_peer(int size) { return sizes[size].sends / 2; }
static int most_held(int size) { return sizes[size].receives - most_sends_to_a_peer(size) - 1; }

static void note_failure(struct ofi_messages *messages, enum status status) {
  if (messages->failure.status == STATUS_OK) error_save(&messages->failure, status);
  messages->has_news = true;
}

static void note_send_error(struct ofi_messages *messages, struct ofi_peer *peer, int error) {
  messages->has_news = true;
  if (peer->error != 0) return;
  peer->error = error;
  peer->error_ns = clock_now_ns();
}

static void push_onto(struct ofi_buffer **list, struct ofi_buffer *buffer) {
  buffer->next = *list;
  *list = buffer;
}

static void post_receives(struct ofi_messages *messages) {
  struct ofi_endpoint *endpoint = &messages->endpoint;
  for (struct ofi_buffer *slot; (slot = messages->unposted_receives) != NULL;
       messages->unposted_receives = slot->next) {
    ssize_t result =
        endpoint->ep->tagged->recv(endpoint->ep, slot->header, sizeof *slot->header + sizes[slot->size].bytes,
                                   endpoint->descriptor, OFI_ADDR_UNSPEC, (uint64_t)slot->size, 0, slot);
    if (result == -EAGAIN) return;
    if (result != 0) note_failure(messages, ofi_fail("fi_trecv", result));
  }
}

enum status ofi_messages_open(const struct fabric_setup *setup, const struct link_table *table,
                              struct ofi_messages *out, struct fabric_contact *contact) {
  out->rank = table->rank;
  out->ranks = table->ranks;
  out->job = setup->job;
  out->is_gone = table->is_gone;
  if ((out->peers = calloc((size_t)out->ranks, sizeof(struct ofi_peer *))) == NULL)
    return FAIL_NO_MEMORY("the table of ranks");
  size_t bytes = 0;
  for (int size = 0; size < OFI_SIZES; size++)
    bytes += (size_t)(sizes[size].sends + sizes[size].receives) * (CACHE_LINE_BYTES + sizes[size].bytes);
  TRY(ofi_endpoint_open(&setup->address, out->ranks, bytes, &out->endpoint, contact));
  char *memory = out->endpoint.memory;
  struct ofi_buffer *slot = out->slots;
  for (int size = 0; size < OFI_SIZES; size++) {
    for (int i = 0; i < sizes[size].sends + sizes[size].receives; i++, slot++) {
      bool sends = i < sizes[size].sends;
      *slot = (struct ofi_buffer){
          .header = (void *)(memory + HEADER_OFFSET), .size = size, .kind = sends ? OFI_SEND_SLOT : OFI_RECEIVE_SLOT};
      push_onto(sends ? &out->free_slots[size] : &out->unposted_receives, slot);
      memory += CACHE_LINE_BYTES + sizes[size].bytes;
    }
  }
  post_receives(out);
  return ofi_messages_check(out);
}

static struct ofi_buffer *allocate_buffer(struct ofi_messages *messages, int size, size_t bytes) {
  size_t start = round_up(sizeof(struct ofi_buffer), CACHE_LINE_BYTES);
  struct ofi_buffer *buffer =
      aligned_alloc(CACHE_LINE_BYTES, start + CACHE_LINE_BYTES + round_up(bytes, CACHE_LINE_BYTES));
  if (buffer == NULL) {
    note_failure(messages, FAIL_NO_MEMORY("a frame"));
    return NULL;
  }
  *buffer = (struct ofi_buffer){
      .header = (void *)((char *)buffer + start + HEADER_OFFSET), .bytes = bytes, .size = size, .kind = OFI_ALLOCATED};
  return buffer;
}

static void copy_buffer(struct ofi_buffer *to, const struct ofi_buffer *from) {
  to->bytes = from->bytes;
  memcpy(to->header, from->header, sizeof *from->header + from->bytes);
}

static struct ofi_buffer *take_send_slot(struct ofi_messages *messages, struct ofi_peer *peer, int size) {
  struct ofi_buffer *slot = messages->free_slots[size];
  if (slot == NULL || peer->send_slots[size] == most_sends_to_a_peer(size)) return NULL;
  messages->free_slots[size] = slot->next;
  peer->send_slots[size]++;
  return slot;
}

// Accepts NULL. A receive slot is left to be posted again.
static void give_back(struct ofi_messages *messages, struct ofi_peer *peer, struct ofi_buffer *buffer) {
  if (buffer == NULL || buffer->kind == OFI_ALLOCATED) {
    free(buffer);
  } else if (buffer->kind == OFI_SEND_SLOT) {
    peer->send_slots[buffer->size]--;
    push_onto(&messages->free_slots[buffer->size], buffer);
  } else {
    messages->held_slots[buffer->size]--;
    push_onto(&messages->unposted_receives, buffer);
  }
}

static void drop_unposted(struct ofi_messages *messages, struct ofi_fifo *fifo) {
  for (struct ofi_buffer *buffer; (buffer = fifo->first_unposted) != NULL; give_back(messages, fifo->peer, buffer))
    fifo->first_unposted = buffer->next;
}

void ofi_messages_close(struct ofi_messages *messages) {
  bool is_cut_short = messages->receive_error != 0;
  for (int rank = 0; messages->peers != NULL && rank < messages->ranks; rank++) {
    struct ofi_peer *peer = messages->peers[rank];
    for (int lane = 0; peer != NULL && lane < LANES; lane++) {
      struct ofi_fifo *fifo = peer->fifos[lane];
      if (fifo == NULL) continue;
      is_cut_short |= peer->error != 0 || fifo->large_sends > 0 || fifo->arrived != fifo->released;
      drop_unposted(messages, fifo);
      give_back(messages, peer, fifo->reserved);
      for (int i = 0; i < OFI_WINDOW_FRAMES; i++) give_back(messages, peer, fifo->frames[i]);
      free(fifo);
    }
    free(peer);
  }
  ofi_endpoint_close(&messages->endpoint, is_cut_short);
  free(messages->peers);
  free(messages->contacts);
}

static enum status make_fifo(struct ofi_messages *messages, int rank, int lane) {
  struct ofi_peer *peer = messages->peers[rank];
  if (peer == NULL) {
    if ((peer = messages->peers[rank] = calloc(1, sizeof *peer)) == NULL) return FAIL_NO_MEMORY("a link");
    TRY(ofi_endpoint_resolve(&messages->endpoint, &messages->contacts[rank], &peer->address));
  }
  if ((peer->fifos[lane] = malloc(sizeof(struct ofi_fifo))) == NULL) return FAIL_NO_MEMORY("a link");
  *peer->fifos[lane] = (struct ofi_fifo){peer, rank, .lane = lane};
  return STATUS_OK;
}

struct ofi_fifo *ofi_fifo_get(struct ofi_messages *messages, int rank, int lane) {
  if (messages->failure.status != STATUS_OK) return NULL;
  if (messages->peers[rank] == NULL || messages->peers[rank]->fifos[lane] == NULL) {
    enum status status = make_fifo(messages, rank, lane);
    if (status != STATUS_OK) note_failure(messages, status);
    if (status != STATUS_OK) return NULL;
  }
  return messages->peers[rank]->fifos[lane];
}

// For counts that wrap.
static bool is_at_least(uint32_t count, uint32_t other) { return count - other <= INT32_MAX; }

static bool owes_header(const struct ofi_fifo *fifo) {
  return fifo->must_ask || fifo->owed_frames >= OFI_WINDOW_FRAMES / 2 || fifo->owed_bytes >= OFI_WINDOW_BYTES / 2 ||
         (fifo->is_receipt_wanted && is_at_least(fifo->arrived, fifo->wanted_at));
}

static void note_refusal(struct ofi_peer *peer) {
  int64_t now_ns = clock_now_ns();
  if (now_ns - peer->tried_ns < LONGEST_RETRY_NS) peer->refused_ns += now_ns - peer->tried_ns;
  peer->tried_ns = now_ns;
}

// Sends the slot's frame, or with NULL a header alone. Returns whether the provider has taken it.
static bool post(struct ofi_messages *messages, struct ofi_fifo *fifo, struct ofi_buffer *slot) {
  struct ofi_peer *peer = fifo->peer;
  struct ofi_ep *ep = messages->endpoint.ep;
  struct ofi_header alone = {.number = fifo->sent, .wants_receipt = fifo->must_ask};
  struct ofi_header *header = slot != NULL ? slot->header : &alone;
  header->job = messages->job;
  header->sender = messages->rank;
  header->lane = (uint8_t)fifo->lane;
  header->arrived = fifo->arrived;
  header->released = fifo->released;
  ssize_t result = slot != NULL
                       ? ep->tagged->send(ep, header, sizeof *header + slot->bytes, messages->endpoint.descriptor,
                                          peer->address, (uint64_t)slot->size, slot)
                       : ep->tagged->inject(ep, header, sizeof *header, peer->address, 0);
  if (result == -EAGAIN && !peer->has_connected) note_refusal(peer);
  if (result != 0 && result != -EAGAIN) note_send_error(messages, peer, (int)-result);
  if (result != 0) return false;
  peer->has_connected = true;
  fifo->owed_frames = 0;
  fifo->owed_bytes = 0;
  fifo->must_ask &= slot != NULL;
  fifo->is_receipt_wanted &= !is_at_least(fifo->arrived, fifo->wanted_at);
  return true;
}

// Returns whether nothing is left to post.
static bool post_all(struct ofi_messages *messages, struct ofi_fifo *fifo) {
  struct ofi_peer *peer = fifo->peer;
  if (peer->error != 0 || atomic_load_explicit(&messages->is_gone[fifo->rank], memory_order_relaxed)) {
    if (fifo->first_unposted != NULL) note_send_error(messages, peer, EPIPE);
    drop_unposted(messages, fifo);
    return true;
  }
  for (struct ofi_buffer *buffer; (buffer = fifo->first_unposted) != NULL;) {
    if (buffer->kind == OFI_ALLOCATED) {
      struct ofi_buffer *slot = take_send_slot(messages, peer, buffer->size);
      if (slot == NULL) break;
      copy_buffer(slot, buffer);
      slot->next = buffer->next;
      if (fifo->last_unposted == buffer) fifo->last_unposted = slot;
      free(buffer);
      buffer = fifo->first_unposted = slot;
    }
    if (!post(messages, fifo, buffer)) return false;
    fifo->first_unposted = buffer->next;
    buffer->sender = fifo;
    fifo->posted++;
    fifo->large_sends += buffer->size > 0;
    messages->has_news = true;
  }
  return (!owes_header(fifo) || post(messages, fifo, NULL)) && fifo->first_unposted == NULL;
}

static void list_fifo(struct ofi_messages *messages, struct ofi_fifo *fifo) {
  if (fifo->is_listed) return;
  fifo->is_listed = true;
  fifo->next = messages->listed;
  messages->listed = fifo;
}

static void post_or_list(struct ofi_messages *messages, struct ofi_fifo *fifo) {
  if (!post_all(messages, fifo)) list_fifo(messages, fifo);
}

// A FIFO that only waits for a slot is woken by the completion that frees one.
bool ofi_messages_must_retry(const struct ofi_messages *messages) {
  for (const struct ofi_fifo *fifo = messages->listed; fifo != NULL; fifo = fifo->next) {
    if (fifo->first_unposted == NULL || fifo->first_unposted->kind == OFI_SEND_SLOT || owes_header(fifo)) return true;
  }
  return messages->unposted_receives != NULL;
}

// Totals that are older than those known, or more than was sent, change nothing.
static void take_receipt(struct ofi_fifo *fifo, const struct ofi_header *header) {
  if (header->arrived - fifo->peer_arrived <= fifo->sent - fifo->peer_arrived) fifo->peer_arrived = header->arrived;
  if (header->released - fifo->peer_released > fifo->sent - fifo->peer_released) return;
  for (; fifo->peer_released != header->released; fifo->peer_released++)
    fifo->window_bytes -= fifo->sent_bytes[fifo->peer_released % OFI_WINDOW_FRAMES];
}

// Returns whether the FIFO keeps the slot.
static bool take_frame(struct ofi_messages *messages, struct ofi_fifo *fifo, struct ofi_buffer *slot) {
  struct ofi_buffer **place = &fifo->frames[slot->header->number % OFI_WINDOW_FRAMES];
  if (slot->header->number - fifo->released >= OFI_WINDOW_FRAMES || *place != NULL) return false;
  bool keeps_slot = messages->held_slots[slot->size] < most_held(slot->size);
  messages->held_slots[slot->size] += keeps_slot;
  *place = keeps_slot ? slot : allocate_buffer(messages, slot->size, slot->bytes);
  if (!keeps_slot && *place != NULL) copy_buffer(*place, slot);
  while (fifo->arrived - fifo->released < OFI_WINDOW_FRAMES && fifo->frames[fifo->arrived % OFI_WINDOW_FRAMES] != NULL)
    fifo->arrived++;
  return keeps_slot;
}

// Returns whether a FIFO keeps the slot. A message that no rank of this job can have sent is dropped.
static bool take_message(struct ofi_messages *messages, struct ofi_buffer *slot, size_t bytes) {
  const struct ofi_header *header = slot->header;
  if (bytes < sizeof *header || header->job != messages->job || header->sender < 0 ||
      header->sender >= messages->ranks || header->lane >= LANES)
    return false;
  struct ofi_fifo *fifo = ofi_fifo_get(messages, header->sender, header->lane);
  if (fifo == NULL) return false;
  take_receipt(fifo, header);
  if (header->wants_receipt && (!fifo->is_receipt_wanted || is_at_least(header->number, fifo->wanted_at))) {
    fifo->is_receipt_wanted = true;
    fifo->wanted_at = header->number;
  }
  slot->bytes = bytes - sizeof *header;
  bool keeps_slot = header->has_frame && take_frame(messages, fifo, slot);
  if (owes_header(fifo)) list_fifo(messages, fifo);
  return keeps_slot;
}

static void complete(struct ofi_messages *messages, struct ofi_buffer *slot, size_t bytes) {
  messages->has_news = true;
  if (slot->kind == OFI_SEND_SLOT) {
    slot->sender->large_sends -= slot->size > 0;
    give_back(messages, slot->sender->peer, slot);
  } else if (!take_message(messages, slot, bytes)) {
    push_onto(&messages->unposted_receives, slot);
  }
}

// An error that names no slot is that of a header alone, or of the provider's own traffic.
static void take_error(struct ofi_messages *messages) {
  struct ofi_cq *cq = messages->endpoint.cq;
  struct ofi_cq_err_entry entry = {0};
  if (cq->ops->readerr(cq, &entry, 0) != 1) return;
  if ((uintptr_t)entry.op_context - (uintptr_t)messages->slots >= sizeof messages->slots) return;
  struct ofi_buffer *slot = entry.op_context;
  int error = entry.err != 0 ? abs(entry.err) : EIO;
  if (slot->kind == OFI_SEND_SLOT) {
    note_send_error(messages, slot->sender->peer, error);
  } else if (messages->receive_error == 0) {
    messages->receive_error = error;
    messages->receive_error_ns = clock_now_ns();
  }
  complete(messages, slot, 0);
}

void ofi_messages_progress(struct ofi_messages *messages) {
  struct ofi_cq *cq = messages->endpoint.cq;
  struct ofi_cq_msg_entry entries[COMPLETIONS_AT_ONCE];
  ssize_t count = cq->ops->read(cq, entries, COUNT_OF(entries));
  for (ssize_t i = 0; i < count; i++) complete(messages, entries[i].op_context, entries[i].len);
  if (count == -OFI_EAVAIL) {
    take_error(messages);
  } else if (count < 0 && count != -EAGAIN && count != -EINTR) {
    note_failure(messages, ofi_fail("fi_cq_read", count));
  }
  post_receives(messages);
  for (struct ofi_fifo **at = &messages->listed, *fifo; (fifo = *at) != NULL;) {
    fifo->is_listed = !post_all(messages, fifo);
    if (fifo->is_listed) {
      at = &fifo->next;
    } else {
      *at = fifo->next;
    }
  }
}

// A frame gets no slot behind one that has none, since it could be keeping that one from getting it.
static struct ofi_buffer *try_send_slot(struct ofi_messages *messages, struct ofi_fifo *fifo, int size) {
  return fifo->first_unposted == NULL ? take_send_slot(messages, fifo->peer, size) : NULL;
}

char *ofi_fifo_reserve(struct ofi_messages *messages, struct ofi_fifo *fifo, size_t bytes) {
  int size = 0;
  while (bytes > sizes[size].bytes) size++;
  give_back(messages, fifo->peer, fifo->reserved);
  struct ofi_buffer *buffer = try_send_slot(messages, fifo, size);
  if (buffer == NULL) {
    ofi_messages_progress(messages);
    buffer = try_send_slot(messages, fifo, size);
  }
  fifo->reserved = buffer != NULL ? buffer : allocate_buffer(messages, size, bytes);
  return fifo->reserved != NULL ? ofi_buffer_payload(fifo->reserved) : NULL;
}

void ofi_fifo_send(struct ofi_messages *messages, struct ofi_fifo *fifo, const struct frame *frame,
                   const char *payload) {
  if (fifo->reserved == NULL || payload != ofi_buffer_payload(fifo->reserved)) {
    char *copy = ofi_fifo_reserve(messages, fifo, frame->bytes);
    if (copy == NULL) return;
    if (frame->bytes > 0) memcpy(copy, payload, frame->bytes);
  }
  struct ofi_buffer *buffer = fifo->reserved;
  fifo->reserved = buffer->next = NULL;
  buffer->bytes = frame->bytes;
  *buffer->header = (struct ofi_header){frame->signature, .has_frame = true, .number = fifo->sent};
  fifo->sent_bytes[fifo->sent++ % OFI_WINDOW_FRAMES] = (uint32_t)frame->bytes;
  fifo->window_bytes += frame->bytes;
  struct ofi_buffer **end = fifo->first_unposted == NULL ? &fifo->first_unposted : &fifo->last_unposted->next;
  fifo->last_unposted = *end = buffer;
  post_or_list(messages, fifo);
}

void ofi_fifo_release(struct ofi_messages *messages, struct ofi_fifo *fifo) {
  struct ofi_buffer *buffer = ofi_fifo_next(fifo);
  fifo->frames[fifo->released++ % OFI_WINDOW_FRAMES] = NULL;
  fifo->owed_frames++;
  fifo->owed_bytes += buffer->bytes;
  give_back(messages, fifo->peer, buffer);
  post_receives(messages);
  if (owes_header(fifo)) post_or_list(messages, fifo);
}

bool ofi_fifo_confirm(struct ofi_messages *messages, struct ofi_fifo *fifo) {
  if (fifo->peer_arrived == fifo->sent) return true;
  if (fifo->asked_at != fifo->sent) {
    fifo->asked_at = fifo->sent;
    fifo->must_ask = true;
    post_or_list(messages, fifo);
  }
  return false;
}
