// Float32 as a sum of float16 parts, for the tensor cores.
#pragma once

#include "cuda/common/mma.cuh"
#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda {

// Two numbers go into one word of each part, the high part first.
template <class Words>
JAXLINALG_INLINE void split_pair(float first, float second, Words* parts, int word) {
#pragma unroll
  for (int part = 0; part < 2; ++part) parts[part].at[word] = take_halves(first, second);
}

}  // namespace jaxlinalg::cuda
