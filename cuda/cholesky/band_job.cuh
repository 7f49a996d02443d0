// What the warps of the portable tiled Cholesky share: a job's place, and its shared memory.
#pragma once

#include "cuda/cholesky/step_store.cuh"
#include "cuda/cholesky/tile_scheduler.cuh"
#include "cuda/cholesky/trapezoid.cuh"
#include "cuda/common/stage_ring.cuh"

namespace jaxlinalg::cuda::cholesky {

template <int kTall_, int kWarpRows_, int kWarpCols_, int kStages_, int kBlocks_>
struct JobShape {
  static constexpr int kTall = kTall_, kRows = kTall * kTile;  // tiles, one above the other
  static constexpr int kWarpRows = kWarpRows_, kWarpCols = kWarpCols_;  // a consumer's sums
  static constexpr int kStages = kStages_;                              // steps in shared memory
  static constexpr int kBlocks = kBlocks_;                              // on each multiprocessor
  static constexpr int kWarpsDown = kRows / kWarpRows, kWarpsAcross = kTile / kWarpCols;
  static constexpr int kConsumers = kWarpsDown * kWarpsAcross * kWarp;
  static constexpr int kThreads = kConsumers + 2 * kWarp;  // with the producer and the publisher
  static_assert(kConsumers >= kRows);
};

template <class Arithmetic, class Shape>
struct BandJob {
  using T = typename Arithmetic::Scalar;
  using Store = StepStore<Arithmetic>;
  using Ring = StageRing<Shape::kStages>;
  using Right = gemm::Slab<Arithmetic, kTile>;
  static constexpr int kStep = Store::kStep, kStepsPerTile = Store::kStepsPerTile;
  static constexpr int kPivots = smaller(kStep, 8);  // which fit in a thread's registers

  // A step left of the job brings the job's rows and the diagonal tile's. One of its own steps
  // brings the pivots in place of the first.
  struct Stage {
    union {
      gemm::Slab<Arithmetic, Shape::kRows> left;
      typename Store::Pivots pivots;
    };
    Right right;
  };

  // A layout for Trapezoid. Its rows are an odd number of packs apart.
  struct Rows {
    alignas(16) T at[Shape::kRows][kTile + Pack<T>::kSize];

    JAXLINALG_INLINE T* valid_row(int index) const { return const_cast<T*>(at[index]); }
  };

  struct Shared {
    Stage stages[Shape::kStages];
    Rows rows;
    PivotBlock<T, kPivots> unfactored;
    Real<T> inverses[kTile];
    Scale<float> row_scales[Arithmetic::kScaled ? Shape::kRows : 1];
    Scale<float> col_scales[Arithmetic::kScaled ? kTile : 1];
    typename Ring::Barriers ring;
    Mbarrier solved[kStepsPerTile];  // a phase for each job that is published
    Job jobs[2];                     // this one and the next, in turns
  };

  Store store;
  Trapezoid part;
  int matrix, band;

  JAXLINALG_INLINE BandJob(const TiledTask& task, const Job& job)
      : store{task.header(job.matrix)}, matrix(job.matrix), band(job.band) {
    const int n = store.n, left = job.column * kTile, top = larger(band * Shape::kRows, left);
    const int bottom = smaller((band + 1) * Shape::kRows, n);
    part = {n, top, left, bottom - top, smaller(kTile, n - left), task.upper};
  }

  JAXLINALG_INLINE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }

  JAXLINALG_INLINE bool on_diagonal() const { return part.top == part.left; }
  JAXLINALG_INLINE bool is_published() const { return part.left + kTile < part.n; }
  JAXLINALG_INLINE int earlier_steps() const { return part.left / kStep; }

  // The lane's fragment of a group of rows, in one of the job's own steps.
  JAXLINALG_INLINE static typename Arithmetic::Stored encode(int group, int step) {
    const int row = 8 * group + gemm::Fragment::row();
    return Arithmetic::encode(
        &shared().rows.at[row][step * kStep + gemm::Fragment::quarter() * (kStep / 4)],
        Arithmetic::kScaled ? shared().row_scales[row].factor() : 1);
  }
};

}  // namespace jaxlinalg::cuda::cholesky
