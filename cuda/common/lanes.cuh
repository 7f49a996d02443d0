// Exchanges within groups of kLanes adjacent lanes, a power of two. All 32 lanes must call them.
#pragma once

#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda {

template <class R>
JAXLINALG_INLINE Complex<R> shuffle(Complex<R> value, int source, int width) {
  return {shuffle(value.re, source, width), shuffle(value.im, source, width)};
}

template <class R>
JAXLINALG_INLINE Complex<R> shuffle_xor(Complex<R> value, int mask) {
  return {shuffle_xor(value.re, mask), shuffle_xor(value.im, mask)};
}

template <int kLanes, class T>
JAXLINALG_INLINE T lanes_broadcast(T value, int source) {
  if constexpr (kLanes == 1) {
    return value;
  } else {
    return shuffle(value, source, kLanes);
  }
}

// Every lane of a group gets the same bits, provided that `combine` is commutative.
template <int kLanes, class T, class Combine>
JAXLINALG_INLINE T lanes_reduce(T value, Combine combine) {
#pragma unroll
  for (int mask = 1; mask < kLanes; mask *= 2) value = combine(value, shuffle_xor(value, mask));
  return value;
}

template <int kLanes, class T>
JAXLINALG_INLINE T lanes_sum(T value) {
  return lanes_reduce<kLanes>(value, [](T a, T b) { return a + b; });
}

template <int kLanes, class T>
JAXLINALG_INLINE T lanes_max(T value) {
  return lanes_reduce<kLanes>(value, [](T a, T b) { return larger(a, b); });
}

}  // namespace jaxlinalg::cuda
