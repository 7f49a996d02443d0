// The float16 image of what lies below a diagonal, partitioned among the warps of a cluster.
#pragma once

#include "cuda/eigh/half_tile.cuh"
#include "cuda/eigh/tile_partition.cuh"

namespace jaxlinalg::cuda::eigh {

// The first warps of a block are *multipliers*, with a run of tiles each. The others are *owners*
// of the vectors' rows.
struct HalfLayout {
  static constexpr int kWarps = 16, kOwnedRows = 2 * kWarp;

  int blocks, owning_blocks;  // for each matrix
  int owners;
  TilePartition partition;
  int ring, cached;  // a multiplier's tiles in shared memory

  __host__ __device__ constexpr int multipliers() const { return kWarps - owners; }
  __host__ __device__ constexpr int slice() const { return owners * kOwnedRows; }
  __host__ __device__ constexpr int padded() const { return partition.side * HalfTile::kSide; }
};

// A warp's first tiles lie in its registers. Of the rest, those that shared memory has no room for
// are streamed from the L2 cache through a ring. They are spread evenly among the others, so that
// copies are always under way.
class HalfTriangle {
  static constexpr int kSide = HalfTile::kSide;
  using Sums = float[kSide];

 public:
  static constexpr int kHeld = 3, kRing = 2;

  // Shared memory holds each warp's ring and cached tiles, then the sums, then their slots.
  static constexpr std::size_t shared_bytes(const HalfLayout& layout) {
    return tiles(layout) * sizeof(HalfTile) +
           SumSlots::most(layout.partition, layout.multipliers()) * sizeof(Sums) +
           layout.partition.side * sizeof(SumSlots);
  }

  JAXLINALG_INLINE HalfTriangle(const HalfLayout& layout, int block, const HalfTile* image,
                                void* memory)
      : partition_(layout.partition),
        warp_(warp_index()),
        begin_(block * layout.multipliers() * partition_.each),
        sums_(reinterpret_cast<Sums*>(static_cast<HalfTile*>(memory) + tiles(layout))),
        slots_(
            reinterpret_cast<SumSlots*>(sums_ + SumSlots::most(partition_, layout.multipliers()))),
        ring_(static_cast<HalfTile*>(memory) + warp_ * (layout.ring + layout.cached)),
        cache_(ring_ + layout.ring) {
    const int first = begin_ + warp_ * partition_.each;
    const int count = larger(0, smaller(partition_.each, partition_.count() - first));
    held_count_ = smaller(count, kHeld);
    rest_ = count - held_count_;
    streamed_ = larger(0, rest_ - layout.cached);
    first_strip_ = partition_.strip_of(first);
    first_down_ = partition_.row_of(first, first_strip_);
    image_ = image + first;
  }

  // By the whole block. A barrier must follow.
  JAXLINALG_INLINE void assign_slots(int warps) const {
    SumSlots::assign(slots_, partition_, begin_, warps);
  }

  JAXLINALG_INLINE void load() {
#pragma unroll
    for (int i = 0; i < 4 * kHeld; ++i) {
      held_[i / 4][i % 4] =
          i / 4 < held_count_ ? load_uncached(&image_[i / 4].own(i % 4)) : Halves{};
    }
    image_ += held_count_;
    HalfTile* target = cache_;
#pragma unroll 1
    for (int index = 0, credit = 0; index < rest_; ++index) {
      if (!is_streamed(credit)) copy(*target++, image_[index]);
    }
    wait_for_copies();
    sync_warp();
    for (int place = 0; place < kRing && streamed_ > 0; ++place) refill(place);
  }

  // Leaves the parts of the product with t, for `product`, before which must come a barrier.
  // Returns the thread's part of t^T A t.
  JAXLINALG_INLINE float multiply(const unsigned* t) {
    if (held_count_ + rest_ == 0) return 0;
    StripProducts products(t);
    int strip = first_strip_, down = first_down_;
    float quadratic = 0;
    const auto leave = [&] {
      const int col = products.col();
      const float entry =
          first_half(reinterpret_cast<const std::uint16_t*>(t)[strip * kSide + col]);
      const float sum = products.col_sum();
      sums_[slots_[strip].of_warp + warp_][col] = sum;
      quadratic = fma(sum, entry, quadratic);
    };
    // A tile's sums are stored during the next one, which hides the wait for them.
    int row_slot = 0;
    const auto step = [&](const auto& tile) {
      if (__builtin_expect(down == partition_.side, 0)) {
        leave();
        down = ++strip;
        products.enter(strip);
      }
      if (row_slot > 0) sums_[row_slot][lane()] = products.row_sum();
      row_slot = slots_[down].of_tile + strip;
      products.multiply(tile, down++);
    };
    products.enter(strip);
#pragma unroll
    for (int slot = 0; slot < kHeld; ++slot) {
      if (slot >= held_count_) break;
      step(held_[slot]);
    }
    const HalfTile* cached = cache_;
#pragma unroll 1
    for (int index = 0, credit = 0; index < rest_; ++index) {
      if (!is_streamed(credit)) {
        step(cached++->both_ways());
        continue;
      }
      wait_for_copy_groups<kRing - 1>();
      const HalfTile& tile = ring_[oldest_];
      const HalfTile::Rows rows = {tile.own(0), tile.own(1), tile.own(2), tile.own(3)};
      step(rows);
      refill(oldest_);
      oldest_ = oldest_ == kRing - 1 ? 0 : oldest_ + 1;
    }
    leave();
    sums_[row_slot][lane()] = products.row_sum();
    return 2 * quadratic;
  }

  // The block's part of A t, at a pack of entries.
  JAXLINALG_INLINE Pack<float> product(unsigned first) const {
    const SumSlots slots = slots_[first / kSide];
    return sum_packs(sums_[slots.begin] + first % kSide, kSide, slots.end - slots.begin);
  }

 private:
  __host__ __device__ static constexpr int tiles(const HalfLayout& layout) {
    return layout.multipliers() * (layout.ring + layout.cached);
  }

  JAXLINALG_INLINE static unsigned lane() { return threadIdx.x % kWarp; }

  // Each lane copies what it will read itself.
  JAXLINALG_INLINE static void copy(HalfTile& target, const HalfTile& source) {
#pragma unroll
    for (int i = 0; i < 4; ++i) copy_async(&target.own(i), &source.own(i));
  }

  // Of the next tile beyond the registers. `credit` starts at zero.
  JAXLINALG_INLINE bool is_streamed(int& credit) const {
    credit -= streamed_;
    if (credit >= 0) return false;
    credit += rest_;
    return true;
  }

  // The first streamed tile follows the last, for the next step.
  JAXLINALG_INLINE void refill(int place) {
    copy(ring_[place], image_[small_quotient(next_ * rest_, streamed_)]);
    commit_copy_group();
    next_ = next_ == streamed_ - 1 ? 0 : next_ + 1;
  }

  const TilePartition partition_;
  const int warp_, begin_;  // the block's first tile
  Sums* const sums_;
  SumSlots* const slots_;
  HalfTile *const ring_, *const cache_;
  const HalfTile* image_;  // the warp's first tile, and after `load` its first beyond the registers
  int first_strip_, first_down_, held_count_, rest_, streamed_;
  int oldest_ = 0, next_ = 0;  // the ring's place, and the streamed tile to copy
  HalfTile::Rows held_[kHeld];
};

}  // namespace jaxlinalg::cuda::eigh
