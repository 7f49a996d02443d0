// Fills the failed matrices of a batch with NaN, in a launch that costs the others next to nothing.
#pragma once

#include "cuda/common/matrices.cuh"
#include "cuda/common/window.cuh"

namespace jaxlinalg::cuda {

template <class T>
struct Failures {
  static constexpr int kThreads = 128;
  static constexpr int kEntries = 1 << 17;  // about those of a band of rows, which a block fills
  Matrices<T> target;
  Matrices<const int> failed;
  std::int64_t rows, cols, band_rows;
  unsigned bands;
};

template <class T>
__global__ void __launch_bounds__(Failures<T>::kThreads) fill_failed_bands(Failures<T> p) {
  await_earlier_kernels();
  const unsigned matrix = blockIdx.x / p.bands;
  if (!p.failed(matrix, 0, 0)) return;
  const std::int64_t top = blockIdx.x % p.bands * p.band_rows;
  fill_window<Failures<T>::kThreads>(&p.target(matrix, top, 0), p.target.stride,
                                     smaller(p.band_rows, p.rows - top), p.cols, not_a_number<T>());
}

template <class T>
void fill_failed(std::int64_t batch, std::int64_t rows, std::int64_t cols, Matrices<T> target,
                 Matrices<const int> failed, Stream stream) {
  const std::int64_t band_rows = ceil_div<std::int64_t>(Failures<T>::kEntries, target.stride);
  const auto bands = static_cast<unsigned>(ceil_div(rows, band_rows));
  launch<fill_failed_bands<T>>({batch * bands, Failures<T>::kThreads, 0, Start::kEarly}, stream,
                               Failures<T>{target, failed, rows, cols, band_rows, bands});
}

}  // namespace jaxlinalg::cuda
