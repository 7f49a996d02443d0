// The step that every Cholesky kernel takes at a diagonal entry.
#pragma once

#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda {

// Returns 1 / sqrt(pivot), and records `order` in `info` if this is the first pivot to fail.
// A NaN or infinity anywhere in a row ends up in that row's pivot, so no other check is needed.
template <class R>
JAXLINALG_INLINE R invert_pivot(R pivot, int order, int& info) {
  if (info == 0 && !(pivot > 0 && pivot <= Limits<R>::kLargest)) info = order;
  // A subnormal pivot still has a normal root.
  constexpr R kLift = 1 / Limits<R>::kEpsilon;
  const R lift = pivot < Limits<R>::kSmallest ? kLift : 1;
  return inverse_root(pivot * lift * lift) * lift;
}

}  // namespace jaxlinalg::cuda
