// On Hopper, in float32: multiplies by long blocks of reflectors in two launches. The first packs
// the blocks for the tensor cores, and the second takes strips of columns through all of them.
#pragma once

#include "cuda/householder/column_scales.cuh"

namespace jaxlinalg::cuda::householder {

// The columns right of a block of a QR, from its first row down.
struct TrailingColumns {
  Matrices<float> scaled;
  // Those of the input, if they have yet to be measured and scaled.
  Matrices<const float> given = {};
  ColumnSizes<float> sizes = {};
};

// Q = H(0) ... H(count - 1), from a factorization's own reflectors in LAPACK's compact form.
struct FusedBlocks {
  std::int64_t batch;
  int rows, count;
  Matrices<const float> vectors, tau;
  Matrices<float> memory;  // aligned scratch, of `batch_stride` entries for each matrix
  int bound;               // No column that they multiply is longer than 2^bound.

  // A longer sum would have over 64 roundings, which equal terms bias too much.
  static constexpr int kMostRows = 2048;

  // Whether they can multiply `cols` columns on the current device, and sooner than products.
  bool suit(std::int64_t cols) const;

  // Multiplies `c` from the left by Q.
  void apply(Matrices<float> c, std::int64_t cols, Stream stream) const;

  // The same with the adjoint of a single block. Its own rows of `c` become R's, with no scale.
  void reduce(const TrailingColumns& c, std::int64_t cols, Stream stream) const;
};

}  // namespace jaxlinalg::cuda::householder
