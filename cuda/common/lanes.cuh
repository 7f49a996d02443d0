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

// Sums kCount values over as many lanes, kStride apart, and leaves sum i in the i-th of those
// lanes. Each exchange halves what a lane keeps.
template <int kStride, class T, int kCount>
JAXLINALG_INLINE T lanes_scatter_sums(const T (&values)[kCount]) {
  if constexpr (kCount == 1) {
    return values[0];
  } else {
    constexpr int kHalf = kCount / 2;
    const bool upper = threadIdx.x & (kHalf * kStride);
    T kept[kHalf];
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      kept[i] = select(upper, values[kHalf + i], values[i]) +
                shuffle_xor(select(upper, values[i], values[kHalf + i]), kHalf * kStride);
    }
    return lanes_scatter_sums<kStride>(kept);
  }
}

// The sum of the caller's lane's values over the block's warps, each of which has left a row.
template <class T, int kMostWarps>
JAXLINALG_INLINE T sum_over_warps(const T (&rows)[kMostWarps][kWarp]) {
  const int warps = blockDim.x / kWarp;
  T halves[2] = {};
#pragma unroll
  for (int warp = 0; warp < kMostWarps; ++warp) {
    if (warp % 4 == 0 && warp >= warps) break;
    if (warp < warps) halves[warp % 2] = halves[warp % 2] + rows[warp][threadIdx.x % kWarp];
  }
  return halves[0] + halves[1];
}

}  // namespace jaxlinalg::cuda
