// The update of small factors: a lane to a row, and as many matrices to a warp as fit.
#pragma once

#include "cuda/common/triangles.cuh"
#include "cuda/update/elimination.cuh"
#include "cuda/update/routes.h"

namespace jaxlinalg::cuda::update {

template <class T, int kSize>
struct UpdateSlot {
  using Team = cuda::Team<kSize, 2 * kWarp>;
  T rows[kSize][kSize + 1];
  bool failed;
};

template <class T, int kSize>
using UpdateChunk = Chunk<typename UpdateSlot<T, kSize>::Team, UpdateSlot<T, kSize>>;

template <class T, int kSize>
__global__ void __launch_bounds__(UpdateSlot<T, kSize>::Team::kBlockThreads)
    update_in_lanes(Task<CholeskyUpdate> task) {
  using Slot = UpdateSlot<T, kSize>;
  using Team = typename Slot::Team;
  const UpdateChunk<T, kSize> chunk(task.batch);
  const int n = static_cast<int>(task.n), own = Team::member();
  const bool present = own < n && Team::index() < chunk.count;
  const std::int64_t start = ((chunk.first + Team::index()) * n + own) * task.vectors;
  const auto vector_entry = [&](std::int64_t k) {
    return present && k < task.vectors ? static_cast<const T*>(task.buffers.v)[start + k] : T{};
  };
  T next = vector_entry(0);
  load_triangles(chunk, static_cast<const T*>(task.buffers.factor), n, task.upper, false,
                 [](Slot& slot, int i, int j) { return &slot.rows[i][j]; });

  T* const row = chunk.slot().rows[own];
#pragma unroll 1
  for (std::int64_t k = 0; k < task.vectors; ++k) {
    const T w = select(task.upper, conj(next), next);
    next = vector_entry(k + 1);
    fold_into_triangle<kSize>(row, w, n, task.downdate);
  }

  bool failed = false;
#pragma unroll
  for (int j = 0; j < kSize; ++j) failed |= j <= own && !is_finite(row[j]);
  failed = lanes_max<kSize>(int{present && (failed || real(row[own]) <= 0)});
  if (own == 0) chunk.slot().failed = failed;
  sync_block();
  chunk.store(static_cast<T*>(task.buffers.updated), n, n, task.upper,
              [](Slot& slot, int i, int j) {
                return select(slot.failed, not_a_number<T>(), select(j <= i, slot.rows[i][j], T{}));
              });
}

template <class T, int kSize>
constexpr Route<CholeskyUpdate> lane_route() {
  return {"lanes", kSize, kSize, [](const Task<CholeskyUpdate>& task, Stream stream) {
            launch<update_in_lanes<T, kSize>>(UpdateChunk<T, kSize>::grid(task.batch), stream,
                                              task);
          }};
}

}  // namespace jaxlinalg::cuda::update
