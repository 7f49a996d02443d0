// Moves a tile of Hopper's tiled Cholesky between the matrix and shared memory.
#pragma once

#include "cuda/cholesky/crew.cuh"

namespace jaxlinalg::cuda {

// For the solvers. Where the rows lie in whole packs, each warp moves its own 32, with a pack for
// each lane. All else is left to Trapezoid.
class Mover {
 public:
  JAXLINALG_INLINE Mover(const TiledTask& task, const TileJob& job)
      : crew_(Crew::shared()), task_(task), job_(job) {}

  JAXLINALG_INLINE void fetch() const {
    const Trapezoid& part = job_.part;
    const float* const a = task_.input<float>(job_.matrix);
    if (task_.symmetrize && !job_.on_diagonal()) prefetch_mirror(a);
    if (in_packs()) {
      const int first = job_.on_diagonal() ? larger(0, col() - top()) : 0,
                count = larger(0, rows() - first);
      const float* source = part.address(a, part.top + top(), part.left + col());
#pragma unroll 1
      for (int eight = 0; eight < kWarp; eight += 8) {
#pragma unroll
        for (int i = 0; i < 8; ++i, source += part.n) {
          copy_async(reinterpret_cast<Pack<float>*>(own(eight) + DealtTile::offset(i)),
                     reinterpret_cast<const Pack<float>*>(source),
                     within(eight + i - first, count));
        }
      }
    } else {
      part.fetch<kThreads>(a, crew_.tile);
    }
    const Scale<float>* const scales = task_.ledger(job_.matrix).scales() + threadIdx.x;
    copy_async(crew_.row_scales + threadIdx.x, scales + part.top, threadIdx.x < part.rows);
    copy_async(crew_.col_scales + threadIdx.x, scales + part.left, threadIdx.x < part.cols);
    if (task_.symmetrize)
      part.upper ? part.symmetrize<kThreads>(a, crew_.tile, Crew::meet_solvers) : symmetrize(a);
    wait_for_copies();
    crew_.tile_fetched.arrive();
  }

  // After a barrier. The next fetch may follow.
  JAXLINALG_INLINE void store() const {
    const Trapezoid& part = job_.part;
    float* const factor = task_.output<float>(job_.matrix);
    if (!in_packs()) {
      part.store<kThreads>(factor, crew_.tile);
      return Crew::meet_solvers();
    }
    constexpr int kTogether = 8;
    float* target = part.address(factor, part.top + top(), part.left + col());
#pragma unroll 1
    for (int first = 0; first < kWarp; first += kTogether) {
      Pack<float> packs[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) packs[i] = load_pack(own(first) + DealtTile::offset(i));
      if (job_.on_diagonal()) {
#pragma unroll
        for (int i = 0; i < 4 * kTogether; ++i) {
          if (col() - top() - first > i / 4 - i % 4) packs[i / 4].at[i % 4] = 0;
        }
      }
#pragma unroll
      for (int i = 0; i < kTogether; ++i, target += part.n) {
        if (first + i < rows()) store_pack(target, packs[i]);
      }
    }
  }

 private:
  static constexpr int kThreads = Crew::kSolvers;

  JAXLINALG_INLINE static int top() { return threadIdx.x / kWarp * kWarp; }
  JAXLINALG_INLINE static int col() { return threadIdx.x % kWarp * 4; }
  JAXLINALG_INLINE int rows() const { return col() < job_.part.cols ? job_.part.rows - top() : 0; }
  // For a multiple of 8.
  JAXLINALG_INLINE float* own(int i) const {
    return crew_.tile.valid_row(top()) + col() + i * DealtTile::kStride;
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
    Crew::meet_solvers();
#pragma unroll 1
    for (int left = 0; left < cols; left += kTogether) {
      float mirror[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i, source += part.n)
        mirror[i] = left + i < cols ? *source : 0;
#pragma unroll
      for (int i = 0; i < kTogether; i += 4) {
        Pack<float> pack = load_pack(crew_.tile.valid_row(row) + left + i);
#pragma unroll
        for (int e = 0; e < 4; ++e) {
          if (left + i + e < cols) pack.at[e] = hermitian_mean(pack.at[e], mirror[i + e]);
        }
        store_pack(crew_.tile.valid_row(row) + left + i, pack);
      }
    }
  }

  // The same for all jobs.
  JAXLINALG_INLINE bool in_packs() const {
    const auto starts = reinterpret_cast<std::uintptr_t>(task_.buffers.a) |
                        reinterpret_cast<std::uintptr_t>(task_.buffers.factor);
    return !task_.upper && (starts | task_.n * sizeof(float)) % 16 == 0;
  }

  Crew& crew_;
  const TiledTask& task_;
  const TileJob job_;
};

}  // namespace jaxlinalg::cuda
