// Moves part of a float32 tile between the matrix and TileStorage, by one warp. An upper triangle
// is transposed on the way.
#pragma once

#include "cuda/cholesky/trapezoid.cuh"
#include "cuda/cholesky/warp_rows.cuh"
#include "cuda/common/streaming.cuh"

namespace jaxlinalg::cuda::cholesky {

// Up to 32 rows and columns of `tile`, from a row that is a multiple of 8. If the corner lies
// beyond the diagonal, so must all.
class SquareCopy {
 public:
  JAXLINALG_INLINE SquareCopy(const Trapezoid& tile, int top, int left)
      : part_{tile.n,          tile.top + top,   tile.left + left,
              tile.rows - top, tile.cols - left, tile.upper},
        corner_(TileStorage::get().tile.valid_row(top) + left),
        below_(part_.top - part_.left) {}

  // Starts the copies. What the diagonal crosses may come whole.
  JAXLINALG_INLINE void fetch(const float* a, bool to_symmetrize) const {
    if (below_ < 0) return;
    if (to_symmetrize) {
      if (lane() < part_.cols) prefetch(mirror(a, 0, lane()));
    } else if (part_.upper) {
      return fetch_upper(a);
    }
    is_aligned(a) ? fetch_lower<Pack<float>>(a) : fetch_lower<Vector<float, 1>>(a);
  }

  // Waits for `fetch`, and takes the mean of each entry and its mirror image.
  JAXLINALG_INLINE void symmetrize(const float* a) const {
    const int cols = cols_before(0);
    const float* source = mirror(a, lane(), 0);
    float image[kHalfStep];
#pragma unroll
    for (int i = 0; i < kHalfStep; ++i, source += part_.n) image[i] = i < cols ? *source : 0;
    wait_for_copies();
    sync_warp();
#pragma unroll
    for (int i = 0; i < kHalfStep; i += 4) {
      if (i >= cols) break;
      Pack<float> pack = load_pack(own_row() + i);
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        if (i + e < cols) pack.at[e] = hermitian_mean(pack.at[e], image[i + e]);
      }
      store_pack(own_row() + i, pack);
    }
  }

  // With zeros beyond the diagonal.
  JAXLINALG_INLINE void store(float* factor) const {
    if (part_.upper) return store_upper(factor);
    is_aligned(factor) ? store_lower<Pack<float>>(factor) : store_lower<Vector<float, 1>>(factor);
  }

 private:
  static constexpr int kTogether = 8;  // of a lane's vectors

  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }
  JAXLINALG_INLINE float* own_row() const { return corner_ + PermutedTile::offset(lane()); }

  // Those of the lane's row that lie left of the diagonal, and so many beyond.
  JAXLINALG_INLINE int cols_before(int beyond) const {
    return lane() < part_.rows ? smaller(part_.cols, below_ + lane() + beyond) : 0;
  }

  // A lane's row is a column of the mirror image.
  template <class T>
  JAXLINALG_INLINE T* mirror(T* matrix, int row, int col) const {
    return part_.address(matrix, part_.left + col, part_.top + row);
  }

  JAXLINALG_INLINE void fetch_upper(const float* a) const {
    const float* source = mirror(a, lane(), 0);
    const int cols = cols_before(1);
#pragma unroll
    for (int i = 0; i < kHalfStep; ++i, source += part_.n)
      copy_async(own_row() + i, source, i < cols);
  }

  JAXLINALG_INLINE void store_upper(float* factor) const {
    if (lane() >= part_.rows) return;
    float row[kHalfStep], *target = mirror(factor, lane(), 0);
    load_packs(row, own_row());
    const int cols = cols_before(1);
#pragma unroll
    for (int i = 0; i < kHalfStep; ++i, target += part_.n) {
      if (i < part_.cols) store_streaming(target, i < cols ? row[i] : 0);
    }
  }

  JAXLINALG_INLINE bool is_aligned(const float* matrix) const {
    return (reinterpret_cast<std::uintptr_t>(matrix) | part_.n * sizeof(float)) % 16 == 0;
  }

  // Calls visit(how many exist, columns beyond the diagonal, in the tile, in the matrix) for runs
  // of kTogether vectors down a column.
  template <class V, class T, class Visit>
  JAXLINALG_INLINE void for_each_run(T* matrix, Visit visit) const {
    constexpr int kAcross = kHalfStep / V::kSize;
    const int col = lane() % kAcross * V::kSize, rows = col < part_.cols ? part_.rows : 0;
#pragma unroll 1
    for (int first = 0; first < kWarp; first += V::kSize * kTogether) {
      if (first > 0 && first >= part_.rows) break;
      const int top = first + lane() / kAcross * kTogether;
      visit(rows - top, col - top - below_, corner_ + top * PermutedTile::kStride + col,
            part_.address(matrix, part_.top + top, part_.left + col));
    }
  }

  template <class V>
  JAXLINALG_INLINE void fetch_lower(const float* a) const {
    for_each_run<V>(a, [&](int count, int, float* own, const float* source) {
#pragma unroll
      for (int i = 0; i < kTogether; ++i, source += part_.n) {
        copy_async_once(reinterpret_cast<V*>(own + PermutedTile::offset(i)),
                        reinterpret_cast<const V*>(source), i < count);
      }
    });
  }

  template <class V>
  JAXLINALG_INLINE void store_lower(float* factor) const {
    for_each_run<V>(factor, [&](int count, int beyond, const float* own, float* target) {
      V vectors[kTogether] = {};
      if (below_ >= 0 && count > 0) {
#pragma unroll
        for (int i = 0; i < kTogether; ++i)
          vectors[i] = *reinterpret_cast<const V*>(own + PermutedTile::offset(i));
      }
      if (within(below_, kHalfStep)) {
#pragma unroll
        for (int i = 0; i < kTogether * V::kSize; ++i) {
          if (beyond > i / V::kSize - i % V::kSize) vectors[i / V::kSize].at[i % V::kSize] = 0;
        }
      }
#pragma unroll
      for (int i = 0; i < kTogether; ++i, target += part_.n) {
        if (i < count) store_streaming(reinterpret_cast<V*>(target), vectors[i]);
      }
    });
  }

  const Trapezoid part_;  // whose rows and columns may go on beyond the square
  float* const corner_;
  const int below_;  // the diagonal, of the corner
};

}  // namespace jaxlinalg::cuda::cholesky
