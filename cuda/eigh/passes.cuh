// The passes over the whole matrix before a blocked eigh.
#pragma once

#include "cuda/tridiagonal/status.cuh"

namespace jaxlinalg::cuda::eigh {

// Leaves room for the reduction's cubes.
template <class T>
using EighStatus = tridiagonal::Status<T, Exponent<Real<T>>::kBias / 3 - 26>;

// The lower triangle of the input, whichever triangle is read, and zero elsewhere.
template <class T>
struct LowerTriangle {
  Matrices<const T> a;
  int n;
  bool upper, symmetrize;

  JAXLINALG_INLINE T operator()(std::int64_t matrix, std::int64_t row, std::int64_t col) const {
    if (col > row || row >= n) return T{};
    T entry = a(matrix, upper ? col : row, upper ? row : col);
    if (symmetrize) entry = hermitian_mean(entry, a(matrix, upper ? row : col, upper ? col : row));
    return select(row == col, from_real<T>(real(entry)), select(upper, conj(entry), entry));
  }
};

// A matrix that is not finite is solved as if it were zero.
template <class T>
struct ScaleTriangle {
  static constexpr int kRows = 8;
  LowerTriangle<T> input;
  Matrices<T> scaled;
  EighStatus<T> status;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    if (run.col / kWarp > run.top / kWarp) return;  // These tiles are scratch.
    const bool failed = status.failed()(run.matrix, 0, 0);
    const Real<T> factor = status.scale(run.matrix).factor();
    run.map([&](std::int64_t row) { return input(run.matrix, row, run.col); },
            [&](std::int64_t row, T entry) {
              scaled(run.matrix, row, run.col) = select(failed, T{}, entry * factor);
            });
  }
};

}  // namespace jaxlinalg::cuda::eigh
