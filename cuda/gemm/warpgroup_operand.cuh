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
struct alignas(4) Cut {
  std::uint8_t rows, cols;
  std::int16_t diagonal;  // clamped, but so that it still misses the part
};

// kWideTile rows (or columns) of the result by kWideStep terms, which run along the stored rows, or
// with kAcross across them. A thread of a producer has one pack in each of kOwn rows.
// Only if `fragment` is to read it are the packs shuffled within their row, against bank conflicts.
template <bool kAcross_, bool kShuffled = true>
struct RawOperand {
  static constexpr bool kAcross = kAcross_;
  static constexpr int kRows = kAcross ? kWideStep : kWideTile;
  static constexpr int kCols = kAcross ? kWideTile : kWideStep;
  static constexpr int kOwn = 8, kRowStep = kAcross ? 1 : kRows / kOwn;

  Pack<float> packs[kRows][kCols / 4];

  JAXLINALG_INLINE static int own_top() {
    return threadIdx.x % kWarpgroup / (kCols / 4) * (kAcross ? kOwn : 1);
  }
  JAXLINALG_INLINE static int own_pack() { return threadIdx.x % (kCols / 4); }

  JAXLINALG_INLINE Pack<float>& own(int i) {
    const int turn = !kShuffled ? 0 : kAcross ? i % 4 * 2 : own_top() % 8;
    return packs[own_top() + i * kRowStep][own_pack() ^ turn];
  }

  JAXLINALG_INLINE void read(Pack<float> (&x)[kOwn]) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) x[i] = own(i);
  }

  // Starts the copies of all the caller's packs, if they are `wanted`.
  JAXLINALG_INLINE void fetch_packs(const float* source, std::int64_t stride, bool wanted) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i, source += stride * kRowStep)
      copy_async(&own(i), reinterpret_cast<const Pack<float>*>(source), wanted);
  }

  // Starts the copies of `rows` x `cols` entries, from the caller's first. The rest becomes zero.
  JAXLINALG_INLINE void fetch(const float* source, std::int64_t stride, bool aligned, int rows,
                              int cols) {
    stride *= kRowStep;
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

  // Replaces what the caller's packs have from outside the triangle.
  JAXLINALG_INLINE static void trim(Pack<float> (&x)[kOwn], Triangle triangle, Cut cut) {
    if (cut.cols == 0) return;
    const int col = 4 * own_pack(), diagonal = own_top() + cut.diagonal - col;
    const auto before = [](int end) { return (1u << larger(0, smaller(end, 4))) - 1; };
    const unsigned shaped = before(cut.cols - col), flip = triangle == Triangle::kUpper ? 0 : ~0u;
    const int rows_with_one = triangle == Triangle::kUnitLower ? cut.rows - own_top() : 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int crossing = diagonal + i * kRowStep,
                col_of_one = i * kRowStep < rows_with_one ? crossing : -1;
      const unsigned outside = (before(crossing + (triangle == Triangle::kLower)) ^ flip) & shaped;
#pragma unroll
      for (int e = 0; e < 4; ++e)
        x[i].at[e] = outside >> e & 1 ? float(e == col_of_one) : x[i].at[e];
    }
  }

  // The same in place.
  JAXLINALG_INLINE void trim(Triangle triangle, Cut cut) {
    if (cut.cols == 0) return;
    Pack<float> x[kOwn];
    read(x);
    trim(x, triangle, cut);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) own(i) = x[i];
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
template <class Raw>
class OperandWalk {
  static constexpr bool kAcross = Raw::kAcross;

 public:
  // For `width` rows or columns of the result from `first`, and from term `k`.
  JAXLINALG_INLINE OperandWalk(const Factor<float>& factor, unsigned matrix, int first, int width,
                               int k)
      : factor_(factor) {
    const int top = kAcross ? k : first, left = kAcross ? first : k;
    source_ = &factor.matrices(matrix, top + Raw::own_top(), left + 4 * Raw::own_pack());
    aligned_ =
        (reinterpret_cast<std::uintptr_t>(source_) | factor.matrices.stride * sizeof(float)) % 16 ==
        0;
    in_packs_ = aligned_ && (kAcross ? width % 4 == 0 : width == kWideTile);
    width_ = width;
    diagonal_ = top - left;
    shaped_ =
        factor.triangle == Triangle::kFull ? 0 : places_before(factor.triangle_cols, left, 1 << 30);
  }

  // The next step, of the `remaining` terms.
  JAXLINALG_INLINE Cut fetch(int remaining, Raw& target) {
    const int depth = smaller(remaining, kWideStep);
    const int rows = kAcross ? depth : width_, cols = kAcross ? width_ : depth;
    if (in_packs_ && depth == kWideStep) {
      // What lies beside the result's rows or columns reaches none of its entries.
      target.fetch_packs(source_, factor_.matrices.stride,
                         !kAcross || 4 * Raw::own_pack() < width_);
    } else {
      target.fetch(source_, factor_.matrices.stride, aligned_, rows, cols);
    }
    source_ += kAcross ? kWideStep * factor_.matrices.stride : kWideStep;
    if (shaped_ <= 0) return {};

    const bool upper = factor_.triangle == Triangle::kUpper;
    const bool whole = upper ? diagonal_ <= -Raw::kRows : diagonal_ >= Raw::kCols;
    const Cut cut{std::uint8_t(rows), std::uint8_t(whole ? 0 : smaller(shaped_, cols)),
                  std::int16_t(larger(-2 * kWideTile, smaller(diagonal_, 2 * kWideTile)))};
    diagonal_ += kAcross ? kWideStep : -kWideStep;
    if (!kAcross) shaped_ -= kWideStep;
    // No later step meets the diagonal either.
    if (whole && !upper && (kAcross || diagonal_ >= remaining)) shaped_ = 0;
    return cut;
  }

 private:
  const Factor<float>& factor_;
  const float* source_;
  int width_, diagonal_, shaped_;
  bool aligned_, in_packs_;
};

}  // namespace jaxlinalg::cuda::gemm
