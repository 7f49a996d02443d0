// Overlaps a block's copies into a ring of shared buffers with its work on them.
#pragma once

#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda::gemm {

// For each step, calls fetch(step, stage), which starts copies, and once those have
// landed use(step, stage). A barrier must come before the stages are written again.
template <int kStages, class Fetch, class Use>
JAXLINALG_INLINE void pipeline(int steps, Fetch fetch, Use use) {
#pragma unroll 1
  for (int stage = 0; stage < kStages - 1; ++stage) {
    if (stage < steps) fetch(stage, stage);
    commit_copy_group();
  }
  int stage = 0, spent = kStages - 1;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    wait_for_copy_groups<kStages - 2>();
    sync_block();
    if (step + kStages - 1 < steps) fetch(step + kStages - 1, spent);
    commit_copy_group();
    use(step, stage);
    spent = stage;
    stage = stage + 1 == kStages ? 0 : stage + 1;
  }
}

}  // namespace jaxlinalg::cuda::gemm
