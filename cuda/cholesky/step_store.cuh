// The workspace through which the blocks of the tiled Cholesky pass the factor to each other.
#pragma once

#include "cuda/cholesky/pivot_block.cuh"
#include "cuda/cholesky/workspace_header.cuh"
#include "cuda/gemm/slab.cuh"

namespace jaxlinalg::cuda::cholesky {

constexpr int kTile = 64;

// One matrix's part. A step is as many columns as a product takes at once. It keeps its pivots, and
// then the rows below them as the tensor cores read them. So any rows of it are one flat, aligned
// copy, whatever n is.
template <class Arithmetic>
struct StepStore : WorkspaceHeader {
  static constexpr int kStep = Arithmetic::kDepth, kStepsPerTile = kTile / kStep;
  using Pivots = PivotBlock<typename Arithmetic::Scalar, kStep>;
  using Group = gemm::Slab<Arithmetic, 8>;

  __host__ __device__ static constexpr std::size_t offset(int n, int step) {
    const std::int64_t rows = std::int64_t{step} * (round_up(n, 8) - kStep / 2 * (step - 1));
    return bytes(n) + step * sizeof(Pivots) + rows * (sizeof(Group) / 8);
  }

  // No job needs the last column of tiles.
  static constexpr std::size_t workspace_bytes(int n) {
    return offset(n, (n - 1) / kTile * kStepsPerTile);
  }

  // Of a diagonal tile's groups, the first that has rows below the pivots of its step.
  JAXLINALG_INLINE static int first_group_below(int step) { return (step + 1) * kStep / 8; }

  JAXLINALG_INLINE Pivots* pivots(int step) const {
    return reinterpret_cast<Pivots*>(base + offset(n, step));
  }

  // The group that begins at this row.
  JAXLINALG_INLINE Group* group(int step, int row) const {
    return reinterpret_cast<Group*>(pivots(step + 1)) - (ceil_div(n, 8) - row / 8);
  }
};

}  // namespace jaxlinalg::cuda::cholesky
