// Adds up the warps' parts of a window's Gram matrix, so that every block of a cluster has the same
// sum. Its entries are of the panel's scalar, or of a wider one, W.
#pragma once

#include "cuda/common/cluster.cuh"
#include "cuda/householder/window_square.cuh"

namespace jaxlinalg::cuda::householder {

template <class T>
class GramExchange {
  using Lanes = WindowSquare<T>;
  template <class W>
  using Stored = typename Lanes::template Stored<W>;
  template <class W>
  using Item = Vector<W, Lanes::kPack>;

  // A warp sees to a group of 8 items, with four lanes for each.
  static constexpr int kGroups = sizeof(Stored<T>) / sizeof(Item<T>) / 8;
  // From this size on, each group has a block that adds it up and passes it on: a reduce-scatter
  // and an all-gather. In a smaller cluster every block gets every block's part.
  static constexpr int kLargeCluster = 8;

 public:
  static constexpr int kWarps = 8;  // that bring a part, and that send
  static_assert(kGroups <= smaller(kWarps, kLargeCluster));

  // Rounds take turns with two of each, and with two inboxes, which other blocks could otherwise
  // write too soon.
  struct Barriers {
    ClusterMbarrier shares_arrived[2], arrived[2];
  };

  __host__ __device__ static constexpr int inbox_packs(int blocks) {
    return (blocks > 1 ? 2 : 1) * round_packs(blocks);
  }

  JAXLINALG_INLINE GramExchange(Barriers& barriers, Pack<T>* inbox, int round, int block,
                                int blocks)
      : shares_arrived_(barriers.shares_arrived[round & 1]),
        arrived_(barriers.arrived[round & 1]),
        inbox_(inbox + (blocks > 1 ? (round & 1) * round_packs(blocks) : 0)),
        phase_(round >> 1),
        block_(block),
        blocks_(blocks) {}

  // The sum comes in so many squares. The window's top may follow them.
  JAXLINALG_INLINE int parts() const { return blocks_ < kLargeCluster ? blocks_ : 1; }

  template <class W = T>
  JAXLINALG_INLINE Stored<W>* squares() const {
    return reinterpret_cast<Stored<W>*>(inbox_);
  }

  // By the block that has it, from get(index, col). Warps may be numbered in any order.
  template <class Get>
  JAXLINALG_INLINE void send_top(int warp, Get get) const {
    if (warp >= kGroups) return;
    const Pack<T> pack = get(item(warp) / Lanes::kSize, item(warp) % Lanes::kSize);
    Item<T> value;
    store_pack(value.at, pack);
    send_to_all(parts(), warp, value);
  }

  // The first 4 * `fours` warps have left their `parts`, before a barrier.
  template <class W>
  JAXLINALG_INLINE void send(int warp, const Stored<W>* parts, int fours) const {
    if (warp >= kGroups) return;
    const Item<W> sum = add_up<kWarps / 4>(parts[quarter()][0] + item(warp), 32 * kGroups, fours);
    if (blocks_ < kLargeCluster) return send_to_all(block_, warp, sum);
    if (quarter() == 0)
      store_async(shares_arrived_, sum, shares<W>() + item(block_), blocks_ - 1 - warp);
  }

  // By one warp, after a barrier of the block.
  template <class W>
  JAXLINALG_INLINE void await(bool with_top) const {
    if (blocks_ == 1) return;
    if (lane() == 0) arrived_.expect_tx((parts() + with_top) * sizeof(Stored<W>));
    if (const int group = blocks_ - 1 - block_; blocks_ >= kLargeCluster && group < kGroups) {
      if (lane() == 0) shares_arrived_.expect_tx(8 * blocks_ * sizeof(Item<W>));
      shares_arrived_.wait(phase_);
      send_to_all(
          0, group,
          add_up<kLargestCluster / 4>(shares<W>() + lane(), kWarp, (blocks_ + 3 - quarter()) / 4));
    }
    arrived_.wait(phase_);
  }

 private:
  __host__ __device__ static constexpr int round_packs(int blocks) {
    constexpr int kWide = sizeof(typename Lanes::Wide) / sizeof(T);
    return blocks < kLargeCluster ? 8 * kGroups * larger(blocks + 1, kWide * blocks)
                                  : 8 * (2 * kGroups + kWide * blocks);
  }

  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }
  JAXLINALG_INLINE static int quarter() { return lane() / 8; }
  JAXLINALG_INLINE static unsigned item(int group) { return 8 * group + lane() % 8; }

  // Every block's part of this one's group.
  template <class W>
  JAXLINALG_INLINE Item<W>* shares() const {
    return reinterpret_cast<Item<W>*>(squares() + 2);
  }

  // Of `count` items that lie `step` apart, and over the four lanes.
  template <int kMost, class W>
  JAXLINALG_INLINE static Item<W> add_up(const Item<W>* first, int step, int count) {
    Item<W> items[kMost], sum;
#pragma unroll
    for (int i = 0; i < kMost; ++i) items[i] = i < count ? first[i * step] : Item<W>{};
#pragma unroll
    for (int e = 0; e < Lanes::kPack; ++e) {
      W entries[kMost];
#pragma unroll
      for (int i = 0; i < kMost; ++i) entries[i] = items[i].at[e];
      W entry = pairwise_sum(entries);
      entry = entry + shuffle_xor(entry, 8);
      sum.at[e] = entry + shuffle_xor(entry, 16);
    }
    return sum;
  }

  template <class W>
  JAXLINALG_INLINE void send_to_all(int square, int group, const Item<W>& value) const {
    Item<W>* const target = squares<W>()[square][0] + item(group);
    if (blocks_ == 1) {
      if (quarter() == 0) *target = value;
      return;
    }
#pragma unroll 1
    for (int block = quarter(); block < blocks_; block += 4)
      store_async(arrived_, value, target, block);
  }

  template <class W>
  JAXLINALG_INLINE static void store_async(ClusterMbarrier& barrier, const Item<W>& value,
                                           Item<W>* target, int block) {
#pragma unroll
    for (int e = 0; e < Lanes::kPack; e += Pack<W>::kSize)
      barrier.store_async(load_pack(value.at + e), reinterpret_cast<Pack<W>*>(target->at + e),
                          block);
  }

  ClusterMbarrier &shares_arrived_, &arrived_;
  Pack<T>* const inbox_;
  const int phase_, block_, blocks_;
};

}  // namespace jaxlinalg::cuda::householder
