// The middle step of applying a block of reflectors: W = T W or T^H W, without the whole of T.
//
// The inverse of T is the strict upper triangle of V^H V with 1 / tau on the diagonal (Joffrain et
// al., 2006), so this is a substitution with that Gram matrix. It goes by squares of 16, on the
// tensor cores, and only those on the diagonal are inverted.
#pragma once

#include "cuda/householder/panel_chunk.cuh"
#include "cuda/householder/panels.h"

namespace jaxlinalg::cuda::householder {

// A warp keeps 16 columns of W in registers, transposed, as a strip is kept.
template <class T, bool kAdjoint>
class Substituter {
  using Arithmetic = gemm::FullArithmetic<T>;
  using Chunk = PanelChunk<Arithmetic>;
  static constexpr int kRows = kChunkRows, kPack = Pack<T>::kSize;
  static constexpr int kMostChunks = kMostReflectors<T> / kRows;
  // Padded against bank conflicts.
  using Square = T[kRows][kRows + (kAdjoint && sizeof(T) == 4 ? 2 : 1) * kPack];
  using Rows = T[2][4];  // of a chunk, in the layout of two products' results

 public:
  static constexpr int kThreads = 4 * kWarp, kCols = 4 * 16;
  static_assert(kMostReflectors<T> <= kThreads);

  // Shared memory holds tau, and the squares of the Gram matrix's lower triangle, row by row.
  static constexpr std::size_t shared_bytes(int count) {
    const int chunks = ceil_div(count, kRows);
    return sizeof(T[kMostReflectors<T>]) + chunks * (chunks + 1) / 2 * sizeof(Square);
  }

  JAXLINALG_INLINE explicit Substituter(const Substitution<T>& s)
      : s_(s), chunks_(ceil_div(s.count, kRows)) {
    const auto strips = static_cast<unsigned>(ceil_div(s.cols, kCols));
    matrix_ = blockIdx.x / strips;
    left_ = std::int64_t{blockIdx.x % strips} * kCols + warp_index() * 16;
    corner_ = &s.weights(matrix_, 0, left_ + Chunk::group());
    for (int half = 0; half < 2; ++half)
      rows_[half] = left_ + Chunk::group() + 8 * half < s.cols ? s.count : 0;
  }

  JAXLINALG_INLINE void run() const {
    fetch();
    Rows w[kMostChunks] = {};
#pragma unroll
    for (int turn = 0; turn < kMostChunks; ++turn) {
      if (turn < chunks_)
        for_each(w[turn], chunk(turn), [](T& own, const T& stored) { own = stored; });
    }
    wait_for_copies();
    sync_block();
    if (threadIdx.x / kWarp * kWarp < chunks_ * kRows) invert();
    sync_block();
    if (left_ >= s_.cols) return;

    // After each turn the chunks move up by one, so the code is that of a single turn.
#pragma unroll 1
    for (int turn = 0; turn < chunks_; ++turn) {
      const int own = chunk(turn);
      // The tensor cores would truncate the diagonal's terms, which are most of the result, and
      // drop the low part of a tiny tau.
      const auto by_tau = [&](int i) -> T {
        return tau()[own * kRows + Chunk::row(i / 4 * 2 + i % 2)];
      };
#pragma unroll
      for (int i = 0; i < 8 && !kAdjoint; ++i) w[0][i / 4][i % 4] = by_tau(i) * w[0][i / 4][i % 4];
      Rows solved = {};
      multiply(solved, prepare(w[0]), square(own, own));
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const T sum = solved[i / 4][i % 4] + w[0][i / 4][i % 4];
        solved[i / 4][i % 4] = kAdjoint ? conj(by_tau(i)) * sum : sum;
      }
      for_each(solved, own, [](const T& own, T& stored) { stored = own; });
      const Factor factor = prepare(solved);
#pragma unroll
      for (int later = 1; later < kMostChunks; ++later) {
        if (later % 2 == 1 && turn + later >= chunks_) break;
        const int other = chunk(smaller(turn + later, chunks_ - 1));
        Rows change = {};
        multiply(change, factor, square(larger(own, other), smaller(own, other)));
#pragma unroll
        for (int i = 0; i < 8; ++i)
          w[later - 1][i / 4][i % 4] = w[later][i / 4][i % 4] - change[i / 4][i % 4];
      }
    }
  }

 private:
  struct Factor {
    typename Arithmetic::Prepared columns[2][Chunk::kDeep];
  };

  JAXLINALG_INLINE static T* tau() { return reinterpret_cast<T*>(shared_memory()); }

