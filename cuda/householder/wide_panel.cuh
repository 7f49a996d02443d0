// Householder QR of a whole block of reflectors, in the registers of one thread block or of a
// cluster that shares its rows.
//
// As in panel.cuh a column costs one sum over the rows. All threads also update the next column for
// themselves, so that sum is the only point at which they wait for each other.
#pragma once

#include "cuda/common/all_gather.cuh"
#include "cuda/common/register_tile.cuh"
#include "cuda/householder/panel.cuh"

namespace jaxlinalg::cuda::householder {

// `Tiling` is that of one block's rows. The first block has all the pivots.
template <class T, class Tiling>
class WidePanel {
  static constexpr int kRows = Tiling::kRows, kCols = Tiling::kCols, kThreads = Tiling::kThreads;
  static constexpr int kLanes = Tiling::kRowLanes, kGroups = Tiling::kColGroups;
  static constexpr int kRowSlots = Tiling::kRowSlots, kColSlots = Tiling::kColSlots;
  static constexpr int kPack = Pack<T>::kSize;
  // A group's first lanes speak for its columns, and these two for the pivot column and the next.
  static constexpr int kPivotLane = kColSlots, kNextLane = kColSlots + 1;
  // In a row of `gathered`, a pack parts the column slots, which adjacent lanes read. In float32
  // the bank conflicts cost less than the arithmetic that would avoid them.
  static constexpr int kPadding = sizeof(T) == 4 ? 0 : kPack,
                       kWidth = kColSlots * (kGroups + kPadding);
  static_assert(kRows >= kCols && kNextLane < kLanes && kRowSlots % kPack == 0);

 public:
  struct Shared {
    AllGather gather;
    Pack<T> next_column[2][kRowSlots / kPack][kLanes];
    // The pivot row, then each block's part of tail^H column j. Odd places hold the next round's.
    alignas(16) T gathered[kLargestCluster + 1][2][kWidth];
    T tile[kRows][kCols + 1];
  };

  JAXLINALG_INLINE explicit WidePanel(const Panel<T>& panel)
      : p_(panel),
        matrix_(blockIdx.x / panel.blocks),
        block_(blockIdx.x % panel.blocks),
        top_(block_ * kRows),
        rows_(places_before(panel.rows, top_, kRows)) {}

  JAXLINALG_INLINE void run() {
    for_each_entry([&](T& own, T& stored, bool present) {
      copy_async_padded(&own, &stored, present ? sizeof(T) : 0);
    });
    // Sums go by fours, so the blocks that are not there bring zeros.
    for (int i = threadIdx.x; i < (round_up(p_.blocks, 4) - p_.blocks) * 2 * kWidth;
         i += kThreads) {
      shared().gathered[1 + p_.blocks + i / (2 * kWidth)][i / kWidth % 2][i % kWidth] = T{};
    }
    wait_for_copies();
    shared().gather.init(p_.blocks);
    a_.for_each([&](T& entry, int row, int col) { entry = shared().tile[row][col]; });
#pragma unroll
    for (int i = 0; i < kRowSlots; ++i) tail_[i] = shared().tile[Tiling::row(i)][0];

#pragma unroll
    for (int stage = 0; stage < kColSlots; ++stage) {
      const int end = smaller(kGroups * (stage + 1), p_.cols);
      T to_vector{};
#pragma unroll 1
      for (int k = kGroups * stage; k < end; ++k) {
        sum_products(stage, k);
        const T found = reflect(stage, k);
        to_vector = select(Tiling::col(stage) == k, found, to_vector);
      }
#pragma unroll
      for (int i = 0; i < kRowSlots; ++i) {
        if (top_ + Tiling::row(i) > Tiling::col(stage) && Tiling::col(stage) < end)
          shared().tile[Tiling::row(i)][Tiling::col(stage)] = a_.at[i][stage] * to_vector;
      }
    }
    sync_cluster_or_block(p_.blocks);
    for_each_entry([](const T& own, T& stored, bool present) {
      if (present) stored = own;
    });
  }

 private:
  JAXLINALG_INLINE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }

  JAXLINALG_INLINE static unsigned place(unsigned col) { return col + col / kGroups * kPadding; }

  template <class Visit>
  JAXLINALG_INLINE void for_each_entry(Visit visit) const {
    constexpr int kStep = kThreads / kCols;
    const int col = threadIdx.x % kCols;
    T* stored = &p_.a(matrix_, top_ + threadIdx.x / kCols, col);
#pragma unroll 8
    for (int row = threadIdx.x / kCols; row < kRows; row += kStep, stored += kStep * p_.a.stride) {
      visit(shared().tile[row][col], *stored, row < rows_ && col < p_.cols);
    }
  }

