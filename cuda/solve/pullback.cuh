// The reverse derivative of a small Cholesky factorization in one launch, with a thread for each
// column. As in jaxlinalg/_derivatives.py, it is the Hermitian part of L^-H P L^-1, where P is the
// lower triangle of L^H G with its diagonal halved.
//
// With `upper` all three matrices are transposed, since U^T is the factor of A^T.
#pragma once

#include "cuda/common/team.cuh"
#include "cuda/routes.h"
#include "cuda/solve/triangle.cuh"

namespace jaxlinalg::cuda {

template <class T, int kSize>
struct PullbackSlot {
  SharedTriangle<T, kSize> l;
  T square[kSize][kSize + 1];
};

template <int kSize>
using PullbackTeam = Team<kSize, 2 * kWarp>;

template <class T, int kSize>
using PullbackChunk = Chunk<PullbackTeam<kSize>, PullbackSlot<T, kSize>>;

template <class T, int kSize>
__global__ void __launch_bounds__(PullbackTeam<kSize>::kBlockThreads)
    pull_back_cholesky(Task<CholeskyPullback> task) {
  const PullbackChunk<T, kSize> chunk(task.batch);
  const int n = static_cast<int>(task.n), own = PullbackTeam<kSize>::member();
  const auto fetch_triangles = [&](const void* matrices, auto place) {
    chunk.for_each(static_cast<const T*>(matrices), n, n,
                   [&](auto& slot, int row, int col, const T& element) {
                     const int i = task.upper ? col : row, j = task.upper ? row : col;
                     copy_async(place(slot, i, smaller(i, j)), &element, j <= i);
                   });
  };
  fetch_triangles(task.buffers.factor, [](auto& slot, int i, int j) { return &slot.l(i, j); });
  fetch_triangles(task.buffers.cotangent,
                  [](auto& slot, int i, int j) { return &slot.square[i][j]; });
  wait_for_copies();
  sync_block();

  auto& [l, square] = chunk.slot();
  T y[kSize];
#pragma unroll
  for (int i = 0; i < kSize; ++i) y[i] = select(i >= own, square[i][own], T{});
  l.multiply_adjoint(y, n);
#pragma unroll
  for (int i = 0; i < kSize; ++i)
    y[i] = select(i > own, y[i], select(i == own, y[i] * Real<T>{0.5}, T{}));
  sync_warp();
  l.invert_diagonal(own);
  sync_warp();

  // Solving for the columns, and then for those of the adjoint, gives the result's adjoint.
#pragma unroll 1
  for (int side = 0;; ++side) {
    l.backward(y, n);
#pragma unroll
    for (int i = 0; i < kSize; ++i) square[i][own] = y[i];
    if (side == 1) break;
    sync_warp();
#pragma unroll
    for (int i = 0; i < kSize; ++i) y[i] = conj(square[own][i]);
    sync_warp();
  }
  sync_block();
  chunk.for_each(static_cast<T*>(task.buffers.gradient), n, n,
                 [&](auto& slot, int row, int col, T& element) {
                   const int i = task.upper ? col : row, j = task.upper ? row : col;
                   element = hermitian_mean(slot.square[i][j], slot.square[j][i]);
                 });
}

template <class T, int kSize>
constexpr Route<CholeskyPullback> pullback_route() {
  return {"registers", kSize, kSize, [](const Task<CholeskyPullback>& task, Stream stream) {
            launch<pull_back_cholesky<T, kSize>>(PullbackChunk<T, kSize>::grid(task.batch), stream,
                                                 task);
          }};
}

}  // namespace jaxlinalg::cuda
