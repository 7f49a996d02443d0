// Householder QR of a whole block of reflectors, in the shared memory of one thread block or of a
// cluster that shares its rows.
//
// A round takes a window of columns. The first warp finds its reflectors from its Gram matrix.
// Others meanwhile sum its products with the columns further right, and then all reflect those.
// Every block of a cluster gets the same sums, and works out the same reflectors and weights. If
// several of the window's columns cancel, the round conditions them instead.
#pragma once

#include "cuda/common/cluster.cuh"
#include "cuda/householder/panels.h"
#include "cuda/householder/window_conditioning.cuh"

namespace jaxlinalg::cuda::householder {

template <class T, int kWarps>
class WidePanel {
  using Slice = PanelSlice<T>;
  using Columns = typename Slice::Columns;
  static constexpr int kWindow = Slice::kWindow, kPack = Slice::kPack, kPacks = Slice::kPacks;
  static constexpr int kBandRows = Slice::kBandRows, kChunkRows = Slice::kChunkRows;
  static constexpr int kSquarePacks = kWindow * kPacks;
  using Square = typename Slice::template Products<kWindow>;
  using Conditioning = WindowConditioning<T>;

  // The first warp's chain sets the time, so no warp that shares its scheduler sums.
  static constexpr int kSummers = kWarps / 4 * 3, kSummerThreads = kSummers * kWarp,
                       kSummerCols = 32;
  static_assert(kWarps % kPacks == 0);

  // The sums, the tops, the two inboxes and the slice follow. Rounds take turns with two of what
  // other blocks could otherwise write too soon.
  struct Shared {
    ClusterMbarrier gram_arrived[2], parts_arrived[2], sums_arrived[2];
    Mbarrier summed;
    WindowReflectors<T> reflectors;
    Conditioning conditioning;
    union {
      typename Conditioning::Pass pass;
      Square gram_parts[kWarps];
      typename Slice::template Products<kSummerCols> parts[kSummers];
    };
  };

  // Each has a place for every block's part, and then one for the top.
  __host__ __device__ static constexpr int gram_inbox_packs(int blocks) {
    return (blocks > 1 ? 2 : 1) * (blocks + 1) * kSquarePacks;
  }

  __host__ __device__ static constexpr int parts_inbox_packs(int blocks, int cols) {
    return blocks > 1 ? (blocks + 1) * ceil_div(round_up(cols, kWindow) * kPacks, blocks) : 0;
  }

  __host__ __device__ static constexpr int height(std::int64_t rows, int blocks) {
    return round_up(ceil_div(static_cast<int>(rows), blocks), kBandRows);
  }

 public:
  static constexpr int kThreads = kWarps * kWarp, kMostCols = kThreads / 2;
  static_assert(kMostCols + 2 <= kSummers * kSummerCols);

  static constexpr std::size_t shared_bytes(std::int64_t rows, int cols, int blocks) {
    const int packs = 2 * kPacks * Columns::step_for(cols) + gram_inbox_packs(blocks) +
                      parts_inbox_packs(blocks, cols);
    return sizeof(Shared) + 16 * packs +
           (height(rows, blocks) * Slice::stride_for(cols) + kSummerCols) * sizeof(T);
  }

  JAXLINALG_INLINE explicit WidePanel(const Panel<T>& panel)
      : p_(panel),
        matrix_(blockIdx.x / panel.blocks),
        block_(blockIdx.x % panel.blocks),
        height_(height(panel.rows, panel.blocks)),
        top_(block_ * height_),
        rows_(places_before(panel.rows, top_, height_)),
        cols_(round_up(panel.cols, kWindow)),
        warp_(warp_index()),
        sums_{reinterpret_cast<Pack<T>*>(&shared() + 1), Columns::step_for(panel.cols)},
        slice_{reinterpret_cast<T*>(parts_inbox() + parts_inbox_packs(panel.blocks, panel.cols)),
               Slice::stride_for(panel.cols)} {}

