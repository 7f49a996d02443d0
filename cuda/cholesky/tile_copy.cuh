// Moves a tile of Hopper's tiled Cholesky between the matrix and shared memory.
#pragma once

#include "cuda/cholesky/shared_storage.cuh"
#include "cuda/common/streaming.cuh"

namespace jaxlinalg::cuda::cholesky {

// By the copier warps, which take turns with the squares of a step. An upper triangle is transposed
// on the way.
class TileCopy {
 public:
  TileCopy() = default;

  JAXLINALG_INLINE TileCopy(const TiledTask& task, const Job& job, int warp)
      : part_(TileJob(task, job).part),
        header_(task.header(job.matrix)),
        a_(task.input<float>(job.matrix)),
        factor_(task.output<float>(job.matrix)),
        symmetrizes_(task.symmetrize),
        warp_(warp) {}

  JAXLINALG_INLINE void fetch(int step) const {
    SharedStorage& storage = SharedStorage::get();
    const auto fetch_scale = [&](Scale<float>* scales, int index, int first, int count) {
      copy_async(scales + index, header_.scale(first + index), index < count);
    };
    if (step == 0) {
#pragma unroll
      for (int top = 0; top < kHalfTile; top += SharedStorage::kCopyThreads)
        fetch_scale(storage.row_scales, top + threadIdx.x, part_.top, part_.rows);
    }
    if (warp_ == 0)
      fetch_scale(storage.col_scales, step * kHalfStep + lane(), part_.left, part_.cols);
    for_each_square(step, [&](const Square& square) {
      if (square.below < 0) return;
      if (symmetrizes_) {
        if (lane() < square.cols) prefetch(mirror(a_, square, 0, lane()));
      } else if (part_.upper) {
        return fetch_upper(square);
      }
      is_aligned(a_) ? fetch_lower<Pack<float>>(square) : fetch_lower<Vector<float, 1>>(square);
    });
    if (symmetrizes_) for_each_square(step, [&](const Square& square) { symmetrize(square); });
    storage.fetched[step].arrive_after_copies();
  }

  // The next fetch may follow.
  JAXLINALG_INLINE void store(int step) const {
    for_each_square(step, [&](const Square& square) {
      if (part_.upper) return store_upper(square);
      is_aligned(factor_) ? store_lower<Pack<float>>(square)
                          : store_lower<Vector<float, 1>>(square);
    });
  }

  // After the last fetch, since it may be part of the input.
  JAXLINALG_INLINE void clear_mirror() const {
    if (part_.top == part_.left) return;
    if (symmetrizes_) named_barrier_sync(SharedStorage::kCopiersSync, SharedStorage::kCopyThreads);
    part_.clear_mirror<SharedStorage::kCopyThreads>(factor_, 0);
    sync_warp();
  }

 private:
  static constexpr int kTogether = 8;  // of a lane's vectors

  struct Square {
    int top, left;  // in the tile
    int rows, cols;
    int below;  // the diagonal

    JAXLINALG_INLINE float* row(int index) const {
      return SharedStorage::get().tile.valid_row(top) + left + PermutedTile::offset(index);
    }

    // Those of the lane's row that lie left of the diagonal, and so many beyond.
    JAXLINALG_INLINE int cols_before(int beyond) const {
      return lane() < rows ? smaller(cols, below + lane() + beyond) : 0;
    }
  };

  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }

  template <class Visit>
  JAXLINALG_INLINE void for_each_square(int step, Visit visit) const {
    const int left = step * kHalfStep;
    if (left >= part_.cols) return;
#pragma unroll 1
    for (int top = warp_ * kWarp; top < part_.rows; top += SharedStorage::kCopyThreads) {
      visit(Square{top, left, part_.rows - top, part_.cols - left,
                   part_.top + top - part_.left - left});
      sync_warp();
    }
  }

