// Numbers of about 104 bits, as the sum of two doubles (Dekker). An operation's error is small
// beside its operands, which is all that backward stability needs.
#pragma once

#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda::tridiagonal {

struct alignas(16) DoubleDouble {
  double high = 0, low = 0;

  JAXLINALG_INLINE friend DoubleDouble operator-(DoubleDouble x) { return {-x.high, -x.low}; }

  JAXLINALG_INLINE friend DoubleDouble operator+(DoubleDouble x, DoubleDouble y) {
    // Knuth's two-sum, and then Dekker's.
    const double sum = x.high + y.high, part = sum - x.high;
    const double rest = ((x.high - (sum - part)) + (y.high - part)) + (x.low + y.low);
    const double high = sum + rest;
    return {high, rest - (high - sum)};
  }

  JAXLINALG_INLINE friend DoubleDouble operator-(DoubleDouble x, DoubleDouble y) { return x + -y; }

  JAXLINALG_INLINE friend DoubleDouble operator*(DoubleDouble x, double power_of_two) {
    return {x.high * power_of_two, x.low * power_of_two};
  }

  JAXLINALG_INLINE friend DoubleDouble fma(DoubleDouble x, DoubleDouble y, DoubleDouble sum) {
    // A plain product might be fused with the addition that follows.
    const double high = fma(x.high, y.high, 0.0);
    const double low = fma(x.high, y.low, fma(x.low, y.high, fma(x.high, y.high, -high)));
    return DoubleDouble{high, low} + sum;
  }

  JAXLINALG_INLINE friend DoubleDouble shuffle(DoubleDouble x, int source, int width) {
    return {shuffle(x.high, source, width), shuffle(x.low, source, width)};
  }
};

JAXLINALG_INLINE double leading(double x) { return x; }
JAXLINALG_INLINE double leading(DoubleDouble x) { return x.high; }

}  // namespace jaxlinalg::cuda::tridiagonal
