// Where new tokens go in a ring cache.
#pragma once

#include "cuda/nn/flat_grid.cuh"

namespace jaxlinalg::cuda::nn {

// The slot of token `t` of `tokens`. It has none, -1, if `start` is negative, or if a later one of
// them takes the same.
JAXLINALG_INLINE std::int64_t slot_of(int start, std::int64_t t, std::int64_t tokens,
                                      std::int64_t capacity) {
  return start < 0 || t < tokens - capacity ? -1 : divide(start + t, capacity).remainder;
}

}  // namespace jaxlinalg::cuda::nn
