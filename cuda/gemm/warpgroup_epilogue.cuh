// The epilogue: a warp's 16 rows of a tile of the result, on their way between global memory and
// its registers.
#pragma once

#include "cuda/gemm/tiling.cuh"
#include "cuda/gemm/warpgroup_operand.cuh"

namespace jaxlinalg::cuda::gemm {

struct ResultRows {
  float* corner;
  std::int64_t stride;
  int rows, cols;
  int diagonal;  // the column in which it crosses the first row
  Triangle written;
  bool in_packs;

  JAXLINALG_INLINE ResultRows(const TiledProduct<float>& p, const ProductTile& tile, int first)
      : corner(p.corner(tile) + first * p.result.stride),
        stride(p.result.stride),
        rows(tile.rows - first),
        cols(tile.cols),
        diagonal(tile.top + first - tile.left),
        written(p.splits.value > 1 ? Triangle::kFull : p.written),
        in_packs(reinterpret_cast<std::uintptr_t>(corner) % 16 == 0 && (stride | cols) % 4 == 0 &&
                 written == Triangle::kFull) {}

  // The columns of a row that are written: how many, and from which.
  JAXLINALG_INLINE int first_col(int row) const {
    return written == Triangle::kUpper ? larger(0, row + diagonal) : 0;
  }

  JAXLINALG_INLINE int count(int row) const {
    const int end = written == Triangle::kLower ? smaller(cols, row + diagonal + 1) : cols;
    return row < rows ? larger(0, end - first_col(row)) : 0;
  }
};

// Shared memory for those rows. A lane's sums are, in each of two rows, a pack in every 16 columns.
template <bool kLeftAcross>
class Epilogue {
 public:
  using Sums = float[kWideTile / 8][4];

  // Starts to bring what the sums will be added to.
  JAXLINALG_INLINE void fetch(const ResultRows& r) {
    const float* source = r.corner + 4 * lane();
    if (4 * lane() >= r.cols) return;
    if (r.in_packs) {
#pragma unroll
      for (int row = 0; row < kRows; ++row, source += r.stride) {
        copy_async(&at(row, lane()), reinterpret_cast<const Pack<float>*>(source), row < r.rows);
      }
    } else {
#pragma unroll 1
      for (int row = 0; row < smaller(kRows, r.rows); ++row, source += r.stride) prefetch(source);
    }
  }

  // Adds or stores alpha times the sums.
  JAXLINALG_INLINE void finish(const ResultRows& r, const Sums& sums, float alpha,
                               bool accumulate) {
    if (!r.in_packs) {
      for_each_pack(sums, [](const Pack<float>& x, Pack<float>& staged) { staged = x; });
      sync_warp();
      finish_by_entries(r, alpha, accumulate);
    } else if (accumulate) {
      wait_for_copies();
      sync_warp();
      finish_by_packs<true>(r, sums, alpha);
      sync_warp();
    } else {
      finish_by_packs<false>(r, sums, alpha);
    }
  }

 private:
  static constexpr int kRows = 16, kPacks = kWideTile / 16;

  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }

  // The two rows that lanes reach together lie in different banks.
  JAXLINALG_INLINE Pack<float>& at(int row, int pack) {
    return packs_[row][pack ^ (row >> kLeftAcross & 1) * 4];
  }

  // Calls visit(sums, their place here) for the lane's packs, row by row.
  template <class Visit>
  JAXLINALG_INLINE void for_each_pack(const Sums& sums, Visit visit) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = RawOperand<kLeftAcross>::fragment_row(half);
      // Shuffling swaps the lane's even and odd packs, or leaves them.
      Pack<float>* const own[2] = {&at(row, lane() % 4), &at(row, lane() % 4 + 4)};
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        Pack<float> x;
#pragma unroll
        for (int e = 0; e < 4; ++e) x.at[e] = sums[i / 2 * 4 + e][2 * half + i % 2];
        visit(x, own[i % 2][i / 2 * 8]);
      }
    }
  }

  // All is read before the first store, which the compiler would not move a load past.
  template <bool kAccumulates>
  JAXLINALG_INLINE void finish_by_packs(const ResultRows& r, const Sums& sums, float alpha) {
    Pack<float> results[2 * kPacks], *result = results;
    for_each_pack(sums, [&](const Pack<float>& x, const Pack<float>& fetched) {
      *result = kAccumulates ? fetched : Pack<float>{};
#pragma unroll
      for (int e = 0; e < 4; ++e) result->at[e] = fma(x.at[e], alpha, result->at[e]);
      ++result;
    });
    const auto store = [&](int rows, int cols) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = RawOperand<kLeftAcross>::fragment_row(half);
        auto* const target = reinterpret_cast<Pack<float>*>(r.corner + row * r.stride) + lane() % 4;
        const int present = row < rows ? cols - lane() % 4 * 4 : 0;
#pragma unroll
        for (int i = 0; i < kPacks; ++i) {
          if (16 * i < present) target[4 * i] = results[half * kPacks + i];
        }
      }
    };
    if (r.rows < kRows || r.cols < kWideTile) return store(r.rows, r.cols);
    store(kRows, kWideTile);  // Constants spare the stores their predicates.
  }

  // Lanes take adjacent columns, and some rows' loads come ahead of their stores.
  JAXLINALG_INLINE void finish_by_entries(const ResultRows& r, float alpha, bool accumulate) {
    constexpr int kTogether = 8, kPerRow = kWideTile / kWarp;
#pragma unroll 1
    for (int top = 0; top < smaller(kRows, r.rows); top += kTogether) {
      const auto for_each = [&](auto visit) {
        float* entries = r.corner + top * r.stride + lane();
#pragma unroll
        for (int i = 0; i < kTogether; ++i, entries += r.stride) {
          const int place = lane() - r.first_col(top + i), count = r.count(top + i);
#pragma unroll
          for (int j = 0; j < kPerRow; ++j)
            visit(i, j, entries[j * kWarp], within(place + j * kWarp, count));
        }
      };
      float x[kTogether][kPerRow] = {};
      if (accumulate) {
        for_each([&](int i, int j, const float& entry, bool wanted) {
          if (wanted) x[i][j] = entry;
        });
      }
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const float* const sums = &at(i, lane() / 4).at[lane() % 4] + top * kWideTile;
#pragma unroll
        for (int j = 0; j < kPerRow; ++j) x[i][j] = fma(sums[j * kWarp], alpha, x[i][j]);
      }
      for_each([&](int i, int j, float& entry, bool wanted) {
        if (wanted) entry = x[i][j];
      });
    }
    sync_warp();
  }

  Pack<float> packs_[kRows][kWideTile / 4];
};

}  // namespace jaxlinalg::cuda::gemm
