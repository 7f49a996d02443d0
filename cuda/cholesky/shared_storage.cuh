// What the warps of a block of Hopper's tiled Cholesky share. warpgroups.cuh tells their roles.
#pragma once

#include "cuda/cholesky/tile_scheduler.cuh"
#include "cuda/cholesky/trapezoid.cuh"
#include "cuda/cholesky/warp_rows.cuh"
#include "cuda/common/stage_ring.cuh"
#include "cuda/common/wgmma.cuh"

namespace jaxlinalg::cuda::cholesky {

using StepRing = StageRing<4>;
using JobRing = StageRing<2>;

// The jobs that a block has done, which tell the phases of its barriers.
struct JobCount {
  int all = 0, below_diagonal = 0;
};

struct SharedStorage : TileStorage {
  static constexpr int kCopyThreads = 2 * kWarp, kConsumerThreads = 2 * kWarpgroup,
                       kThreads = 3 * kWarpgroup;

  enum : int { kCopiersSync = kFreeBarrier, kConsumersSync };

  struct Stage {
    Step right, left;
  };

  Stage stages[4];
  Job jobs[2];  // The last has no matrix.
  StepRing::Barriers stage_barriers;
  JobRing::Barriers job_barriers;
  // Each step of `tile` goes round by itself: from the copiers to the consumers, to the warp that
  // signals it, and back. A job is a phase.
  Mbarrier fetched[kStepsPerTile], finished[kStepsPerTile], signalled[kStepsPerTile];
  // The second pair of slabs in a diagonal tile's step may come after the stage is full. A job
  // below the diagonal is a phase.
  Mbarrier second_pair[kStepsPerTile];

  JAXLINALG_INLINE static SharedStorage& get() {
    return *reinterpret_cast<SharedStorage*>(shared_memory());
  }
};

// A job's tile.
struct TileJob : Job {
  Trapezoid part;

  JAXLINALG_INLINE TileJob(const Cholesky& problem, const Job& job) : Job(job) {
    const int n = static_cast<int>(problem.n), top = band * kHalfTile, left = column * kHalfTile;
    part = {n, top, left, smaller(kHalfTile, n - top), smaller(kHalfTile, n - left), problem.upper};
  }

  JAXLINALG_INLINE bool on_diagonal() const { return band == column; }
  JAXLINALG_INLINE bool is_last() const { return part.left + kHalfTile >= part.n; }
  JAXLINALG_INLINE int earlier_steps() const { return column * kStepsPerTile; }
};

}  // namespace jaxlinalg::cuda::cholesky
