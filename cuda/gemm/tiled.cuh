// The portable product kernel: a block for each tile of the result, and for each part of a deep
// sum.
#pragma once

#include "cuda/gemm/operand.cuh"
#include "cuda/gemm/pipeline.cuh"
#include "cuda/gemm/tiling.cuh"

namespace jaxlinalg::cuda::gemm {

template <int kRows_, int kCols_, int kWarpRows_, int kWarpCols_, int kChunks_, int kStages_,
          int kBlocks_, int kRun_ = 0>
struct ProductShape {
  static constexpr int kRows = kRows_, kCols = kCols_;                  // a block's tile
  static constexpr int kWarpRows = kWarpRows_, kWarpCols = kWarpCols_;  // a warp's part of it
  static constexpr int kChunks = kChunks_;  // the depth of a step, in units of 64 bytes
  static constexpr int kStages = kStages_;  // steps in shared memory
  static constexpr int kBlocks = kBlocks_;  // on each multiprocessor
  static constexpr int kRun = kRun_;        // the steps that are added up apart, if not all
  static constexpr int kThreads = kRows / kWarpRows * (kCols / kWarpCols) * kWarp;
};

template <class Arithmetic, class Shape, bool kLeftAcross, bool kRightAcross>
struct ProductStorage {
  using T = typename Arithmetic::Scalar;
  static constexpr int kDepth = Shape::kChunks * Arithmetic::kDepth;

  struct Stage {
    OperandTile<T, Shape::kRows, kDepth, kLeftAcross> left;
    OperandTile<T, Shape::kCols, kDepth, kRightAcross> right;
  };

  union {
    Stage stages[Shape::kStages];
    T sums[Shape::kRows][Shape::kCols + Pack<T>::kSize];
  };
};

// A thread's share of the result's tile: one pack in each of some rows.
template <class T, class Shape>
struct ResultShare {
  static constexpr int kPack = Pack<T>::kSize, kPerRow = Shape::kCols / kPack;
  static constexpr int kStep = Shape::kThreads / kPerRow, kCount = Shape::kRows / kStep;
  static_assert(Shape::kThreads % kPerRow == 0 && Shape::kRows % kStep == 0);

  T* corner;
  std::int64_t stride, top, left;
  int rows, cols;
  Triangle written;

  JAXLINALG_INLINE static int row(int i) { return i * kStep + threadIdx.x / kPerRow; }
  JAXLINALG_INLINE static int col() { return threadIdx.x % kPerRow * kPack; }
  JAXLINALG_INLINE T* address(int i) const { return corner + row(i) * stride + col(); }

  JAXLINALG_INLINE bool in_packs() const {
    return reinterpret_cast<std::uintptr_t>(corner) % 16 == 0 && (stride | cols) % kPack == 0 &&
           touches(written, top, left + cols - 1) && touches(written, top + rows - 1, left);
  }

  JAXLINALG_INLINE bool has(int i, int e = 0) const { return row(i) < rows && col() + e < cols; }

  // Adds or stores alpha times `sums`, with all loads ahead of the stores.
  template <class Sums>
  JAXLINALG_INLINE void finish(const Sums& sums, Real<T> alpha, bool accumulate) const {
    if (in_packs()) {
      Pack<T> packs[kCount] = {};
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (accumulate && has(i)) packs[i] = load_pack(address(i));
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const Pack<T> sum = load_pack(&sums[row(i)][col()]);
#pragma unroll
        for (int e = 0; e < kPack; ++e) packs[i].at[e] = fma(sum.at[e], alpha, packs[i].at[e]);
        if (has(i)) store_pack(address(i), packs[i]);
      }
      return;
    }
#pragma unroll 1
    for (int e = 0; e < kPack; ++e) {
      const auto wanted = [&](int i) {
        return has(i, e) && touches(written, top + row(i), left + col() + e);
      };
      T entries[kCount] = {};
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (accumulate && wanted(i)) entries[i] = address(i)[e];
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (wanted(i)) address(i)[e] = fma(sums[row(i)][col() + e], alpha, entries[i]);
      }
    }
  }
};