  JAXLINALG_INLINE void run() const {
    for_each_vector(round_up(rows_, kBandRows), [](auto& own, auto& stored, int present) {
      copy_async_padded(&own, &stored, present * sizeof(T));
    });
    // A loop, so that it branches. Racecheck takes a predicated one for a write by every thread.
    const int sets = p_.blocks > 1 ? 2 : 1;
#pragma unroll 1
    for (int i = threadIdx.x * sets; i < sets; ++i) init_barriers(i);
    wait_for_copies();
    sync_cluster_or_block(p_.blocks);

    // A window is conditioned untried if the last one needed that.
    int passes = 0;
    bool tried = true, needed = false;
#pragma unroll 1
    for (int done = 0, round = 0, tries = 0; done < p_.cols; ++round) {
      const int window = done & -kWindow;
      const bool has_rest = window + kWindow < cols_;
      share_gram(round, window, tried);
      sync_block();
      if (warp_ == 0) {
        await_gram(round, tried);
        if (tried) {
          find_reflectors(round, window, done - window, passes);
        } else {
          Conditioning::plan(gram_inbox(round), p_.blocks, shared().pass);
        }
      } else if (warp_ % 4 != 0 && has_rest && tried) {
        share_sums(tries, window);
      }
      sync_block();
      const Slice own{slice_.at(0, window), slice_.stride};
      if (!tried) {
        needed |= shared().pass.needed;
        tried = !shared().pass.held_back || passes + 1 == Conditioning::kMostPasses;
        shared().conditioning.apply(shared().pass, passes++, own, larger(0, window - top_), rows_);
        continue;
      }
      ++tries;
      const unsigned found = shared().reflectors.found;
      if (found == 0) {
        tried = false;
        continue;
      }
      weigh_and_finish(window, found);
      sync_block();
      if (has_rest) reflect(window, found);
      sync_block();
      done = window + highest_set_bit(found) + 1;
      if (passes > 0 && done == smaller(window + kWindow, p_.cols)) {
        if (has_top(window)) shared().conditioning.restore(own, window - top_);
        tried = !needed;
        needed = false;
        passes = 0;
      }
    }

    for_each_vector(rows_, [](const auto& own, auto& stored, int present) {
      if (present > 0) stored = own;
    });
    sync_cluster_or_block(p_.blocks);
  }

 private:
  JAXLINALG_INLINE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }
  JAXLINALG_INLINE Columns tops() const { return {sums_[kPacks], sums_.step}; }

  JAXLINALG_INLINE Square* gram_inbox(int round) const {
    return reinterpret_cast<Square*>(sums_[2 * kPacks]) +
           (p_.blocks > 1 ? (round & 1) * (p_.blocks + 1) : 0);
  }

  JAXLINALG_INLINE Pack<T>* parts_inbox() const {
    return sums_[2 * kPacks] + gram_inbox_packs(p_.blocks);
  }

  JAXLINALG_INLINE void init_barriers(int set) const {
    if (set == 0) shared().summed.init(kSummerThreads);
    if (p_.blocks == 1) return;
    shared().gram_arrived[set].init();
    shared().parts_arrived[set].init();
    shared().sums_arrived[set].init();
  }

  JAXLINALG_INLINE bool has_top(int window) const { return within(window - top_, height_); }

  // The first of the block's rows in the window's bottom.
  JAXLINALG_INLINE int bottom(int window) const { return larger(0, window + kWindow - top_); }

  // Calls visit(in the slice, in memory, entries that exist), by packs if alignment allows.
  template <class Visit>
  JAXLINALG_INLINE void for_each_vector(int rows, Visit visit) const {
    T* const corner = &p_.a(matrix_, top_, 0);
    const auto walk = [&]<class V>(V) {
      const int across = cols_ / V::kSize, step = small_quotient(kThreads, across);
      const int first = small_quotient(threadIdx.x, across);
      const int col = (threadIdx.x - first * across) * V::kSize;
      if (first >= step) return;
      T* stored = corner + (first * p_.a.stride + col);
      T* own = slice_.at(first, col);
      const int present = col < p_.cols ? rows_ : 0;
#pragma unroll 2
      for (int row = first; row < rows; row += step) {
        visit(*reinterpret_cast<V*>(own), *reinterpret_cast<V*>(stored),
              row < present ? V::kSize : 0);
        stored += step * p_.a.stride;
        own += step * slice_.stride;
      }
    };
    if ((p_.a.stride | p_.cols) % kPack == 0 &&
        reinterpret_cast<std::uintptr_t>(corner) % 16 == 0) {
      walk(Pack<T>{});
    } else {
      walk(Vector<T, 1>{});
    }
  }

