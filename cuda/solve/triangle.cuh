// A small lower triangle in shared memory, and substitution in a vector that one thread holds.
#pragma once

#include "core/substitution_range.h"
#include "cuda/common/scaling.cuh"

namespace jaxlinalg::cuda::solve {

// A pivot out of range gives NaN.
template <class T>
JAXLINALG_INLINE T invert_pivot(T pivot, bool unit) {
  using Range = SubstitutionRange<Real<T>>;
  const int size = magnitude(pivot), least = high_word(Range::kLeastPivot);
  T inverse;
  if constexpr (RealScalar<T>) {
    inverse = reciprocal(pivot);
  } else {
    const Real<T> factor = Scale<Real<T>>::to(0, size).factor();
    inverse = reciprocal(pivot * factor) * factor;
  }
  const bool in_range = within(size - least, high_word(Range::kMostPivot) - least);
  return select(in_range && !unit, inverse, unit ? from_real<T>(1) : not_a_number<T>());
}

// Row after row, each a whole number of packs. Nothing beyond the size in use is read.
template <class T, int kSize>
class alignas(16) SharedTriangle {
  static constexpr int kPack = Pack<T>::kSize;

  __host__ __device__ static constexpr int offset(int row) {
    const int whole = static_cast<unsigned>(row) / kPack;
    return kPack * (whole + 1) * (2 * row - kPack * whole) / 2;
  }

 public:
  JAXLINALG_INLINE T& operator()(int row, int col) { return at_[offset(row) + col]; }

  // y = L^H y, for the first n entries. Must come before the diagonal is inverted.
  JAXLINALG_INLINE void multiply_adjoint(T (&y)[kSize], int n) const {
    for_each_entry(n, [&](int i, int j, T entry) {
      y[j] = j < i ? fma(conj(entry), y[i], y[j]) : y[i] * conj(entry);
    });
  }

  // Must be done for each row before a substitution.
  JAXLINALG_INLINE void invert_diagonal(int row, bool unit = false) {
    (*this)(row, row) = invert_pivot((*this)(row, row), unit);
  }

  // y = L^-1 y, for the first n entries. Returns the one found last.
  JAXLINALG_INLINE T forward(T (&y)[kSize], int n) const {
    T last{};
    for_each_entry(n, [&](int i, int j, T entry) {
      if (j < i) y[i] = fma(-entry, y[j], y[i]);
      if (j == i) last = y[i] = y[i] * entry;
    });
    return last;
  }

  // y = L^-H y, likewise.
  JAXLINALG_INLINE T backward(T (&y)[kSize], int n) const {
#pragma unroll
    for (int i = kSize - 1; i >= 0; --i) {
      if (i >= n) continue;
#pragma unroll
      for (int p = i / kPack * kPack; p >= 0; p -= kPack) {
        const Pack<T> pack = load_pack(at_ + offset(i) + p);
#pragma unroll
        for (int j = p + kPack - 1; j >= p; --j) {
          if (j == i) y[i] = y[i] * conj(pack.at[j - p]);
          if (j < i) y[j] = fma(-conj(pack.at[j - p]), y[i], y[j]);
        }
      }
    }
    return y[0];
  }

 private:
  // Calls visit(row, col, entry) for the first n rows, in the order in which they are stored.
  template <class Visit>
  JAXLINALG_INLINE void for_each_entry(int n, Visit visit) const {
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (i >= n) break;
#pragma unroll
      for (int p = 0; p <= i; p += kPack) {
        const Pack<T> pack = load_pack(at_ + offset(i) + p);
#pragma unroll
        for (int j = p; j < p + kPack; ++j) {
          if (j <= i) visit(i, j, pack.at[j - p]);
        }
      }
    }
  }

  T at_[offset(kSize)];
};

}  // namespace jaxlinalg::cuda::solve
