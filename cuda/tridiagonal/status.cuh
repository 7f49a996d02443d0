// The scale and the failure of a matrix that is reduced to a tridiagonal or bidiagonal one.
#pragma once

#include "cuda/common/elementwise.cuh"
#include "cuda/common/scaling.cuh"
#include "cuda/tridiagonal/spectrum.cuh"

namespace jaxlinalg::cuda::tridiagonal {

// For each matrix a few words, zero at first. Its largest entry is to be about 2^target.
template <class R>
struct Status {
  static constexpr int kWords = 3;
  Matrices<int> words;
  int target;

  __host__ __device__ Matrices<int> failed() const { return words; }
  __host__ __device__ Matrices<int> arrivals() const { return words.from(0, 1); }
  JAXLINALG_INLINE int& size(std::int64_t matrix) const { return words(matrix, 0, 2); }

  JAXLINALG_INLINE Scale<R> scale(std::int64_t matrix) const {
    return Scale<R>::to(target, size(matrix));
  }
};

// input.map(run, use) calls use(row, entry) for at least the entries that are not zero.
template <class Input, class R>
struct Measure {
  static constexpr int kRows = 16;
  Input input;
  Status<R> status;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    int largest = 0;
    input.map(run, [&](std::int64_t, auto entry) { largest = larger(largest, magnitude(entry)); });
    if (largest == 0) return;  // as above the diagonal
    atomic_max(&status.size(run.matrix), largest);
    if (!is_finite_magnitude<R>(largest)) atomic_max(&status.failed()(run.matrix, 0, 0), 1);
  }
};

// Singular values fail together if the first overflows.
template <class R, Spectrum kOf>
struct ReportValues {
  static constexpr int kRows = 1;
  Matrices<const R> scaled;
  Matrices<R> values;
  Status<R> status;
  std::int32_t* info;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    int failed = status.failed()(run.matrix, 0, 0);
    if constexpr (kSingular<kOf>)
      failed |= !is_finite(scaled(run.matrix, 0, 0) * status.scale(run.matrix).inverse());
    const R value = scaled(run.matrix, 0, run.col) * status.scale(run.matrix).inverse();
    values(run.matrix, 0, run.col) = failed ? not_a_number<R>() : value;
    if (info && run.col == 0) info[run.matrix] = failed;
  }
};

}  // namespace jaxlinalg::cuda::tridiagonal
