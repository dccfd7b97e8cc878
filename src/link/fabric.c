#include "link/fabric.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/descriptor.h"

// Every link has a fixed place in the arena, so connecting one is just mapping it:
//   the presence lines | a set of boards per lane | a region per pair and lane | a page for the arena's own use
enum { RING_BYTES = (sizeof(struct ring) + 4095) / 4096 * 4096 };
enum { BOARD_BYTES = RING_BYTES + SLOTS_PER_WRITER * BOARD_FRAME_BYTES };

static size_t pages(size_t bytes) { return round_up(bytes, ARENA_PAGE_BYTES); }
static size_t presence_bytes(size_t count) { return pages(count * sizeof(struct presence)); }

static size_t pair_bytes(size_t count) {
  return pages(2 * (RING_BYTES + SLOTS_PER_WRITER * pair_frame_bytes((int)count)));
}

// Each reader of boards has a row of receipts, which only it writes.
static size_t receipts_per_row(size_t count) { return round_up(count, 2 * CACHE_LINE_BYTES / sizeof(uint64_t)); }
static size_t boards_bytes(size_t count) {
  return pages(count * (BOARD_BYTES + receipts_per_row(count) * sizeof(uint64_t)));
}

static size_t boards_offset(size_t count, size_t lane) { return presence_bytes(count) + lane * boards_bytes(count); }

static size_t pair_offset(size_t count, size_t low, size_t high, size_t lane) {
  return boards_offset(count, POINT_TO_POINT_LANE) + ((high * (high - 1) / 2 + low) * LANES + lane) * pair_bytes(count);
}

size_t fabric_arena_bytes(int neighbours) {
  return pair_offset((size_t)neighbours, 0, (size_t)neighbours, 0) + ARENA_PAGE_BYTES;
}

