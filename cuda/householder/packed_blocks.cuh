// Blocks of reflectors and their triangular factors T, as wgmma reads them: scaled, and split into
// high and low float16 parts.
#pragma once

#include "cuda/common/halves.cuh"
#include "cuda/common/wgmma.cuh"
#include "cuda/householder/fused_blocks.h"
#include "cuda/householder/panels.h"

namespace jaxlinalg::cuda::householder {

template <int kCols_>
struct Packed {
  static constexpr int kRows = 64, kCols = kCols_;
  // The tensor cores truncate, so for float32 accuracy they sum only so many terms, from zero.
  static constexpr int kRun = 32;
  using Words = Vector<unsigned, 4>;
  using Part = Words[kCols / 8][kRows / 8][8];

  Part parts[2];  // the high one first

  // Eight rows of a column.
  JAXLINALG_INLINE Words& at(int part, unsigned top, unsigned col) {
    return parts[part][col / 8][top / 8][col % 8];
  }

  // A factor whose terms are the 16 rows from `top`, or the 16 columns from `left`.
  JAXLINALG_INLINE UnswizzledDescriptor<kRows> down(int part, int top) const {
    return UnswizzledDescriptor<kRows>(this) + (part * sizeof(Part) + top / 8 * sizeof(Words[8]));
  }

  JAXLINALG_INLINE TransposedDescriptor<kRows> across(int part, int left) const {
    return TransposedDescriptor<kRows>(this) + (part * sizeof(Part) + left * sizeof(Words[8]));
  }
};

using PackedTile = Packed<kMostReflectors<float>>;  // 64 rows of a block
using PackedSquare = Packed<PackedTile::kRows>;

// Calls product(left part, right part, first term, whether it adds) for a run, the small ones
// first.
template <class Product>
JAXLINALG_INLINE void for_products_of_run(int first, Product product) {
#pragma unroll
  for (int k = 0; k < PackedTile::kRun; k += 16) {
    product(1, 0, first + k, k > 0);
    product(0, 1, first + k, true);
  }
#pragma unroll
  for (int k = 0; k < PackedTile::kRun; k += 16) product(0, 0, first + k, true);
}

// Adds a run that has been waited for.
template <int kGroups>
JAXLINALG_INLINE void add_sums(float (*sums)[4], float (&run)[kGroups][4]) {
  fence_operand(run);
#pragma unroll
  for (int i = 0; i < 4 * kGroups; ++i) sums[i / 4][i % 4] += run[i / 4][i % 4];
}

// A block's columns are packed in the order in which its reflectors are applied. Their weights
// y = T^T w are then found by halves: y1 = T11^T w1, and y2 = T22^T (w2 - G12^T y1), for G = V^T V.
struct PackedTriangle {
  PackedSquare squares[3];  // T11^T, -G12^T and T22^T, without T's diagonal
  float tau[PackedTile::kCols];
};

// A matrix's memory holds the blocks' triangles, and then each block's tiles.
struct PackedBlocks {
  // No entry of V exceeds 1, and none of T or G exceeds 4.
  static constexpr float kVectorUnit = 1 << 14, kTriangleUnit = 1 << 13;

  static constexpr int kStep = PackedTile::kCols / PackedTile::kRows;

  Matrices<float> memory;
  int blocks, tiles;  // The first block has that many, and each later one kStep fewer.

  static PackedBlocks of(const FusedBlocks& q) {
    return {q.memory, ceil_div(q.count, PackedTile::kCols), ceil_div(q.rows, PackedTile::kRows)};
  }

  __host__ __device__ int tiles_before(int block) const {
    return block * tiles - kStep * block * (block - 1) / 2;
  }

  bool fit() const { return bytes_before(blocks) <= memory.batch_stride * sizeof(float); }

  JAXLINALG_INLINE PackedTriangle& triangle(std::int64_t matrix, int block) const {
    return reinterpret_cast<PackedTriangle*>(&memory(matrix, 0, 0))[block];
  }

  // From the block's diagonal down.
  JAXLINALG_INLINE PackedTile* vectors(std::int64_t matrix, int block) const {
    return reinterpret_cast<PackedTile*>(reinterpret_cast<char*>(&memory(matrix, 0, 0)) +
                                         bytes_before(block));
  }

 private:
  __host__ __device__ unsigned bytes_before(int block) const {
    return blocks * sizeof(PackedTriangle) + tiles_before(block) * sizeof(PackedTile);
  }
};

}  // namespace jaxlinalg::cuda::householder
