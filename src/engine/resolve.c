#include "engine/step.h"

void cursor_begin_tile(const struct plan *plan, struct cursor *cursor) {
  size_t left = cursor->end - cursor->offset, blocks = (size_t)plan->footprint.blocks, chunk = plan->chunk_bytes;
  if (plan->has_parts || blocks == 1) {
    cursor->length = cursor->chunk = min_size(chunk, left);
    cursor->packed = cursor->length * blocks;
  } else {
    cursor->length = cursor->packed = min_size(chunk * blocks, left);
    size_t even = divide_up(cursor->length, blocks);
    cursor->chunk =
        min_size(chunk, round_up(even, even >= 4 * (size_t)CACHE_LINE_BYTES ? CACHE_LINE_BYTES : CHUNK_UNIT_BYTES));
  }
  cursor->step = &plan->steps[cursor->stage->first_step];
}

// Where a block starts when the tile's blocks lie end to end. The last ones may be short or empty.
static size_t packed_offset(const struct cursor *cursor, int block) {
  return min_size((size_t)block * cursor->chunk, cursor->packed);
}

static size_t offset_in(const struct op *op, const struct cursor *cursor, enum buffer buffer, int block) {
  if (buffer == BUFFER_NONE) return 0;
  if (buffer == BUFFER_SCRATCH) return cursor->scratch_offset + packed_offset(cursor, block);
  if (!op->plan->has_parts) return cursor->offset + packed_offset(cursor, block);
  return cursor->offset +
         (size_t)plan_rank(op->plan, footprint_owner(&op->plan->footprint, block)) * op->pitches[buffer];
}

static void cut_pieces(const struct op *op, const struct cursor *cursor, struct resolved_step *resolved) {
  const struct step *step = cursor->step;
  size_t done = 0, skipped = (size_t)step->from.picked * cursor->chunk;
  resolved->piece_count = 0;
  for (int index = 0, blocks; index < step->blocks; index += blocks) {
    int block = step_block(step, cursor->round, index);
    int before_wrap = step->within.first + step->within.count - block;
    blocks = op->plan->has_parts ? 1 : min_int(step->blocks - index, before_wrap);
    size_t packed = packed_offset(cursor, block), bytes = packed_offset(cursor, block + blocks) - packed;
    resolved->pieces[resolved->piece_count++] =
        (struct piece){bytes, offset_in(op, cursor, step->src, block), offset_in(op, cursor, step->dst, block),
                       step->from.whole_tile ? packed : skipped + done, step->to.whole_tile ? packed : done};
    done += bytes;
  }
  resolved->in_bytes =
      step->from.whole_tile ? cursor->packed : max_size(done, (size_t)step->from.frame_blocks * cursor->chunk);
  resolved->out_bytes = step->to.whole_tile ? cursor->packed : done;
}

static int peer_at(const struct op *op, const struct cursor *cursor, const struct peers *peers, int index) {
  return plan_rank(op->plan, step_peer(cursor->step, peers, index, cursor->round));
}

static enum status find_sources(struct link_table *links, const struct op *op, const struct cursor *cursor,
                                struct resolved_step *resolved) {
  const struct step *step = cursor->step;
  int count = step->from.count, own = -1;
  for (int i = 0; i < count; i++) {
    int peer = peer_at(op, cursor, &step->from, i);
    if (peer == links->rank) {
      own = i;
    } else {
      TRY(link_table_get(links, cursor->lane, step->from.medium, peer, &resolved->sources[i]));
    }
  }
  if (own < 0 && step->src != BUFFER_NONE) own = count++;
  if (own >= 0) resolved->sources[own] = NULL;
  resolved->source_count = count;
  resolved->raw = step->src == BUFFER_INPUT ? own : -1;
  return STATUS_OK;
}

static enum status find_targets(struct link_table *links, const struct op *op, const struct cursor *cursor,
                                struct resolved_step *resolved) {
  const struct peers *to = &cursor->step->to;
  resolved->target_count = to->count;
  for (int i = 0; i < to->count; i++) {
    int peer = to->medium == MEDIUM_BCAST ? links->rank : peer_at(op, cursor, to, i);
    TRY(link_table_get(links, cursor->lane, to->medium, peer, &resolved->targets[i]));
  }
  return STATUS_OK;
}

