// Arithmetic that reads the same for real and complex scalars.
#pragma once

#include <cfloat>
#include <cmath>
#include <type_traits>

#include "cuda/common/complex.h"
#include "cuda/common/platform.cuh"

#define JAXLINALG_INLINE __device__ __forceinline__

namespace jaxlinalg::cuda {

template <class T>
concept RealScalar = std::is_floating_point_v<T>;

template <class T>
using Real =
    std::conditional_t<std::is_same_v<T, float> || std::is_same_v<T, Complex64>, float, double>;

template <class R>
struct Limits {
  static constexpr bool kSingle = sizeof(R) == 4;
  static constexpr R kEpsilon = kSingle ? FLT_EPSILON : DBL_EPSILON;
  static constexpr R kSmallest = kSingle ? FLT_MIN : DBL_MIN;  // of the normal numbers
  static constexpr R kLargest = kSingle ? FLT_MAX : DBL_MAX;
  // Squares lost to underflow are a rounding error in a sum of squares that exceeds this.
  static constexpr R kSafeSquare = kSmallest / kEpsilon;
};

template <class N>
__host__ __device__ constexpr N ceil_div(N a, std::type_identity_t<N> b) {
  return (a + b - 1) / b;
}

template <class N>
__host__ __device__ constexpr N round_up(N a, std::type_identity_t<N> b) {
  return ceil_div(a, b) * b;
}

template <class N>
__host__ __device__ constexpr N smaller(N a, N b) {
  return b < a ? b : a;
}

template <class N>
__host__ __device__ constexpr N larger(N a, N b) {
  return a < b ? b : a;
}

// How many of the `wanted` places from `start` on lie before `end`.
__host__ __device__ constexpr int places_before(std::int64_t end, std::int64_t start, int wanted) {
  return static_cast<int>(larger<std::int64_t>(0, smaller<std::int64_t>(wanted, end - start)));
}

// 0 <= index < size
JAXLINALG_INLINE bool within(int index, int size) {
  return static_cast<unsigned>(index) < static_cast<unsigned>(size);
}

// a / b for 0 <= a < 2^20 and b > 0, at a fifth of the cost of an integer division.
JAXLINALG_INLINE int small_quotient(int a, int b) {
  return static_cast<int>((a + 0.5f) * estimate_reciprocal(static_cast<float>(b)));
}

// Real scalars.

using std::copysign;
using std::fabs;
using std::fma;

template <RealScalar R>
JAXLINALG_INLINE R real(R x) {
  return x;
}

template <RealScalar R>
JAXLINALG_INLINE R imag(R) {
  return 0;
}

template <RealScalar R>
JAXLINALG_INLINE R conj(R x) {
  return x;
}

// sum + |x|^2
template <RealScalar R>
JAXLINALG_INLINE R add_square(R sum, R x) {
  return fma(x, x, sum);
}

// 1 / x without bias, which would add up over many reflections, from an estimate that is good to
// 2^-18. For x and 1 / x in the normal range.
template <RealScalar R>
JAXLINALG_INLINE R refined_reciprocal(R x, R estimate) {
  const R error = fma(-x, estimate, R(1));
  return fma(Limits<R>::kSingle ? error : fma(error, error, error), estimate, estimate);
}

template <RealScalar R>
JAXLINALG_INLINE R reciprocal(R x) {
  return refined_reciprocal(x, estimate_reciprocal(x));
}

// The same to about one unit in the last place.
template <RealScalar R>
JAXLINALG_INLINE R quick_reciprocal(R x) {
  return Limits<R>::kSingle ? estimate_reciprocal(x) : reciprocal(x);
}

// 1 / sqrt(x) for a positive normal x, likewise unbiased.
template <RealScalar R>
JAXLINALG_INLINE R inverse_root(R x) {
  const R estimate = estimate_rsqrt(x);
  const R error = fma(-x * estimate, estimate, R(1));
  if constexpr (Limits<R>::kSingle) return fma(error, R(0.5) * estimate, estimate);
  return fma(error * estimate, fma(R(0.375), error, R(0.5)), estimate);
}

// sqrt(x) for a normal x or zero.
template <RealScalar R>
JAXLINALG_INLINE R root(R x) {
  return x * inverse_root(larger(x, Limits<R>::kSmallest));
}

// Complex scalars.

template <class R>
JAXLINALG_INLINE R real(Complex<R> x) {
  return x.re;
}

template <class R>
JAXLINALG_INLINE R imag(Complex<R> x) {
  return x.im;
}

template <class R>
JAXLINALG_INLINE Complex<R> conj(Complex<R> x) {
  return {x.re, -x.im};
}

template <class R>
JAXLINALG_INLINE R add_square(R sum, Complex<R> x) {
  return fma(x.re, x.re, fma(x.im, x.im, sum));
}

template <class R>
JAXLINALG_INLINE Complex<R> operator-(Complex<R> x) {
  return {-x.re, -x.im};
}

template <class R>
JAXLINALG_INLINE Complex<R> operator+(Complex<R> x, Complex<R> y) {
  return {x.re + y.re, x.im + y.im};
}

template <class R>
JAXLINALG_INLINE Complex<R> operator-(Complex<R> x, Complex<R> y) {
  return {x.re - y.re, x.im - y.im};
}

template <class R>
JAXLINALG_INLINE Complex<R> operator*(Complex<R> x, R y) {
  return {x.re * y, x.im * y};
}

template <class R>
JAXLINALG_INLINE Complex<R> operator*(Complex<R> x, Complex<R> y) {
  return {fma(x.re, y.re, -x.im * y.im), fma(x.re, y.im, x.im * y.re)};
}

template <class R>
JAXLINALG_INLINE Complex<R> fma(Complex<R> x, R y, Complex<R> sum) {
  return {fma(x.re, y, sum.re), fma(x.im, y, sum.im)};
}

template <class R>
JAXLINALG_INLINE Complex<R> fma(Complex<R> x, Complex<R> y, Complex<R> sum) {
  return {fma(x.re, y.re, fma(-x.im, y.im, sum.re)), fma(x.re, y.im, fma(x.im, y.re, sum.im))};
}

// For |x|^2 in the normal range.
template <class R>
JAXLINALG_INLINE Complex<R> reciprocal(Complex<R> x) {
  return conj(x) * reciprocal(add_square(R(0), x));
}

// Both kinds.

template <class T>
JAXLINALG_INLINE T from_real(Real<T> x) {
  return T{x};
}

template <class T>
JAXLINALG_INLINE T not_a_number() {
  if constexpr (RealScalar<T>) {
    return from_high_word<T>(0x7ff80000);
  } else {
    return {not_a_number<Real<T>>(), not_a_number<Real<T>>()};
  }
}

// An entry of (A + A^H) / 2, from that of A and its mirror image.
template <class T>
JAXLINALG_INLINE T hermitian_mean(T entry, T mirror) {
  T mean = fma(entry, Real<T>(0.5), conj(mirror) * Real<T>(0.5));
  // Of the diagonal only the real part is used, but a failure in the other must show.
  if constexpr (!RealScalar<T>) mean.re = fma(mean.im, Real<T>(0), mean.re);
  return mean;
}

// `condition ? a : b` by value, which keeps complex operands in registers.
template <class T>
JAXLINALG_INLINE T select(bool condition, T a, T b) {
  if constexpr (RealScalar<T>) {
    return condition ? a : b;
  } else {
    return {condition ? a.re : b.re, condition ? a.im : b.im};
  }
}

// Adjacent elements that move in one aligned access, or in several of 16 bytes.
template <class T, int kSize_>
struct alignas(kSize_ * sizeof(T) < 16 ? kSize_ * sizeof(T) : 16) Vector {
  static constexpr int kSize = kSize_;
  T at[kSize];
};

// The widest such access.
template <class T>
using Pack = Vector<T, 16 / sizeof(T)>;

template <class T>
JAXLINALG_INLINE Pack<T> load_pack(const T* address) {
  return *reinterpret_cast<const Pack<T>*>(address);
}

template <class T>
JAXLINALG_INLINE void store_pack(T* address, const Pack<T>& pack) {
  *reinterpret_cast<Pack<T>*>(address) = pack;
}

// Fills registers from every kStep-th pack, up to the one that holds entry `count` - 1.
template <int kStep = 1, class T, int kCount>
JAXLINALG_INLINE void load_packs(T (&entries)[kCount], const T* source, int count = kCount) {
#pragma unroll
  for (int i = 0; i < kCount; i += Pack<T>::kSize) {
    if (i >= count) break;
    const Pack<T> pack = load_pack(source + i * kStep);
#pragma unroll
    for (int e = 0; e < Pack<T>::kSize; ++e) entries[i + e] = pack.at[e];
  }
}

template <class T, int kCount>
JAXLINALG_INLINE void store_packs(T* target, const T (&entries)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i += Pack<T>::kSize) {
    Pack<T> pack;
#pragma unroll
    for (int e = 0; e < Pack<T>::kSize; ++e) pack.at[e] = entries[i + e];
    store_pack(target + i, pack);
  }
}

