#include "transport/link_table.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/descriptor.h"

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
static size_t receipts_per_row(size_t count) { return round_up(count, 2 * CACHE_LINE_BYTES / sizeof(uint64_t)); }
static size_t bcast_fifos_bytes(size_t count) {
  return pages(count * (BCAST_FIFO_BYTES + receipts_per_row(count) * sizeof(uint64_t)));
}

static size_t bcast_fifos_offset(size_t count, size_t lane) {
  return rank_state_bytes(count) + lane * bcast_fifos_bytes(count);
}

static size_t pair_offset(size_t count, size_t low, size_t high, size_t lane) {
  return bcast_fifos_offset(count, P2P_LANE) + ((high * (high - 1) / 2 + low) * LANES + lane) * pair_bytes(count);
}

size_t link_table_arena_bytes(int neighbours) {
  return pair_offset((size_t)neighbours, 0, (size_t)neighbours, 0) + ARENA_PAGE_BYTES;
}

static int compare_ranks(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

// -1 for a rank on another host.
static int index_of(const struct link_table *link_table, int rank) {
  const int *found =
      bsearch(&rank, link_table->neighbours.ranks, (size_t)link_table->neighbours.count, sizeof rank, compare_ranks);
  return found != NULL ? (int)(found - link_table->neighbours.ranks) : -1;
}

bool link_table_is_neighbour(const struct link_table *link_table, int rank) { return index_of(link_table, rank) >= 0; }

static enum status set_up(struct link_table *link_table) {
  link_table->own_index = index_of(link_table, link_table->rank);
  link_table->is_gone = calloc((size_t)link_table->ranks, sizeof *link_table->is_gone);
  if (link_table->is_gone == NULL) return FAIL_NO_MEMORY("the table of links");
  TRY(doorbell_open(&link_table->doorbell));
  if (link_table->arena == NULL) return STATUS_OK;
  char *base;
  TRY(arena_map(link_table->arena, 0, rank_state_bytes((size_t)link_table->neighbours.count), &base));
  link_table->rank_state = (struct rank_state *)(void *)base;
  struct rank_state *own = &link_table->rank_state[link_table->own_index];
  own->pid = getpid();
  own->arena_fd = arena_descriptor(link_table->arena);
  atomic_store_explicit(&own->doorbell, link_table->doorbell.token, memory_order_relaxed);
  return STATUS_OK;
}

enum status link_table_create(int rank, int ranks, struct neighbourhood neighbours, struct arena *arena,
                              struct link_table **out) {
  struct link_table *link_table = malloc(sizeof *link_table);
  if (link_table == NULL) {
    arena_release(arena);
    return FAIL_NO_MEMORY("the table of links");
  }
  *link_table =
      (struct link_table){.rank = rank, .ranks = ranks, .neighbours = neighbours, .arena = arena, .doorbell.fd = -1};
  enum status status = set_up(link_table);
  if (status == STATUS_OK) {
    *out = link_table;
  } else {
    link_table_destroy(link_table);
  }
  return status;
}

static void destroy_link(struct link *link) {
  if (link == NULL) return;
  if (link->is_tcp) {
    tcp_destroy(&link->tcp);
  } else {
    free(link->shm.staging);
    peer_mapping_close(&link->shm.peer_mapping);
  }
  free(link);
}

void link_table_destroy(struct link_table *link_table) {
  if (link_table == NULL) return;
  for (int lane = 0; lane < LANES; lane++) {
    for (int medium = 0; medium < MEDIA; medium++) {
      struct link **by_rank = link_table->links[lane][medium];
      for (int rank = 0; by_rank != NULL && rank < link_table->ranks; rank++) destroy_link(by_rank[rank]);
      free(by_rank);
    }
  }
  arena_release(link_table->arena);
  descriptor_close(&link_table->doorbell.fd);
  free(link_table->is_gone);
  free(link_table);
}

static enum status place_pair(struct link_table *link_table, int lane, int index, struct shm_link *link) {
  size_t side = link_table->own_index > index, low = (size_t)min_int(link_table->own_index, index);
  size_t high = (size_t)max_int(link_table->own_index, index), count = (size_t)link_table->neighbours.count;
  char *base;
  TRY(arena_map(link_table->arena, pair_offset(count, low, high, (size_t)lane), pair_bytes(count), &base));
  link->is_pair = true;
  link->slot_bytes = pair_frame_bytes(link_table->neighbours.count);
  link->out = (struct ring *)(void *)(base + side * RING_BYTES);
  link->in = (struct ring *)(void *)(base + (1 - side) * RING_BYTES);
  link->out_slots = link->in_slots = base + (size_t)2 * RING_BYTES;
  link->receipts = &link->out->receipt;
  link->own_receipt = &link->in->receipt;
  for (; link->free_count < SLOTS_PER_WRITER; link->free_count++) {
    link->free_slots[link->free_count] = (uint8_t)(side * SLOTS_PER_WRITER + link->free_count);
  }
  return STATUS_OK;
}

static enum status place_bcast_fifo(struct link_table *link_table, int lane, int index, struct shm_link *link) {
  size_t count = (size_t)link_table->neighbours.count;
  char *base;
  TRY(arena_map(link_table->arena, bcast_fifos_offset(count, (size_t)lane), bcast_fifos_bytes(count), &base));
  char *bcast_fifo = base + (size_t)index * BCAST_FIFO_BYTES;
  _Atomic uint64_t *receipts = (_Atomic uint64_t *)(void *)(base + count * BCAST_FIFO_BYTES) + index;
  link->out = link->in = (struct ring *)(void *)bcast_fifo;
  link->out_slots = link->in_slots = bcast_fifo + RING_BYTES;
  link->slot_bytes = BCAST_FRAME_BYTES;
  link->receipts = receipts;
  link->receipt_stride = receipts_per_row(count);
  link->own_receipt = receipts + (size_t)link_table->own_index * link->receipt_stride;
  if (index == link_table->own_index) {
    link->peers = link_table->rank_state;
    link->readers = link_table->neighbours.count;
    link->own_index = index;
  }
  return STATUS_OK;
}

static enum status open_shared(struct link_table *link_table, int lane, enum medium medium, int index,
                               struct shm_link *link) {
  *link = (struct shm_link){
      .doorbell = &link_table->doorbell, .peers = &link_table->rank_state[index], .readers = 1, .own_index = -1};
  link->staging = aligned_alloc(CACHE_LINE_BYTES, round_up(LL128_FRAME_BYTES, CACHE_LINE_BYTES));
  if (link->staging == NULL) return FAIL_NO_MEMORY("a link");
  return medium == MEDIUM_PAIR ? place_pair(link_table, lane, index, link)
                               : place_bcast_fifo(link_table, lane, index, link);
}

enum status link_table_open(struct link_table *link_table, int lane, enum medium medium, int peer, struct link **out) {
  struct link ***by_rank = &link_table->links[lane][medium];
  if (*by_rank == NULL) *by_rank = calloc((size_t)link_table->ranks, sizeof(struct link *));
  struct link *link = *by_rank != NULL ? calloc(1, sizeof *link) : NULL;
  if (link == NULL) return FAIL_NO_MEMORY("a link");
  int index = index_of(link_table, peer);
  link->link_table = link_table;
  link->peer = peer;
  link->lane = lane;
  link->is_tcp = index < 0;
  enum status status = link->is_tcp ? tcp_create(&link_table->is_gone[peer], &link->tcp)
                                    : open_shared(link_table, lane, medium, index, &link->shm);
  if (status == STATUS_OK) {
    *out = (*by_rank)[peer] = link;
  } else {
    destroy_link(link);
  }
  return status;
}

bool link_table_flush(struct link_table *link_table) {
  bool moved = false;
  for (struct link **at = &link_table->unflushed; *at != NULL;) {
    if (tcp_flush(&(*at)->tcp, &moved) == LINK_READY) {
      *at = (*at)->next_unflushed;
    } else {
      at = &(*at)->next_unflushed;
    }
  }
  return moved;
}

// The right to open another process's descriptors is transitive, so a circle of trials stands for every pair.
void link_table_probe_zcopy(struct link_table *link_table) {
  if (link_table->rank_state == NULL) return;
  struct rank_state *own = &link_table->rank_state[link_table->own_index];
  const struct rank_state *next = &link_table->rank_state[(link_table->own_index + 1) % link_table->neighbours.count];
  atomic_store_explicit(&own->can_map_peers, peer_mapping_is_possible(next->pid, next->arena_fd, own->arena_fd),
                        memory_order_relaxed);
}

bool link_table_allows_zcopy(struct link_table *link_table) {
  for (int index = 0; !link_table->allows_zcopy && index < link_table->neighbours.count; index++) {
    if (!atomic_load_explicit(&link_table->rank_state[index].can_map_peers, memory_order_relaxed)) return false;
  }
  return link_table->allows_zcopy = true;
}

// An exchange, so that the caller's later writes to its buffers cannot be seen before it.
void link_table_revoke_zcopy(struct link_table *link_table) {
  if (link_table->zcopy_sources > 0)
    atomic_exchange_explicit(&link_table->rank_state[link_table->own_index].has_revoked_zcopy, 1, memory_order_seq_cst);
}

void link_table_set_asleep(struct link_table *link_table, bool asleep) {
  if (link_table->rank_state != NULL) {
    atomic_store_explicit(&link_table->rank_state[link_table->own_index].asleep, asleep, memory_order_seq_cst);
  }
}

void link_table_wake(const struct link_table *link_table) {
  doorbell_ring(&link_table->doorbell, link_table->doorbell.token);
}

void link_table_mark_gone(struct link_table *link_table, int rank) {
  atomic_store_explicit(&link_table->is_gone[rank], true, memory_order_relaxed);
  int index = link_table->rank_state != NULL ? index_of(link_table, rank) : -1;
  if (index >= 0) atomic_store_explicit(&link_table->rank_state[index].gone, true, memory_order_release);
}

void link_table_leave(struct link_table *link_table) {
  link_table_mark_gone(link_table, link_table->rank);
  for (int index = 0; link_table->rank_state != NULL && index < link_table->neighbours.count; index++) {
    rank_state_wake(&link_table->rank_state[index], &link_table->doorbell);
  }
}
