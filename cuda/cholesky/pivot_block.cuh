// A small block on the diagonal, and the substitution in one row by its factor.
#pragma once

#include "cuda/cholesky/pivot.cuh"
#include "cuda/common/scaling.cuh"

namespace jaxlinalg::cuda::cholesky {

template <class T, int kSize>
struct alignas(16) PivotBlock {
  using R = Real<T>;
  T columns[kSize][kSize];  // What lies above the diagonal may be anything.

  // For a block that is factored, with the inverses on its diagonal.
  JAXLINALG_INLINE void solve(T* own) const {
    T x[kSize];
    load_packs(x, own);
#pragma unroll
    for (int col = 0; col < kSize; ++col) {
      T l[kSize];
      load_packs(l, columns[col]);
      x[col] = x[col] * real(l[col]);
#pragma unroll
      for (int row = col + 1; row < kSize; ++row) x[row] = fma(-x[col], conj(l[row]), x[row]);
    }
    store_packs(own, x);
  }

  // For one that is not. Every thread factors it for itself, so no column waits for an exchange. A
  // row of the block itself gets NaN on the diagonal if its pivot or an earlier one fails.
  // `inverses` may be null.
  JAXLINALG_INLINE void factor_and_solve(T* row, R* inverses) const {
    T x[kSize];
    // A subnormal pivot leaves NaN too, or infinity, at first.
    if (!eliminate(row, x, inverses, [](R pivot) { return inverse_root(pivot); }))
      eliminate(row, x, inverses, [](R pivot) { return invert_pivot(pivot); });
    store_packs(row, x);
  }

 private:
  // Left-looking, which keeps the fewest entries in registers. Returns whether all went well.
  template <class Invert>
  JAXLINALG_INLINE bool eliminate(const T* own, T (&x)[kSize], R* kept, Invert invert) const {
    R inverses[kSize];
    T l[kSize][kSize];
    load_packs(x, own);
#pragma unroll
    for (int col = 0; col < kSize; ++col) {
      load_packs(l[col], columns[col]);
#pragma unroll
      for (int k = 0; k < col; ++k) {
#pragma unroll
        for (int row = col; row < kSize; ++row)
          l[col][row] = fma(-l[k][row], conj(l[k][col]), l[col][row]);
        x[col] = fma(-x[k], conj(l[k][col]), x[col]);
      }
      inverses[col] = invert(real(l[col][col]));
#pragma unroll
      for (int row = col + 1; row < kSize; ++row) l[col][row] = l[col][row] * inverses[col];
      x[col] = x[col] * inverses[col];
    }
    if (kept) store_packs(kept, inverses);
    return is_finite(inverses[kSize - 1]);
  }
};

}  // namespace jaxlinalg::cuda::cholesky
