// Cholesky of tiny matrices: right-looking, with the rows distributed cyclically over the registers
// of a few lanes.
//
// With `upper`, the transpose is factored. It is the conjugate of A, so its factor is U^T.
#pragma once

#include "cuda/cholesky/pivot.cuh"
#include "cuda/cholesky/routes.h"
#include "cuda/common/triangles.cuh"

namespace jaxlinalg::cuda::cholesky {

// A lower triangle, row after row. Triangular numbers fall on distinct banks.
template <class T, int kSize>
struct PackedTriangle {
  static constexpr int kOutside = kSize * (kSize + 1) / 2;  // holds what the other triangle gets
  T at[kOutside + 1];

  JAXLINALG_INLINE static int position(int row, int col) { return row * (row + 1) / 2 + col; }
};

template <class T, int kSize, class Team>
__global__ void __launch_bounds__(Team::kBlockThreads) cholesky_in_registers(Task<Cholesky> task) {
  using Triangle = PackedTriangle<T, kSize>;
  constexpr int kLanes = Team::kThreads, kSlots = kSize / kLanes;
  static_assert(kSize % kLanes == 0);
  await_earlier_kernels();
  const Chunk<Team, Triangle> chunk(task.batch);
  const int n = static_cast<int>(task.n), lane = Team::member();
  load_triangles(chunk, static_cast<const T*>(task.buffers.a), n, task.upper, task.symmetrize,
                 [](Triangle& slot, int i, int j) { return &slot.at[Triangle::position(i, j)]; });

  // Rows from n on and entries right of the diagonal hold garbage, which never reaches the factor.
  Triangle& triangle = chunk.slot();
  T rows[kSlots][kSize];
#pragma unroll
  for (int s = 0; s < kSlots; ++s) {
#pragma unroll
    for (int j = 0; j < kSize; ++j) {
      if (j / kLanes <= s) rows[s][j] = triangle.at[Triangle::position(s * kLanes + lane, j)];
    }
  }
  Team::sync();

  int info = 0;
#pragma unroll
  for (int k = 0; k < kSize; ++k) {
    if (k >= n) break;
    const Real<T> pivot = lanes_broadcast<kLanes>(real(rows[k / kLanes][k]), k % kLanes);
    const Real<T> inverse = invert_pivot(pivot);
    if (info == 0 && pivot_fails(pivot)) info = k + 1;
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      if (s < k / kLanes) continue;
      const int row = s * kLanes + lane;
      const bool below = s > k / kLanes || row > k;
      rows[s][k] = select(below, rows[s][k], from_real<T>(real(rows[s][k]))) * inverse;
      if (below || row == k) triangle.at[Triangle::position(row, k)] = rows[s][k];
    }
#pragma unroll
    for (int j = 0; j < kSize; ++j) {
      if (j <= k) continue;
      const T factor = conj(lanes_broadcast<kLanes>(rows[j / kLanes][k], j % kLanes));
#pragma unroll
      for (int s = 0; s < kSlots; ++s) {
        if (s >= j / kLanes) rows[s][j] = fma(-rows[s][k], factor, rows[s][j]);
      }
    }
  }

  if (lane == 0) triangle.at[Triangle::kOutside] = T{};
  Team::sync();
  if (info != 0 && !task.partial) {
#pragma unroll 1
    for (int i = lane; i <= Triangle::kOutside; i += kLanes) triangle.at[i] = not_a_number<T>();
  }
  chunk.report(task.buffers.info, info);
  sync_block();
  const bool stored_upper = task.upper != task.column_major;
  chunk.for_each(static_cast<T*>(task.buffers.factor), n, n,
                 [&](Triangle& slot, int row, int col, T& element) {
                   const int i = stored_upper ? col : row, j = stored_upper ? row : col;
                   element = slot.at[j <= i ? Triangle::position(i, j) : Triangle::kOutside];
                 });
}

template <class T, int kSize, int kLanes, int kBlockThreads = 128>
constexpr Route<Cholesky> register_route() {
  return {"registers", kSize, kSize, [](const Task<Cholesky>& task, Stream stream) {
            using Team = cuda::Team<kLanes, kBlockThreads>;
            const Grid grid =
                Chunk<Team, PackedTriangle<T, kSize>>::grid(task.batch, Start::kEarly);
            launch<cholesky_in_registers<T, kSize, Team>>(grid, stream, task);
          }};
}

}  // namespace jaxlinalg::cuda::cholesky