  // Leaves the pivot row and every block's sums in `gathered`, and column k + 1 in `next_column`.
  JAXLINALG_INLINE void sum_products(int stage, int k) {
    const int first_pivot_slot = stage * kGroups / kLanes;
    const int last_pivot_slot = ((stage + 1) * kGroups - 1) / kLanes;
#pragma unroll
    for (int i = 0; i < kRowSlots; ++i) {
      if (i <= last_pivot_slot) tail_[i] = select(top_ + Tiling::row(i) > k, tail_[i], T{});
    }
    T products[kColSlots] = {};
#pragma unroll
    for (int i = 0; i < kRowSlots; ++i) {
#pragma unroll
      for (int j = 0; j < kColSlots; ++j) {
        if (j >= stage) products[j] = fma(conj(tail_[i]), a_.at[i][j], products[j]);
      }
    }
    constexpr int kAlike = kLanes / kColSlots;
    const T sum = lanes_sum<kAlike>(lanes_scatter_sums<kAlike>(products));

#pragma unroll
    for (int j = 0; j < kColSlots; ++j) {
      if (j < stage) continue;
      if (j <= stage + 1 && Tiling::col(j) == k + 1) offer_column(j, k);
      T entry = a_.at[first_pivot_slot][j];
#pragma unroll
      for (int i = 0; i < kRowSlots; ++i) {
        if (i > first_pivot_slot && i <= last_pivot_slot)
          entry = select(k / kLanes == i, a_.at[i][j], entry);
      }
      if (block_ == 0 && Tiling::lane() == k % kLanes)
        shared().gathered[0][k % 2][place(Tiling::col(j))] = entry;
    }
    if (Tiling::lane() % kAlike == 0)
      shared().gathered[1 + block_][k % 2][place(Tiling::col(Tiling::lane() / kAlike))] = sum;

    const int dead = stage * kGroups, packs = (kCols - dead) / kPack;
    shared().gather.template run<kThreads>(
        p_.blocks, k, block_ == 0 ? 2 * packs : packs, (p_.blocks - (block_ == 0)) * packs,
        [&](int i) {
          auto& row = shared().gathered[i < packs ? 1 + block_ : 0][k % 2];
          return reinterpret_cast<Pack<T>*>(row +
                                            place(dead + (i < packs ? i : i - packs) * kPack));
        });
  }

  JAXLINALG_INLINE void offer_column(int j, int k) const {
#pragma unroll
    for (int i = 0; i < kRowSlots; i += kPack) {
      Pack<T> pack;
#pragma unroll
      for (int e = 0; e < kPack; ++e) pack.at[e] = a_.at[i + e][j];
      shared().next_column[k % 2][i / kPack][Tiling::lane()] = pack;
    }
  }

  // Stores tau and row k of R, and updates the columns after k. Returns what the tail is to be
  // multiplied by.
  JAXLINALG_INLINE T reflect(int stage, int k) {
    const int lane = Tiling::lane();
    const int col = lane < kColSlots ? Tiling::col(larger(lane, stage))
                                     : smaller(k + (lane == kNextLane), kCols - 1);
    const T pivot_entry = shared().gathered[0][k % 2][place(col)];
    const T product = pooled_sum(k, col);
    const Reflection<T> h(lanes_broadcast<kLanes>(pivot_entry, kPivotLane),
                          lanes_broadcast<kLanes>(real(product), kPivotLane));
    const T weight = conj(h.tau) * fma(conj(h.to_vector), product, pivot_entry);
    const T tail_weight = select(col > k, h.to_vector * weight, T{});
    if (block_ == 0 && lane >= stage && lane < kColSlots && col >= k) {
      shared().tile[k][col] = select(col == k, from_real<T>(h.beta), pivot_entry - weight);
      if (col == k) p_.tau(matrix_, 0, k) = h.tau;
    }

#pragma unroll
    for (int j = 0; j < kColSlots; ++j) {
      if (j < stage) continue;
      const T own = lanes_broadcast<kLanes>(tail_weight, j);
#pragma unroll
      for (int i = 0; i < kRowSlots; ++i) a_.at[i][j] = fma(-tail_[i], own, a_.at[i][j]);
    }
    const T next = lanes_broadcast<kLanes>(tail_weight, kNextLane);
#pragma unroll
    for (int i = 0; i < kRowSlots; i += kPack) {
      const Pack<T> pack = shared().next_column[k % 2][i / kPack][lane];
#pragma unroll
      for (int e = 0; e < kPack; ++e) tail_[i + e] = fma(-tail_[i + e], next, pack.at[e]);
    }
    return h.to_vector;
  }

  JAXLINALG_INLINE T pooled_sum(int k, int col) const {
    T parts[4] = {};
#pragma unroll
    for (int block = 0; block < kLargestCluster; ++block) {
      if (block % 4 == 0 && block > 0 && block >= p_.blocks) break;
      parts[block % 4] = parts[block % 4] + shared().gathered[1 + block][k % 2][place(col)];
    }
    return (parts[0] + parts[1]) + (parts[2] + parts[3]);
  }

  const Panel<T>& p_;
  const std::int64_t matrix_;
  const int block_, top_, rows_;
  RegisterTile<T, Tiling> a_;
  T tail_[kRowSlots];  // column k
};

template <class T, class Tiling>
__global__ void __launch_bounds__(Tiling::kThreads, 1) factor_wide_panel(Panel<T> panel) {
  await_earlier_kernels();
  WidePanel<T, Tiling>(panel).run();
}

template <class T, class Tiling>
struct WidePanelLauncher {
  static constexpr std::size_t kSharedBytes = sizeof(typename WidePanel<T, Tiling>::Shared);

  static std::int64_t blocks(std::int64_t rows) { return ceil_div(rows, Tiling::kRows); }

  // It spares the launches between narrow panels, but does their products' work without the tensor
  // cores. So it is for a batch that the card takes in a turn or two.
  static bool suits(const Panel<T>& panel, const Device& device) {
    if (blocks(panel.rows) > device.largest_cluster || kSharedBytes > device.shared_bytes)
      return false;
    const int turns = 4 * panel.cols > 3 * Tiling::kCols ? 2 : 1;
    return panel.batch <= turns * device.clusters(blocks(panel.rows));
  }

  static void factor(Panel<T> panel, Stream stream) {
    panel.blocks = static_cast<int>(blocks(panel.rows));
    launch<factor_wide_panel<T, Tiling>>(
        {panel.batch * panel.blocks, Tiling::kThreads, kSharedBytes, Start::kEarly, panel.blocks},
        stream, panel);
  }
};

}  // namespace jaxlinalg::cuda::householder
