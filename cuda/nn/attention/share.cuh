// Which queries a block takes, and which keys each of them sees.
//
// A row is a query: a token and a head. The heads that read one KV head are adjacent rows of one
// matrix, so a block loads each key once for all of them. Keys are numbered from the oldest that
// the ring still holds. Whatever the masks, a row sees an interval of them, and neither end of that
// interval decreases from row to row.
#pragma once

#include "cuda/nn/attention/problem.h"
#include "cuda/nn/elements.cuh"

namespace jaxlinalg::cuda::nn::attention {

// What a split of the keys contributes to a row's softmax: sum of 2^(score - peak).
struct alignas(8) Mass {
  float peak, sum;
};

// The argument of every kernel.
struct Job : Attention {
  Buffers buffers;
  float factor;   // turns a dot product into a base-2 exponent
  bool aligned;   // every query, key and value starts at a multiple of 16 bytes
  int tile_rows;  // for each block
  int row_tiles;  // for each matrix
  int section;    // how many matrices are at work together
  int splits;     // of the keys; if more than 1, blocks write the two arrays below
  Mass* masses;   // [batch, tokens, heads, splits]
  float* sums;    // [batch, tokens, heads, splits, depth]

  std::int64_t blocks() const { return batch * kv_heads * row_tiles * splits; }
};

struct Interval {
  int begin, end;
};

struct Row {
  std::int64_t index;  // in [batch, tokens, heads], or -1 for a row that pads a tile
  Interval keys;
};

class Share {
 public:
  int split;
  int begin, end;             // the block's keys
  int oldest_slot;            // where key 0 lies
  std::int64_t cache_offset;  // of slot 0, in elements

  // Splits take whole tiles of `tile_keys`.
  JAXLINALG_INLINE Share(const Job& job, int tile_keys) : job_(job) {
    const unsigned matrices = static_cast<unsigned>(job.batch) * job.kv_heads;
    const unsigned per_split = matrices * job.row_tiles, block = blockIdx.x % per_split;
    split = blockIdx.x / per_split;
    // A section's caches fit in L2 together. Its last rows, which see most keys, go first.
    const unsigned first = block / (job.section * job.row_tiles) * job.section;
    const unsigned place = block - first * job.row_tiles;
    const unsigned width = smaller<unsigned>(job.section, matrices - first);
    const unsigned matrix = first + place % width;
    first_row_ = (job.row_tiles - 1 - place / width) * job.tile_rows;

    const std::int64_t item = matrix / job.kv_heads;
    const int kv_head = matrix % job.kv_heads;
    const int first_head = ceil_div(kv_head * job.heads, job.kv_heads);
    group_ = ceil_div((kv_head + 1) * job.heads, job.kv_heads) - first_head;
    first_index_ = item * job.tokens * job.heads + first_head;
    cache_offset = (item * job.capacity * job.kv_heads + kv_head) * job.depth;

    length_ = job.capacity;
    if (job.buffers.length.data) length_ = larger(*item_of<int>(job.buffers.length, item, 1), 0);
    lost_ = larger(length_ - job.capacity, 0);
    oldest_slot = lost_ % job.capacity;
    if (job.buffers.span.data) span_ = *item_of<Span>(job.buffers.span, item, 1);

    begin = end = 0;
    if (!has_rows()) return;
    const Interval all{row(0).keys.begin, row(job.tile_rows - 1).keys.end};
    const int tiles = ceil_div(larger(all.end - all.begin, 0), tile_keys);
    const int each = tiles / job.splits, extra = tiles % job.splits;
    begin = all.begin + (split * each + smaller(split, extra)) * tile_keys;
    end = larger(begin, smaller(all.end, begin + (each + (split < extra)) * tile_keys));
  }

  // Groups differ in size where the KV heads do not divide the heads.
  JAXLINALG_INLINE bool has_rows() const { return first_row_ < job_.tokens * group_; }

  JAXLINALG_INLINE Row row(int in_tile) const {
    const int wanted = first_row_ + in_tile, row = smaller(wanted, job_.tokens * group_ - 1);
    const int token = row / group_;
    const std::int64_t index = first_index_ + token * job_.heads + row % group_;
    return {row == wanted ? index : -1, visible(length_ - job_.tokens + token)};
  }

 private:
  struct Span {
    int first, last;
  };

  JAXLINALG_INLINE Interval visible(int position) const {
    int last = length_ - 1;
    if (job_.causal) {
      const bool inside = span_.first <= position && position <= span_.last;
      last = inside ? smaller(last, span_.last) : position;
    }
    const int begin = larger(position - lost_ - job_.window + 1, 0);
    return {begin, larger(begin, last - lost_ + 1)};
  }

  const Job& job_;
  std::int64_t first_index_;
  int first_row_, group_;
  int length_, lost_;  // tokens appended, and those of them overwritten since
  Span span_{0, -1};
};

}  // namespace jaxlinalg::cuda::nn::attention
