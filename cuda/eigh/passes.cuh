// The passes over the whole matrix before a blocked eigh.
#pragma once

#include "cuda/tridiagonal/status.cuh"

namespace jaxlinalg::cuda::eigh {

// The lower triangle of the input, whichever triangle is read, and zero elsewhere.
template <class T>
struct LowerTriangle {
  Matrices<const T> a;
  int n;
  bool upper, symmetrize;

  // Calls use(row, entry) for a run's rows, unless its tile of 32 lies above the diagonal.
  template <int kRows, class Use>
  JAXLINALG_INLINE void map(const Run<kRows>& run, Use use) const {
    const int top = static_cast<int>(run.top), col = static_cast<int>(run.col);
    if (col / kWarp > top / kWarp) return;
    const auto read = [&](T(&entries)[kRows], bool across) {
      const T* source = across ? &a(run.matrix, col, top) : &a(run.matrix, top, col);
#pragma unroll
      for (int i = 0; i < kRows; ++i, source += across ? 1 : a.stride)
        entries[i] = top + i >= col && top + i < n ? *source : T{};
    };
    T entries[kRows], mirrors[kRows];
    read(entries, upper);
    if (symmetrize) {
      read(mirrors, !upper);
#pragma unroll
      for (int i = 0; i < kRows; ++i) entries[i] = hermitian_mean(entries[i], mirrors[i]);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const T entry = select(upper, conj(entries[i]), entries[i]);
      if (i < run.rows) use(top + i, select(top + i == col, from_real<T>(real(entry)), entry));
    }
  }
};

// A matrix that is not finite is solved as if it were zero.
template <class T>
struct ScaleTriangle {
  static constexpr int kRows = 16;
  LowerTriangle<T> input;
  Matrices<T> scaled;
  tridiagonal::Status<Real<T>> status;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    const bool failed = status.failed()(run.matrix, 0, 0);
    const Real<T> factor = status.scale(run.matrix).factor();
    input.map(run, [&](std::int64_t row, T entry) {
      scaled(run.matrix, row, run.col) = select(failed, T{}, entry * factor);
    });
  }
};

}  // namespace jaxlinalg::cuda::eigh
