// A tile of 32 x 32 of a symmetric matrix in float16, and a warp's products with it.
#pragma once

#include "cuda/common/lanes.cuh"
#include "cuda/common/mma.cuh"

namespace jaxlinalg::cuda::eigh {

using Halves = Vector<unsigned, 4>;  // eight of them

// c += a b^T, for the words of `a` in the order in which ldmatrix_x4 gives them.
JAXLINALG_INLINE void add_product(float (&c)[4], const Halves& a, const unsigned* b) {
  const unsigned top[2] = {a.at[0], a.at[2]}, bottom[2] = {a.at[1], a.at[3]};
  mma_half(c, top, bottom, b);
}

template <bool kTransposed = false>
JAXLINALG_INLINE Halves load_fragment(const void* row) {
  Halves x;
  const auto* const words = static_cast<const unsigned*>(row);
  kTransposed ? ldmatrix_x4_trans(words, x.at[0], x.at[1], x.at[2], x.at[3])
              : ldmatrix_x4(words, x.at[0], x.at[1], x.at[2], x.at[3]);
  return x;
}

// Lane 4g + c has the rows from 4g, and of each the four columns from 4c and those from 16 + 4c.
struct HalfTile {
  static constexpr int kSide = 32;
  using Rows = Halves[4];  // a lane's

  Halves chunks[4 * kWarp];

  // Of a lane's row i. Neither the lanes' own loads nor transposed ones meet on a bank.
  JAXLINALG_INLINE static int place(int i, int lane) {
    return i * kWarp + (lane ^ (i % 2 * 4 + lane / 8));
  }

  JAXLINALG_INLINE Halves& own(int i) { return chunks[place(i, threadIdx.x % kWarp)]; }
  JAXLINALG_INLINE const Halves& own(int i) const { return chunks[place(i, threadIdx.x % kWarp)]; }

  // A tile in shared memory, read both ways. Of 16 `columns`, lane 4g + c has the rows from 8c.
  struct BothWays {
    Rows rows, columns;
  };

  JAXLINALG_INLINE BothWays both_ways() const {
    BothWays target;
    const unsigned lane = threadIdx.x % kWarp;
    const int first = place(lane / 16 * 2 + lane % 2, lane % 8 / 2 * 8 + lane / 8 % 2);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      target.rows[i] = own(i);
      target.columns[i] = load_fragment<true>(chunks + (first ^ 2 * i));
    }
    return target;
  }
};

// The products with a vector t of halves, for tiles that lie one below the other in a strip.
//
// The tensor cores sum only along the rows of what a lane holds. So the sums down the columns take
// a second, transposed load of the tile, or else ordinary float32 arithmetic.
class StripProducts {
 public:
  JAXLINALG_INLINE explicit StripProducts(const unsigned* t) : t_(t) {}

  JAXLINALG_INLINE void enter(int strip) {
    // A lane's row makes a whole fragment. Columns 2i and 2i + 1 of the product are for its row i.
    const unsigned* const own = t_ + 16 * strip + lane() % 4 * 2 + lane() / 4 % 2;
    const unsigned words[2] = {own[0], own[8]};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      across_[i / 2][i % 2] = lane() / 8 == i / 2 ? words[i % 2] : 0;
      cols_[i] = transposed_[i / 4][i % 4] = 0;
    }
  }

  JAXLINALG_INLINE void multiply(const HalfTile::Rows& rows, int down) {
    const auto t = *reinterpret_cast<const Vector<unsigned, 2>*>(t_ + 16 * down + lane() / 4 * 2);
#pragma unroll
    for (float& sum : rows_) sum = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      add_product(rows_, rows[i], across_[i]);
      const float weight = i % 2 ? second_half(t.at[i / 2]) : first_half(t.at[i / 2]);
#pragma unroll
      for (int e = 0; e < 8; e += 2) {
        float first, second;
        unpack_halves(rows[i].at[e / 2], first, second);
        cols_[e] = fma(first, weight, cols_[e]);
        cols_[e + 1] = fma(second, weight, cols_[e + 1]);
      }
    }
  }

  JAXLINALG_INLINE void multiply(const HalfTile::BothWays& tile, int down) {
    const Halves t = *reinterpret_cast<const Halves*>(t_ + 16 * down + lane() % 4 * 4);
#pragma unroll
    for (float& sum : rows_) sum = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      add_product(rows_, tile.rows[i], across_[i]);
      add_product(transposed_[i % 2], tile.columns[i], t.at + i / 2 * 2);
    }
  }

  // Of the last tile, along the row of the lane's number.
  JAXLINALG_INLINE float row_sum() const { return rows_[0] + rows_[3]; }

  // The lane's column of the strip, and the sum down it.
  JAXLINALG_INLINE static int col() { return lane() / 16 * 16 + lane() % 4 * 4 + lane() / 4 % 4; }

  JAXLINALG_INLINE float col_sum() const {
    const auto of = [](const float (&sums)[4]) { return select(lane() & 1, sums[2], sums[0]); };
    return lanes_scatter_sums<4>(cols_) +
           select(lane() & 2, of(transposed_[1]), of(transposed_[0]));
  }

 private:
  JAXLINALG_INLINE static unsigned lane() { return threadIdx.x % kWarp; }

  const unsigned* const t_;
  unsigned across_[4][2];
  float rows_[4] = {}, cols_[8], transposed_[2][4];
};

}  // namespace jaxlinalg::cuda::eigh
