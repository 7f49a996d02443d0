// What the earlier steps of a reduction to bidiagonal form have left to a kernel.
#pragma once

#include "cuda/common/matrices.cuh"

namespace jaxlinalg::cuda::svd {

// Indices count from the corner of what is left.
template <class T>
struct Remainder {
  std::int64_t batch;
  int size, steps;
  Matrices<T> a;  // zero beyond `size`, to whole packs. Row k gets reflector k beyond entry k + 1.
  Matrices<T> tau;
  Matrices<Real<T>> bidiagonal;  // a row for the off-diagonal, and one for the diagonal
  Matrices<const int> failed;

  void advance() {
    size -= steps;
    a = a.from(steps, steps);
    tau = tau.from(0, steps);
    bidiagonal = bidiagonal.from(0, steps);
  }

  // A matrix that has failed is zero, and so are the results of its steps.
  JAXLINALG_INLINE bool skips(std::int64_t matrix) const {
    if (!failed(matrix, 0, 0)) return false;
    for (int k = threadIdx.x; k < steps; k += blockDim.x) {
      tau(matrix, 0, k) = T{};
      bidiagonal(matrix, 0, k) = bidiagonal(matrix, 1, k) = 0;
    }
    return true;
  }

  // Divide and conquer squares differences of its entries, so it gets none that is all but zero.
  JAXLINALG_INLINE void set_bidiagonal(std::int64_t matrix, int row, int k, Real<T> value) const {
    bidiagonal(matrix, row, k) = fabs(value) < Limits<Real<T>>::kSafeSquare ? 0 : value;
  }
};

}  // namespace jaxlinalg::cuda::svd
