// The end of a consumer warp's job in Hopper's tiled Cholesky: it takes the update from its 16 rows
// of the tile, and solves them (xTRSM). Below the diagonal no warp waits for another.
#pragma once

#include "cuda/cholesky/diagonal_tile.cuh"
#include "cuda/cholesky/outbox.cuh"

namespace jaxlinalg::cuda::cholesky {

class Epilogue {
 public:
  JAXLINALG_INLINE Epilogue(const WorkspaceHeader& header, const TileJob& job, JobCount count,
                            WarpRows& rows, const Outbox& outbox)
      : storage_(SharedStorage::get()),
        header_(header),
        job_(job),
        count_(count),
        rows_(rows),
        outbox_(outbox) {}

  JAXLINALG_INLINE void run(StepRing& ring) {
    int steps = 0;
    if (WarpRows::kRows * rows_.warp < job_.part.rows) {
      if (!job_.on_diagonal()) return solve_tile(ring);
      const int failed = DiagonalTile<Outbox>(job_.part.rows, rows_, outbox_).factor();
      if (failed < job_.part.rows && rows_.lane < 4)
        header_.report_failure(job_.part.left + failed);
      sync_warp();  // Or the compiler takes the warp for divided in every later job.
      steps = rows_.warp / 2;
    }
#pragma unroll 1
    for (; steps < kStepsPerTile; ++steps) {
      outbox_.await(steps);
      outbox_.finish(steps);
      if (!job_.on_diagonal()) ring.acquire(), ring.release();
    }
  }

 private:
  JAXLINALG_INLINE void solve_tile(StepRing& ring) {
#pragma unroll 1
    for (unsigned step = 0;;) {
      const SlabRow* const corner =
          storage_.stages[ring.acquire()].right.rows() + StepPart::place(step * kHalfStep, 0);
      SplitSlab parts[kSlabsPerStep];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const SlabRow* const square = corner + StepPart::place(2 * kSlab * i, 2 * i);
        const Outbox::Target target = outbox_.target<false>(2 * step + i);
        Slab x[2];
        rows_.read(x, 2 * step + i, 2 * i);
#pragma unroll
        for (int slab = 0; slab < 2; ++slab) {
          parts[2 * i + slab] = rows_.solve(x, 2 * step + i, slab, square);
#pragma unroll
          for (int half = 0; half < 2; ++half) target.store(parts[2 * i + slab], slab, half);
        }
        if (i == 1) break;
        rows_.add<2, 1>(2, 0, parts, corner + 2 * StepPart::kBlockRow);
        storage_.second_pair[step].wait(count_.below_diagonal);
      }
      outbox_.finish(step);
#pragma unroll
      for (int i = 4; i < kHalfTile / kSlab; i += 4) {
        if (step + i / 4 < kStepsPerTile)
          rows_.add<4, 2>(i, 4, parts, corner + i * StepPart::kBlockRow);
      }
      ring.release_to_tma();
      if (++step == kStepsPerTile) return;
      outbox_.await(step);
    }
  }

  SharedStorage& storage_;
  const WorkspaceHeader header_;
  const TileJob job_;
  const JobCount count_;
  WarpRows& rows_;
  const Outbox& outbox_;
};

}  // namespace jaxlinalg::cuda::cholesky
