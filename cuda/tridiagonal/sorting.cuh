// Stable sorting by counting, with kLanes adjacent lanes for each value.
#pragma once

#include "cuda/common/lanes.cuh"

namespace jaxlinalg::cuda::tridiagonal {

// Where d[index] goes when d[begin, end) is sorted. Raises `largest` to every magnitude there.
template <int kLanes, class R>
JAXLINALG_INLINE int sorted_place(const R* d, int index, int begin, int end, R& largest) {
  const R value = begin < end ? d[index] : 0;
  const int first = begin + threadIdx.x % kLanes;
  const R* const own = d + first;
  int before = 0;
#pragma unroll 4
  for (int i = 0; i < end - first; i += kLanes) {
    before += (own[i] < value) | ((own[i] == value) & (i < index - first));
    largest = std::fmax(largest, fabs(own[i]));
  }
  largest = lanes_max<kLanes>(largest);
  return begin + lanes_sum<kLanes>(before);
}

// `sorted_place` for a long span, which begins with a pack. An equal value counts if it comes
// earlier, so earlier packs are compared with the next number up, which may be subnormal.
template <int kLanes, class R>
JAXLINALG_INLINE int sorted_place_by_packs(const R* d, int index, int begin, int end, R& largest) {
  constexpr int kPack = Pack<R>::kSize;
  static_assert(kPack <= kLanes);
  const int lane = threadIdx.x % kLanes, first = begin + lane * kPack;
  const int own = index / kPack * kPack, tail = end / kPack * kPack;
  const R value = d[index], above = std::nextafter(value, R(INFINITY));
  int before = own + lane < index && d[own + lane] == value;
  const auto count = [&](R other, R limit) {
    before += other < limit;
    largest = std::fmax(largest, fabs(other));
  };
#pragma unroll 2
  for (int i = 0; i < tail - first; i += kLanes * kPack) {
    const Pack<R> pack = load_pack(d + first + i);
#pragma unroll
    for (const R other : pack.at) count(other, i < own - first ? above : value);
  }
  if (tail + lane < end) count(d[tail + lane], value);
  largest = lanes_max<kLanes>(largest);
  return begin + lanes_sum<kLanes>(before);
}

}  // namespace jaxlinalg::cuda::tridiagonal
