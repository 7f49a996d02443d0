// The workspace through which the blocks of Hopper's tiled Cholesky pass the factor to each other:
// with its rows scaled, split into high and low halves, and laid out for wgmma.
#pragma once

#include "cuda/cholesky/workspace_header.cuh"

namespace jaxlinalg::cuda::cholesky {

// A tile is made of steps, and a step of slabs. These are their widths.
constexpr int kHalfTile = 128, kHalfStep = 32, kSlab = 8;
constexpr int kStepsPerTile = kHalfTile / kHalfStep, kSlabsPerStep = kHalfStep / kSlab;

using SlabRow = Vector<unsigned, 4>;

// The high or the low halves of a step, in the layout of UnswizzledDescriptor. The blocks on the
// diagonal, which no product needs, hold their Multipliers instead: two packs of each lane in each
// part.
struct StepPart {
  SlabRow blocks[kHalfTile / 8][kSlabsPerStep][8];

  static constexpr int kBlockRow = kSlabsPerStep * 8;  // from a block to the one below

  JAXLINALG_INLINE static int place(unsigned row, int slab) {
    return (row / 8 * kSlabsPerStep + slab) * 8 + row % 8;
  }
  __host__ __device__ static constexpr int bytes(int rows) {
    return rows * kSlabsPerStep * sizeof(SlabRow);
  }
};

struct Step {
  static constexpr int kLow = sizeof(StepPart) / sizeof(SlabRow);  // in `rows`
  StepPart parts[2];

  JAXLINALG_INLINE SlabRow* rows() { return reinterpret_cast<SlabRow*>(this); }
  JAXLINALG_INLINE const SlabRow* rows() const { return reinterpret_cast<const SlabRow*>(this); }
};

// One row of tiles, up to and with the diagonal's, whose steps keep only the rows from the diagonal
// down. The last row keeps only the blocks that it has, and no diagonal tile.
struct HalfBand {
  char* start;
  int rows;

  static constexpr int kDiagonalBytes =
      2 * StepPart::bytes(kStepsPerTile * (kHalfTile + kHalfStep) / 2);

  __host__ __device__ static constexpr std::size_t offset(int n, int band) {
    return WorkspaceHeader::bytes(n) + sizeof(Step) * kStepsPerTile * (band * (band - 1) / 2) +
           band * kDiagonalBytes;
  }

  static constexpr std::size_t workspace_bytes(int n) {
    const int last = (n - 1) / kHalfTile;
    return offset(n, last) + std::size_t{2} * StepPart::bytes(round_up(n - last * kHalfTile, 8)) *
                                 kStepsPerTile * last;
  }

  JAXLINALG_INLINE HalfBand(const WorkspaceHeader& header, int band)
      : start(header.base + offset(header.n, band)),
        rows(smaller(kHalfTile, round_up(header.n - band * kHalfTile, 8))) {}

  JAXLINALG_INLINE SlabRow* part(int step, int low) const {
    return reinterpret_cast<SlabRow*>(start + (2 * step + low) * StepPart::bytes(rows));
  }

  // A stage holds both parts of a step, or with kParts = 1 the high parts of two.
  template <int kParts>
  JAXLINALG_INLINE SlabRow* stage_part(int stage, int which) const {
    return kParts == 2 ? part(stage, which) : part(2 * stage + which, 0);
  }
};

}  // namespace jaxlinalg::cuda::cholesky
