// Moves a tile of Hopper's tiled Cholesky between the matrix and shared memory.
#pragma once

#include "cuda/cholesky/shared_storage.cuh"
#include "cuda/cholesky/square_copy.cuh"

namespace jaxlinalg::cuda::cholesky {

// By the copier warps, which take turns with the squares of a step.
class TileCopy {
 public:
  TileCopy() = default;

  JAXLINALG_INLINE TileCopy(const TiledTask& task, const Job& job, int warp)
      : part_(TileJob(task, job).part),
        header_(task.header(job.matrix)),
        a_(task.input<float>(job.matrix)),
        factor_(task.output<float>(job.matrix)),
        symmetrizes_(task.symmetrize),
        warp_(warp) {}

  JAXLINALG_INLINE void fetch(int step) const {
    SharedStorage& storage = SharedStorage::get();
    const auto fetch_scale = [&](Scale<float>* scales, int index, int first, int count) {
      copy_async(scales + index, header_.scale(first + index), index < count);
    };
    if (step == 0) {
#pragma unroll
      for (int top = 0; top < kHalfTile; top += SharedStorage::kCopyThreads)
        fetch_scale(storage.row_scales, top + threadIdx.x, part_.top, part_.rows);
    }
    if (warp_ == 0)
      fetch_scale(storage.col_scales, step * kHalfStep + threadIdx.x, part_.left, part_.cols);
    for_each_square(step, [&](const SquareCopy& square) { square.fetch(a_, symmetrizes_); });
    if (symmetrizes_)
      for_each_square(step, [&](const SquareCopy& square) { square.symmetrize(a_); });
    storage.fetched[step].arrive_after_copies();
  }

  // The next fetch may follow.
  JAXLINALG_INLINE void store(int step) const {
    for_each_square(step, [&](const SquareCopy& square) { square.store(factor_); });
  }

  // After the last fetch, since it may be part of the input.
  JAXLINALG_INLINE void clear_mirror() const {
    if (part_.top == part_.left) return;
    if (symmetrizes_) named_barrier_sync(SharedStorage::kCopiersSync, SharedStorage::kCopyThreads);
    part_.clear_mirror<SharedStorage::kCopyThreads>(factor_, 0);
    sync_warp();
  }

 private:
  template <class Visit>
  JAXLINALG_INLINE void for_each_square(int step, Visit visit) const {
    const int left = step * kHalfStep;
    if (left >= part_.cols) return;
#pragma unroll 1
    for (int top = warp_ * kWarp; top < part_.rows; top += SharedStorage::kCopyThreads) {
      visit(SquareCopy(part_, top, left));
      sync_warp();
    }
  }

  Trapezoid part_;
  WorkspaceHeader header_;
  const float* a_;
  float* factor_;
  bool symmetrizes_;
  int warp_;
};

}  // namespace jaxlinalg::cuda::cholesky
