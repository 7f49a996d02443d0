// One step's part of a factor, on its way from global memory to the tensor cores.
#pragma once

#include "cuda/gemm/accumulator.cuh"
#include "cuda/gemm/tiling.cuh"

namespace jaxlinalg::cuda::gemm {

// kWidth rows (or columns) of the result by kDepth terms. It lies as it does in global memory:
// the terms run along the stored rows, or with kAcross across them, and then they are conjugated.
// With kInOrder, doubles have the tensor cores' own order of rows in place of Fragment's, which
// gives a lane adjacent columns of the sums.
template <class T, int kWidth, int kDepth, bool kAcross, bool kInOrder = false>
struct alignas(16) OperandTile {
  static constexpr int kPack = Pack<T>::kSize, kChunk = 4 * kPack;
  static constexpr int kRows = kAcross ? kDepth : kWidth, kCols = kAcross ? kWidth : kDepth;
  static constexpr int kPadding =  // against bank conflicts
      kInOrder || (kAcross && kPack == 4) ? 2 * kPack : kPack;
  // A product wants the top and the bottom row's doubles in adjacent registers. Loaded one by one
  // they go there with no moves.
  static constexpr bool kByEntries = std::is_same_v<T, double>;

  T at[kRows][kCols + kPadding];

  // Across, the terms that the four lanes of a row read together are made neighbours.
  JAXLINALG_INLINE static int place(int row) {
    return kAcross && !kByEntries ? row / kChunk * kChunk + row % kPack * 4 + row % kChunk / kPack
                                  : row;
  }

  // A thread's way through the steps of a tile. Those from `begin` to before `end` are aligned and
  // whole, and meet no triangle's edge.
  struct Walk {
    const T* source;
    int begin, end;
  };

  // For `width` rows or columns of the result from `first`, and the terms from `k` to before
  // `stop`.
  template <int kThreads>
  JAXLINALG_INLINE static Walk walk(const Factor<T>& factor, std::int64_t matrix,
                                    std::int64_t first, int width, std::int64_t k,
                                    std::int64_t stop) {
    constexpr int kPerRow = kCols / kPack, kFar = 1 << 30;
    const T* const corner = &factor.matrices(matrix, kAcross ? k : first, kAcross ? first : k);
    Walk found{
        corner + threadIdx.x / kPerRow * factor.matrices.stride + threadIdx.x % kPerRow * kPack, 0,
        places_before(stop, k, kFar) / kDepth};
    if (reinterpret_cast<std::uintptr_t>(corner) % 16 != 0 || factor.matrices.stride % kPack != 0 ||
        width < kWidth)
      found.end = 0;
    if (factor.triangle == Triangle::kFull) return found;
    if ((factor.triangle == Triangle::kUpper) != kAcross) {
      found.begin = ceil_div(places_before(first + kWidth, k, kFar), kDepth);
    } else {
      found.end = smaller(found.end, places_before(first, k, kFar) / kDepth);
    }
    return found;
  }

  // Starts the copies of such a step, and says whether it is one.
  template <int kThreads>
  JAXLINALG_INLINE bool fetch_whole(const Walk& walk, int step, std::int64_t stride) {
    constexpr int kPerRow = kCols / kPack, kStep = kThreads / kPerRow;
    if (step < walk.begin || step >= walk.end) return false;
    const T* source = walk.source + step * (kAcross ? kDepth * stride : kDepth);
#pragma unroll
    for (int start = 0; start < kRows; start += kStep, source += kStep * stride) {
      const int row = start + threadIdx.x / kPerRow;
      copy_async(reinterpret_cast<Pack<T>*>(&at[place(row)][threadIdx.x % kPerRow * kPack]),
                 reinterpret_cast<const Pack<T>*>(source), start + kStep <= kRows || row < kRows);
    }
    return true;
  }

