// How 16 rows of a panel of reflectors enter the tensor cores.
//
// Lane 4g + t has the rows that a product's result gives it, 2t, 2t + 1, 2t + 8 and 2t + 9, and of
// each the pack numbered g. So entry j of the lanes' packs makes one tile of eight reflectors.
#pragma once

#include "cuda/gemm/arithmetic.cuh"
#include "cuda/householder/reflection.cuh"
#include "cuda/householder/strips.h"

namespace jaxlinalg::cuda::householder {

constexpr int kChunkRows = 16;

template <class T>
using ReflectorArithmetic =
    std::conditional_t<Limits<Real<T>>::kSingle,
                       std::conditional_t<RealScalar<T>, gemm::SplitHalf, gemm::ComplexHalves>,
                       gemm::FullArithmetic<T>>;

template <class Arithmetic>
struct PanelChunk {
  using T = typename Arithmetic::Scalar;
  using Prepared = typename Arithmetic::Prepared;
  static constexpr int kPack = Pack<T>::kSize, kDeep = 4 / kPack;    // products for the 16 rows
  static constexpr float kUnit = Arithmetic::kScaled ? 1 << 14 : 1;  // the reflectors' scale

  JAXLINALG_INLINE static int group() { return threadIdx.x % kWarp / 4; }
  JAXLINALG_INLINE static int quarter() { return threadIdx.x % 4; }
  JAXLINALG_INLINE static int row(int q) { return q / 2 * 8 + 2 * quarter() + q % 2; }

  // Of the pack that entry(e) gives. Only scaled arithmetic heeds the scale.
  template <class Entry>
  JAXLINALG_INLINE static Prepared prepare(float scale, Entry entry) {
    Pack<T> pack;
#pragma unroll
    for (int e = 0; e < kPack; ++e) pack.at[e] = entry(e);
    return Arithmetic::prepare(Arithmetic::encode(pack.at, scale));
  }

  // Tile j of the reflectors, for product d.
  JAXLINALG_INLINE static Prepared tile(const Pack<T> (&rows)[4], int j, int d) {
    return prepare(kUnit, [&](int e) { return rows[d * kPack + e].at[j]; });
  }
};

}  // namespace jaxlinalg::cuda::householder
