// The scalar work on a slab of eight columns, by a warp that has 16 rows of it as mma.cuh has its
// sums: four lanes to a row, and two columns to a lane.
//
// Columns are eliminated two at a time, in the form L D L^T, so that no root lies on the chain.
#pragma once

#include "cuda/cholesky/half_store.cuh"
#include "cuda/common/mma.cuh"

namespace jaxlinalg::cuda::cholesky {

// What a lane needs of a slab's diagonal block, for its own two columns.
struct Multipliers {
  static constexpr int kRounds = kSlab / 2 - 1;

  // A round's pack has their rows of the unit factor, or zeros once they are finished. The last has
  // the entry between them, and then the inverses of their pivots' roots, or else their 2 x 2
  // block.
  Pack<float> packs[kRounds + 1];

  JAXLINALG_INLINE const Pack<float>& last() const { return packs[kRounds]; }

  // From the corner of a pair's square. Lane t's pack of a round has the index 4 * round + t.
  JAXLINALG_INLINE static int place(int slab, unsigned index, int part) {
    return StepPart::place(8 * slab, slab) + index / 8 * part + index % 8;
  }
};

// Of a round's 2 x 2 block. With its determinant, neither reciprocal waits for the other.
struct Pivots {
  float first, determinant, inverse, ratio;

  JAXLINALG_INLINE Pivots(float first, float below, float corner)
      : first(first),
        determinant(fma(first, corner, -below * below)),
        inverse(estimate_reciprocal(first)),
        ratio(below * inverse) {}

  JAXLINALG_INLINE float second() const {
    const float estimate = determinant * inverse;
    return fma(fma(-estimate, first, determinant), inverse, estimate);
  }

  // The last pack of Multipliers. The rows are scaled, so a determinant of good pivots is a normal
  // number. A bad pivot has NaN for its inverse.
  JAXLINALG_INLINE Pack<float> roots() const {
    return {ratio, inverse_root(first), inverse_root(second())};
  }
};

struct Slab {
  float at[2][2];  // rows g and g + 8, columns 2t and 2t + 1

  // With `normalize`, this solves the rows. An inverse would cost accuracy.
  JAXLINALG_INLINE void substitute(const Multipliers& m) {
#pragma unroll
    for (int round = 0; round < Multipliers::kRounds; ++round) {
#pragma unroll
      for (float (&row)[2] : at) {
        subtract(row, shuffle(row[0], round, 4),
                 shuffle(fma(-row[0], m.last().at[0], row[1]), round, 4), m.packs[round]);
      }
    }
  }

  JAXLINALG_INLINE void normalize(const Pack<float>& last) {
#pragma unroll
    for (float (&row)[2] : at) {
      row[1] = fma(-row[0], last.at[0], row[1]) * last.at[2];
      row[0] *= last.at[1];
    }
  }

  JAXLINALG_INLINE void subtract(const float (&sums)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) at[i / 2][i % 2] -= sums[i];
  }

  // With `take_roots`, this factors the block in rows kHalf, of which `cols` exist, and solves any
  // rows below. What lies above the diagonal may be anything. `own`, which is zero, becomes pack g
  // of the multipliers, but for the last. Returns the entry of the unit factor between the lane's
  // columns.
  template <int kHalf>
  JAXLINALG_INLINE float eliminate(int lane, int cols, Pack<float>& own) {
    const int quarter = lane % 4;
    float ratio = 0;
#pragma unroll
    for (int round = 0; round < Multipliers::kRounds; ++round) {
      // Without this branch, the compiler leaves some of a round's shuffles for later, on the
      // chain.
      if (round > 0 && 2 * round >= cols) break;
      const Pivots p = pivots<kHalf>(round);
      const float second_inverse = p.first * estimate_reciprocal(p.determinant);
      Pack<float> m;
#pragma unroll
      for (int col = 0; col < 2; ++col) {
        const int source = 4 * (2 * quarter + col) + round;
        const float first = shuffle(at[kHalf][0], source, kWarp),
                    second = shuffle(at[kHalf][1], source, kWarp);
        m.at[2 * col] = first * p.inverse;
        m.at[2 * col + 1] = fma(-first, p.ratio, second) * second_inverse;
      }
#pragma unroll
      for (int half = kHalf; half < 2; ++half) {
        const float first = shuffle(at[half][0], round, 4), second = shuffle(at[half][1], round, 4);
        if (quarter > round) subtract(at[half], first, fma(-first, p.ratio, second), m);
      }
      if (lane / 4 == round && quarter > round) own = m;
      if (quarter == round) ratio = p.ratio;
    }
    return ratio;
  }

  // Returns the last pack.
  template <int kHalf>
  JAXLINALG_INLINE Pack<float> take_roots(int lane) {
    const Pivots p = pivots<kHalf>(lane % 4);
    const Pack<float> last = p.roots();
    normalize(last);
    // The determinant has other roundings than the elimination.
    if (lane / 4 == lane % 4 * 2 + 1) at[kHalf][1] = p.second() * last.at[2];
    return last;
  }

 private:
  template <int kHalf>
  JAXLINALG_INLINE Pivots pivots(int round) const {
    return {shuffle(at[kHalf][0], 9 * round, kWarp), shuffle(at[kHalf][0], 9 * round + 4, kWarp),
            shuffle(at[kHalf][1], 9 * round + 4, kWarp)};
  }

  JAXLINALG_INLINE static void subtract(float (&row)[2], float first, float second,
                                        const Pack<float>& m) {
#pragma unroll
    for (int col = 0; col < 2; ++col)
      row[col] = fma(-second, m.at[2 * col + 1], fma(-first, m.at[2 * col], row[col]));
  }
};

// A solved slab in high and low halves, as the left factor of a product.
struct SplitSlab {
  unsigned at[2][2];  // part, half of the rows

  SplitSlab() = default;

  JAXLINALG_INLINE explicit SplitSlab(Slab x) {
#pragma unroll
    for (int i = 0; i < 4; ++i) at[i / 2][i % 2] = take_halves(x.at[i % 2][0], x.at[i % 2][1]);
  }

  // Takes from `later` the product with a block, of which these are the lane's words.
  JAXLINALG_INLINE void update(Slab& later, unsigned high, unsigned low) const {
    float large[4] = {}, small[4] = {};
    mma_half(small, at[0][0], at[0][1], low);
    mma_half(large, at[0][0], at[0][1], high);
    mma_half(small, at[1][0], at[1][1], high);
    later.subtract(large);
    later.subtract(small);
  }
};

// Adds the product of a part of two slabs with eight rows of as many columns.
JAXLINALG_INLINE void multiply_pair(float (&sums)[4], const SplitSlab* x, int part,
                                    const unsigned* b) {
  const unsigned top[2] = {x[0].at[part][0], x[1].at[part][0]},
                 bottom[2] = {x[0].at[part][1], x[1].at[part][1]};
  mma_half(sums, top, bottom, b);
}

}  // namespace jaxlinalg::cuda::cholesky
