// A consumer warp's link to the other warps and blocks of Hopper's tiled Cholesky: when its tile
// has come, and where its solved rows go for the jobs that follow.
#pragma once

#include "cuda/cholesky/shared_storage.cuh"
#include "cuda/common/relaxed.cuh"

namespace jaxlinalg::cuda::cholesky {

class Outbox {
 public:
  // The warp's rows of a pair of slabs in the workspace.
  struct Target {
    SlabRow* high;
    int part, rows;
    unsigned lane;

    JAXLINALG_INLINE void store(const SplitSlab& x, int slab, int half) const {
#pragma unroll
      for (int low = 0; low < 2; ++low) {
        SlabRow* const block = high + low * part + StepPart::place(8 * half, slab);
        store_relaxed(reinterpret_cast<unsigned*>(block) + lane, x.at[low][half], 8 * half < rows);
      }
    }

    // The first 16 lanes have a pack each.
    JAXLINALG_INLINE void store(const Pack<float>& multipliers, int slab) const {
      store_relaxed(high + Multipliers::place(slab, lane, part), multipliers.at,
                    lane < 16 && rows > 0);
    }
  };

  JAXLINALG_INLINE Outbox(const WorkspaceHeader& header, const TileJob& job, JobCount count,
                          const WarpRows& rows)
      : phase_(count.all), lane_(rows.lane) {
    const HalfBand band(header, job.band);
    const int top = WarpRows::kRows * rows.warp;
    part_ = StepPart::bytes(band.rows) / sizeof(SlabRow);
    rows_ = job.is_last() ? 0 : band.rows - top;
    start_ = band.part(job.earlier_steps(), 0) + StepPart::place(top, 0);
  }

  // On the diagonal, each step lacks the rows above it.
  template <bool kDiagonal>
  JAXLINALG_INLINE Target target(unsigned pair) const {
    const int step = pair / 2, dropped = kDiagonal ? StepPart::place(step * kHalfStep, 0) : 0;
    return {start_ + (step * (2 * part_ - dropped) + StepPart::place(0, pair % 2 * 2)),
            part_ - dropped, rows_, lane_};
  }

  JAXLINALG_INLINE void await(int step) const { SharedStorage::get().fetched[step].wait(phase_); }
  JAXLINALG_INLINE void finish(int step) const { SharedStorage::get().finished[step].arrive(); }

 private:
  const int phase_;
  const unsigned lane_;
  int part_;  // from a step's high part to its low one
  int rows_;
  SlabRow* start_;
};

}  // namespace jaxlinalg::cuda::cholesky
