// What both of Jacobi's kernels ask of a pair of columns, and of a finished vector.
#pragma once

#include "cuda/common/scaling.cuh"

namespace jaxlinalg::cuda::svd {

constexpr int kMostSweeps = 40;  // Graded matrices take about 15.

// From the squared norms of two columns and x^H y.
template <class T>
struct Obliqueness {
  using R = Real<T>;
  bool shows;    // beyond rounding, so that a rotation helps
  bool matters;  // Left as it is, it would be an entry of R that the decomposition drops.

  // Below a square that is `negligible`, a column needs no relative accuracy.
  JAXLINALG_INLINE Obliqueness(R x_x, R y_y, T x_y, R negligible) {
    constexpr R kEpsilon = Limits<R>::kEpsilon;
    const R size = largest_part(x_y), longer = root(larger(x_x, y_y)), shorter = smaller(x_x, y_y);
    shows = shorter > Limits<R>::kSafeSquare && size > kEpsilon / 2 * longer * root(shorter);
    matters = shows && size > 4 * kEpsilon * longer * root(larger(shorter, negligible));
  }
};

// Rounding in the rotations lets the length of a column of V drift. This factor mends that, and
// makes its `first` entry real, as forward derivatives take it to be.
template <class T>
JAXLINALG_INLINE T normalizer(T first, Real<T> square) {
  const Real<T> inverse = inverse_root(square);
  if constexpr (!RealScalar<T>) {
    const Real<T> own = add_square(Real<T>{0}, first);
    if (own > Limits<Real<T>>::kSafeSquare) return conj(first) * inverse_root(own) * inverse;
  }
  return from_real<T>(inverse);
}

}  // namespace jaxlinalg::cuda::svd
