// Runs of float32 or bfloat16 numbers, and the tensor-core arithmetic for each kind of operand.
#pragma once

#include "cuda/gemm/accumulator.cuh"
#include "cuda/nn/elements.cuh"

namespace jaxlinalg::cuda::nn::delta {

// A pack that can also be made from floats and be stored as it is.
template <class T, int kSize>
struct Numbers : Pack<T, kSize> {
  // Rounds value(0), value(1) and so on.
  template <class Value>
  JAXLINALG_INLINE static Numbers from(Value value) {
    Numbers numbers;
#pragma unroll
    for (int i = 0; i < kSize; i += 2) {
      if constexpr (Numbers::kSingle) {
        numbers.words[i] = value(i);
        numbers.words[i + 1] = value(i + 1);
      } else {
        numbers.words[i / 2] = pack_bf16(value(i), value(i + 1));
      }
    }
    return numbers;
  }

  template <class Other>
  JAXLINALG_INLINE Numbers<Other, kSize> to() const {
    if constexpr (std::is_same_v<Other, T>) {
      return *this;
    } else {
      return Numbers<Other, kSize>::from([&](int i) { return (*this)[i]; });
    }
  }

  // `count` and kAligned are as for load_pack.
  template <bool kAligned = true>
  JAXLINALG_INLINE static Numbers load(const T* source, int count = kSize) {
    return {load_pack<kSize, kAligned>(source, count)};
  }

  template <bool kAligned = true>
  JAXLINALG_INLINE void store(T* target, int count = kSize) const {
    if constexpr (kAligned) {
      if (count > 0) *reinterpret_cast<Numbers*>(target) = *this;
    } else {
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (i < count) target[i] = narrow<T>((*this)[i]);
      }
    }
  }
};

// One product of the tensor cores sums over 16 terms, of which a lane brings four for each row.
constexpr int kDepth = 16;

template <class Operand>
using Terms = Numbers<Operand, kDepth / 4>;

// As in cuda/gemm/arithmetic.cuh.
template <class Operand>
struct Arithmetic;

template <>
struct Arithmetic<float> : SplitTf32 {
  JAXLINALG_INLINE static Prepared prepare(const Terms<float>& x) {
    return SplitTf32::prepare({x[0], x[1], x[2], x[3]});
  }
};

template <>
struct Arithmetic<Bfloat16> {
  using Scalar = float;
  using Prepared = Terms<Bfloat16>;

  JAXLINALG_INLINE static Prepared prepare(const Prepared& x) { return x; }

  JAXLINALG_INLINE static void multiply(float (&c)[4], const Prepared& top, const Prepared& bottom,
                                        const Prepared& right) {
    mma_bf16(c, top.words, bottom.words, right.words);
  }
};

// A lane's widest access to a row of an operand: a quarter of a chunk of the depth.
template <class Operand>
using Quarter = Numbers<Operand, kPackSize<Operand>>;

template <class Operand>
constexpr int kChunk = 4 * kPackSize<Operand>;

// Adds one chunk of terms. left(i) and right(i) give the lane's quarter of rows 8i to 8i + 7.
template <class Operand, int kRows, int kCols, class Left, class Right>
JAXLINALG_INLINE void add_chunk(Accumulator<Arithmetic<Operand>, kRows, kCols>& sums, Left left,
                                Right right) {
  if constexpr (kChunk<Operand> == kDepth) {
    sums.add_product(left, right);
  } else {
    Quarter<Operand> a[kRows / 8], b[kCols / 8];
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i) a[i] = left(i);
#pragma unroll
    for (int j = 0; j < kCols / 8; ++j) b[j] = right(j);
#pragma unroll
    for (int w = 0; w < 4; w += 2) {
      sums.add_product([&](int i) { return Terms<Operand>{{a[i].words[w], a[i].words[w + 1]}}; },
                       [&](int j) { return Terms<Operand>{{b[j].words[w], b[j].words[w + 1]}}; });
    }
  }
}

// In a product, the calling lane brings this row of each eight, and this quarter of the depth. Of
// each 8 x 8 sums it gets the same row, and columns 2 * quarter and the next.
JAXLINALG_INLINE int lane_row() { return threadIdx.x % kWarp / 4; }
JAXLINALG_INLINE int lane_quarter() { return threadIdx.x % 4; }

// Which row of the right operand the lane must bring as its fragment `j`, for its sums to lie in
// runs of kRun adjacent columns. Run i then begins at column (4 i + quarter) kRun.
template <int kRun>
JAXLINALG_INLINE int row_for_runs(int j) {
  return 2 * j / kRun * 4 * kRun + lane_row() / 2 * kRun + 2 * j % kRun + lane_row() % 2;
}

// Sum number `index` of those that the lane has in the row of its left fragment `i`.
template <class Sums>
JAXLINALG_INLINE auto& sum_in_row(Sums& sums, int i, int index) {
  return sums.at[i / 2][index / 2][i % 2 * 2 + index % 2];
}

}  // namespace jaxlinalg::cuda::nn::delta