template <class Arithmetic, class Shape, bool kLeftAcross, bool kRightAcross>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocks)
    multiply_tiles(TiledProduct<typename Arithmetic::Scalar> p) {
  using T = typename Arithmetic::Scalar;
  using Storage = ProductStorage<Arithmetic, Shape, kLeftAcross, kRightAcross>;
  constexpr int kThreads = Shape::kThreads;
  constexpr int kDepth = Storage::kDepth, kWarpsAcross = Shape::kCols / Shape::kWarpCols;
  Storage& shared = *reinterpret_cast<Storage*>(shared_memory());
  await_earlier_kernels();

  const ProductTile tile = p.tile(blockIdx.x, Shape::kRows, Shape::kCols);
  if (!touches(p.written, tile.top, tile.left, tile.rows, tile.cols)) return;
  const ResultShare<T, Shape> share{p.corner(tile), p.result.stride, tile.top, tile.left,
                                    tile.rows,      tile.cols,       p.written};
  if (p.accumulate) {
#pragma unroll
    for (int i = 0; i < share.kCount; ++i) {
      if (share.has(i)) prefetch(share.address(i));
    }
  }

  const int warp = warp_index();
  const int warp_top = warp / kWarpsAcross * Shape::kWarpRows,
            warp_left = warp % kWarpsAcross * Shape::kWarpCols;
  const bool needed = warp_top < tile.rows && warp_left < tile.cols;
  Accumulator<Arithmetic, Shape::kWarpRows, Shape::kWarpCols> product, earlier_runs;
  using Left = decltype(Storage::Stage::left);
  using Right = decltype(Storage::Stage::right);
  const auto left =
      Left::template walk<kThreads>(p.left, tile.matrix, tile.top, tile.rows, tile.begin, tile.end);
  const auto right = Right::template walk<kThreads>(p.right, tile.matrix, tile.left, tile.cols,
                                                    tile.begin, tile.end);
  pipeline<Shape::kStages>(
      static_cast<int>(ceil_div(tile.end - tile.begin, kDepth)),
      [&](int step, int stage) {
        auto& target = shared.stages[stage];
        target.left.template fetch_step<kThreads>(p.left, left, tile, step, tile.top, tile.rows);
        target.right.template fetch_step<kThreads>(p.right, right, tile, step, tile.left,
                                                   tile.cols);
      },
      [&](int step, int stage) {
        if (!needed) return;
#pragma unroll
        for (int k = 0; k < kDepth; k += Arithmetic::kDepth) {
          product.add_product(
              [&](int i) { return shared.stages[stage].left.fragment(warp_top + 8 * i, k); },
              [&](int i) { return shared.stages[stage].right.fragment(warp_left + 8 * i, k); });
        }
        if constexpr (Shape::kRun > 0) {
          if (ends_run<T, Shape::kRun>(step, p.depth)) earlier_runs.take(product);
        }
      });
  if constexpr (Shape::kRun > 0) product.take(earlier_runs);
  sync_block();
  product.for_each([&](T& sum, int i, int col) {
    shared.sums[warp_top + 8 * i + Fragment::row()][warp_left + col] = sum;
  });
  sync_block();
  share.finish(shared.sums, p.alpha, p.accumulate);
}

template <class Arithmetic, class Shape, bool kLeftAcross, bool kRightAcross>
void launch_product(const Product<typename Arithmetic::Scalar>& product, Stream stream) {
  using T = typename Arithmetic::Scalar;
  using Storage = ProductStorage<Arithmetic, Shape, kLeftAcross, kRightAcross>;
  const TiledProduct<T> tiled(
      product, Shape::kRows, Shape::kCols, Storage::kDepth,
      larger(Arithmetic::kDepth, Shape::kRun * Storage::kDepth),
      (current_device().multiprocessors - product.reserved) * Shape::kBlocks);
  launch<multiply_tiles<Arithmetic, Shape, kLeftAcross, kRightAcross>>(
      {tiled.count, Shape::kThreads, sizeof(Storage), Start::kEarly}, stream, tiled);
  tiled.reduce_splits(product, stream);
}

}  // namespace jaxlinalg::cuda::gemm