static int compare_ranks(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

// -1 for a rank on another host.
static int index_of(const struct fabric *fabric, int rank) {
  const int *found =
      bsearch(&rank, fabric->neighbours.ranks, (size_t)fabric->neighbours.count, sizeof rank, compare_ranks);
  return found != NULL ? (int)(found - fabric->neighbours.ranks) : -1;
}

bool fabric_is_neighbour(const struct fabric *fabric, int rank) { return index_of(fabric, rank) >= 0; }

static enum status set_up(struct fabric *fabric) {
  fabric->own_index = index_of(fabric, fabric->rank);
  fabric->is_gone = calloc((size_t)fabric->ranks, sizeof *fabric->is_gone);
  if (fabric->is_gone == NULL) return FAIL_NO_MEMORY("the table of links");
  TRY(doorbell_open(&fabric->doorbell));
  if (fabric->arena == NULL) return STATUS_OK;
  char *base;
  TRY(arena_map(fabric->arena, 0, presence_bytes((size_t)fabric->neighbours.count), &base));
  fabric->presence = (struct presence *)(void *)base;
  struct presence *own = &fabric->presence[fabric->own_index];
  own->pid = getpid();
  own->arena_fd = arena_descriptor(fabric->arena);
  atomic_store_explicit(&own->doorbell, fabric->doorbell.token, memory_order_relaxed);
  return STATUS_OK;
}

enum status fabric_create(int rank, int ranks, struct neighbourhood neighbours, struct arena *arena,
                          struct fabric **out) {
  struct fabric *fabric = malloc(sizeof *fabric);
  if (fabric == NULL) {
    arena_release(arena);
    return FAIL_NO_MEMORY("the table of links");
  }
  *fabric = (struct fabric){.rank = rank, .ranks = ranks, .neighbours = neighbours, .arena = arena, .doorbell.fd = -1};
  enum status status = set_up(fabric);
  if (status == STATUS_OK) {
    *out = fabric;
  } else {
    fabric_destroy(fabric);
  }
  return status;
}

static void destroy_link(struct link *link) {
  if (link == NULL) return;
  if (link->is_tcp) {
    tcp_destroy(&link->tcp);
  } else {
    free(link->shm.staging);
    view_close(&link->shm.view);
  }
  free(link);
}

void fabric_destroy(struct fabric *fabric) {
  if (fabric == NULL) return;
  for (int lane = 0; lane < LANES; lane++) {
    for (int medium = 0; medium < MEDIA; medium++) {
      struct link **by_rank = fabric->links[lane][medium];
      for (int rank = 0; by_rank != NULL && rank < fabric->ranks; rank++) destroy_link(by_rank[rank]);
      free(by_rank);
    }
  }
  arena_release(fabric->arena);
  descriptor_close(&fabric->doorbell.fd);
  free(fabric->is_gone);
  free(fabric);
}

static enum status place_pair(struct fabric *fabric, int lane, int index, struct shm_link *link) {
  size_t side = fabric->own_index > index, low = (size_t)min_int(fabric->own_index, index);
  size_t high = (size_t)max_int(fabric->own_index, index), count = (size_t)fabric->neighbours.count;
  char *base;
  TRY(arena_map(fabric->arena, pair_offset(count, low, high, (size_t)lane), pair_bytes(count), &base));
  link->is_pair = true;
  link->slot_bytes = pair_frame_bytes(fabric->neighbours.count);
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

static enum status place_board(struct fabric *fabric, int lane, int index, struct shm_link *link) {
  size_t count = (size_t)fabric->neighbours.count;
  char *base;
  TRY(arena_map(fabric->arena, boards_offset(count, (size_t)lane), boards_bytes(count), &base));
  char *board = base + (size_t)index * BOARD_BYTES;
  _Atomic uint64_t *receipts = (_Atomic uint64_t *)(void *)(base + count * BOARD_BYTES) + index;
  link->out = link->in = (struct ring *)(void *)board;
  link->out_slots = link->in_slots = board + RING_BYTES;
  link->slot_bytes = BOARD_FRAME_BYTES;
  link->receipts = receipts;
  link->receipt_stride = receipts_per_row(count);
  link->own_receipt = receipts + (size_t)fabric->own_index * link->receipt_stride;
  if (index == fabric->own_index) {
    link->peers = fabric->presence;
    link->readers = fabric->neighbours.count;
    link->own_index = index;
  }
  return STATUS_OK;
}

static enum status open_shared(struct fabric *fabric, int lane, enum medium medium, int index, struct shm_link *link) {
  *link = (struct shm_link){
      .doorbell = &fabric->doorbell, .peers = &fabric->presence[index], .readers = 1, .own_index = -1};
  link->staging = aligned_alloc(CACHE_LINE_BYTES, round_up(LL128_FRAME_BYTES, CACHE_LINE_BYTES));
  if (link->staging == NULL) return FAIL_NO_MEMORY("a link");
  return medium == MEDIUM_PAIR ? place_pair(fabric, lane, index, link) : place_board(fabric, lane, index, link);
}

enum status fabric_open_link(struct fabric *fabric, int lane, enum medium medium, int peer, struct link **out) {
  struct link ***by_rank = &fabric->links[lane][medium];
  if (*by_rank == NULL) *by_rank = calloc((size_t)fabric->ranks, sizeof(struct link *));
  struct link *link = *by_rank != NULL ? calloc(1, sizeof *link) : NULL;
  if (link == NULL) return FAIL_NO_MEMORY("a link");
  int index = index_of(fabric, peer);
  link->fabric = fabric;
  link->peer = peer;
  link->lane = lane;
  link->is_tcp = index < 0;
  enum status status = link->is_tcp ? tcp_create(&fabric->is_gone[peer], &link->tcp)
                                    : open_shared(fabric, lane, medium, index, &link->shm);
  if (status == STATUS_OK) {
    *out = (*by_rank)[peer] = link;
  } else {
    destroy_link(link);
  }
  return status;
}

bool fabric_flush(struct fabric *fabric) {
  bool moved = false;
  for (struct link **at = &fabric->unflushed; *at != NULL;) {
    if (tcp_flush(&(*at)->tcp, &moved) == LINK_READY) {
      *at = (*at)->next_unflushed;
    } else {
      at = &(*at)->next_unflushed;
    }
  }
  return moved;
}

// The right to open another process's descriptors is transitive, so a circle of trials stands for every pair.
void fabric_try_borrowing(struct fabric *fabric) {
  if (fabric->presence == NULL) return;
  struct presence *own = &fabric->presence[fabric->own_index];
  const struct presence *next = &fabric->presence[(fabric->own_index + 1) % fabric->neighbours.count];
  atomic_store_explicit(&own->can_borrow, view_is_possible(next->pid, next->arena_fd, own->arena_fd),
                        memory_order_relaxed);
}

bool fabric_has_borrowers(struct fabric *fabric) {
  for (int index = 0; !fabric->has_borrowers && index < fabric->neighbours.count; index++) {
    if (!atomic_load_explicit(&fabric->presence[index].can_borrow, memory_order_relaxed)) return false;
  }
  return fabric->has_borrowers = true;
}

// An exchange, so that the caller's later writes to its buffers cannot be seen before it.
void fabric_recall_loans(struct fabric *fabric) {
  if (fabric->loans > 0)
    atomic_exchange_explicit(&fabric->presence[fabric->own_index].has_recalled, 1, memory_order_seq_cst);
}

void fabric_set_asleep(struct fabric *fabric, bool asleep) {
  if (fabric->presence != NULL) {
    atomic_store_explicit(&fabric->presence[fabric->own_index].asleep, asleep, memory_order_seq_cst);
  }
}

void fabric_wake(const struct fabric *fabric) { doorbell_ring(&fabric->doorbell, fabric->doorbell.token); }

void fabric_mark_gone(struct fabric *fabric, int rank) {
  atomic_store_explicit(&fabric->is_gone[rank], true, memory_order_relaxed);
  int index = fabric->presence != NULL ? index_of(fabric, rank) : -1;
  if (index >= 0) atomic_store_explicit(&fabric->presence[index].gone, true, memory_order_release);
}

void fabric_leave(struct fabric *fabric) {
  fabric_mark_gone(fabric, fabric->rank);
  for (int index = 0; fabric->presence != NULL && index < fabric->neighbours.count; index++) {
    presence_wake(&fabric->presence[index], &fabric->doorbell);
  }
}