  // Starts the copies of `width` x `depth` entries from `first` and term `k`. The rest is zero.
  template <int kThreads>
  JAXLINALG_INLINE void fetch(const Factor<T>& factor, std::int64_t matrix, std::int64_t first,
                              int width, std::int64_t k, int depth) {
    constexpr int kPerRow = kCols / kPack, kStep = kThreads / kPerRow;
    static_assert(kThreads % kPerRow == 0);
    const std::int64_t top = kAcross ? k : first, left = kAcross ? first : k;
    const int rows = kAcross ? depth : width, cols = kAcross ? width : depth;
    const int start_row = threadIdx.x / kPerRow, col = threadIdx.x % kPerRow * kPack;
    const T* const corner = &factor.matrices(matrix, top, left);
    const T* source = corner + start_row * factor.matrices.stride + col;
    const bool aligned =
        reinterpret_cast<std::uintptr_t>(corner) % 16 == 0 && factor.matrices.stride % kPack == 0;
    const bool triangular = factor.triangle != Triangle::kFull && left < factor.triangle_cols;
    const bool clear = !triangular || (factor.triangle == Triangle::kUpper ? top + kRows <= left
                                                                           : top >= left + kCols);

    if (clear) {
      const auto copy_column = [&]<class Unit>(int offset, int bytes, Unit) {
#pragma unroll
        for (int start = 0; start < kRows; start += kStep) {
          const int row = start + start_row;
          if (start + kStep > kRows && row >= kRows) break;
          copy_async_padded(
              reinterpret_cast<Unit*>(&at[place(row)][col + offset]),
              reinterpret_cast<const Unit*>(source + start * factor.matrices.stride + offset),
              row < rows ? bytes : 0);
        }
      };
      if (aligned)
        return copy_column(0, larger(0, smaller(cols - col, kPack)) * sizeof(T), Pack<T>{});
#pragma unroll 1
      for (int e = 0; e < kPack; ++e) copy_column(e, col + e < cols ? sizeof(T) : 0, T{});
      return;
    }

    // In each row, the columns of the triangle that are read lie before the diagonal or after it.
    const int shaped = triangular ? places_before(factor.triangle_cols, left, kCols) : 0;
    const int shift = static_cast<int>(
        larger<std::int64_t>(-kRows - 1, smaller<std::int64_t>(top - left, kCols)));
#pragma unroll 1
    for (int row = start_row; row < kRows; row += kStep, source += kStep * factor.matrices.stride) {
      const int diagonal = row + shift, end = row < rows ? cols : 0;
      const bool upper = factor.triangle == Triangle::kUpper;
      const int gap_begin = upper ? 0 : diagonal + (factor.triangle == Triangle::kLower);
      const int gap_end = upper ? smaller(diagonal, shaped) : shaped;
      const int one = factor.triangle == Triangle::kUnitLower && diagonal < smaller(shaped, end)
                          ? diagonal
                          : -1;
      T* const target = &at[place(row)][col];
      const bool whole = col + kPack <= end && (col + kPack <= gap_begin || col >= gap_end);
      const bool blank =
          col >= end || (col >= gap_begin && col + kPack <= gap_end && !within(one - col, kPack));
      if (aligned && (whole || blank)) {
        copy_async_padded(reinterpret_cast<Pack<T>*>(target),
                          reinterpret_cast<const Pack<T>*>(source), whole ? 16 : 0);
        continue;
      }
#pragma unroll
      for (int e = 0; e < kPack; ++e) {
        const bool read = col + e < end && (col + e < gap_begin || col + e >= gap_end);
        copy_async(target + e, source + e, read);
        if (!read) target[e] = from_real<T>(col + e == one);
      }
    }
  }

  // Starts the copies of any step of the tile, for the same rows or columns as `walk` has.
  template <int kThreads>
  JAXLINALG_INLINE void fetch_step(const Factor<T>& factor, const Walk& walk,
                                   const ProductTile& tile, int step, std::int64_t first,
                                   int width) {
    if (fetch_whole<kThreads>(walk, step, factor.matrices.stride)) return;
    const std::int64_t k = tile.begin + std::int64_t{step} * kDepth;
    fetch<kThreads>(factor, tile.matrix, first, width, k, places_before(tile.end, k, kDepth));
  }

  JAXLINALG_INLINE static int own_row() {
    return kInOrder ? threadIdx.x % kWarp / 4 : Fragment::row();
  }

  // The lane's fragment of the eight rows from `first`, for the kChunk terms from `k`.
  JAXLINALG_INLINE Pack<T> fragment(int first, int k) const {
    if constexpr (kByEntries) {
      constexpr int kApart = kInOrder ? 4 : 2;
      const int row = first + own_row(), quarter = Fragment::quarter();
      const int term = k + (kInOrder ? quarter : quarter % 2 + quarter / 2 * 4);
      if (kAcross) return {at[term][row], at[term + kApart][row]};
      return {at[row][term], at[row][term + kApart]};
    } else if constexpr (kAcross) {
      Pack<T> pack;
#pragma unroll
      for (int e = 0; e < kPack; ++e) {
        const T entry = at[k + 4 * e + Fragment::quarter()][first + Fragment::row()];
        if constexpr (std::is_same_v<T, Complex128>) {
          pack.at[e] = {entry.re, flip_sign(entry.im)};
        } else {
          pack.at[e] = conj(entry);
        }
      }
      return pack;
    } else {
      return load_pack(&at[first + Fragment::row()][k + Fragment::quarter() * kPack]);
    }
  }
};

}  // namespace jaxlinalg::cuda::gemm
