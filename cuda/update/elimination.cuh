// The rotations that fold a vector into a lower triangle. An upper factor is taken as its
// transpose, which is the lower factor for the conjugate vectors.
#pragma once

#include "cuda/common/lanes.cuh"
#include "cuda/common/scaling.cuh"

namespace jaxlinalg::cuda::update {

// The root of a normal number, and quotients by it, rounded as IEEE's nearly always are. So a zero
// vector changes nothing, and the errors of many vectors have no bias to add up.
template <class R>
struct Root {
  R inverse, value;  // NaN unless the square is positive and finite

  JAXLINALG_INLINE explicit Root(R square)
      : inverse(Limits<R>::kSingle ? estimate_rsqrt(square) : inverse_root(square)) {
    const R rough = square * inverse;
    value = fma(fma(-rough, rough, square), R(0.5) * inverse, rough);
  }

  template <class T>
  JAXLINALG_INLINE T divide(T x) const {
    const T rough = x * inverse;
    return fma(fma(rough, -value, x), inverse, rough);
  }
};

// Takes an entry l of the factor to l' = a l + b w, and the vector's w to c w + d l. A downdate has
// l' in place of the last l.
template <class T>
struct alignas(16) Elimination {
  using R = Real<T>;
  T a, b, c, d;

  // Whether the squares of a pair are well within the range.
  JAXLINALG_INLINE static bool is_ordinary(T pivot, T head) {
    constexpr R kLeast = Limits<R>::kSafeSquare / Limits<R>::kEpsilon;
    const R square = add_square(add_square(R(0), pivot), head);
    return square > kLeast && square < 1 / kLeast;
  }

  // The one that zeroes `head`. It replaces `pivot` by the new one, which is NaN if there is none.
  JAXLINALG_INLINE static Elimination of(T& pivot, T head, bool downdate) {
    const auto scale = is_ordinary(pivot, head)
                           ? Scale<R>{0}
                           : Scale<R>::to(0, larger(magnitude(pivot), magnitude(head)));
    if (is_zero(pivot) && is_zero(head))
      return {T{1}, T{}, T{1}, T{}};  // A later vector may fill it.
    pivot = pivot * scale.factor();
    const Elimination found = of_ordinary(pivot, head * scale.factor(), downdate);
    pivot = pivot * scale.inverse();
    return found;
  }

  JAXLINALG_INLINE static Elimination of_ordinary(T& pivot, T head, bool downdate) {
    if (!downdate) {
      const Root<R> after(add_square(add_square(R(0), pivot), head));
      const T cosine = after.divide(pivot), sine = after.divide(head);
      pivot = from_real<T>(after.value);
      return {conj(cosine), conj(sine), cosine, -sine};
    }
    const Root<R> before(add_square(R(0), pivot));
    const R rest = (before.value - real(head)) * (before.value + real(head));
    const Root<R> after(RealScalar<T> ? rest : fma(-imag(head), imag(head), rest));
    const Elimination hyperbolic{conj(after.divide(pivot)), -conj(after.divide(head)),
                                 from_real<T>(before.divide(after.value)), -before.divide(head)};
    pivot = from_real<T>(after.value);
    return hyperbolic;
  }

  JAXLINALG_INLINE void apply(T& l, T& w, bool downdate) const {
    const T rotated = fma(b, w, a * l);
    w = fma(c, w, d * select(downdate, rotated, l));
    l = rotated;
  }
};

// Folds a vector into a triangle of order `n`. Each of kLanes lanes has a row and its entry `w`,
// and gets its column's rotation. What lies beyond the diagonal or the order reaches nothing else.
template <int kLanes, class Row, class T>
JAXLINALG_INLINE Elimination<T> fold_into_triangle(Row row, T w, int n, bool downdate) {
  constexpr int kTogether = smaller<int>(kLanes, 32 / sizeof(T));
  const int own = threadIdx.x % kLanes;
  const T diagonal = row[own];
  Elimination<T> kept{};
  const auto step = [&](int j, T& entry, T& rest, bool down, auto find) {
    T pivot = lanes_broadcast<kLanes>(diagonal, j);
    const Elimination<T> rotation = find(pivot, lanes_broadcast<kLanes>(rest, j));
    rotation.apply(entry, rest, down);
    entry = select(j == own, pivot, entry);
    if (j == own) kept = rotation;
  };
  // Some columns with no branch among them. Nothing is stored unless all their pairs are ordinary.
  const auto try_columns = [&](int first, bool down) {
    T entries[kTogether], rest = w;
    bool ordinary = true;
#pragma unroll
    for (int j = 0; j < kTogether; ++j) {
      entries[j] = row[first + j];
      step(first + j, entries[j], rest, down, [&](T& pivot, T head) {
        ordinary &= Elimination<T>::is_ordinary(pivot, head) || first + j >= n;
        return Elimination<T>::of_ordinary(pivot, head, down);
      });
    }
    if (warp_any(!ordinary)) return false;
#pragma unroll
    for (int j = 0; j < kTogether; ++j) row[first + j] = entries[j];
    w = rest;
    return true;
  };
#pragma unroll 1
  for (int first = 0; first < n; first += kTogether) {
    if (downdate ? try_columns(first, true) : try_columns(first, false)) continue;
#pragma unroll 1
    for (int j = first; j < smaller(first + kTogether, n); ++j) {
      step(j, row[j], w, downdate,
           [&](T& pivot, T head) { return Elimination<T>::of(pivot, head, downdate); });
    }
  }
  return kept;
}

template <class T>
struct Substituted {
  bool found;
  Elimination<T> rotation;
  T pivot;  // the new one
};

// A warp's rotations for `fold_into_triangle`, by a chain with no roots in it, unless an entry
// is extreme. With p = L^-1 w, rotation j zeroes L_jj p_j / sqrt(1 + |p_0|^2 + ... + |p_(j-1)|^2).
// A downdate subtracts the squares.
template <class Row, class T>
JAXLINALG_INLINE Substituted<T> substitute(Row row, T w, int n, bool downdate) {
  using R = Real<T>;
  const int own = threadIdx.x % kWarp;
  T pivot = row[own], head{};
  const T inverse = reciprocal(pivot), phase = Root<R>(add_square(R(0), pivot)).divide(pivot);
  R squares = 0, earlier = 0;
#pragma unroll
  for (int first = 0; first < kWarp; first += Row::kTogether) {
    T entries[Row::kTogether];
    row.load(entries, first);
#pragma unroll
    for (int j = 0; j < Row::kTogether; ++j) {
      if (first + j == own) head = w, earlier = squares;
      const T p = lanes_broadcast<kWarp>(w * inverse, first + j);
      w = fma(-p, entries[j], w);
      squares = add_square(squares, p);
    }
  }
  // A downdate's errors grow as its sum cancels.
  const R most = downdate ? R(0.5) : 1 / Limits<R>::kSafeSquare;
  const bool ordinary = Elimination<T>::is_ordinary(pivot, T{}) &&
                        Elimination<T>::is_ordinary(pivot, head) &&
                        add_square(earlier, head * inverse) < most;
  head = Root<R>(downdate ? 1 - earlier : 1 + earlier).divide(head);
  Elimination<T> rotation = Elimination<T>::of_ordinary(pivot, head, downdate);
  if (!downdate) {  // The later heads were found without this pivot's phase.
    rotation.c = rotation.c * conj(phase);
    rotation.d = rotation.d * conj(phase);
  }
  return {!warp_any(!ordinary && own < n), rotation, pivot};
}

}  // namespace jaxlinalg::cuda::update
