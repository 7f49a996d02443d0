// Brings each column to one scale before reflectors are found in it or applied to it.
#pragma once

#include "cuda/common/elementwise.cuh"
#include "cuda/common/scaling.cuh"

namespace jaxlinalg::cuda::householder {

// A tiny column needs more than one normal factor can give.
template <class T>
struct ColumnScale {
  Scale<Real<T>> most, rest;

  JAXLINALG_INLINE T applied(T entry) const { return entry * most.factor() * rest.factor(); }
  JAXLINALG_INLINE T undone(T entry) const { return entry * rest.inverse() * most.inverse(); }
};

// For each matrix one row, zero at first: whether it has failed, then each column's magnitude.
template <class T>
struct ColumnSizes {
  Matrices<int> words;

  JAXLINALG_INLINE int& failed(std::int64_t matrix) const { return words(matrix, 0, 0); }
  JAXLINALG_INLINE int& size(std::int64_t matrix, std::int64_t col) const {
    return words(matrix, 0, col + 1);
  }

  // A column's largest entry is to be about 2^kTarget, which leaves room for 2^31 squares.
  static constexpr int kTarget = Exponent<Real<T>>::kRoomy - 8;

  JAXLINALG_INLINE ColumnScale<T> scale(std::int64_t matrix, std::int64_t col) const {
    const int magnitude = size(matrix, col);
    const auto most = Scale<Real<T>>::to(kTarget, magnitude);
    return {most, Scale<Real<T>>::to(kTarget - most.exponent, magnitude)};
  }
};

// With `tau`, only what householder_product reads counts: tau, and the entries below the diagonal.
template <class T, int kPieces>
struct MeasureColumns {
  static constexpr int kPiece = 16, kRows = kPieces * kPiece;
  Matrices<const T> a, tau;
  ColumnSizes<T> sizes;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    int largest = 0;
#pragma unroll 1
    for (int first = 0; first < kRows; first += kPiece) {
      Run<kPiece>{run.matrix, run.top + first, run.col, run.rows - first}.map(
          [&](std::int64_t row) {
            if (tau.data && row < run.col) return T{};
            return tau.data && row == run.col ? tau(run.matrix, 0, row)
                                              : a(run.matrix, row, run.col);
          },
          [&](std::int64_t, T entry) { largest = larger(largest, magnitude(entry)); });
    }
    atomic_max(&sizes.size(run.matrix, run.col), largest);
    if (!is_finite_magnitude<Real<T>>(largest)) atomic_max(&sizes.failed(run.matrix), 1);
  }
};

// Scaling a column scales that column of R, and changes no reflector.
template <class T>
struct ScaleColumns {
  static constexpr int kRows = 8;
  Matrices<const T> a;
  Matrices<T> scaled;
  ColumnSizes<T> sizes;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    const ColumnScale<T> scale = sizes.scale(run.matrix, run.col);
    run.map([&](std::int64_t row) { return a(run.matrix, row, run.col); },
            [&](std::int64_t row, T entry) {
              scaled(run.matrix, row, run.col) = scale.applied(entry);
            });
  }
};

// A column's atomic operations queue up, one for each run. So a tall matrix takes longer runs.
template <class T>
void measure_columns(std::int64_t batch, std::int64_t rows, std::int64_t cols, Matrices<const T> a,
                     Matrices<const T> tau, ColumnSizes<T> sizes, Stream stream) {
  if (rows < 32768) {
    elementwise(batch, rows, cols, MeasureColumns<T, 1>{a, tau, sizes}, stream);
  } else {
    elementwise(batch, rows, cols, MeasureColumns<T, 4>{a, tau, sizes}, stream);
  }
}

}  // namespace jaxlinalg::cuda::householder