  // Every block gets every block's part. The window's top goes `apart`, or else into the sum. A
  // block sends only some 24 bytes a cycle, so the top leaves while the rest is summed.
  JAXLINALG_INLINE void share_gram(int round, int window, bool apart) const {
    const int first = apart ? bottom(window) : larger(0, window - top_);
    if (apart && has_top(window)) {
      send_square(round, p_.blocks, kWarps - 1 - warp_, [&](int index, int col, int) {
        return slice_.down(window - top_, index, window + col);
      });
    }
    // Four warps at a time, until they have a run of rows each.
    const int runs = ceil_div<unsigned>(larger(0, rows_ - first), 4 * Slice::kDepth);
    const int fours = smaller(runs, kWarps / 4);
    if (warp_ < 4 * fours) {
      slice_.template sum<kWindow>(window, window, first + warp_ * Slice::kDepth, rows_, kWarps,
                                   shared().gram_parts[warp_]);
    }
    sync_block();
    send_square(round, block_, warp_, [&](int index, int col, int quarter) {
      Pack<T> pack =
          sum_packs(shared().gram_parts[quarter][index][col].at, 4 * kSquarePacks * kPack, fours);
#pragma unroll
      for (T& entry : pack.at) {
        entry = entry + shuffle_xor(entry, 8);
        entry = entry + shuffle_xor(entry, 16);
      }
      return pack;
    });
  }

  // To a place in every block's inbox. Four lanes see to each pack, get(index, col, their number).
  template <class Get>
  JAXLINALG_INLINE void send_square(int round, int place, int sender, Get get) const {
    static_assert(kSquarePacks <= 8 * kWarps);
    if (8 * sender >= kSquarePacks) return;
    const unsigned item = 8 * sender + lane() % 8;
    const int index = item / kWindow, col = item % kWindow, quarter = lane() / 8;
    const Pack<T> pack = get(index, col, quarter);
    Pack<T>& target = gram_inbox(round)[place][index][col];
    if (p_.blocks == 1) {
      if (quarter == 0) target = pack;
      return;
    }
#pragma unroll 1
    for (int block = quarter; block < p_.blocks; block += 4)
      shared().gram_arrived[round & 1].store_async(pack, &target, block);
  }

  JAXLINALG_INLINE void await_gram(int round, bool with_top) const {
    if (p_.blocks == 1) return;
    ClusterMbarrier& arrived = shared().gram_arrived[round & 1];
    if (lane() == 0) arrived.expect_tx((p_.blocks + with_top) * sizeof(Square));
    arrived.wait(round >> 1);
  }

  // Each column that cancels may cost a round, and a pass of conditioning costs less than two.
  JAXLINALG_INLINE void find_reflectors(int round, int window, int first, int passes) const {
    const int tolerated = first > 0 || passes > 0 ? kWindow : 1;
    WindowFactorization<T>(first, gram_inbox(round), p_.blocks)
        .run(smaller(p_.cols - window, kWindow), window + kWindow < p_.rows, tolerated,
             shared().reflectors, sums_[0] + window, sums_.step);
  }

