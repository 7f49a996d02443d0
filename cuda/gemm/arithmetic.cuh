// The ways to multiply on tensor cores. Each adds a b^H to a 16 x 8 tile, kDepth terms at a time.
//
// A lane brings up to 16 bytes (`Stored`) of each of its rows: a quarter of the depth. Which
// quarter is of no matter, so long as both factors agree. `prepare` does the work that a row needs
// only once. `accumulate` leaves the sum to the tensor cores, which suits only a short one.
#pragma once

#include "cuda/common/mma.cuh"
#include "cuda/common/rounding.cuh"

namespace jaxlinalg::cuda::gemm {

// What the arithmetics that read their operands as they are have in common.
template <class T>
struct Unscaled {
  using Scalar = T;
  using Stored = Pack<T>;
  static constexpr int kDepth = 4 * Pack<T>::kSize;
  static constexpr bool kScaled = false;

  JAXLINALG_INLINE static Stored encode(const T* quarter, float) { return load_pack(quarter); }
};

// Float32 accuracy from three TF32 products: x = high + low, and low times low is negligible.
struct SplitTf32 : Unscaled<float> {
  static constexpr bool kRounds = true;
  struct Prepared {
    unsigned high[4], low[4];
  };

  JAXLINALG_INLINE static Prepared prepare(const Stored& x) {
    Prepared parts;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      parts.high[i] = round_to_tf32(x.at[i]);
      parts.low[i] = high_word(x.at[i] - from_high_word<float>(parts.high[i]));
    }
    return parts;
  }

  JAXLINALG_INLINE static void accumulate(float (&c)[4], const Prepared& top,
                                          const Prepared& bottom, const Prepared& right) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      mma_tf32(c, top.low + i, bottom.low + i, right.high + i);
      mma_tf32(c, top.high + i, bottom.high + i, right.low + i);
    }
    mma_tf32(c, top.high, bottom.high, right.high);
    mma_tf32(c, top.high + 2, bottom.high + 2, right.high + 2);
  }
};

struct Float64 : Unscaled<double> {
  static constexpr bool kRounds = true;
  using Prepared = Stored;

  JAXLINALG_INLINE static Prepared prepare(const Stored& x) { return x; }

  JAXLINALG_INLINE static void accumulate(double (&c)[4], const Prepared& top,
                                          const Prepared& bottom, const Prepared& right) {
    mma_double(c, top.at, bottom.at, right.at);
  }
};

// A row's real and imaginary parts take the places of a top and a bottom row. Those are adjacent
// registers, as a complex number's parts are.
struct ComplexFloat64 : Unscaled<Complex128> {
  static constexpr bool kRounds = true;

  struct Prepared {
    double for_real[2], for_imaginary[2];
  };

  JAXLINALG_INLINE static Prepared prepare(const Stored& x) {
    const auto [re, im] = x.at[0];
    return {{re, im}, {im, flip_sign(re)}};
  }

  JAXLINALG_INLINE static void accumulate(Complex128 (&c)[4], const Prepared& top,
                                          const Prepared& bottom, const Prepared& right) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const Prepared& row = i == 0 ? top : bottom;
      double parts[4] = {c[i].re, c[i + 1].re, c[i].im, c[i + 1].im};
      mma_double(parts, row.for_real, row.for_imaginary, right.for_real);
      c[i] = {parts[0], parts[2]};
      c[i + 1] = {parts[1], parts[3]};
    }
  }
};

// Taken as vectors of reals, a . b is the real part of a b^H, and a . (ib) the imaginary part.
template <class Base>
struct Complexified : Unscaled<Complex<typename Base::Scalar>> {
  static constexpr bool kRounds = Base::kRounds;
  using R = typename Base::Scalar;
  using Stored = Pack<Complex<R>>;

  struct Prepared {
    typename Base::Prepared plain, turned;
  };

  JAXLINALG_INLINE static Prepared prepare(const Stored& x) {
    Pack<R> plain, turned;
#pragma unroll
    for (int i = 0; i < Stored::kSize; ++i) {
      plain.at[2 * i] = turned.at[2 * i + 1] = x.at[i].re;
      plain.at[2 * i + 1] = x.at[i].im;
      turned.at[2 * i] = -x.at[i].im;
    }
    return {Base::prepare(plain), Base::prepare(turned)};
  }