// By selection, since an index at run time would move the pack out of the registers.
template <class T, int kSize>
JAXLINALG_INLINE T entry_of(const Vector<T, kSize>& vector, int index) {
  T entry = vector.at[0];
#pragma unroll
  for (int e = 1; e < kSize; ++e) entry = select(index >= e, vector.at[e], entry);
  return entry;
}

// Registers lie in two banks, the even and the odd, and a float32 product waits a cycle if it reads
// two from one. Entries at the same place of two packs are in one bank. So of two packs that meet
// in products, one is kept *crossed*: with its adjacent entries swapped. Entry i then has this
// place.
template <class T>
JAXLINALG_INLINE constexpr int crossed_place(int i) {
  return sizeof(T) == 4 ? i ^ 1 : i;
}

template <class T>
JAXLINALG_INLINE Pack<T> crossed(const Pack<T>& pack) {
  Pack<T> other;
#pragma unroll
  for (int e = 0; e < Pack<T>::kSize; ++e) other.at[e] = pack.at[crossed_place<T>(e)];
  return other;
}

// Of a power of two of values, in the shortest chain.
template <class T, int kCount>
JAXLINALG_INLINE T pairwise_sum(const T (&values)[kCount]) {
  if constexpr (kCount == 1) {
    return values[0];
  } else {
    T pairs[kCount / 2];
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) pairs[i] = values[2 * i] + values[2 * i + 1];
    return pairwise_sum(pairs);
  }
}

// The sum of `count` vectors that lie `stride` entries apart. Four loads overlap.
template <int kSize, class T>
JAXLINALG_INLINE Vector<T, kSize> sum_vectors(const T* first, int stride, int count) {
  using Part = Vector<T, kSize>;
  Part total = {};
#pragma unroll 1
  for (; count > 0; count -= 4, first += 4 * stride) {
    Part parts[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      parts[i] = i < count ? *reinterpret_cast<const Part*>(first + i * stride) : Part{};
#pragma unroll
    for (int e = 0; e < kSize; ++e) {
      total.at[e] =
          total.at[e] + ((parts[0].at[e] + parts[1].at[e]) + (parts[2].at[e] + parts[3].at[e]));
    }
  }
  return total;
}

template <class T>
JAXLINALG_INLINE Pack<T> sum_packs(const T* first, int stride, int count) {
  return sum_vectors<Pack<T>::kSize>(first, stride, count);
}

}  // namespace jaxlinalg::cuda
