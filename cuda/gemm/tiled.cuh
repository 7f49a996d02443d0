// The product kernel: a block for each tile of the result, and for each part of a deep sum.
#pragma once

#include "cuda/common/sweep.cuh"
#include "cuda/gemm/operand.cuh"
#include "cuda/gemm/pipeline.cuh"

namespace jaxlinalg::cuda {

template <int kRows_, int kCols_, int kWarpRows_, int kWarpCols_, int kChunks_, int kStages_,
          int kBlocks_>
struct ProductShape {
  static constexpr int kRows = kRows_, kCols = kCols_;                  // a block's tile
  static constexpr int kWarpRows = kWarpRows_, kWarpCols = kWarpCols_;  // a warp's part of it
  static constexpr int kChunks = kChunks_;  // the depth of a step, in units of 64 bytes
  static constexpr int kStages = kStages_;  // steps in shared memory
  static constexpr int kBlocks = kBlocks_;  // on each multiprocessor
  static constexpr int kThreads = kRows / kWarpRows * (kCols / kWarpCols) * kWarp;
};

// Whether any of `rows` x `cols` entries from (top, left) are in the triangle.
JAXLINALG_INLINE bool touches(Triangle triangle, std::int64_t top, std::int64_t left, int rows = 1,
                              int cols = 1) {
  return triangle == Triangle::kFull ||
         (triangle == Triangle::kUpper ? top < left + cols : left < top + rows);
}

template <class T>
struct TiledProduct : Product<T> {
  unsigned down, across, parts;  // blocks
  std::int64_t part_depth;       // with several parts, part p's result lies `rows` * p rows lower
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
  constexpr int kDepth = Storage::kDepth, kWarpsAcross = Shape::kCols / Shape::kWarpCols;
  Storage& shared = *reinterpret_cast<Storage*>(shared_memory());

  const unsigned band = blockIdx.x / p.across, layer = band / p.down;
  const std::int64_t top = std::int64_t{band % p.down} * Shape::kRows;
  const std::int64_t left = std::int64_t{blockIdx.x % p.across} * Shape::kCols;
  const std::int64_t matrix = layer / p.parts, part = layer % p.parts;
  const int rows = places_before(p.rows, top, Shape::kRows),
            cols = places_before(p.cols, left, Shape::kCols);
  if (!touches(p.written, top, left, rows, cols)) return;
  const ResultShare<T, Shape> share{&p.result(matrix, part * p.rows + top, left),
                                    p.result.stride,
                                    top,
                                    left,
                                    rows,
                                    cols,
                                    p.written};
  if (p.accumulate) {
#pragma unroll
    for (int i = 0; i < share.kCount; ++i) {
      if (share.has(i)) prefetch(share.address(i));
    }
  }

  const int warp = warp_index();
  const int warp_top = warp / kWarpsAcross * Shape::kWarpRows,
            warp_left = warp % kWarpsAcross * Shape::kWarpCols;
  const bool needed = warp_top < rows && warp_left < cols;
  const std::int64_t begin = part * p.part_depth, end = smaller(begin + p.part_depth, p.depth);
  Accumulator<Arithmetic, Shape::kWarpRows, Shape::kWarpCols> product;
  pipeline<Shape::kStages>(
      0, static_cast<int>(ceil_div(end - begin, kDepth)),
      [&](int step, int stage) {
        const std::int64_t k = begin + std::int64_t{step} * kDepth;
        const int depth = places_before(end, k, kDepth);
        shared.stages[stage].left.template fetch<Shape::kThreads>(p.left, matrix, top, rows, k,
                                                                  depth);
        shared.stages[stage].right.template fetch<Shape::kThreads>(p.right, matrix, left, cols, k,
                                                                   depth);
      },
      [&](int, int stage) {
        if (!needed) return;
#pragma unroll
        for (int k = 0; k < kDepth; k += Arithmetic::kDepth) {
          product.add_product(
              [&](int i) { return shared.stages[stage].left.fragment(warp_top + 8 * i, k); },
              [&](int i) { return shared.stages[stage].right.fragment(warp_left + 8 * i, k); });
        }
      });
  sync_block();
  product.for_each([&](T& sum, int i, int col) {
    shared.sums[warp_top + 8 * i + Fragment::row()][warp_left + col] = sum;
  });
  sync_block();
  share.finish(shared.sums, p.alpha, p.accumulate);
}

template <class T>
struct SumParts {
  static constexpr int kRows = 1;
  Matrices<const T> parts;
  Matrices<T> result;
  std::int64_t rows;
  unsigned count;
  bool accumulate;
  Triangle written;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    if (!touches(written, run.top, run.col)) return;
    T& entry = result(run.matrix, run.top, run.col);
    T sum = accumulate ? entry : T{};
#pragma unroll 8
    for (unsigned part = 0; part < count; ++part)
      sum = sum + parts(run.matrix, part * rows + run.top, run.col);
    entry = sum;
  }
};

template <class Arithmetic, class Shape, bool kLeftAcross, bool kRightAcross>
void launch_product(const Product<typename Arithmetic::Scalar>& product, Stream stream) {
  using T = typename Arithmetic::Scalar;
  using Storage = ProductStorage<Arithmetic, Shape, kLeftAcross, kRightAcross>;
  const std::int64_t down = ceil_div(product.rows, Shape::kRows),
                     across = ceil_div(product.cols, Shape::kCols);
  const std::int64_t tiles = product.batch * down * across;

  // Enough parts to fill the card, each deep enough to pay for the launch that sums them. And never
  // more than 1024 roundings in a row: with equal terms they all fall the same way.
  constexpr std::int64_t kWorthSplitting = 320, kShallowestPart = 64;
  constexpr std::int64_t kDeepestPart = 1024 * Arithmetic::kDepth;
  const std::int64_t stride = round_up(product.cols, Pack<T>::kSize);
  const std::int64_t room = product.scratch.batch_stride / (product.rows * stride);
  const std::int64_t to_fill = current_device().multiprocessors * Shape::kBlocks / tiles;
  const std::int64_t most = product.depth < kWorthSplitting ? 1 : product.depth / kShallowestPart;
  const std::int64_t wanted = larger(smaller(to_fill, most), ceil_div(product.depth, kDeepestPart));
  const std::int64_t part_depth = round_up(
      ceil_div(product.depth, larger<std::int64_t>(1, smaller(room, wanted))), Storage::kDepth);
  const auto parts = static_cast<unsigned>(ceil_div(product.depth, part_depth));

  TiledProduct<T> tiled{product, static_cast<unsigned>(down), static_cast<unsigned>(across), parts,
                        part_depth};
  if (parts > 1) {
    tiled.result = {product.scratch.data, stride, product.scratch.batch_stride};
    tiled.accumulate = false;
  }
  launch<multiply_tiles<Arithmetic, Shape, kLeftAcross, kRightAcross>>(
      {tiles * parts, Shape::kThreads, sizeof(Storage)}, stream, tiled);
  if (parts > 1) {
    sweep(product.batch, product.rows, product.cols,
          SumParts<T>{tiled.result, product.result, product.rows, parts, product.accumulate,
                      product.written},
          stream);
  }
}

}  // namespace jaxlinalg::cuda
