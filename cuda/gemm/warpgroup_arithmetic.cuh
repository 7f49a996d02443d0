// The ways in which warpgroups multiply a step: each keeps the right factor's parts in shared
// memory with the terms along the rows, and splits the left one in registers.
//
// A panel is one of swizzle.cuh. Column 32 q + 16 h + 4 t + e of the result is its row
// 32 q + 8 e + 2 t + h: then no store here conflicts, and a lane's sums make whole packs.
//
// The tensor cores truncate, so for float32 accuracy they sum only a run of terms, from zero and
// with the small products first.
#pragma once

#include "cuda/common/halves.cuh"
#include "cuda/common/scaling.cuh"
#include "cuda/gemm/warpgroup_operand.cuh"

namespace jaxlinalg::cuda::gemm {

using Words = Vector<unsigned, 4>;
using WideSums = float[kWideTile / 8][4];

struct SwizzledPanel {
  Words packs[kWideTile][kWideStep / 4];

  // In the row for column e of the caller's own packs of the raw factor.
  JAXLINALG_INLINE Words& own(int e, int pack) {
    const int j = RawOperand<true>::own_pack(), turn = j % 4 * 2 + j / 4 % 2;
    return packs[j / 8 * 32 + 8 * e + turn][pack ^ turn];
  }

  // The terms of one product, of which a row holds four.
  JAXLINALG_INLINE SwizzledDescriptor terms(int product) const {
    return SwizzledDescriptor(reinterpret_cast<const char*>(this)) + product * kSwizzleBytes / 4;
  }
};

struct WideTf32 {
  static constexpr int kRun = kWideStep / 2, kAhead = 2;
  SwizzledPanel parts[2];  // the high one first

  JAXLINALG_INLINE static float scale(const Factor<float>&) { return 1; }

  // Takes the caller's own packs of the raw factor.
  JAXLINALG_INLINE void store(const Pack<float> (&x)[8], float) {
#pragma unroll
    for (int i = 0; i < 8; i += 4) {
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        Words words[2];
        split({x[i].at[e], x[i + 1].at[e], x[i + 2].at[e], x[i + 3].at[e]}, words);
#pragma unroll
        for (int part = 0; part < 2; ++part)
          parts[part].own(e, (RawOperand<true>::own_top() + i) / 4) = words[part];
      }
    }
  }

  // Starts the products of the run from term `first`. `left` has a fragment for every eight terms.
  JAXLINALG_INLINE void multiply(WideSums& sums, const Pack<float> (&left)[4], float,
                                 int first) const {
    constexpr int kCount = kRun / 8;
    Words a[kCount][2];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      split(left[first / 8 + i], a[i]);
#pragma unroll
      for (Words& words : a[i]) fence_operand(words.at);
    }
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      wgmma_tf32(sums, a[i][1].at, parts[0].terms(first / 8 + i), i > 0);
      wgmma_tf32(sums, a[i][0].at, parts[1].terms(first / 8 + i), true);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      wgmma_tf32(sums, a[i][0].at, parts[0].terms(first / 8 + i), true);
  }

 private:
  JAXLINALG_INLINE static void split(const Pack<float>& x, Words (&words)[2]) {
    const SplitTf32::Prepared parts = SplitTf32::prepare(x);
#pragma unroll
    for (int i = 0; i < 4; ++i) words[0].at[i] = parts.high[i], words[1].at[i] = parts.low[i];
  }
};

// For factors with bounds. A word holds the terms k and k + 4, as a fragment brings them.
struct WideHalves {
  static constexpr int kRun = kWideStep, kAhead = 3;
  SwizzledPanel panel;  // with the high parts in the first half of each row

  JAXLINALG_INLINE static float scale(const Factor<float>& factor) {
    return Scale<float>{14 - factor.bound}.factor();
  }

  JAXLINALG_INLINE void store(const Pack<float> (&x)[8], float scale) {
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      Words words[2];
#pragma unroll
      for (int k = 0; k < 4; ++k) split_pair(x[k].at[e] * scale, x[k + 4].at[e] * scale, words, k);
#pragma unroll
      for (int part = 0; part < 2; ++part)
        panel.own(e, 4 * part + RawOperand<true>::own_top() / 8) = words[part];
    }
  }

  JAXLINALG_INLINE void multiply(WideSums& sums, const Pack<float> (&left)[4], float scale,
                                 int) const {
    Words a[2][2];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const Pack<float>& x = left[i / 2];
      split_pair(x.at[i % 2] * scale, x.at[i % 2 + 2] * scale, a[i / 4], i % 4);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) fence_operand(a[i % 2][i / 2].at);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      wgmma_f16(sums, a[i][1].at, panel.terms(i), i > 0);
      wgmma_f16(sums, a[i][0].at, panel.terms(2 + i), true);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) wgmma_f16(sums, a[i][0].at, panel.terms(i), true);
  }
};

}  // namespace jaxlinalg::cuda::gemm
