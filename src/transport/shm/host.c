#include "transport/shm/host.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "transport/link_table.h"
#include "transport/shm/shm.h"

// Every link has a fixed place in the arena, so connecting one is just mapping it:
//   the state lines | a set of broadcast FIFOs per lane | a region per pair and lane | a page for the arena's own use
enum { RING_BYTES = (sizeof(struct ring) + 4095) / 4096 * 4096 };
enum { BCAST_FIFO_BYTES = RING_BYTES + SLOTS_PER_WRITER * BCAST_FRAME_BYTES };

static size_t pages(size_t bytes) { return round_up(bytes, ARENA_PAGE_BYTES); }
static size_t rank_state_bytes(size_t count) { return pages(count * sizeof(struct rank_state)); }

static size_t pair_bytes(size_t count) {
  return pages(2 * (RING_BYTES + SLOTS_PER_WRITER * pair_frame_bytes((int)count)));
}

// Each reader of broadcast FIFOs has a row of receipts, which only it writes.
static size_t receipts_per_row(size_t count) { return round_up(count, 2 * CACHE_LINE_BYTES / sizeof(struct receipt)); }
static size_t bcast_fifos_bytes(size_t count) {
  return pages(count * (BCAST_FIFO_BYTES + receipts_per_row(count) * sizeof(struct receipt)));
}

static size_t bcast_fifos_offset(size_t count, size_t lane) {
  return rank_state_bytes(count) + lane * bcast_fifos_bytes(count);
}

static size_t pair_offset(size_t count, size_t low, size_t high, size_t lane) {
  return bcast_fifos_offset(count, P2P_LANE) + ((high * (high - 1) / 2 + low) * LANES + lane) * pair_bytes(count);
}

size_t shm_host_arena_bytes(int ranks) { return pair_offset((size_t)ranks, 0, (size_t)ranks, 0) + ARENA_PAGE_BYTES; }

