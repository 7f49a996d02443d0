// One step's part of a float32 factor on its way to the warpgroups' products, as it lies in global
// memory.
#pragma once

#include "cuda/common/wgmma.cuh"
#include "cuda/gemm/arithmetic.cuh"
#include "cuda/gemm/product.cuh"

namespace jaxlinalg::cuda::gemm {

constexpr int kWideTile = 128, kWideStep = kSwizzleBytes / sizeof(float);

// How a triangle cuts one step's part of a factor, in stored rows and columns: it shapes the first
// `cols`, and the diagonal crosses the first row in column `diagonal`.
struct Cut {
  int rows, cols, diagonal;
};

// kWideTile rows (or columns) of the result by kWideStep terms, which run along the stored rows, or
// with kAcross across them. A warpgroup brings it, each thread one pack in each of kOwn rows.
template <bool kAcross>
struct RawOperand {
  static constexpr int kRows = kAcross ? kWideStep : kWideTile;
  static constexpr int kCols = kAcross ? kWideTile : kWideStep;
  static constexpr int kOwn = 8, kRowStep = kAcross ? 1 : kRows / kOwn;

  Pack<float> packs[kRows][kCols / 4];

  JAXLINALG_INLINE static int own_top() {
    return threadIdx.x % kWarpgroup / (kCols / 4) * (kAcross ? kOwn : 1);
  }
  JAXLINALG_INLINE static int own_pack() { return threadIdx.x % (kCols / 4); }

  // Packs are shuffled within their row, against bank conflicts in `fragment`.
  JAXLINALG_INLINE Pack<float>& own(int i) {
    return packs[own_top() + i * kRowStep][own_pack() ^ (kAcross ? i % 4 * 2 : own_top() % 8)];
  }

  // Starts the copies of `rows` x `cols` entries, from the caller's first. The rest becomes zero.
  JAXLINALG_INLINE void fetch(const float* source, std::int64_t stride, bool aligned, int rows,
                              int cols) {
    stride *= kRowStep;
    if (aligned && rows == kRows && cols == kCols) {
#pragma unroll
      for (int i = 0; i < kOwn; ++i, source += stride) {
        copy_async(&own(i), reinterpret_cast<const Pack<float>*>(source));
      }
      return;
    }
    rows -= own_top();
    cols -= 4 * own_pack();
    if (aligned) {
      const int bytes = 4 * larger(0, smaller(cols, 4));
#pragma unroll
      for (int i = 0; i < kOwn; ++i, source += stride) {
        copy_async_padded(&own(i), reinterpret_cast<const Pack<float>*>(source),
                          i * kRowStep < rows ? bytes : 0);
      }
      return;
    }
#pragma unroll 1
    for (int i = 0; i < kOwn; ++i, source += stride) {
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        copy_async_padded(own(i).at + e, source + e, i * kRowStep < rows && e < cols ? 4 : 0);
      }
    }
  }

  // Once the caller's copies have landed, replaces what they brought from outside the triangle.
  JAXLINALG_INLINE void trim(Triangle triangle, const Cut& cut) {
    if (cut.cols <= 0) return;
    const int col = 4 * own_pack(), cols = cut.cols - col;
    const auto before = [](int end) { return (1u << larger(0, smaller(end, 4))) - 1; };
    const unsigned shaped = before(cols), flip = triangle == Triangle::kUpper ? 0 : ~0u;
    const int diagonal = own_top() + cut.diagonal - col;
    Pack<float> x[kOwn];
#pragma unroll
    for (int i = 0; i < kOwn; ++i) x[i] = own(i);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const unsigned outside =
          (before(diagonal + i * kRowStep + (triangle == Triangle::kLower)) ^ flip) & shaped;
#pragma unroll
      for (int e = 0; e < 4; ++e) x[i].at[e] = outside >> e & 1 ? 0 : x[i].at[e];
      own(i) = x[i];
    }
    if (triangle != Triangle::kUnitLower) return;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int e = diagonal + i * kRowStep;
      if (within(e, larger(0, smaller(cols, 4))) && own_top() + i * kRowStep < cut.rows)
        own(i).at[e] = 1;
    }
  }

  // The row of the result, among its warp's 16, that the lane's top (0) or bottom (1) words are in.
  JAXLINALG_INLINE static int fragment_row(int half) {
    const int g = threadIdx.x % kWarp / 4;
    return kAcross ? 2 * g + half : g + 8 * half;
  }

  // The lane's part of the 16 rows from `first` and the 8 terms from `k`.
  JAXLINALG_INLINE Pack<float> fragment(int first, int k) const {
    const int lane = threadIdx.x % kWarp;
    if constexpr (kAcross) {
      using Pair = Vector<float, 2>;
      const int t = lane % 4, place = (first + fragment_row(0)) / 2 ^ 4 * t;
      const Pair near = reinterpret_cast<const Pair*>(packs[k + t])[place];
      const Pair far = reinterpret_cast<const Pair*>(packs[k + t + 4])[place];
      return {near.at[0], near.at[1], far.at[0], far.at[1]};
    } else {
      unsigned words[4];
      ldmatrix_x4(reinterpret_cast<const unsigned*>(
                      &packs[first + lane % 16][(k / 4 + lane / 16) ^ lane % 8]),
                  words[0], words[1], words[2], words[3]);
      return {from_high_word<float>(words[0]), from_high_word<float>(words[1]),
              from_high_word<float>(words[2]), from_high_word<float>(words[3])};
    }
  }
};

// Brings the steps of one tile, one after the other. No size reaches 2^30.
template <bool kAcross>
class OperandWalk {
  using Raw = RawOperand<kAcross>;

 public:
  // For `width` rows or columns of the result from `first`, and from term `k`.
  JAXLINALG_INLINE void start(const Factor<float>& factor, unsigned matrix, int first, int width,
                              int k) {
    const int top = kAcross ? k : first, left = kAcross ? first : k;
    source_ = &factor.matrices(matrix, top + Raw::own_top(), left + 4 * Raw::own_pack());
    aligned_ =
        (reinterpret_cast<std::uintptr_t>(source_) | factor.matrices.stride * sizeof(float)) % 16 ==
        0;
    width_ = width;
    diagonal_ = top - left;
    shaped_ =
        factor.triangle == Triangle::kFull ? 0 : places_before(factor.triangle_cols, left, 1 << 30);
  }

  JAXLINALG_INLINE Cut fetch(const Factor<float>& factor, int depth, Raw& target) {
    const int rows = kAcross ? depth : width_, cols = kAcross ? width_ : depth;
    target.fetch(source_, factor.matrices.stride, aligned_, rows, cols);
    const bool whole =
        factor.triangle == Triangle::kUpper ? diagonal_ <= -Raw::kRows : diagonal_ >= Raw::kCols;
    const Cut cut{rows, whole ? 0 : smaller(shaped_, cols), diagonal_};
    source_ += kAcross ? kWideStep * factor.matrices.stride : kWideStep;
    diagonal_ += kAcross ? kWideStep : -kWideStep;
    if (!kAcross) shaped_ -= kWideStep;
    return cut;
  }

 private:
  const float* source_;
  int width_, diagonal_, shaped_;
  bool aligned_;
};

}  // namespace jaxlinalg::cuda::gemm
