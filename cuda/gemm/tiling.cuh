// Cuts a product into tiles of the result, and a deep sum into splits (split-K) that a second
// kernel adds.
#pragma once

#include <bit>

#include "cuda/common/elementwise.cuh"
#include "cuda/gemm/product.cuh"

namespace jaxlinalg::cuda::gemm {

// Whether a sum of wide scalars goes by runs of 512 bytes, whose total takes as many registers
// again. An update's may be four times as long: its errors stay as they are, whereas a substitution
// amplifies those of a projection or a Gram matrix. So may complex64's, which rounds less often.
template <class T>
__host__ __device__ constexpr bool goes_by_runs(std::int64_t depth, bool accumulate) {
  return depth * sizeof(T) > (accumulate || Limits<Real<T>>::kSingle ? 2048 : 512);
}

// Whether this step ends a run of kSteps. Equal terms bias a run as they do the sum of the runs, so
// a shorter real sum, whose bound is tighter, takes runs of half the length.
template <class T, int kSteps>
JAXLINALG_INLINE bool ends_run(int step, std::int64_t depth) {
  return ((step + 1) & ((RealScalar<T> && depth <= 2048 ? kSteps / 2 : kSteps) - 1)) == 0;
}

// Whether any of `rows` x `cols` entries from (top, left) are in the triangle.
JAXLINALG_INLINE bool touches(Triangle triangle, std::int64_t top, std::int64_t left, int rows = 1,
                              int cols = 1) {
  return triangle == Triangle::kFull ||
         (triangle == Triangle::kUpper ? top < left + cols : left < top + rows);
}

template <class T>
struct SplitKReduction {
  static constexpr int kRows = 1;
  Matrices<const T> splits;
  Matrices<T> result;
  std::int64_t rows;
  unsigned count;
  bool accumulate;
  Triangle written;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    if (!touches(written, run.top, run.col)) return;
    T& entry = result(run.matrix, run.top, run.col);
    T sum = accumulate ? entry : T{};
#pragma unroll 8
    for (unsigned split = 0; split < count; ++split)
      sum = sum + splits(run.matrix, split * rows + run.top, run.col);
    entry = sum;
  }
};

// Divides numbers below 2^31 by a product and a shift (Granlund and Montgomery, 1994).
struct FastDivisor {
  unsigned value, shift, multiplier;

  explicit FastDivisor(unsigned divisor = 1)
      : value(divisor),
        shift(31 + std::bit_width(divisor - 1)),
        multiplier(ceil_div(std::int64_t{1} << shift, divisor)) {}

  // Leaves the quotient in `number`.
  JAXLINALG_INLINE unsigned take_remainder(unsigned& number) const {
    const unsigned whole = number;
    number = std::uint64_t{whole} * multiplier >> shift;
    return whole - number * value;
  }
};

// The terms [begin, end) of `rows` x `cols` entries from (top, left).
struct ProductTile {
  unsigned matrix, split;
  std::int64_t top, left, begin, end;
  int rows, cols;
};

template <class T>
struct TiledProduct : Product<T> {
  FastDivisor down, across, splits;
  unsigned count;            // of tiles
  std::int64_t split_depth;  // with several splits, split p's result lies `rows` * p rows lower

  // For a kernel that works on `at_once` tiles, takes `step` terms at a time, and rounds after
  // every `run` of them.
  TiledProduct(const Product<T>& p, int tile_rows, int tile_cols, int step, int run, int at_once)
      : Product<T>(p), down(ceil_div(p.rows, tile_rows)), across(ceil_div(p.cols, tile_cols)) {
    // Enough splits to fill the card, each deep enough to pay for the launch that sums them. And
    // few roundings in a row: with equal terms they all fall the same way, and the bound on a
    // factorization's error grows only as the root of the depth.
    const auto& limits = current_device().tuning->gemm;
    const std::int64_t tiles = p.batch * down.value * across.value,
                       stride = round_up(p.cols, Pack<T>::kSize);
    const std::int64_t room = p.scratch.batch_stride / (p.rows * stride);
    const std::int64_t most =
        p.depth < limits.least_whole_depth ? 1 : p.depth / limits.least_part_depth;
    const std::int64_t roundings = larger<std::int64_t>(64, 0.75 * std::sqrt(p.depth));
    const std::int64_t least = ceil_div(p.depth, roundings * run);
    const std::int64_t wanted = smaller(larger(at_once / tiles, least), most);
    split_depth = round_up(ceil_div(p.depth, larger<std::int64_t>(1, smaller(room, wanted))), step);
    splits = FastDivisor(ceil_div(p.depth, split_depth));
    count = Grid{tiles * splits.value}.checked_blocks();
    if (splits.value == 1) return;
    this->result = {p.scratch.data, stride, p.scratch.batch_stride};
    this->accumulate = false;
  }

  JAXLINALG_INLINE ProductTile tile(unsigned number, int tile_rows, int tile_cols) const {
    const std::int64_t left = std::int64_t{across.take_remainder(number)} * tile_cols;
    const std::int64_t top = std::int64_t{down.take_remainder(number)} * tile_rows;
    const unsigned split = splits.take_remainder(number);
    const std::int64_t begin = split * split_depth;
    return {number,
            split,
            top,
            left,
            begin,
            smaller(begin + split_depth, this->depth),
            places_before(this->rows, top, tile_rows),
            places_before(this->cols, left, tile_cols)};
  }

  JAXLINALG_INLINE T* corner(const ProductTile& tile) const {
    return &this->result(tile.matrix, tile.split * this->rows + tile.top, tile.left);
  }

  // To follow the kernel. `p` is what was given to the constructor.
  void reduce_splits(const Product<T>& p, Stream stream) const {
    if (splits.value == 1) return;
    elementwise(
        p.batch, p.rows, p.cols,
        SplitKReduction<T>{this->result, p.result, p.rows, splits.value, p.accumulate, p.written},
        stream);
  }
};

}  // namespace jaxlinalg::cuda::gemm
