// The scalars of one Householder reflector, in LAPACK's convention (xLARFG).
#pragma once

#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda {

// With v = (1, to_vector * tail), (I - tau v v^H)^H takes (alpha, tail) to (beta, 0). The column
// must be scaled so that its squares are finite, and a tail whose squares underflow is negligible.
template <class T>
struct Reflection {
  using R = Real<T>;
  R beta;
  T tau, to_vector;

  JAXLINALG_INLINE Reflection(T alpha, R tail_square) {
    const R rest = RealScalar<T> ? tail_square : add_square(tail_square, imag(alpha));
    const bool identity = rest < Limits<R>::kSafeSquare;
    const R square = add_square(rest, real(alpha));
    const R inverse_beta = -copysign(inverse_root(square), real(alpha));
    const R norm = square * inverse_beta;
    beta = identity ? real(alpha) : norm;
    tau = select(identity, T{}, fma(alpha, -inverse_beta, from_real<T>(1)));
    to_vector = select(identity, T{}, reciprocal(alpha - from_real<T>(norm)));
  }
};

}  // namespace jaxlinalg::cuda
