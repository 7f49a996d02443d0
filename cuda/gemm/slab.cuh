// An operand kept as the tensor cores will read it: encoded, and in the order of the lanes.
#pragma once

#include "cuda/gemm/accumulator.cuh"

namespace jaxlinalg::cuda::gemm {

// kRows rows by the arithmetic's depth. Whole warps read and write it, eight rows (a group) at a
// time.
template <class Arithmetic, int kRows,
          bool kHalves = std::is_same_v<typename Arithmetic::Stored, SplitHalf::Stored>>
struct alignas(16) Slab {
  using Stored = typename Arithmetic::Stored;
  Stored fragments[kRows / 8][kWarp];

  JAXLINALG_INLINE void store(int group, const Stored& x) {
    fragments[group][threadIdx.x % kWarp] = x;
  }
  JAXLINALG_INLINE Stored load(int group) const { return fragments[group][threadIdx.x % kWarp]; }

  // Two groups, for the left factor.
  JAXLINALG_INLINE void load_two(int group, Stored& top, Stored& bottom) const {
    top = load(group);
    bottom = load(group + 1);
  }
};

// A product wants the top and the bottom row's numbers in adjacent registers. Loaded one by one
// they go there with no moves.
template <class Arithmetic, int kRows>
  requires std::is_same_v<typename Arithmetic::Scalar, double>
struct alignas(16) Slab<Arithmetic, kRows, false> {
  using Stored = Pack<double>;
  double terms[kRows / 8][2][kWarp];

  JAXLINALG_INLINE void store(int group, const Stored& x) {
#pragma unroll
    for (int i = 0; i < 2; ++i) terms[group][i][threadIdx.x % kWarp] = x.at[i];
  }

  JAXLINALG_INLINE Stored load(int group) const {
    return {terms[group][0][threadIdx.x % kWarp], terms[group][1][threadIdx.x % kWarp]};
  }

  JAXLINALG_INLINE void load_two(int group, Stored& top, Stored& bottom) const {
    top = load(group);
    bottom = load(group + 1);
  }
};

// Halves go straight from shared memory into a product, which wants the left factor's words in
// another order than the right one's. Kept word by word they load in either, with no moves.
template <class Arithmetic, int kRows>
struct alignas(16) Slab<Arithmetic, kRows, true> {
  using Stored = typename Arithmetic::Stored;
  unsigned words[kRows / 8][4][kWarp];

  JAXLINALG_INLINE void store(int group, const Stored& x) {
#pragma unroll
    for (int i = 0; i < 4; ++i) words[group][i][threadIdx.x % kWarp] = x.at[i];
  }

  JAXLINALG_INLINE Stored load(int group) const {
    const int lane = threadIdx.x % kWarp;
    Stored x;
    ldmatrix_x4(&words[group][lane / 8][lane % 8 * 4], x.at[0], x.at[1], x.at[2], x.at[3]);
    return x;
  }

  JAXLINALG_INLINE void load_two(int group, Stored& top, Stored& bottom) const {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      ldmatrix_x4(&words[group + lane / 8 % 2][i + lane / 16][lane % 8 * 4], top.at[i],
                  bottom.at[i], top.at[i + 1], bottom.at[i + 1]);
    }
  }
};

}  // namespace jaxlinalg::cuda::gemm
