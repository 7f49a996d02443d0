// The passes before and after a blocked factorization.
#pragma once

#include "cuda/householder/column_scales.cuh"
#include "cuda/lu/diagonal.cuh"
#include "cuda/lu/routes.h"
#include "cuda/lu/swaps.cuh"

namespace jaxlinalg::cuda::lu {

// The tensor cores drop the low parts of tiny entries. So a tiny column is lifted to about 1 by a
// power of two, which changes no pivot and only that column of U. None is lowered, which could lose
// its small entries.
template <class T>
struct ColumnLifts : householder::ColumnSizes<T> {
  JAXLINALG_INLINE Scale<Real<T>> lift(std::int64_t matrix, std::int64_t col) const {
    const auto scale = Scale<Real<T>>::to(0, this->size(matrix, col));
    return {scale.exponent > Exponent<Real<T>>::kBias / 2 ? scale.exponent : 0};
  }
};

template <class T>
struct CopyAndMeasure {
  static constexpr int kRows = 16;
  Matrices<const T> a;  // may be `work`
  Matrices<T> work;
  ColumnLifts<T> sizes;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    int largest = 0;
    run.map([&](std::int64_t row) { return a(run.matrix, row, run.col); },
            [&](std::int64_t row, T entry) {
              largest = larger(largest, magnitude(entry));
              if (a.data != work.data) work(run.matrix, row, run.col) = entry;
            });
    atomic_max(&sizes.size(run.matrix, run.col), largest);
  }
};

// This and the next pass over ordinary columns without reading them.
template <class T>
struct LiftColumns {
  static constexpr int kRows = 64;
  Matrices<T> work;
  ColumnLifts<T> sizes;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    const auto lift = sizes.lift(run.matrix, run.col);
    if (lift.exponent != 0) scale(work, run, run.rows, lift.factor());
  }

  JAXLINALG_INLINE static void scale(Matrices<T> work, const Run<kRows>& run, int rows,
                                     Real<T> factor) {
#pragma unroll 4
    for (int i = 0; i < rows; ++i) {
      T& entry = work(run.matrix, run.top + i, run.col);
      entry = entry * factor;
    }
  }
};

// Also fills the failed matrices with NaN.
template <class T>
struct RestoreColumns {
  static constexpr int kRows = LiftColumns<T>::kRows;
  Matrices<T> work;
  ColumnLifts<T> sizes;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    const auto lift = sizes.lift(run.matrix, run.col);
    if (lift.exponent != 0)
      LiftColumns<T>::scale(work, run, places_before(run.col + 1, run.top, run.rows),
                            lift.inverse());
    if (!sizes.failed(run.matrix)) return;
    for (int i = 0; i < run.rows; ++i) work(run.matrix, run.top + i, run.col) = not_a_number<T>();
  }
};

template <class T>
struct Reading {
  Task<Lu> task;
  Matrices<const T> work;  // still lifted
  Swaps swaps;
  ColumnLifts<T> sizes;
};

// A warp finds whether its matrix has failed, its `info` and its determinant.
template <class T>
__global__ void __launch_bounds__(kWarp) read_diagonal(Reading<T> p) {
  await_earlier_kernels();
  const std::int64_t matrix = blockIdx.x;
  const Lu::Buffers& buffers = p.task.buffers;
  const auto entry = [&](int i, int j) {
    return p.work(matrix, i, j) * p.sizes.lift(matrix, j).inverse();
  };
  const auto diagnosis = Diagnosis::of<kWarp>(p.swaps.count, static_cast<int>(p.task.cols), entry);
  if (threadIdx.x == 0) {
    p.sizes.failed(matrix) = diagnosis.has_failed();
    if (buffers.info) buffers.info[matrix] = diagnosis.info(p.task.as_lapack);
  }
  if (p.task.goal != Lu::Goal::kDeterminant) return;
  const auto determinant = Determinant<T>::template of<kWarp>(
      p.swaps.count, diagnosis, entry, [&](int k) { return p.swaps.partner(matrix, k) != k; });
  if (threadIdx.x == 0) determinant.store(buffers, matrix);
}

}  // namespace jaxlinalg::cuda::lu
