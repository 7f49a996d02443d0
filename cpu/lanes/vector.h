// The processor's widest vectors, and the few things that the vector extensions cannot say.
// This is the only file that knows an instruction set.
#pragma once

#include <cstring>
#include <utility>

#include "cpu/scalar.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

namespace jaxlinalg::cpu::lanes::JAXLINALG_ISA {

#if defined(__AVX512DQ__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

using Floats = float __attribute__((vector_size(kVectorBytes)));
using Doubles = double __attribute__((vector_size(kVectorBytes)));

template <typename V>
concept RealVector = std::is_same_v<V, Floats> || std::is_same_v<V, Doubles>;

template <typename T>
using Vector = std::conditional_t<std::is_same_v<Real<T>, float>, Floats, Doubles>;

template <typename T>
constexpr int kLanes = kVectorBytes / sizeof(Real<T>);

template <RealVector V>
using Element = std::conditional_t<std::is_same_v<V, Floats>, float, double>;

// Integers of the elements' width. A comparison gives these, with all bits set where it holds.
template <RealVector V>
using Bits = decltype(V() < V());

// Shuffles are cheap within 16 bytes, so a vector is moved to and from memory in such segments.
constexpr int kSegmentBytes = 16;

#if defined(__AVX512DQ__)

// The masked forms spare GCC 12 a false warning about the plain forms' undefined operand.
inline Floats root(Floats x) { return _mm512_maskz_sqrt_ps(0xffff, x); }
inline Doubles root(Doubles x) { return _mm512_maskz_sqrt_pd(0xff, x); }
inline bool any(auto mask) { return _mm512_movepi32_mask(__m512i(mask)); }

inline Floats load_segments(auto address) {
  const auto segment = [&](int i) { return _mm_loadu_ps(static_cast<const float*>(address(i))); };
  const __m512 two = _mm512_insertf32x4(_mm512_castps128_ps512(segment(0)), segment(1), 1);
  return _mm512_insertf32x4(_mm512_insertf32x4(two, segment(2), 2), segment(3), 3);
}

#elif defined(__AVX2__)

inline Floats root(Floats x) { return _mm256_sqrt_ps(x); }
inline Doubles root(Doubles x) { return _mm256_sqrt_pd(x); }
inline bool any(auto mask) { return _mm256_movemask_ps(__m256(mask)); }

inline Floats load_segments(auto address) {
  const auto segment = [&](int i) { return _mm_loadu_ps(static_cast<const float*>(address(i))); };
  return _mm256_insertf128_ps(_mm256_castps128_ps256(segment(0)), segment(1), 1);
}

#else

template <RealVector V>
V root(V x) {
  for (int lane = 0; lane < kLanes<Element<V>>; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
}

inline bool any(auto mask) {
  const auto halves = Bits<Doubles>(mask);
  return halves[0] | halves[1];
}

inline Floats load_segments(auto address) {
  Floats x;
  std::memcpy(&x, address(0), kSegmentBytes);
  return x;
}

#endif

inline void store_segments(Floats x, auto address) {
  using Segment = float __attribute__((vector_size(kSegmentBytes)));
  for (int i = 0; i < kVectorBytes / kSegmentBytes; ++i) {
    const Segment segment = {x[4 * i], x[4 * i + 1], x[4 * i + 2], x[4 * i + 3]};
    std::memcpy(address(i), &segment, kSegmentBytes);
  }
}

// Within each segment, alternates the elements of the first (0) or second (1) halves of a and b.
template <int kHalf, RealVector V>
V interleave(V a, V b) {
  constexpr int kCount = kLanes<Element<V>>, kPer = kSegmentBytes / sizeof(Element<V>);
  constexpr auto source = [](int i) {
    return i % 2 * kCount + i / kPer * kPer + kHalf * kPer / 2 + i % kPer / 2;
  };
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, source(kLane)...);
#else
    return __builtin_shuffle(a, b, Bits<V>{source(kLane)...});
#endif
  }(std::make_integer_sequence<int, kCount>());
}

}  // namespace jaxlinalg::cpu::lanes::JAXLINALG_ISA
