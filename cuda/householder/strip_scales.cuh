// The scales of a lane's two columns in a fused strip of a QR. Finding them and undoing them there
// spares most of the passes before and after the factorization.
#pragma once

#include "cuda/common/lanes.cuh"
#include "cuda/householder/column_cache.cuh"

namespace jaxlinalg::cuda::householder {

enum class StripColumns {
  kPlain,   // Not a QR's: they have no scales.
  kScaled,  // Read with their scales. The block's own rows are R's, and are stored without.
  kGiven,   // Stored likewise, but read from the input. The strip meets a single block.
};

template <StripColumns kColumns>
class StripScales {
  using Group = ColumnCache::Group;
  static constexpr bool kGiven = kColumns == StripColumns::kGiven;

 public:
  // For the warp whose first column is `left`.
  JAXLINALG_INLINE StripScales(const ColumnSizes<float>& all, int cols, unsigned matrix, int left)
      : all_(all), cols_(cols), matrix_(matrix), left_(left + threadIdx.x % kWarp / 4 * 2) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const bool known = kColumns == StripColumns::kScaled && left_ + h < cols_;
      sizes_[h] = known ? all.size(matrix, left_ + h) : 0;
    }
  }

  // Scales further rows by the largest entries so far, as an online softmax does.
  template <int kGroups>
  JAXLINALG_INLINE void measure_and_apply(Group (&x)[kGroups]) {
    if constexpr (kGiven) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const int before = scale(h).exponent();
#pragma unroll
        for (int i = 0; i < 2 * kGroups; ++i)
          sizes_[h] = larger(sizes_[h], magnitude(x[i / 2][2 * h + i % 2]));
        sizes_[h] = lanes_max<4>(sizes_[h]);
        const int change = larger(scale(h).exponent() - before, 1 - Exponent<float>::kBias);
        changes_[h] = Scale<float>{change}.factor();
      }
      apply(x);
    }
  }

  // Brings sums over the earlier rows to the scales that the latest ones have got.
  template <int kGroups>
  JAXLINALG_INLINE void rescale(Group (&sums)[kGroups]) const {
    if constexpr (kGiven) map(sums, [&](float sum, int h) { return sum * changes_[h]; });
  }

  // Once all rows are measured.
  JAXLINALG_INLINE void record() const {
    if constexpr (kGiven) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        if (threadIdx.x % 4 == 0 && left_ + h < cols_) all_.record(matrix_, left_ + h, sizes_[h]);
      }
      sync_warp();
    }
  }

  template <int kGroups>
  JAXLINALG_INLINE void apply(Group (&x)[kGroups]) const {
    if constexpr (kGiven) map(x, [&](float entry, int h) { return scale(h).applied(entry); });
  }

  template <int kGroups>
  JAXLINALG_INLINE void undo(Group (&x)[kGroups]) const {
    if constexpr (kColumns != StripColumns::kPlain)
      map(x, [&](float entry, int h) { return scale(h).undone(entry); });
  }

 private:
  JAXLINALG_INLINE ColumnScale<float> scale(int h) const { return all_.scale_for(sizes_[h]); }

  template <int kGroups, class Map>
  JAXLINALG_INLINE static void map(Group (&x)[kGroups], Map mapped) {
#pragma unroll
    for (int i = 0; i < 4 * kGroups; ++i) x[i / 4][i % 4] = mapped(x[i / 4][i % 4], i % 4 / 2);
  }

  const ColumnSizes<float>& all_;
  const int cols_;
  const unsigned matrix_;
  const int left_;
  int sizes_[2];
  float changes_[2];
};

}  // namespace jaxlinalg::cuda::householder
