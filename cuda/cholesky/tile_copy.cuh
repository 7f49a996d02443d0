// Moves a tile of Hopper's tiled Cholesky between the matrix and shared memory.
#pragma once

#include "cuda/cholesky/shared_storage.cuh"

namespace jaxlinalg::cuda::cholesky {

// For the epilogue's warps. Each warp moves its own 32 rows. An upper triangle is left to
// Trapezoid.
class TileCopy {
 public:
  JAXLINALG_INLINE TileCopy(const TiledTask& task, const TileJob& job)
      : storage_(SharedStorage::get()), task_(task), job_(job) {}

  JAXLINALG_INLINE void fetch() const {
    const Trapezoid& part = job_.part;
    const float* const a = task_.input<float>(job_.matrix);
    if (task_.symmetrize && !job_.on_diagonal()) prefetch_mirror(a);
    if (part.upper) {
      part.fetch<kThreads>(a, storage_.tile);
    } else {
      for_own_columns([&]<class V>(int col, V) { fetch_column<V>(a, col); });
    }
    const Scale<float>* const scales = task_.header(job_.matrix).scales() + threadIdx.x;
    copy_async(storage_.row_scales + threadIdx.x, scales + part.top, threadIdx.x < part.rows);
    copy_async(storage_.col_scales + threadIdx.x, scales + part.left, threadIdx.x < part.cols);
    if (task_.symmetrize)
      part.upper ? part.symmetrize<kThreads>(a, storage_.tile, SharedStorage::sync_epilogue)
                 : symmetrize(a);
    wait_for_copies();
    storage_.tile_fetched.arrive();
  }

  // After a barrier. The next fetch may follow.
  JAXLINALG_INLINE void store() const {
    float* const factor = task_.output<float>(job_.matrix);
    if (job_.part.upper) {
      job_.part.store<kThreads>(factor, storage_.tile);
      return SharedStorage::sync_epilogue();
    }
    for_own_columns([&]<class V>(int col, V) { store_column<V>(factor, col); });
    sync_warp();  // Another matrix of a table may give the lanes other columns.
  }

 private:
  static constexpr int kThreads = SharedStorage::kEpilogueThreads;

  JAXLINALG_INLINE static int top() { return threadIdx.x / kWarp * kWarp; }
  JAXLINALG_INLINE int rows(int col) const {
    return col < job_.part.cols ? job_.part.rows - top() : 0;
  }

  // For a multiple of 8, and one below 8.
  template <class V>
  JAXLINALG_INLINE V& own(int eight, int i, int col) const {
    return *reinterpret_cast<V*>(storage_.tile.valid_row(top()) + col +
                                 eight * PermutedTile::kStride + PermutedTile::offset(i));
  }

  // Calls visit(col, vector) for one column of packs, or if the rows are not aligned for four of
  // entries.
  template <class Visit>
  JAXLINALG_INLINE void for_own_columns(Visit visit) const {
    const auto starts = reinterpret_cast<std::uintptr_t>(task_.input<float>(job_.matrix)) |
                        reinterpret_cast<std::uintptr_t>(task_.output<float>(job_.matrix));
    const int lane = threadIdx.x % kWarp;
    if ((starts | task_.n * sizeof(float)) % 16 == 0) return visit(4 * lane, Pack<float>{});
#pragma unroll 1
    for (int col = lane; col < kHalfTile; col += kWarp) visit(col, Vector<float, 1>{});
  }

  template <class V>
  JAXLINALG_INLINE void fetch_column(const float* a, int col) const {
    const Trapezoid& part = job_.part;
    const int first = job_.on_diagonal() ? larger(0, col - top()) : 0;
    const int count = larger(0, rows(col) - first);
    const float* source = part.address(a, part.top + top(), part.left + col);
#pragma unroll 1
    for (int eight = 0; eight < kWarp; eight += 8) {
#pragma unroll
      for (int i = 0; i < 8; ++i, source += part.n) {
        copy_async(&own<V>(eight, i, col), reinterpret_cast<const V*>(source),
                   within(eight + i - first, count));
      }
    }
  }

  template <class V>
  JAXLINALG_INLINE void store_column(float* factor, int col) const {
    const Trapezoid& part = job_.part;
    float* target = part.address(factor, part.top + top(), part.left + col);
#pragma unroll 1
    for (int eight = 0; eight < kWarp; eight += 8) {
      V vectors[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) vectors[i] = own<V>(eight, i, col);
      if (job_.on_diagonal()) {
#pragma unroll
        for (int i = 0; i < 8 * V::kSize; ++i) {
          if (col - top() - eight > i / V::kSize - i % V::kSize)
            vectors[i / V::kSize].at[i % V::kSize] = 0;
        }
      }
#pragma unroll
      for (int i = 0; i < 8; ++i, target += part.n) {
        if (eight + i < rows(col)) *reinterpret_cast<V*>(target) = vectors[i];
      }
    }
  }

  JAXLINALG_INLINE void prefetch_mirror(const float* a) const {
    constexpr int kLine = 128 / sizeof(float);
    const Trapezoid& p = job_.part;
    if (threadIdx.x >= (p.upper ? p.rows : p.cols)) return;
    const float* const row =
        p.address(a, (p.upper ? p.top : p.left) + threadIdx.x, p.upper ? p.left : p.top);
    for (int col = 0; col < (p.upper ? p.cols : p.rows); col += kLine) prefetch(row + col);
  }

  // Trapezoid's, with many more loads under way. A thread's row is a column of the mirror image.
  JAXLINALG_INLINE void symmetrize(const float* a) const {
    constexpr int kTogether = 32;
    const Trapezoid& part = job_.part;
    const int row = threadIdx.x, cols = row >= part.rows ? 0 : job_.on_diagonal() ? row : part.cols;
    const float* source = part.address(a, part.left, part.top + row);
    wait_for_copies();
    SharedStorage::sync_epilogue();
#pragma unroll 1
    for (int left = 0; left < cols; left += kTogether) {
      float mirror[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i, source += part.n)
        mirror[i] = left + i < cols ? *source : 0;
#pragma unroll
      for (int i = 0; i < kTogether; i += 4) {
        Pack<float> pack = load_pack(storage_.tile.valid_row(row) + left + i);
#pragma unroll
        for (int e = 0; e < 4; ++e) {
          if (left + i + e < cols) pack.at[e] = hermitian_mean(pack.at[e], mirror[i + e]);
        }
        store_pack(storage_.tile.valid_row(row) + left + i, pack);
      }
    }
  }

  SharedStorage& storage_;
  const TiledTask& task_;
  const TileJob job_;
};

}  // namespace jaxlinalg::cuda::cholesky