  JAXLINALG_INLINE static void accumulate(Complex<R> (&c)[4], const Prepared& top,
                                          const Prepared& bottom, const Prepared& right) {
    R re[4] = {c[0].re, c[1].re, c[2].re, c[3].re}, im[4] = {c[0].im, c[1].im, c[2].im, c[3].im};
    Base::accumulate(re, top.plain, bottom.plain, right.plain);
    Base::accumulate(im, top.plain, bottom.plain, right.turned);
#pragma unroll
    for (int i = 0; i < 4; ++i) c[i] = {re[i], im[i]};
  }
};

// Halves multiply twice as fast as TF32, but have little range: `encode` takes a scale for the row,
// which must bring its entries below 2^15. Those within 2^17 of that keep all their bits.
// With two parts, of which the high one is stored first, three products give float32's accuracy as
// in SplitTf32.
template <int kParts>
struct ScaledHalves {
  using Scalar = float;
  using Stored = Vector<unsigned, 2 * kParts>;
  using Prepared = Stored;
  static constexpr int kDepth = 16;
  static constexpr bool kScaled = true, kRounds = kParts == 2;

  JAXLINALG_INLINE static Stored encode(const float* quarter, float scale) {
    Pack<float> x = load_pack(quarter);
#pragma unroll
    for (float& element : x.at) element *= scale;
    Stored parts;
#pragma unroll
    for (int i = 0; i < 2 * kParts; ++i)
      parts.at[i] = take_halves(x.at[i % 2 * 2], x.at[i % 2 * 2 + 1]);
    return parts;
  }

  JAXLINALG_INLINE static Prepared prepare(const Stored& x) { return x; }

  JAXLINALG_INLINE static void accumulate(float (&c)[4], const Prepared& top,
                                          const Prepared& bottom, const Prepared& right) {
    if constexpr (kParts == 2) {
      mma_half(c, top.at + 2, bottom.at + 2, right.at);
      mma_half(c, top.at, bottom.at, right.at + 2);
    }
    mma_half(c, top.at, bottom.at, right.at);
  }
};

using SplitHalf = ScaledHalves<2>;
using SingleHalf = ScaledHalves<1>;  // 11 bits of each operand

// Complexified, for SplitHalf. A word has the two parts of one number.
struct ComplexHalves : Complexified<SplitHalf> {
  using Stored = SplitHalf::Stored;
  static constexpr bool kScaled = true;

  JAXLINALG_INLINE static Stored encode(const Complex64* quarter, float scale) {
    return SplitHalf::encode(&quarter->re, scale);
  }

  JAXLINALG_INLINE static Prepared prepare(const Stored& x) {
    Stored turned;
#pragma unroll
    for (int i = 0; i < 4; ++i) turned.at[i] = (x.at[i] << 16 | x.at[i] >> 16) ^ 0x8000;
    return {x, turned};
  }
};

// Adds kDepth terms to a sum of any length. At full accuracy only they are summed on the tensor
// cores: see add_rounded.
template <class Arithmetic, class T, class Prepared>
JAXLINALG_INLINE void add_terms(T (&c)[4], const Prepared& top, const Prepared& bottom,
                                const Prepared& right) {
  if constexpr (Arithmetic::kRounds) {
    T sum[4] = {};
    Arithmetic::accumulate(sum, top, bottom, right);
#pragma unroll
    for (int i = 0; i < 4; ++i) c[i] = c[i] + sum[i];
  } else {
    Arithmetic::accumulate(c, top, bottom, right);
  }
}

// In double precision an addition takes half as long as a product, on the same unit. So a kernel
// that keeps its sums short in another way leaves them to the tensor cores.
template <class Arithmetic>
struct Chained : Arithmetic {
  static constexpr bool kRounds =
      Arithmetic::kRounds && Limits<Real<typename Arithmetic::Scalar>>::kSingle;
};

// For operands of any range, at the accuracy of T.
template <class T>
using FullArithmetic =
    std::conditional_t<Limits<Real<T>>::kSingle,
                       std::conditional_t<RealScalar<T>, SplitTf32, Complexified<SplitTf32>>,
                       std::conditional_t<RealScalar<T>, Float64, ComplexFloat64>>;

}  // namespace jaxlinalg::cuda::gemm
