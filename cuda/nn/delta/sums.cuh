// A warp's tile of a product a b^T: of bfloat16 operands, or of floats in split TF32.
#pragma once

#include "cuda/gemm/arithmetic.cuh"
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

constexpr int kDepth = SplitTf32::kDepth;

template <class Operand>
using Terms = Numbers<Operand, kDepth / 4>;

// A lane's widest access to a row of an operand is a quarter of a chunk.
template <class Operand>
using Quarter = Numbers<Operand, kPackSize<Operand>>;

template <class Operand>
constexpr int kChunk = 4 * kPackSize<Operand>;

// In both ways to add, left(i) and right(i) give the lane's fragment of rows 8i to 8i + 7. Each is
// called once for each i, in order, and `left` first.
template <class Operand, int kRows, int kCols>
class Sums {
 public:
  static constexpr int kDown = kRows / 16, kAcross = kCols / 8;

  // Sum number `index` of those that the lane has in the row of its left fragment `i`.
  JAXLINALG_INLINE float operator()(int i, int index) const {
    return at_[i / 2][index / 2][i % 2 * 2 + index % 2];
  }

  // Adds kDepth terms. The tensor cores truncate, so a kLong sum of floats is left to ordinary
  // additions. Split products depend on each other: kTogether tiles across take turns at them.
  template <bool kLong, int kTogether, class Left, class Right>
  JAXLINALG_INLINE void add_terms(Left left, Right right) {
    using Prepared = decltype(prepare(left(0)));
    Prepared a[2 * kDown];
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) a[i] = prepare(left(i));
#pragma unroll
    for (int first = 0; first < kAcross; first += kTogether) {
      Prepared b[kTogether];
#pragma unroll
      for (int j = 0; j < kTogether; ++j) b[j] = prepare(right(first + j));
      float recent[kDown][kTogether][4] = {};
#pragma unroll
      for (int round = 0; round < kRounds; ++round) {
#pragma unroll
        for (int tile = 0; tile < kDown * kTogether; ++tile) {
          const int i = tile % kDown, j = tile / kDown;
          multiply(kLong && kSplit ? recent[i][j] : at_[i][first + j], a[2 * i], a[2 * i + 1], b[j],
                   round);
        }
      }
      if constexpr (kLong && kSplit) {
#pragma unroll
        for (int tile = 0; tile < kDown * kTogether; ++tile) {
          const int i = tile % kDown, j = tile / kDown;
#pragma unroll
          for (int e = 0; e < 4; ++e) at_[i][first + j][e] += recent[i][j][e];
        }
      }
    }
  }

  // Adds a chunk of a sum over one head's keys.
  template <class Left, class Right>
  JAXLINALG_INLINE void add_chunk(Left left, Right right) {
    if constexpr (kSplit) {
      add_terms<false, kAcross>(left, right);
    } else {
      Quarter<Operand> a[2 * kDown], b[kAcross];
#pragma unroll
      for (int i = 0; i < 2 * kDown; ++i) a[i] = left(i);
#pragma unroll
      for (int j = 0; j < kAcross; ++j) b[j] = right(j);
#pragma unroll
      for (int w = 0; w < 4; w += 2) {
        add_terms<false, 1>(
            [&](int i) { return Terms<Operand>{{a[i].words[w], a[i].words[w + 1]}}; },
            [&](int j) { return Terms<Operand>{{b[j].words[w], b[j].words[w + 1]}}; });
      }
    }
  }

 private:
  static constexpr bool kSplit = std::is_same_v<Operand, float>;
  static constexpr int kRounds = kSplit ? 6 : 1;

  JAXLINALG_INLINE static auto prepare(const Terms<Operand>& x) {
    if constexpr (kSplit) {
      return SplitTf32::prepare({x[0], x[1], x[2], x[3]});
    } else {
      return x;
    }
  }

  // A split product takes low high, high low and high high, for each half of the depth.
  template <class Prepared>
  JAXLINALG_INLINE static void multiply(float (&c)[4], const Prepared& top, const Prepared& bottom,
                                        const Prepared& right, int round) {
    if constexpr (kSplit) {
      const int word = round / 3 * 2;
      const auto part = [&](const Prepared& x, int low_in) {
        return (round % 3 == low_in ? x.low : x.high) + word;
      };
      mma_tf32(c, part(top, 0), part(bottom, 0), part(right, 1));
    } else {
      mma_bf16(c, top.words, bottom.words, right.words);
    }
  }

  float at_[kDown][kAcross][4] = {};
};

}  // namespace jaxlinalg::cuda::nn::delta
