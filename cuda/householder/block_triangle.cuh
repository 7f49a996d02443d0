// The triangular factors T of the halves of a block (xLARFT), in the shared memory of 256 threads.
//
// T's inverse is the strict upper triangle of V^T V with 1 / tau on the diagonal. Squares of 16 on
// the diagonal are inverted by substitution, and then merged in pairs: T12 = -T11 G12 T22.
#pragma once

#include "cuda/householder/panels.h"

namespace jaxlinalg::cuda::householder {

struct BlockTriangle {
  static constexpr int kSide = kMostReflectors<float>, kThreads = 2 * kSide;

  float entries[kSide][kSide + 4];  // padded against bank conflicts
  float tau[kSide];

  // `entries` holds that strict triangle, and zeros below it in each half. The square between the
  // halves stays. Barriers precede and follow.
  JAXLINALG_INLINE void form() {
    sync_block();
    if (threadIdx.x < kSide) invert(threadIdx.x / kLeaf * kLeaf, threadIdx.x % kLeaf);
    sync_block();
    merge<kLeaf>();
    merge<2 * kLeaf>();
  }

 private:
  static constexpr int kLeaf = 16;

  JAXLINALG_INLINE void invert(int corner, int col) {
    float x[kLeaf];
#pragma unroll
    for (int i = kLeaf - 1; i >= 0; --i) {
      float row[kLeaf], sum = i == col;
      load_packs(row, entries[corner + i] + corner);
#pragma unroll
      for (int k = kLeaf - 1; k >= 0; --k) {
        if (k > i) sum = fma(-row[k], x[k], sum);
      }
      x[i] = tau[corner + i] * sum;
    }
    sync_warp();
#pragma unroll
    for (int i = 0; i < kLeaf; ++i) entries[corner + i][corner + col] = x[i];
  }

  // A thread has four columns of kSize / 16 rows.
  template <int kSize>
  JAXLINALG_INLINE void merge() {
    constexpr int kRows = kSize / kLeaf, kAcross = kSize / 4, kTeam = kLeaf * kAcross;
    const int corner = threadIdx.x / kTeam * 2 * kSize, middle = corner + kSize;
    const int top = corner + threadIdx.x % kTeam / kAcross * kRows;
    const int left = middle + threadIdx.x % kAcross * 4;
    multiply<kRows>(top, left, middle, left + 4, 1);
    multiply<kRows>(top, left, top / 4 * 4, middle, -1);
  }

  // Replaces those entries by a product of their rows and columns, over the terms in that range.
  template <int kRows>
  JAXLINALG_INLINE void multiply(int top, int left, int begin, int end, float sign) {
    float sums[kRows][4] = {};
#pragma unroll 2
    for (int k = begin; k < end; k += 4) {
      float rows[kRows][4], cols[4][4];
#pragma unroll
      for (int i = 0; i < kRows; ++i) load_packs(rows[i], entries[top + i] + k);
#pragma unroll
      for (int d = 0; d < 4; ++d) load_packs(cols[d], entries[k + d] + left);
#pragma unroll
      for (int i = 0; i < 16 * kRows; ++i) {
        const int d = i / (4 * kRows), row = i / 4 % kRows;
        sums[row][i % 4] = fma(sign * rows[row][d], cols[d][i % 4], sums[row][i % 4]);
      }
    }
    sync_block();
#pragma unroll
    for (int i = 0; i < kRows; ++i) store_packs(entries[top + i] + left, sums[i]);
    sync_block();
  }
};

}  // namespace jaxlinalg::cuda::householder