  JAXLINALG_INLINE static Square& square(int row, int col) {
    return reinterpret_cast<Square*>(tau() + kMostReflectors<T>)[row * (row + 1) / 2 + col];
  }

  JAXLINALG_INLINE int chunk(int turn) const { return kAdjoint ? turn : chunks_ - 1 - turn; }

  // Reflectors from `count` on are zero.
  JAXLINALG_INLINE void fetch() const {
    constexpr int kAcross = kRows / kPack;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < chunks_ * kRows * kAcross; i += kThreads) {
      const int chunk = i / (kRows * kAcross), row = i / kAcross % kRows, col = i % kAcross * kPack;
      const int bytes = chunk * kRows + row < s_.count ? sizeof(Pack<T>) : 0;
      auto* source = reinterpret_cast<const Pack<T>*>(&s_.gram(matrix_, chunk * kRows + row, col));
      Square* target = &square(chunk, 0);
      const auto copy = [&](int turn, int size) {
        copy_async_padded(reinterpret_cast<Pack<T>*>(target[turn][row] + col),
                          source + turn * kAcross, size);
      };
#pragma unroll
      for (int turn = 0; turn < kMostChunks - 1; ++turn) {
        if (turn < chunk) copy(turn, bytes);
      }
      copy(chunk, smaller<int>(bytes, larger(0, row - col) * sizeof(T)));
    }
    if (threadIdx.x < kMostReflectors<T>) {
      copy_async_padded(tau() + threadIdx.x, &s_.tau(matrix_, 0, threadIdx.x),
                        threadIdx.x < s_.count ? sizeof(T) : 0);
    }
  }

  template <class Visit>
  JAXLINALG_INLINE void for_each(Rows& rows, int of_chunk, Visit visit) const {
    const int top = of_chunk * kRows + Chunk::row(0);
    T* const corner = corner_ + top * s_.weights.stride;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = i / 4 * 8 + i % 2, half = i / 2 % 2;
      if (top + row < rows_[half])
        visit(rows[i / 4][i % 4], corner[row * s_.weights.stride + 8 * half]);
    }
  }

  // Each square on the diagonal becomes the strict lower triangle of its own T^H, without the
  // factor conj(tau) of each row. A thread takes a column.
  JAXLINALG_INLINE void invert() const {
    const int own = threadIdx.x / kRows, col = threadIdx.x % kRows;
    T x[kRows], row[kRows];
#pragma unroll
    for (int i = 0; i < kRows && own < chunks_; ++i) {
      T sum = from_real<T>(i == col);
      load_packs(row, square(own, own)[i], i);
#pragma unroll
      for (int j = 0; j < kRows; ++j) {
        if (j < i) sum = fma(-row[j] * conj(tau()[own * kRows + j]), x[j], sum);
      }
      x[i] = sum;
    }
    sync_warp();
#pragma unroll
    for (int i = 1; i < kRows; ++i) {
      if (own < chunks_ && i > col) square(own, own)[i][col] = x[i];
    }
  }

  JAXLINALG_INLINE static Factor prepare(const Rows& rows) {
    Factor factor;
#pragma unroll
    for (int i = 0; i < 2 * Chunk::kDeep; ++i) {
      factor.columns[i % 2][i / 2] = Chunk::prepare(1, [&](int e) {
        const int q = i / 2 * kPack + e;
        return rows[q / 2][i % 2 * 2 + q % 2];
      });
    }
    return factor;
  }

  // Adds the square, or unless kAdjoint its adjoint, times a chunk.
  JAXLINALG_INLINE static void multiply(Rows& sums, const Factor& factor, const Square& square) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int i = 8 * h + Chunk::group();
      T entries[4];
#pragma unroll
      for (int q = 0; q < 4; ++q)
        entries[q] = kAdjoint ? conj(square[i][Chunk::row(q)]) : square[Chunk::row(q)][i];
#pragma unroll
      for (int d = 0; d < Chunk::kDeep; ++d) {
        Arithmetic::accumulate(sums[h], factor.columns[0][d], factor.columns[1][d],
                               Chunk::prepare(1, [&](int e) { return entries[d * kPack + e]; }));
      }
    }
  }

  const Substitution<T>& s_;
  const int chunks_;
  std::int64_t matrix_, left_;
  T* corner_;
  int rows_[2];  // of the lane's two columns
};

template <class T, bool kAdjoint>
__global__ void __launch_bounds__(Substituter<T, kAdjoint>::kThreads, sizeof(T) == 4 ? 3 : 2)
    substitute(Substitution<T> s) {
  await_earlier_kernels();
  Substituter<T, kAdjoint>(s).run();
}

}  // namespace jaxlinalg::cuda::householder
