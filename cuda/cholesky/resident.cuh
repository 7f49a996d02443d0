// Cholesky of a matrix that stays in one block's shared memory.
#pragma once

#include "cuda/cholesky/panels.cuh"
#include "cuda/cholesky/routes.h"
#include "cuda/cholesky/trapezoid.cuh"

namespace jaxlinalg::cuda::cholesky {

// A lower triangle whose rows end one pack after their diagonal block.
template <class T>
struct Staircase {
  T* data;
  int rows;

  __host__ __device__ static constexpr int offset(int row) {
    const int step = static_cast<unsigned>(row) / kPanel;
    return kPanel * (step + 1) * (row - kPanel / 2 * step) + Pack<T>::kSize * row;
  }

  JAXLINALG_INLINE T* valid_row(int index) const { return data + offset(index); }
  JAXLINALG_INLINE T* row(int index) const { return valid_row(smaller(index, rows - 1)); }
};

// Shared memory holds the staircase, then the inverses of the diagonal, then `info`.
template <class T>
std::size_t resident_shared_bytes(const Cholesky& problem) {
  const int n = static_cast<int>(problem.n);
  return Staircase<T>::offset(n) * sizeof(T) + n * sizeof(Real<T>) + sizeof(int);
}

template <class T, int kWarps, int kBlocks>
__global__ void __launch_bounds__(kWarps* kWarp, kBlocks) cholesky_resident(Task<Cholesky> task) {
  constexpr int kThreads = kWarps * kWarp;
  const int n = static_cast<int>(task.n);
  const Staircase<T> l{reinterpret_cast<T*>(shared_memory()), n};
  auto* const inverses = reinterpret_cast<Real<T>*>(l.valid_row(n));
  int& info = *reinterpret_cast<int*>(inverses + n);
  const Trapezoid whole{n, 0, 0, n, n, task.upper};
  const std::int64_t start = std::int64_t{blockIdx.x} * (n * n);

  const T* const a = static_cast<const T*>(task.buffers.a) + start;
  whole.fetch<kThreads>(a, l);
  if (task.symmetrize) whole.symmetrize<kThreads>(a, l, sync_block);
  if (threadIdx.x == 0) info = 0;
  wait_for_copies();
  sync_block();

  factor_panels<T, kWarps>(l, inverses, info);

  T* const factor = static_cast<T*>(task.buffers.factor) + start;
  if (task.buffers.info && threadIdx.x == 0) task.buffers.info[blockIdx.x] = info;
  if (info == 0 || task.partial) {
    Trapezoid{n, 0, 0, n, n, task.upper != task.column_major}.store<kThreads>(factor, l);
  } else {
    for (int i = threadIdx.x; i < n * n; i += kThreads) factor[i] = not_a_number<T>();
  }
}

template <class T, int kSize, int kWarps, int kBlocks = 1>
constexpr Route<Cholesky> resident_route() {
  return {"resident", kSize, kSize,
          [](const Task<Cholesky>& task, Stream stream) {
            const Grid grid{task.batch, kWarps * kWarp, resident_shared_bytes<T>(task)};
            launch<cholesky_resident<T, kWarps, kBlocks>>(grid, stream, task);
          },
          resident_shared_bytes<T>};
}

}  // namespace jaxlinalg::cuda::cholesky
