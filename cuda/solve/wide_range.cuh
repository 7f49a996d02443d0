// Substitution in which nothing overflows or underflows on the way, for the few vectors that the
// fast kernels give up on: see core/substitution_range.h.
#pragma once

#include "cuda/common/lanes.cuh"
#include "cuda/solve/system.cuh"

namespace jaxlinalg::cuda::solve {

// x 2^exponent
template <class T>
JAXLINALG_INLINE T shifted(T x, int exponent) {
  if constexpr (RealScalar<T>) {
    return std::ldexp(x, exponent);
  } else {
    return {std::ldexp(x.re, exponent), std::ldexp(x.im, exponent)};
  }
}

template <class T>
JAXLINALG_INLINE bool is_nan(T x) {
  if constexpr (RealScalar<T>) {
    return x != x;
  } else {
    return is_nan(x.re) || is_nan(x.im);
  }
}

// A scalar whose exponent is an integer of its own.
template <class T>
struct Wide {
  using R = Real<T>;
  static constexpr int kOfZero = -(1 << 20);

  T fraction{};
  int exponent = kOfZero;

  JAXLINALG_INLINE static Wide of(T x) {
    const auto scale = Scale<R>::to(0, magnitude(x));
    return {x * scale.factor(), is_zero(x) ? kOfZero : -scale.exponent};
  }

  JAXLINALG_INLINE Wide operator*(Wide other) const {
    return {fraction * other.fraction, exponent + other.exponent};
  }

  JAXLINALG_INLINE Wide operator+(Wide other) const {
    const int common = larger(exponent, other.exponent);
    return {at(common) + other.at(common), common};
  }

  JAXLINALG_INLINE T over(Wide other) const {
    if constexpr (RealScalar<T>) {
      return shifted(fraction / other.fraction, exponent - other.exponent);
    } else {
      const T product = fraction * conj(other.fraction);
      const R square = real(other.fraction * conj(other.fraction));
      return shifted(T{product.re / square, product.im / square}, exponent - other.exponent);
    }
  }

  // The fraction for an exponent that is no smaller. At the end of the range the factor is zero.
  JAXLINALG_INLINE T at(int common) const {
    return fraction * Scale<R>{larger(exponent - common, -Exponent<R>::kBias)}.factor();
  }
};

template <class T>
JAXLINALG_INLINE Wide<T> shuffle_xor(Wide<T> value, int mask) {
  return {cuda::shuffle_xor(value.fraction, mask), cuda::shuffle_xor(value.exponent, mask)};
}

// Solves for one vector, with one thread or a whole warp. If that fails, the vector becomes NaN:
// with `ieee`, only the entries that were still to be found.
template <int kLanes, class T>
JAXLINALG_INLINE void solve_with_wide_range(const System<T>& s, std::int64_t matrix,
                                            std::int64_t vector) {
  static_assert(kLanes == 1 || kLanes == kWarp);
  const int lane = threadIdx.x % kLanes;
  const auto sync = [] {
    if constexpr (kLanes > 1) sync_warp();
  };
  const auto x = [&](int i) -> T& { return s.x_at(matrix, vector, i); };
  const auto pivot = [&](int i) { return s.unit_diagonal ? from_real<T>(1) : s.a(matrix, i, i); };
  const auto in_last_order = [&](int turn) { return s.backward ? s.n - 1 - turn : turn; };

  // Only the routes that mend with whole warps leave what they found in x.
  int kept = kLanes > 1 && s.keeps_entries() ? s.n : 0;
#pragma unroll 1
  for (int turn = lane; turn < kept; turn += kLanes) {
    if (!is_finite(x(in_last_order(turn)))) kept = turn;
  }
  kept = -lanes_max<kLanes>(-kept);
  sync();

  bool failed = false;
#pragma unroll 1
  for (int turn = kept + lane; turn < s.n && !failed; turn += kLanes) {
    const int i = in_last_order(turn);
    const T given = x(i) = s.b_at(matrix, vector, i);
    failed = !s.keeps_entries() &&
             (!is_finite(given) || is_zero(pivot(i)) || !(s.ieee || is_finite(pivot(i))));
  }
  if constexpr (kLanes > 1) failed = warp_any(failed);
  sync();

  int step = (s.forward ? 0 : s.n) + kept;
#pragma unroll 1
  for (; step < (s.backward ? 2 : 1) * s.n && !failed; ++step) {
    const bool forward = step < s.n, along_rows = forward != s.upper;
    const int i = forward ? step : 2 * s.n - 1 - step;
    const auto coefficient = [&](T stored) {
      return Wide<T>::of(select(forward == s.conjugates(), conj(stored), stored));
    };
    Wide<T> sum;
#pragma unroll 1
    for (int j = (forward ? 0 : i + 1) + lane; j < (forward ? i : s.n); j += kLanes) {
      const T stored = s.a(matrix, along_rows ? i : j, along_rows ? j : i);
      sum = sum + coefficient(-stored) * Wide<T>::of(x(j));
    }
    sum = lanes_sum<kLanes>(sum) + Wide<T>::of(x(i));
    T found = sum.over(coefficient(pivot(i)));
    if (!is_finite(pivot(i)))
      found = select(s.ieee && !is_nan(pivot(i)), sum.fraction * Real<T>{0}, not_a_number<T>());
    failed = !is_finite(found);
    sync();
    if (lane == 0) x(i) = found;
    sync();
  }
  if (!failed) return;
  // What the last substitution had found, up to the entry that failed.
  kept = s.ieee ? larger(0, s.backward ? step - s.n : step) : 0;
#pragma unroll 1
  for (int turn = kept + lane; turn < s.n; turn += kLanes)
    x(in_last_order(turn)) = not_a_number<T>();
}

}  // namespace jaxlinalg::cuda::solve
