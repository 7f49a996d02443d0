// A warp's 16 rows of a float32 tile of 128, which it solves a pair of slabs at a time and
// right-looking. The tile stays in shared memory, and the sums of its updates in registers.
#pragma once

#include "cuda/cholesky/slab.cuh"

namespace jaxlinalg::cuda::cholesky {

// A tile in shared memory. Each eight rows are permuted so that neither
// a pack from each of eight, nor eight entries from each of four, conflict in the banks.
struct PermutedTile {
  static constexpr int kStride = kHalfTile + 4;
  alignas(16) float entries[kHalfTile * kStride];

  JAXLINALG_INLINE static int offset(unsigned row) {
    return (row / 8 * 8 + row % 4 * 2 + row / 4 % 2) * kStride;
  }
  JAXLINALG_INLINE float* valid_row(int row) { return entries + offset(row); }
};

// The start of shared memory.
struct TileStorage {
  // The named barriers of DiagonalTile, with one for each slab of a pair.
  enum : int { kPairSolved = 1, kSlabEliminated, kFreeBarrier = kSlabEliminated + 2 };

  Step solved;  // the latest two pairs of slabs of a diagonal tile
  Scale<float> row_scales[kHalfTile], col_scales[kHalfTile];
  PermutedTile tile;

  JAXLINALG_INLINE static TileStorage& get() {
    return *reinterpret_cast<TileStorage*>(shared_memory());
  }
};

class WarpRows {
 public:
  static constexpr int kRows = 2 * kSlab;

  // The shuffle keeps what follows from the lane in registers.
  JAXLINALG_INLINE explicit WarpRows(int warp)
      : lane(shuffle(threadIdx.x, threadIdx.x, kWarp) % kWarp), warp(warp) {}

  const unsigned lane;
  const int warp;
  float sums[kHalfTile / kSlab][4] = {};  // in the scaled matrix

  JAXLINALG_INLINE void read_scales() {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      scales_[half] = TileStorage::get().row_scales[kRows * warp + 8 * half + lane / 4];
  }

  JAXLINALG_INLINE Scale<float> scale(int half) const { return scales_[half]; }

  JAXLINALG_INLINE Vector<float, 2>& entries(int slab, int half) const {
    float* const row = TileStorage::get().tile.valid_row(kRows * warp + lane / 4);
    return *reinterpret_cast<Vector<float, 2>*>(row + PermutedTile::offset(8 * half) +
                                                lane % 4 * 2 + slab * kSlab);
  }

  // Adds the tile's entries, scaled.
  JAXLINALG_INLINE void add_given(Slab (&x)[2], unsigned pair) const {
#pragma unroll
    for (int slab = 0; slab < 2; ++slab) {
      const auto col_scales = *reinterpret_cast<const Vector<Scale<float>, 2>*>(
          TileStorage::get().col_scales + (2 * pair + slab) * kSlab + lane % 4 * 2);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Vector<float, 2> given = entries(2 * pair + slab, half);
#pragma unroll
        for (int col = 0; col < 2; ++col) {
          float& entry = x[slab].at[half][col];
          entry = fma(given.at[col] * scales_[half].factor(), col_scales.at[col].factor(), entry);
        }
      }
    }
  }

  // A pair less its sums, which have moved to those from `first`.
  JAXLINALG_INLINE void read(Slab (&x)[2], unsigned pair, int first) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) x[i / 4].at[i / 2 % 2][i % 2] = -sums[first + i / 4][i % 4];
    add_given(x, pair);
  }

  // For the result.
  JAXLINALG_INLINE void keep(const Slab& x, unsigned pair, int slab) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float unscale = scales_[half].inverse();
      entries(2 * pair + slab, half) = {x.at[half][0] * unscale, x.at[half][1] * unscale};
    }
  }

  // The lane's own of a block.
  JAXLINALG_INLINE unsigned& word(const SlabRow* block) const {
    return reinterpret_cast<unsigned*>(const_cast<SlabRow*>(block))[lane];
  }

  // Solves a slab of a pair, whose square on the diagonal is given. Unless kRooted, its multipliers
  // have their 2 x 2 blocks in place of the roots.
  template <bool kRooted = true>
  JAXLINALG_INLINE SplitSlab solve(Slab (&x)[2], unsigned pair, int slab,
                                   const SlabRow* square) const {
    Multipliers m;
#pragma unroll
    for (int i = Multipliers::kRounds; i >= 0; --i) {
      const int place = Multipliers::place(slab, 4 * i, Step::kLow);
      m.packs[i] = reinterpret_cast<const Pack<float>&>(square[place + lane % 4]);
    }
    x[slab].substitute(m);
    const Pack<float>& last = m.last();
    x[slab].normalize(kRooted ? last : Pivots(last.at[1], last.at[2], last.at[3]).roots());
    const SplitSlab parts(x[slab]);
    if (slab == 0)
      parts.update(x[1], word(square + StepPart::kBlockRow),
                   word(square + StepPart::kBlockRow + Step::kLow));
    keep(x[slab], pair, slab);
    return parts;
  }

  // Adds the product of kDeep pairs to the sums of kCount later slabs from `first`, whose rows of
  // the factor begin at `right`. The sums move back by `shift`, which lets a loop stay rolled.
  template <int kCount, int kDeep>
  JAXLINALG_INLINE void add(int first, int shift, const SplitSlab* parts, const SlabRow* right) {
    right += lane / 16 * Step::kLow + lane % 16;
    unsigned b[kDeep][kCount][4];  // the high parts first
#pragma unroll
    for (int i = 0; i < kDeep * kCount; ++i) {
      unsigned (&words)[4] = b[i / kCount][i % kCount];
      ldmatrix_x4(right[i % kCount * StepPart::kBlockRow + i / kCount * 16].at, words[0], words[1],
                  words[2], words[3]);
    }
    float products[kCount][4] = {};
    const auto multiply = [&](int pair, int own, int other) {
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        multiply_pair(products[i], parts + 2 * pair, own, b[pair][i] + 2 * other);
    };
    // The tensor cores truncate, so they sum from zero, with the small products first.
#pragma unroll
    for (int pair = 0; pair < kDeep; ++pair) multiply(pair, 1, 0), multiply(pair, 0, 1);
#pragma unroll
    for (int pair = 0; pair < kDeep; ++pair) multiply(pair, 0, 0);
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i)
      sums[first - shift + i / 4][i % 4] = sums[first + i / 4][i % 4] + products[i / 4][i % 4];
  }

 private:
  Scale<float> scales_[2];
};

}  // namespace jaxlinalg::cuda::cholesky
