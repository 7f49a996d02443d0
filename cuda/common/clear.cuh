// Zeroes a batch of arrays that lie back to back, as BumpAllocator gives them.
#pragma once

#include "cuda/common/elementwise.cuh"

namespace jaxlinalg::cuda {

template <class T>
struct Clear {
  static constexpr int kRows = 8;
  T* data;
  std::int64_t count;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const std::int64_t index = (run.top + i) * kWarp + run.col;
      if (index < count) data[index] = T{};
    }
  }
};

template <class T>
void clear(std::int64_t batch, Matrices<T> arrays, Stream stream) {
  const std::int64_t count = batch * arrays.batch_stride;
  elementwise(1, ceil_div(count, kWarp), kWarp, Clear<T>{arrays.data, count}, stream);
}

}  // namespace jaxlinalg::cuda
