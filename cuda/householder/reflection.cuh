// The scalars of one Householder reflector, in LAPACK's convention (xLARFG).
#pragma once

#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda::householder {

// An entry of the compact form as one of V. A column that is not `present` has no unit diagonal.
template <class T>
JAXLINALG_INLINE T spelled_out(T entry, int row, int col, bool present = true) {
  return select(row > col, entry, from_real<T>(row == col && present));
}

// With v = (1, to_vector * tail), (I - tau v v^H)^H takes (alpha, tail) to (beta, 0). The column
// must be scaled so that its squares are finite, and a tail whose squares underflow is negligible.
template <class T>
struct Reflection {
  using R = Real<T>;
  R beta, inverse_beta;  // The second is not for the identity.
  T tau, to_vector;

  JAXLINALG_INLINE Reflection(T alpha, R tail_square)
      : Reflection(alpha, add_square(rest(alpha, tail_square), real(alpha)),
                   rest(alpha, tail_square) < Limits<R>::kSafeSquare) {}

  // From the square of the whole column.
  JAXLINALG_INLINE Reflection(T alpha, R square, bool identity)
      : inverse_beta(-copysign(inverse_root(square), real(alpha))) {
    const R norm = square * inverse_beta;
    beta = identity ? real(alpha) : norm;
    tau = select(identity, T{}, fma(alpha, -inverse_beta, from_real<T>(1)));
    // The reciprocal starts from the root's estimate, so that the two are refined side by side.
    const T gap = alpha - from_real<T>(norm);
    const R rough = fma(copysign(square, real(alpha)), estimate_rsqrt(square), real(alpha));
    if constexpr (RealScalar<T>) {
      to_vector = refined_reciprocal(gap, estimate_reciprocal(rough));
    } else {
      const R estimate = estimate_reciprocal(add_square(imag(alpha) * imag(alpha), rough));
      to_vector = conj(gap) * refined_reciprocal(add_square(R(0), gap), estimate);
    }
    to_vector = select(identity, T{}, to_vector);
  }

 private:
  JAXLINALG_INLINE static R rest(T alpha, R tail_square) {
    return RealScalar<T> ? tail_square : add_square(tail_square, imag(alpha));
  }
};

// H^H A H = A - v w^H - w v^H for a Hermitian A, from the products of A with the pivot's unit
// vector e and with the raw tail t, which need no norm.
template <class T>
struct ReflectedUpdate {
  using R = Real<T>;
  T tau, to_vector, w_pivot;
  R shift;  // w = tau A v + shift v

  JAXLINALG_INLINE ReflectedUpdate(const Reflection<T>& h, R e_a_e, T e_a_t, R t_a_t)
      : tau(h.tau), to_vector(h.to_vector) {
    const T cross = to_vector * e_a_t;
    const R v_a_v = e_a_e + 2 * real(cross) + add_square(R(0), to_vector) * t_a_t;
    shift = R(-0.5) * add_square(R(0), tau) * v_a_v;
    w_pivot = fma(tau, from_real<T>(e_a_e) + cross, from_real<T>(shift));
  }

  struct Entries {
    T v, w, next;  // `next` is of the pivot's column, once updated
  };

  // For the row that lies this far `below` the pivot.
  JAXLINALG_INLINE Entries entries(int below, T t, T a_t, T a_e) const {
    const T v = select(below == 0, from_real<T>(1), to_vector * t);
    const T w = select(below > 0, fma(v, shift, tau * fma(to_vector, a_t, a_e)),
                       select(below == 0, w_pivot, T{}));
    return {v, w, fma(-v, conj(w_pivot), a_e - w)};
  }
};

}  // namespace jaxlinalg::cuda::householder
