// A kRows x kCols tile of a product a b^H, in the registers of one warp.
#pragma once

#include "cuda/gemm/arithmetic.cuh"

namespace jaxlinalg::cuda::gemm {

// Which part of each eight rows of an operand the calling lane brings. Lanes that read together
// take rows four apart, which is free of bank conflicts when the stride is an odd number of packs.
struct Fragment {
  JAXLINALG_INLINE static int row() { return threadIdx.x % kWarp / 8 + (threadIdx.x & 4); }
  JAXLINALG_INLINE static int quarter() { return threadIdx.x % 4; }
};

template <class Arithmetic, int kRows, int kCols>
struct Accumulator {
  using T = typename Arithmetic::Scalar;
  static constexpr int kDown = kRows / 16, kAcross = kCols / 8;
  static_assert(kRows % 16 == 0 && kCols % 8 == 0);

  T at[kDown][kAcross][4] = {};

  // Adds kDepth terms. left(i) and right(i) give the lane's fragment of rows 8i to 8i + 7.
  template <class Left, class Right>
  JAXLINALG_INLINE void add_product(Left left, Right right) {
    add_product(left, right, [](int, int) { return true; });
  }

  // The same, only to at[i][j] if that is wanted(i, j) by the whole warp.
  template <class Left, class Right, class Wanted>
  JAXLINALG_INLINE void add_product(Left left, Right right, Wanted wanted) {
    typename Arithmetic::Prepared a[2 * kDown];
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) a[i] = Arithmetic::prepare(left(i));
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      const auto b = Arithmetic::prepare(right(j));
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        if (wanted(i, j)) add_terms<Arithmetic>(at[i][j], a[2 * i], a[2 * i + 1], b);
      }
    }
  }

  // Takes the other's sums, and leaves it zeros.
  JAXLINALG_INLINE void take(Accumulator& other) {
#pragma unroll
    for (int i = 0; i < kDown * kAcross * 4; ++i) {
      T& part = other.at[i / 4 / kAcross][i / 4 % kAcross][i % 4];
      T& sum = at[i / 4 / kAcross][i / 4 % kAcross][i % 4];
      sum = sum + part;
      part = T{};
    }
  }

  // Calls visit(sum, i, col) for the lane's entries, which lie in the rows of its fragments i.
  template <class Visit>
  JAXLINALG_INLINE void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * kAcross; ++j) {
        visit(at[i / 2][j / 2][i % 2 * 2 + j % 2], i, 4 * j + Fragment::quarter());
      }
    }
  }
};

}  // namespace jaxlinalg::cuda::gemm
