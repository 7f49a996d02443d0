// Batched matrix products: result = [result +] alpha op(left) op(right).
#pragma once

#include "core/problem.h"
#include "cuda/common/matrices.cuh"

namespace jaxlinalg::cuda::gemm {

constexpr int kUnbounded = 1 << 20;

template <class T>
struct Factor {
  Matrices<const T> matrices;
  bool adjoint = false;
  // The stored matrix is this in its first `triangle_cols` columns. What is outside is not read.
  Triangle triangle = Triangle::kFull;
  std::int64_t triangle_cols = std::numeric_limits<std::int64_t>::max();
  // If both factors have one, a float32 product may be split into halves, which is faster. No entry
  // may exceed 2^bound, and each is then read to within 2^(bound - 39).
  int bound = kUnbounded;

  Factor transposed() const { return {matrices, !adjoint, triangle, triangle_cols, bound}; }

  Factor within(int exponent) const {
    return {matrices, adjoint, triangle, triangle_cols, exponent};
  }
};

template <class T>
struct Product {
  std::int64_t batch, rows, cols, depth;  // all positive
  Factor<T> left, right;                  // not both adjoint
  Matrices<T> result;                     // overlaps nothing of the factors that is read
  Real<T> alpha = 1;
  bool accumulate = false;
  Triangle written = Triangle::kFull;  // or kLower or kUpper: the rest of the result is left alone
  // With room here, `batch_stride` elements for each matrix, a deep product of few tiles is summed
  // in parts (split-K), by more blocks.
  Matrices<T> scratch = {};
  int reserved = 0;  // multiprocessors that another kernel holds meanwhile
};

template <class T>
void multiply(const Product<T>& product, Stream stream);

}  // namespace jaxlinalg::cuda::gemm