static int compare_ranks(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

int shm_host_index(const struct shm_host *host, int rank) {
  const int *found = bsearch(&rank, host->ranks.list, (size_t)host->ranks.count, sizeof rank, compare_ranks);
  return found != NULL ? (int)(found - host->ranks.list) : -1;
}

enum status shm_host_open(struct shm_host *host, int rank, struct local_ranks ranks, struct arena *arena) {
  *host = (struct shm_host){ranks, .arena = arena, .doorbell.fd = -1};
  host->own_index = shm_host_index(host, rank);
  TRY(doorbell_open(&host->doorbell));
  if (arena == NULL) return STATUS_OK;
  char *base;
  TRY(arena_map(arena, 0, rank_state_bytes((size_t)ranks.count), &base));
  host->states = (struct rank_state *)(void *)base;
  struct rank_state *own = &host->states[host->own_index];
  own->pid = getpid();
  atomic_store_explicit(&own->doorbell, host->doorbell.token, memory_order_relaxed);
  return STATUS_OK;
}

void shm_host_close(struct shm_host *host) {
  arena_release(host->arena);
  descriptor_close(&host->doorbell.fd);
}

static enum status place_pair(struct shm_host *host, int lane, int index, struct shm_link *link) {
  size_t side = host->own_index > index, low = (size_t)min_int(host->own_index, index);
  size_t high = (size_t)max_int(host->own_index, index), count = (size_t)host->ranks.count;
  char *base;
  TRY(arena_map(host->arena, pair_offset(count, low, high, (size_t)lane), pair_bytes(count), &base));
  link->is_pair = true;
  link->slot_bytes = pair_frame_bytes(host->ranks.count);
  link->out = (struct ring *)(void *)(base + side * RING_BYTES);
  link->in = (struct ring *)(void *)(base + (1 - side) * RING_BYTES);
  link->out_slots = link->in_slots = base + (size_t)2 * RING_BYTES;
  link->receipts = &link->out->receipt;
  link->own_receipt = &link->in->receipt;
  link->own_tag = side ? TAG_OF_HIGH_SIDE : TAG_OF_LOW_SIDE;
  link->peers_tag = side ? TAG_OF_LOW_SIDE : TAG_OF_HIGH_SIDE;
  // In a collective both sides send at once. Transfers tend to take turns, and then do best with a single line.
  if (lane != P2P_LANE || side == 0) link->held[0] = &link->out->reply_buffer;
  if (lane != P2P_LANE || side == 1) link->away[0] = &link->in->reply_buffer;
  for (; link->free_count < SLOTS_PER_WRITER; link->free_count++) {
    link->free_slots[link->free_count] = (uint8_t)(side * SLOTS_PER_WRITER + link->free_count);
  }
  return STATUS_OK;
}

static enum status place_bcast_fifo(struct shm_host *host, int lane, int index, struct shm_link *link) {
  size_t count = (size_t)host->ranks.count;
  char *base;
  TRY(arena_map(host->arena, bcast_fifos_offset(count, (size_t)lane), bcast_fifos_bytes(count), &base));
  char *bcast_fifo = base + (size_t)index * BCAST_FIFO_BYTES;
  struct receipt *receipts = (struct receipt *)(void *)(base + count * BCAST_FIFO_BYTES) + index;
  link->out = link->in = (struct ring *)(void *)bcast_fifo;
  link->out_slots = link->in_slots = bcast_fifo + RING_BYTES;
  link->slot_bytes = BCAST_FRAME_BYTES;
  link->receipts = receipts;
  link->receipt_stride = receipts_per_row(count);
  link->own_receipt = receipts + (size_t)host->own_index * link->receipt_stride;
  if (index == host->own_index) {
    link->peers = host->states;
    link->readers = host->ranks.count;
    link->own_index = index;
  }
  return STATUS_OK;
}

enum status shm_open_link(struct link *base, enum medium medium) {
  struct shm_host *host = &base->table->shm;
  struct shm_link *link = shm_of(base);
  int index = shm_host_index(host, base->peer);
  *link = (struct shm_link){*base, .doorbell = &host->doorbell, .peers = &host->states[index], .readers = 1,
                            .own_index = -1};
  link->staging = aligned_alloc(CACHE_LINE_BYTES, round_up(LL128_FRAME_BYTES, CACHE_LINE_BYTES));
  if (link->staging == NULL) return FAIL_NO_MEMORY("a link");
  return (medium == MEDIUM_PAIR ? place_pair : place_bcast_fifo)(host, base->lane, index, link);
}

// An exchange, so that the caller's later writes to its buffers cannot be seen before it.
void shm_host_cancel_zcopy(struct shm_host *host) {
  if (host->zcopy_sends > 0)
    atomic_exchange_explicit(&host->states[host->own_index].has_cancelled_zcopy, 1, memory_order_seq_cst);
}

void shm_host_set_asleep(struct shm_host *host, bool asleep) {
  if (host->states != NULL) atomic_store_explicit(&host->states[host->own_index].asleep, asleep, memory_order_seq_cst);
}

void shm_host_mark_gone(struct shm_host *host, int rank) {
  int index = host->states != NULL ? shm_host_index(host, rank) : -1;
  if (index < 0) return;
  atomic_store_explicit(&host->states[index].gone, true, memory_order_release);
  for (int other = 0; index == host->own_index && other < host->ranks.count; other++)
    rank_state_wake(&host->states[other], &host->doorbell);
}

void shm_host_mark_failed(struct shm_host *host) {
  if (host->states != NULL) atomic_store_explicit(&host->states[host->own_index].has_failed, 1, memory_order_relaxed);
}

void shm_host_stop_if_failed(struct shm_host *host) {
  int rank = host->ranks.list[host->own_index];
  if (!shm_host_is_without_error(host, rank)) shm_host_mark_gone(host, rank);
}

bool shm_host_is_without_error(const struct shm_host *host, int rank) {
  int index = host->states != NULL ? shm_host_index(host, rank) : -1;
  return index >= 0 && !atomic_load_explicit(&host->states[index].has_failed, memory_order_relaxed);
}
