// A warp's part of one of the matrices that sum over a frame's tokens.
#pragma once

#include "cuda/nn/delta/tiles.cuh"

namespace jaxlinalg::cuda::nn::delta {

// kInterleaved patches, one below the other, take strips of 16 rows in turn.
template <class Operand, int kRows, int kCols, int kInterleaved = 1>
class Patch {
 public:
  static constexpr std::size_t kSharedBytes = 0;

  // Patch number `index`, counted along the rows, of a matrix that may have too few rows for it.
  JAXLINALG_INLINE Patch(int index, int rows, int side)
      : top_(index / kAcross / kInterleaved * (kInterleaved * kRows) +
             index / kAcross % kInterleaved * 16),
        left_(index % kAcross * kCols),
        rows_(rows),
        side_(side) {}

  // Adds factor^T weighted. Without a factor, every row gets the sums of `weighted`.
  template <class Factor, class Tile>
  JAXLINALG_INLINE void add(Factor* factor, Tile& weighted) {
    if (!exists()) return;
#pragma unroll
    for (int token = 0; token < Tile::kTokens; token += kDepth) {
      Terms<Operand> pair[2];  // the tiles give two fragments at a time
      sums_.template add_terms<true>(
          [&](int i) {
            if constexpr (std::is_void_v<Factor>) {
              return Terms<Operand>::from([](int) { return 1.f; });
            } else {
              if (i % 2 == 0)
                factor->template load<true>(top_ + offset(i), token, pair[0], pair[1]);
              return pair[i % 2];
            }
          },
          [&](int j) {
            if (j % 2 == 0) weighted.template load<false>(left_ + 8 * j, token, pair[0], pair[1]);
            return pair[j % 2];
          });
    }
  }

  template <class Tile>
  JAXLINALG_INLINE void add_totals(Tile& weighted) {
    add<void>(nullptr, weighted);
  }

  // Writes to matrix number `index`. Neighbouring lanes trade pairs, to have four adjacent sums.
  template <int kStrip>
  JAXLINALG_INLINE void store(Operand* matrices, std::int64_t index) const {
    using Pair = Numbers<Operand, 2>;
    constexpr int kWords = sizeof(Pair) / 4;
    if (!exists()) return;
    const bool odd = lane_quarter() % 2;
#pragma unroll
    for (int j = 0; j < kCols / 8; j += 2) {
      if (left_ + 8 * j >= side_) break;
      const int key = left_ + 8 * (j + odd) + lane_quarter() / 2 * 4, row = top_ + lane_row();
      Operand* const target =
          matrices + index * rows_ * side_ + place_in_strips<kStrip>(rows_, row, key);
#pragma unroll
      for (int i = 0; i < kRows / 8; ++i) {
        const Pair first = Pair::from([&](int e) { return sums_(i, 2 * j + e); });
        const Pair second = Pair::from([&](int e) { return sums_(i, 2 * j + 2 + e); });
        Numbers<Operand, 4> run;
#pragma unroll
        for (int w = 0; w < kWords; ++w) {
          const auto traded = shuffle_xor(odd ? first.words[w] : second.words[w], 1);
          run.words[w] = odd ? traded : first.words[w];
          run.words[kWords + w] = odd ? second.words[w] : traded;
        }
        run.store(target + offset(i) * kStrip, row + offset(i) < rows_);
      }
    }
  }

 protected:
  const int top_, left_, rows_, side_;
  Sums<Operand, kRows, kCols> sums_;

 private:
  static constexpr int kAcross = kLargestSide / kCols;

  JAXLINALG_INLINE bool exists() const { return top_ < rows_ && left_ < side_; }
  // Of the rows of fragment `i`.
  JAXLINALG_INLINE static int offset(int i) { return i / 2 * 16 * kInterleaved + i % 2 * 8; }
};

}  // namespace jaxlinalg::cuda::nn::delta