  // A lane's row is a column of the mirror image.
  template <class T>
  JAXLINALG_INLINE T* mirror(T* matrix, const Square& square, int row, int col) const {
    return part_.address(matrix, part_.left + square.left + col, part_.top + square.top + row);
  }

  JAXLINALG_INLINE void fetch_upper(const Square& square) const {
    const float* source = mirror(a_, square, lane(), 0);
    const int cols = square.cols_before(1);
#pragma unroll
    for (int i = 0; i < kHalfStep; ++i, source += part_.n)
      copy_async(square.row(lane()) + i, source, i < cols);
  }

  JAXLINALG_INLINE void store_upper(const Square& square) const {
    if (lane() >= square.rows) return;
    float row[kHalfStep], *target = mirror(factor_, square, lane(), 0);
    load_packs(row, square.row(lane()));
    const int cols = square.cols_before(1);
#pragma unroll
    for (int i = 0; i < kHalfStep; ++i, target += part_.n) {
      if (i < square.cols) store_streaming(target, i < cols ? row[i] : 0);
    }
  }

  JAXLINALG_INLINE bool is_aligned(const float* matrix) const {
    return (reinterpret_cast<std::uintptr_t>(matrix) | part_.n * sizeof(float)) % 16 == 0;
  }

  // Calls visit(how many exist, columns beyond the diagonal, in the tile, in the matrix) for runs
  // of kTogether vectors down a column.
  template <class V, class T, class Visit>
  JAXLINALG_INLINE void for_each_run(T* matrix, const Square& square, Visit visit) const {
    constexpr int kAcross = kHalfStep / V::kSize;
    const int col = lane() % kAcross * V::kSize, rows = col < square.cols ? square.rows : 0;
#pragma unroll 1
    for (int first = 0; first < kWarp; first += V::kSize * kTogether) {
      const int top = first + lane() / kAcross * kTogether;
      visit(rows - top, col - top - square.below, square.row(0) + top * PermutedTile::kStride + col,
            part_.address(matrix, part_.top + square.top + top, part_.left + square.left + col));
    }
  }

  // A square on the diagonal comes whole.
  template <class V>
  JAXLINALG_INLINE void fetch_lower(const Square& square) const {
    for_each_run<V>(a_, square, [&](int count, int, float* own, const float* source) {
#pragma unroll
      for (int i = 0; i < kTogether; ++i, source += part_.n) {
        copy_async_once(reinterpret_cast<V*>(own + PermutedTile::offset(i)),
                        reinterpret_cast<const V*>(source), i < count);
      }
    });
  }

  template <class V>
  JAXLINALG_INLINE void store_lower(const Square& square) const {
    for_each_run<V>(factor_, square, [&](int count, int beyond, const float* own, float* target) {
      V vectors[kTogether] = {};
      if (square.below >= 0) {
#pragma unroll
        for (int i = 0; i < kTogether; ++i)
          vectors[i] = *reinterpret_cast<const V*>(own + PermutedTile::offset(i));
      }
      if (square.below == 0) {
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

  JAXLINALG_INLINE void symmetrize(const Square& square) const {
    const int cols = square.cols_before(0);
    const float* source = mirror(a_, square, lane(), 0);
    float image[kHalfStep];
#pragma unroll
    for (int i = 0; i < kHalfStep; ++i, source += part_.n) image[i] = i < cols ? *source : 0;
    wait_for_copies();
    sync_warp();
#pragma unroll
    for (int i = 0; i < kHalfStep; i += 4) {
      if (i >= cols) break;
      Pack<float> pack = load_pack(square.row(lane()) + i);
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        if (i + e < cols) pack.at[e] = hermitian_mean(pack.at[e], image[i + e]);
      }
      store_pack(square.row(lane()) + i, pack);
    }
  }

  Trapezoid part_;
  WorkspaceHeader header_;
  const float* a_;
  float* factor_;
  bool symmetrizes_;
  int warp_;
};

}  // namespace jaxlinalg::cuda::cholesky
