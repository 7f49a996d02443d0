// The complex scalars, as they lie in memory. scalar.cuh has their arithmetic.
#pragma once

namespace jaxlinalg::cuda {

template <class R>
struct alignas(2 * sizeof(R)) Complex {
  R re, im;
};

using Complex64 = Complex<float>;
using Complex128 = Complex<double>;

}  // namespace jaxlinalg::cuda
