// A warp's tile of a product a b^T: of bfloat16 operands, or of floats split in two.
#pragma once

#include "cuda/common/rounding.cuh"
#include "cuda/nn/delta/numbers.cuh"

namespace jaxlinalg::cuda::nn::delta {

// The calling lane brings this row of each eight of an operand, and this quarter of the depth. Of
// each 8 x 8 sums it gets the same row, and columns 2 * quarter and the next.
JAXLINALG_INLINE int lane_row() { return threadIdx.x % kWarp / 4; }
JAXLINALG_INLINE int lane_quarter() { return threadIdx.x % 4; }

// Which row of the right operand the lane must bring as its fragment `j`, for its sums to lie in
// runs of kRun adjacent columns. Run i then begins at column (4 i + quarter) kRun.
template <int kRun>
JAXLINALG_INLINE int row_for_runs(int j) {
  return 2 * j / kRun * 4 * kRun + lane_row() / 2 * kRun + 2 * j % kRun + lane_row() % 2;
}

constexpr int kDepth = 16;  // of one product

template <class Operand>
using Terms = Numbers<Operand, kDepth / 4>;

// A lane's widest access to a row of an operand is a quarter of a chunk.
template <class Operand>
using Quarter = Numbers<Operand, kPackSize<Operand>>;

template <class Operand>
constexpr int kChunk = 4 * kPackSize<Operand>;

// Float32 accuracy from x = high + low, as in SplitTf32. But only high times high is a TF32
// product: the two that are 2^-11 of it can do with bfloat16, which takes half the time.
struct Split {
  unsigned high[4];
  Terms<Bfloat16> rough, low;
};

JAXLINALG_INLINE Split prepare(const Terms<float>& x) {
  Split parts;
#pragma unroll
  for (int i = 0; i < 4; ++i) parts.high[i] = round_to_tf32(x[i]);
  parts.rough = x.to<Bfloat16>();
  parts.low = parts.low.from([&](int i) { return x[i] - from_high_word<float>(parts.high[i]); });
  return parts;
}

JAXLINALG_INLINE Terms<Bfloat16> prepare(const Terms<Bfloat16>& x) { return x; }

JAXLINALG_INLINE void multiply(float (&c)[4], const Terms<Bfloat16>& top,
                               const Terms<Bfloat16>& bottom, const Terms<Bfloat16>& right) {
  mma_bf16(c, top.words, bottom.words, right.words);
}

JAXLINALG_INLINE void multiply(float (&c)[4], const Split& top, const Split& bottom,
                               const Split& right) {
  multiply(c, top.low, bottom.low, right.rough);
  multiply(c, top.rough, bottom.rough, right.low);
  mma_tf32(c, top.high, bottom.high, right.high);
  mma_tf32(c, top.high + 2, bottom.high + 2, right.high + 2);
}

// In both ways to add, left(i) and right(i) give the lane's fragment of rows 8i to 8i + 7. Each is
// called for ascending i, and for an odd one right after the even one before it.
template <class Operand, int kRows, int kCols>
class Sums {
 public:
  static constexpr int kDown = kRows / 16, kAcross = kCols / 8;

  // Sum number `index` of those that the lane has in the row of its left fragment `i`.
  JAXLINALG_INLINE float operator()(int i, int index) const {
    return at_[i / 2][index / 2][i % 2 * 2 + index % 2];
  }

  // The lane's part of 16 rows, as the tensor cores have it.
  JAXLINALG_INLINE auto& strip(int index) { return at_[index]; }

  // Adds kDepth terms. The tensor cores truncate, so a kLong sum of floats is left to ordinary
  // additions.
  template <bool kLong, class Left, class Right>
  JAXLINALG_INLINE void add_terms(Left left, Right right) {
    // Split operands are large. If need be the right one is read again, for a further band of rows.
    constexpr int kBand = kLong && kSplit ? smaller(kDown, 2) : kDown;
#pragma unroll
    for (int first = 0; first < kDown; first += kBand) {
      if (first > 0) sync_warp();  // Stops the compiler from keeping what was read.
      decltype(prepare(left(0))) a[2 * kBand];
#pragma unroll
      for (int i = 0; i < 2 * kBand; ++i) a[i] = prepare(left(2 * first + i));
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const auto b = prepare(right(j));
#pragma unroll
        for (int i = 0; i < kBand; ++i) {
          const auto terms = [&](float (&c)[4]) { multiply(c, a[2 * i], a[2 * i + 1], b); };
          if constexpr (kLong && kSplit) {
            add_rounded(at_[first + i][j], terms);
          } else {
            terms(at_[first + i][j]);
          }
        }
      }
    }
  }

  // Adds a chunk of a sum over one head's keys.
  template <class Left, class Right>
  JAXLINALG_INLINE void add_chunk(Left left, Right right) {
    if constexpr (kSplit) {
      add_terms<false>(left, right);
    } else {
      Quarter<Operand> a[2 * kDown], b[kAcross];
#pragma unroll
      for (int i = 0; i < 2 * kDown; ++i) a[i] = left(i);
#pragma unroll
      for (int j = 0; j < kAcross; ++j) b[j] = right(j);
#pragma unroll
      for (int w = 0; w < 4; w += 2) {
        add_terms<false>([&](int i) { return Terms<Operand>{{a[i].words[w], a[i].words[w + 1]}}; },
                         [&](int j) { return Terms<Operand>{{b[j].words[w], b[j].words[w + 1]}}; });
      }
    }
  }

 private:
  static constexpr bool kSplit = std::is_same_v<Operand, float>;

  float at_[kDown][kAcross][4] = {};
};

}  // namespace jaxlinalg::cuda::nn::delta