static bool is_local_pair(const struct link *link) {
  return link == NULL || (link_is_local(link) && shm_of(link)->is_pair);
}

static void find_short_form(const struct plan *plan, struct resolved_step *resolved) {
  resolved->is_short = false;
  if (plan->protocol != PROTOCOL_LL || resolved->piece_count != 1 || resolved->source_count > 2 ||
      resolved->target_count > 1)
    return;
  struct link *first = resolved->sources[0], *second = resolved->source_count == 2 ? resolved->sources[1] : NULL;
  resolved->piece = *resolved->pieces;
  resolved->from = first != NULL ? first : second;
  resolved->to = resolved->target_count > 0 ? resolved->targets[0] : NULL;
  resolved->link_count = (unsigned)(resolved->from != NULL) + (resolved->to != NULL);
  resolved->is_short = (first == NULL || second == NULL) && is_local_pair(resolved->from) &&
                       is_local_pair(resolved->to) && resolved->piece.bytes == resolved->in_bytes &&
                       resolved->piece.bytes == resolved->out_bytes;
}

static void find_answer(const struct op *op, const struct cursor *cursor, struct resolved_step *resolved) {
  const struct plan *plan = op->plan;
  const struct step *last = cursor->step, *first = plan->steps;
  const struct link *source = resolved->sources[0];
  resolved->answer.bytes = 0;
  bool ends_tile = plan->stage_count == 1 && last == first + plan->step_count - 1 && cursor->round == last->rounds - 1;
  if (!ends_tile || cursor->offset + cursor->length == cursor->end || plan->protocol != PROTOCOL_SIMPLE) return;
  bool reads_pair = last->from.count == 1 && last->to.count == 0 && last->dst == BUFFER_OUTPUT && source != NULL &&
                    is_local_pair(source) && resolved->piece_count == 1 &&
                    resolved->pieces->bytes == resolved->in_bytes;
  bool sends_input = first->from.count == 0 && first->src == BUFFER_INPUT && first->dst != BUFFER_SCRATCH &&
                     first->blocks == 1 && first->to.count == 1 && first->to.medium == MEDIUM_PAIR &&
                     !first->to.whole_tile;
  if (!reads_pair || !sends_input || plan_rank(plan, step_peer(first, &first->to, 0, 0)) != source->peer) return;
  struct cursor next = *cursor;
  next.offset += next.length;
  next.round = 0;
  cursor_begin_tile(plan, &next);
  cut_pieces(op, &next, &(struct resolved_step){.pieces = &resolved->answer});
  if (resolved->answer.bytes > resolved->in_bytes) resolved->answer.bytes = 0;
  resolved->answer_is_kept = first->dst == BUFFER_OUTPUT;
}

__attribute__((noinline)) enum status step_resolve(struct link_table *links, const struct op *op,
                                                   const struct cursor *cursor, struct resolved_step *resolved) {
  const struct step *step = cursor->step;
  cut_pieces(op, cursor, resolved);
  TRY(find_sources(links, op, cursor, resolved));
  TRY(find_targets(links, op, cursor, resolved));
  bool is_one_piece = resolved->piece_count == 1;
  resolved->src = step->src;
  resolved->dst = step->dst;
  resolved->finishes = step->finishes;
  resolved->receives = step->from.count > 0;
  resolved->is_plain_receive = step->from.count == 1 && step->src == BUFFER_NONE && !step->from.whole_tile &&
                               step->from.frame_blocks == 0 && is_one_piece;
  resolved->answers = false;
  for (int i = 0; i < min_int(resolved->source_count, 2) && resolved->target_count > 0; i++)
    resolved->answers |= resolved->sources[i] == resolved->targets[0];
  resolved->is_flat = is_one_piece && resolved->pieces->bytes == resolved->out_bytes;
  resolved->src_is_like_frame = step->to.whole_tile ? !op->plan->has_parts : is_one_piece;
  find_short_form(op->plan, resolved);
  find_answer(op, cursor, resolved);
  return STATUS_OK;
}
