// The rounding that the tensor cores do not do for themselves.
#pragma once

#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda {

// Adds to `c` the small sum that `terms` accumulates from zero. The tensor cores truncate in single
// precision, and in double they round after every term. Either would bias a long sum, so that is
// left to ordinary additions.
template <class R, class Terms>
JAXLINALG_INLINE void add_rounded(R (&c)[4], Terms terms) {
  R sum[4] = {};
  terms(sum);
#pragma unroll
  for (int i = 0; i < 4; ++i) c[i] += sum[i];
}

JAXLINALG_INLINE unsigned round_to_tf32(float x) { return (high_word(x) + 0x1000u) & ~0x1fffu; }

}  // namespace jaxlinalg::cuda