  // Leaves the sums and the tops right of the window. In a cluster, each block adds up a share of
  // the sums and passes it on, with that share of the tops: a reduce-scatter and an all-gather.
  JAXLINALG_INLINE void share_sums(int round, int window) const {
    const int summer = warp_ - warp_ / 4 - 1, member = summer * kWarp + lane();
    const int left = window + kWindow, strips = ceil_div<unsigned>(cols_ - left, kSummerCols);
    const int parts = small_quotient(kSummers, strips), part = small_quotient(summer, strips);
    if (part < parts) {
      slice_.template sum<kSummerCols>(window, left + (summer - part * strips) * kSummerCols,
                                       bottom(window) + part * Slice::kDepth, rows_, parts,
                                       shared().parts[summer]);
    }
    shared().summed.arrive();
    shared().summed.wait(round);

    const auto index = [](unsigned item) { return item / 8 % kPacks; };
    const auto col = [](unsigned item) { return item / (8 * kPacks) * 8 + item % 8; };
    const auto place = [&](bool top, int item) {
      return sums_[top * kPacks + index(item)] + left + col(item);
    };
    const int items = (cols_ - left) * kPacks,
              share = small_quotient(items + p_.blocks - 1, p_.blocks);
    ClusterMbarrier &parts_arrived = shared().parts_arrived[round & 1],
                    &sums_arrived = shared().sums_arrived[round & 1];
#pragma unroll 1
    for (int item = member; item < items; item += kSummerThreads) {
      const int block = small_quotient(item, share);
      const auto send = [&](const Pack<T>& pack, int sender) {
        if (p_.blocks == 1) return void(*place(sender == 1, item) = pack);
        parts_arrived.store_async(pack, parts_inbox() + (sender - block) * share + item, block);
      };
      send(sum_packs(
               shared().parts[col(item) / kSummerCols][index(item)][col(item) % kSummerCols].at,
               strips * kPacks * kSummerCols * kPack, parts),
           block_);
      if (has_top(window))
        send(slice_.down(window - top_, index(item), left + col(item)), p_.blocks);
    }
    if (p_.blocks == 1) return;

    const int own = larger(0, smaller(items - block_ * share, share));
    if (member == 0) {
      parts_arrived.expect_tx(16 * (p_.blocks + 1) * own);
      sums_arrived.expect_tx(16 * 2 * items);
    }
    parts_arrived.wait(round >> 1);
    const bool top = summer % 2;
#pragma unroll 1
    for (int i = summer / 2 * kWarp + lane(); i < own; i += kSummerThreads / 2) {
      const Pack<T>* const inbox = parts_inbox() + i;
      const Pack<T> pack =
          top ? inbox[p_.blocks * share] : sum_packs(inbox->at, share * kPack, p_.blocks);
      Pack<T>* const target = place(top, block_ * share + i);
#pragma unroll 2
      for (int step = 1; step <= p_.blocks; ++step)
        sums_arrived.store_async(pack, target,
                                 block_ + step - (block_ + step < p_.blocks ? 0 : p_.blocks));
    }
    sums_arrived.wait(round >> 1);
  }

  // The weights take the place of the sums, by way of that of the parts.
  JAXLINALG_INLINE void weigh_and_finish(int window, unsigned found) const {
    const WindowReflectors<T>& reflectors = shared().reflectors;
    const Columns projections{shared().parts[0][0], sums_.step};
    const int left = window + kWindow, index = warp_ & (kPacks - 1);
#pragma unroll 1
    for (int col = left + warp_ / kPacks * kWarp + lane(); col < cols_; col += kThreads / kPacks)
      projections[index][col] =
          reflectors.project(index, sums_[0] + col, tops()[0] + col, sums_.step);
    sync_block();

    const int weighers = ceil_div<unsigned>(cols_ - left, kWarp), finishers = kWarps - weighers;
    if (warp_ >= finishers) {
      const int col = left + (warp_ - finishers) * kWarp + lane();
      if (col < cols_) reflectors.weigh(projections[0] + col, sums_[0] + col, sums_.step);
    } else {
#pragma unroll 1
      for (int row = (larger(0, window - top_) & -kChunkRows) + warp_ * kChunkRows; row < rows_;
           row += finishers * kChunkRows)
        slice_.finish(window, row, top_ + row - window, reflectors, sums_);
    }
    if (block_ == 0 && warp_ == finishers - 1 && (found >> lane() & 1))
      p_.tau(matrix_, 0, window + lane()) = reflectors.couplings[lane()][lane()];
  }

  JAXLINALG_INLINE void reflect(int window, unsigned found) const {
    const int first = larger(0, window - top_) & -kBandRows;
    if (first >= rows_) return;
    const int bands = ceil_div<unsigned>(rows_ - first, kBandRows);
    const int parts = larger(1, small_quotient(kWarps, bands));
#pragma unroll 1
    for (int task = warp_; task < bands * parts; task += kWarps) {
      const int band = small_quotient(task, parts), row = first + band * kBandRows;
      const int left = window + kWindow + (task - band * parts) * 8;
      if (left < cols_)
        slice_.reflect(window, row, top_ + row - window, left, cols_, parts, found, sums_);
    }
  }

  const Panel<T>& p_;
  const int matrix_, block_, height_, top_, rows_, cols_, warp_;
  const Columns sums_;
  const Slice slice_;
};

template <class T, int kWarps>
__global__ void __launch_bounds__(kWarps* kWarp, sizeof(T) < 16 ? 16 / kWarps : 1)
    factor_wide_panel(Panel<T> panel) {
  await_earlier_kernels();
  WidePanel<T, kWarps>(panel).run();
}

}  // namespace jaxlinalg::cuda::householder
