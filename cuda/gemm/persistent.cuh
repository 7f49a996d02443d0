// The portable kernel for large products of wide scalars: persistent, with specialized warps.
//
// Four producer warps copy both factors, and run ahead into the next tile. So the consumers issue
// little but products, and no barrier holds them together. They keep the result in registers, and
// add it straight to global memory.
#pragma once

#include "cuda/common/stage_ring.cuh"
#include "cuda/common/wgmma.cuh"
#include "cuda/gemm/operand.cuh"
#include "cuda/gemm/tiling.cuh"

namespace jaxlinalg::cuda::gemm {

template <class Arithmetic, bool kLeftAcross, bool kRightAcross>
class PersistentProduct {
 public:
  using T = typename Arithmetic::Scalar;
  static constexpr int kWarpRows = 256 / sizeof(T), kWarpCols = 32;
  static constexpr int kRows = 4 * kWarpRows, kCols = 2 * kWarpCols;
  static constexpr int kDepth = 2 * Arithmetic::kDepth;
  static constexpr int kStages = sizeof(T) == 16 ? 4 : 3;  // which fit in 99 KB
  static constexpr int kRun = 4;  // the steps of a deep sum that are added up apart
  static constexpr int kProducers = 4 * kWarp, kConsumerWarps = 8;
  static constexpr int kThreads = kProducers + kConsumerWarps * kWarp;

 private:
  static constexpr bool kInOrder = std::is_same_v<T, double>;
  static constexpr int kOwnRows = kWarpRows / 8, kOwnCols = kWarpCols / 4;  // a lane's
  static constexpr int kWide = kInOrder ? 2 : 1;  // of those columns, how many are adjacent
  using Unit = Vector<T, kWide>;
  using Left = OperandTile<T, kRows, kDepth, kLeftAcross, kInOrder>;
  using Right = OperandTile<T, kCols, kDepth, kRightAcross, kInOrder>;
  using Ring = StageRing<kStages>;
  using Sums = Accumulator<Arithmetic, kWarpRows, kWarpCols>;

 public:
  struct Shared {
    struct {
      Left left;
      Right right;
    } stages[kStages];
    typename Ring::Barriers ring;
  };

  JAXLINALG_INLINE static void run(const TiledProduct<T>& p) {
    shared().ring.init(kProducers, kConsumerWarps * kWarp);
    sync_block();
    await_earlier_kernels();
    Ring ring(shared().ring);
    const auto for_each_tile = [&](auto work) {
#pragma unroll 1
      for (unsigned number = blockIdx.x; number < p.count; number += gridDim.x) {
        const ProductTile tile = p.tile(number, kRows, kCols);
        if (touches(p.written, tile.top, tile.left, tile.rows, tile.cols))
          work(tile, static_cast<int>(ceil_div(tile.end - tile.begin, kDepth)));
      }
    };
    const int consumer = warp_index() - kProducers / kWarp;
    if (consumer < 0) {
      if constexpr (kHasWgmma) setmaxnreg_dec<88>();
      for_each_tile([&](const ProductTile& tile, int steps) { produce(p, tile, steps, ring); });
      wait_for_copies();
    } else {
      if constexpr (kHasWgmma) setmaxnreg_inc<208>();
      for_each_tile(
          [&](const ProductTile& tile, int steps) { consume(p, tile, steps, consumer, ring); });
    }
  }

 private:
  JAXLINALG_INLINE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }

  JAXLINALG_INLINE static void produce(const TiledProduct<T>& p, const ProductTile& tile, int steps,
                                       Ring& ring) {
    const auto left = Left::template walk<kProducers>(p.left, tile.matrix, tile.top, tile.rows,
                                                      tile.begin, tile.end);
    const auto right = Right::template walk<kProducers>(p.right, tile.matrix, tile.left, tile.cols,
                                                        tile.begin, tile.end);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      ring.produce([&](int index, Mbarrier& full) {
        auto& stage = shared().stages[index];
        stage.left.template fetch_step<kProducers>(p.left, left, tile, step, tile.top, tile.rows);
        stage.right.template fetch_step<kProducers>(p.right, right, tile, step, tile.left,
                                                    tile.cols);
        full.arrive_after_copies();
      });
    }
  }

  JAXLINALG_INLINE static void consume(const TiledProduct<T>& p, const ProductTile& tile, int steps,
                                       int warp, Ring& ring) {
    const int top = warp % 4 * kWarpRows, left = warp / 4 * kWarpCols;
    const bool needed = top < tile.rows && left < tile.cols;
    const bool deep = goes_by_runs<T>(steps * kDepth, p.accumulate);
    const int row = top + Left::own_row(), col = left + Fragment::quarter() * kWide;
    T* const corner = p.corner(tile) + (row * p.result.stride + col);
    const bool whole = tile.rows == kRows && tile.cols == kCols && p.result.stride % kWide == 0 &&
                       reinterpret_cast<std::uintptr_t>(corner) % sizeof(Unit) == 0 &&
                       touches(p.written, tile.top, tile.left + kCols - 1) &&
                       touches(p.written, tile.top + kRows - 1, tile.left);
    const auto for_each_unit = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
        for (int j = 0; j < kOwnCols; j += kWide)
          visit(*reinterpret_cast<Unit*>(corner + 8 * i * p.result.stride + offset(j)), i, j);
      }
    };
    // `held` is the total of a deep sum's earlier runs. Otherwise the result waits there, if the
    // operands leave room.
    const bool loads_early = !deep && (kHasWgmma || !Arithmetic::kRounds);
    Sums sums, held;
    const auto load_result = [&] {
      for_each_unit([&](Unit stored, int i, int j) {
#pragma unroll
        for (int e = 0; e < kWide; ++e) entry(held, i, j + e) = stored.at[e];
      });
    };
    if (whole && p.accumulate && loads_early) load_result();
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const auto& stage = shared().stages[ring.acquire()];
#pragma unroll
      for (int k = 0; k < kDepth; k += Arithmetic::kDepth) {
        if (!needed) break;
        sums.add_product([&](int i) { return stage.left.fragment(top + 8 * i, k); },
                         [&](int i) { return stage.right.fragment(left + 8 * i, k); });
      }
      ring.release();
      if (deep && ends_run<T, kRun>(step, p.depth)) held.take(sums);
    }
    if (deep) sums.take(held);
    if (!whole) return finish_edge(p, tile, corner, row, col, sums);
    if (p.accumulate && !loads_early) load_result();
    for_each_unit([&](Unit& stored, int i, int j) {
      Unit unit;
#pragma unroll
      for (int e = 0; e < kWide; ++e)
        unit.at[e] = fma(entry(sums, i, j + e), p.alpha, entry(held, i, j + e));
      stored = unit;
    });
  }

  // In the lane's row i and column j, which lies `offset` right of its first.
  JAXLINALG_INLINE static T& entry(Sums& sums, int i, int j) {
    return sums.at[i / 2][j / 2][i % 2 * 2 + j % 2];
  }
  JAXLINALG_INLINE static int offset(int j) { return kInOrder ? j / 2 * 8 + j % 2 : 4 * j; }

  // For a tile that is not aligned, or not all written. The lane's entries begin at `corner`, in
  // this row and column of it.
  JAXLINALG_INLINE static void finish_edge(const TiledProduct<T>& p, const ProductTile& tile,
                                           T* corner, int row, int col, Sums& sums) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i, row += 8, corner += 8 * p.result.stride) {
      const std::int64_t diagonal = tile.top + row;
      const int begin =
          p.written == Triangle::kUpper ? places_before(diagonal, tile.left, tile.cols) : 0;
      const int end = p.written == Triangle::kLower
                          ? places_before(diagonal + 1, tile.left, tile.cols)
                          : tile.cols;
      const int width = row < tile.rows ? end - begin : 0;
      T entries[kOwnCols] = {};
#pragma unroll
      for (int j = 0; j < kOwnCols; ++j) {
        if (within(col + offset(j) - begin, p.accumulate ? width : 0))
          entries[j] = corner[offset(j)];
      }
#pragma unroll
      for (int j = 0; j < kOwnCols; ++j) {
        if (within(col + offset(j) - begin, width))
          corner[offset(j)] = fma(entry(sums, i, j), p.alpha, entries[j]);
      }
    }
  }
};

template <class Work>
__global__ void __launch_bounds__(Work::kThreads, 1)
    multiply_persistently(TiledProduct<typename Work::T> p) {
  Work::run(p);
}

template <class Work>
void launch_persistent_product(const Product<typename Work::T>& product, Stream stream) {
  const int blocks = current_device().multiprocessors - product.reserved;
  const TiledProduct<typename Work::T> tiled(product, Work::kRows, Work::kCols, Work::kDepth,
                                             Work::kRun * Work::kDepth, blocks);
  launch<multiply_persistently<Work>>({smaller<std::int64_t>(tiled.count, blocks), Work::kThreads,
                                       sizeof(typename Work::Shared), Start::kEarly},
                                      stream, tiled);
  tiled.reduce_splits(product, stream);
}

}  // namespace jaxlinalg::cuda::gemm
