// The warps of Hopper's tiled Cholesky that finish a tile, with a thread for each row.
#pragma once

#include "cuda/cholesky/crew.cuh"
#include "cuda/cholesky/slab_row.cuh"

namespace jaxlinalg::cuda {

// The time of the chain along the diagonal is that of the loop over the slabs, so whatever can be
// is computed before it.
template <bool kFactors>
class Solver {
 public:
  JAXLINALG_INLINE Solver(const TiledTask& task, const TileJob& job)
      : crew_(Crew::shared()), job_(job), ledger_(task.ledger(job.matrix)) {}

  // `turn` stages go before the diagonal tile's.
  JAXLINALG_INLINE void run(unsigned turn) const {
    constexpr int kBoth = Crew::kSolvers + Crew::kMultipliers,
                  kPart = sizeof(StepPart) / sizeof(SlabRow);
    const int row = threadIdx.x, cols = kFactors ? job_.part.cols : kHalfTile;
    const int warp_bottom = (warp_index() + 1) * kWarp;
    const bool shares = row < job_.part.rows && !job_.is_last();
    const HalfBand band(ledger_, job_.band);
    const int part = StepPart::bytes(band.rows) / sizeof(SlabRow);
    SlabRow* shared_row = band.part(job_.earlier_steps(), 0) + StepPart::place(row, 0);
    SlabRow* const solved = crew_.solved.rows() + StepPart::place(row, 0);
    float* entries = crew_.tile[row];

    sync_at(Crew::kSlabUpdated, kBoth);  // Only now may a later stage be waited for.
    const float unscale = crew_.row_scales[row].inverse();
#pragma unroll 1
    for (int first = 0; first < cols; first += kHalfStep, shared_row += 2 * part) {
      const float* corner =
          kFactors ? &crew_.tile[first][first]
                   : reinterpret_cast<const float*>(crew_.await_stage(turn++).right.rows() +
                                                    StepPart::place(first, 0));
      const bool needed = !kFactors || warp_bottom > first;
#pragma unroll
      for (int within = 0; within < kHalfStep; within += kSlab, entries += kSlab) {
        const int left = first + within;
        if (kFactors && left >= cols) break;
        DiagonalBlock block;
        if constexpr (!kFactors) {
          block.load([&](int i, int half) { return load_pack(corner + 4 * (half * kPart + i)); });
          corner += 4 * StepPart::place(kSlab, 1);
        }
        if (left > 0) sync_at(Crew::kSlabUpdated, kBoth);
        if (!needed) {
          sync_at(Crew::kSlabSolved, kBoth);
          continue;
        }
        if constexpr (kFactors) {
          block.load([&](int i, int half) { return load_pack(corner + i * kStride + 4 * half); });
          corner += kSlab * (kStride + 1);
        }
        RowOfSlab x{load_pack(entries), load_pack(entries + 4)};
        if constexpr (kFactors) block.factor();
        block.solve(x);
        SlabRow parts[2];
        x.split(parts);
        solved[within] = parts[0];
        solved[within + kPart] = parts[1];
        sync_at(Crew::kSlabSolved, kBoth);

        SlabRow *const high = shared_row + within, *const low = high + part;
        if (shares && (!kFactors || row >= left + kSlab)) *high = parts[0], *low = parts[1];
        if constexpr (kFactors) {
          const auto put = [&](bool wanted, SlabRow* target, const Pack<float>& pack) {
            if (shares && wanted) *reinterpret_cast<Pack<float>*>(target) = pack;
          };
          put(cuda::within(row - left, kSlab), high, x.packs[0]);
          put(cuda::within(row - left - 4, 4), low, x.packs[1]);
          put(row == left, low, block.rows[0].packs[1]);
          put(row == left + 1, low, block.rows[1].packs[1]);
          if (block.inverse(kSlab - 1) != block.inverse(kSlab - 1) && row == left)
            report_failure(block);
        }
#pragma unroll
        for (int i = 0; i < kSlab; ++i) x[i] *= unscale;
        store_pack(entries, x.packs[0]);
        store_pack(entries + 4, x.packs[1]);
      }
      if (!job_.is_last()) pass_by(Crew::kStepStored + first / kHalfStep, Crew::kSolvers + kWarp);
    }
  }

 private:
  static constexpr int kStride = sizeof(Crew::Rows::Row) / sizeof(float);

  // For the block's first row. Rows beyond n hold garbage.
  JAXLINALG_INLINE void report_failure(const DiagonalBlock& block) const {
    int row = job_.part.top + threadIdx.x;
#pragma unroll
    for (int k = 0; k < kSlab; ++k) row += block.inverse(k) == block.inverse(k);
    if (row < job_.part.n) ledger_.report_failure(row);
  }

  Crew& crew_;
  const TileJob job_;
  const Ledger ledger_;
};

}  // namespace jaxlinalg::cuda
