// The warps of Hopper's tiled Cholesky that move a tile, and finish it with a thread for each row.
#pragma once

#include "cuda/cholesky/crew.cuh"
#include "cuda/cholesky/slab_row.cuh"

namespace jaxlinalg::cuda {

class Solver {
 public:
  JAXLINALG_INLINE Solver(const TiledTask& task, const TileJob& job)
      : crew_(Crew::shared()),
        task_(task),
        job_(job),
        ledger_(task.ledger(job.matrix)),
        band_(ledger_, job.band) {}

  JAXLINALG_INLINE void fetch() const {
    const Trapezoid& part = job_.part;
    const float* const a = task_.input<float>(job_.matrix);
    part.fetch<kThreads>(a, rows());
    copy_async(crew_.row_scales + row(), ledger_.scales() + part.top + row(), row() < part.rows);
    copy_async(crew_.col_scales + row(), ledger_.scales() + part.left + row(), row() < part.cols);
    if (task_.symmetrize) part.symmetrize<kThreads>(a, rows(), meet);
    if (!job_.on_diagonal()) part.clear_mirror<kThreads>(task_.output<float>(job_.matrix), 0);
    wait_for_copies();
    crew_.tile_fetched.arrive();
  }

  // `turn` stages have gone before the job's.
  template <bool kFactors>
  JAXLINALG_INLINE void finish_slabs(unsigned turn) const {
    constexpr int kBoth = Crew::kSolvers + Crew::kMultipliers;
    const int warp_top = warp_index() * kWarp;
    const Step* diagonal = nullptr;
    sync_at(Crew::kSlabUpdated, kBoth);  // Only now may a later stage be waited for.
#pragma unroll 1
    for (int slab = 0; slab < job_.slabs(); ++slab) {
      const int left = slab * kSlab, within = slab % kSlabsPerStep, step = slab / kSlabsPerStep;
      DiagonalBlock block;
      if constexpr (!kFactors) {
        if (within == 0) diagonal = &crew_.await_stage(turn + job_.earlier_steps() + step).right;
        block.load([&](int i, int half) {
          return load_pack(
              reinterpret_cast<const float*>(&diagonal->parts[half].blocks[slab][within][i]));
        });
      }
      if (slab > 0) sync_at(Crew::kSlabUpdated, kBoth);
      RowOfSlab x;
      SlabRow parts[2];
      const bool needed = !kFactors || warp_top + kWarp > left;
      if (needed) {
        if constexpr (kFactors)
          block.load(
              [&](int i, int half) { return load_pack(&crew_.tile[left + i][left + 4 * half]); });
        x = {load_pack(&crew_.tile[row()][left]), load_pack(&crew_.tile[row()][left + 4])};
        if constexpr (kFactors) block.factor();
        block.solve(x);
        x.split(parts);
#pragma unroll
        for (int low = 0; low < 2; ++low)
          crew_.solved.parts[low].blocks[row() / 8][within][row() % 8] = parts[low];
      }
      sync_at(Crew::kSlabSolved, kBoth);
      if (needed && row() < job_.part.rows && (!kFactors || row() >= left)) {
        if (kFactors && row() < left + kSlab) finish_diagonal(block, x, parts);
        keep(slab, x, parts);
      }
      if (within == kSlabsPerStep - 1 && !job_.is_last())
        pass_by(Crew::kStepStored + step, kThreads + kWarp);
    }
  }

  // After a barrier. Ends with one.
  JAXLINALG_INLINE void store() const {
    job_.part.store<kThreads>(task_.output<float>(job_.matrix), rows());
    meet();
  }

 private:
  static constexpr int kThreads = Crew::kSolvers;

  JAXLINALG_INLINE static void meet() { sync_at(Crew::kSolversMeet, kThreads); }
  JAXLINALG_INLINE static int row() { return threadIdx.x; }
  JAXLINALG_INLINE Crew::Rows rows() const { return {crew_.tile, job_.part.rows}; }

  // For a row of the diagonal block: `parts` get its floats, as DiagonalBlock has them.
  JAXLINALG_INLINE void finish_diagonal(const DiagonalBlock& block, RowOfSlab& x,
                                        SlabRow (&parts)[2]) const {
    const int own = row() % kSlab;
    float inverse = 0;
#pragma unroll
    for (int k = 0; k < kSlab; ++k) {
      if (k == own) inverse = block.rows[k][k];
      parts[k / 4].at[k % 4] = high_word(k == own ? inverse : x[k]);
      if (k > own) x[k] = 0;
    }
    if (inverse != inverse) ledger_.report_failure(job_.part.top + row());
  }

  // For the jobs that follow, and unscaled for the result.
  JAXLINALG_INLINE void keep(int slab, RowOfSlab x, const SlabRow (&parts)[2]) const {
    const int step = job_.earlier_steps() + slab / kSlabsPerStep;
    const float inverse = crew_.row_scales[row()].inverse();
#pragma unroll
    for (int i = 0; i < kSlab; ++i) x[i] *= inverse;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (!job_.is_last())
        band_.part(step, i)[StepPart::place(row(), slab % kSlabsPerStep)] = parts[i];
      store_pack(&crew_.tile[row()][slab * kSlab + 4 * i], x.packs[i]);
    }
  }

  Crew& crew_;
  const TiledTask& task_;
  const TileJob job_;
  const Ledger ledger_;
  const HalfBand band_;
};

}  // namespace jaxlinalg::cuda
