// The triangular factor T of each panel of reflectors (xLARFT), by a block for each.
//
// Its inverse is the strict upper triangle of V^H V with 1 / tau on the diagonal.
#pragma once

#include "cuda/householder/panel_chunk.cuh"

namespace jaxlinalg::cuda::householder {

template <class T>
class TriangleFormer {
  using Arithmetic = ReflectorArithmetic<T>;
  using Chunk = PanelChunk<Arithmetic>;
  static constexpr int kPanel = kStripPanel<T>, kPack = Chunk::kPack, kPairs = ceil_div(kPack, 2);
  using Gram = T[kPanel][kPanel + kPack];

 public:
  static constexpr int kMostWarps = 8, kTogether = 2;  // chunks whose loads overlap

  // Shared memory holds tau, and then each warp's part of the Gram matrix.
  static constexpr std::size_t shared_bytes(int warps) {
    return sizeof(T[kPanel]) + warps * sizeof(Gram);
  }

  JAXLINALG_INLINE explicit TriangleFormer(const StripReflectors<T>& p)
      : p_(p),
        matrix_(blockIdx.x % static_cast<unsigned>(p.batch)),
        first_(blockIdx.x / static_cast<unsigned>(p.batch) * kPanel),
        count_(smaller(p.count - first_, kPanel)) {}

  JAXLINALG_INLINE void run() const {
    if (threadIdx.x < kPanel)
      tau()[threadIdx.x] = threadIdx.x < count_ ? p_.tau(matrix_, 0, first_ + threadIdx.x) : T{};
    multiply();
    sync_block();
    for (int i = threadIdx.x; i < kPanel * kPanel; i += blockDim.x) {
      T sum{};
      for (int warp = 0; warp < warps(); ++warp) sum = sum + grams()[warp][i / kPanel][i % kPanel];
      grams()[0][i / kPanel][i % kPanel] = sum * Real<T>(1 / (Chunk::kUnit * Chunk::kUnit));
    }
    sync_block();
    if (threadIdx.x < count_) invert(threadIdx.x);
  }

 private:
  JAXLINALG_INLINE static int warps() { return blockDim.x / kWarp; }
  JAXLINALG_INLINE static T* tau() { return reinterpret_cast<T*>(shared_memory()); }
  JAXLINALG_INLINE static Gram* grams() { return reinterpret_cast<Gram*>(tau() + kPanel); }

  JAXLINALG_INLINE void load(Pack<T> (&rows)[4], int top) const {
    const int col = Chunk::group() * kPack;
    const T* const corner = &p_.vectors(matrix_, first_, first_ + col);
    const bool whole = count_ == kPanel && p_.vectors.stride % kPack == 0 &&
                       reinterpret_cast<std::uintptr_t>(corner) % 16 == 0;
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      const int row = top + Chunk::row(q);
      const T* const source = corner + row * p_.vectors.stride;
      rows[q] = {};
      if (first_ + row >= p_.rows) continue;
      if (whole) {
        rows[q] = load_pack(source);
      } else {
#pragma unroll
        for (int e = 0; e < kPack; ++e) {
          if (col + e < count_) rows[q].at[e] = source[e];
        }
      }
    }
  }

  // Entry (i, k) gets the warp's part of v_k^H v_i.
  JAXLINALG_INLINE void multiply() const {
    const int warp = warp_index();
    T sums[kPairs][kPack][4] = {};
#pragma unroll 1
    for (int start = warp * kTogether * kChunkRows; first_ + start < p_.rows;
         start += warps() * kTogether * kChunkRows) {
      Pack<T> rows[kTogether][4];
#pragma unroll
      for (int c = 0; c < kTogether; ++c) load(rows[c], start + c * kChunkRows);
#pragma unroll
      for (int c = 0; c < kTogether; ++c) {
#pragma unroll
        for (int i = 0; i < 4 * kPack && start == 0; ++i) {
          T& entry = rows[c][i / kPack].at[i % kPack];
          const int col = Chunk::group() * kPack + i % kPack;
          entry = spelled_out(entry, c * kChunkRows + Chunk::row(i / kPack), col, col < count_);
        }
#pragma unroll
        for (int d = 0; d < Chunk::kDeep; ++d) {
          typename Chunk::Prepared tiles[kPack];
#pragma unroll
          for (int j = 0; j < kPack; ++j) tiles[j] = Chunk::tile(rows[c], j, d);
#pragma unroll
          for (int i = 0; i < kPairs * kPack; ++i) {
            const int top = i / kPack * 2;
            gemm::add_terms<Arithmetic>(sums[i / kPack][i % kPack], tiles[top],
                                        tiles[(top + 1) % kPack], tiles[i % kPack]);
          }
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * kPack; ++i) {
      Pack<T> pack;
#pragma unroll
      for (int j = 0; j < kPack; ++j) pack.at[j] = sums[i / 4][j][i % 4];
      store_pack(
          grams()[warp][Chunk::group() * kPack + i / 2] + (2 * Chunk::quarter() + i % 2) * kPack,
          pack);
    }
  }

  JAXLINALG_INLINE void invert(int col) const {
    T x[kPanel], couplings[kPanel];
#pragma unroll
    for (int i = 0; i < kPanel; ++i) x[i] = from_real<T>(i == col);
#pragma unroll
    for (int k = kPanel - 1; k >= 0; --k) {
      x[k] = tau()[k] * x[k];
      if (k < count_) p_.triangles(matrix_, k, first_ + col) = x[k];
      load_packs(couplings, grams()[0][k], k);
#pragma unroll
      for (int i = kPanel - 1; i >= 0; --i) {
        if (i < k) x[i] = fma(-couplings[i], x[k], x[i]);
      }
    }
  }

  const StripReflectors<T>& p_;
  const int matrix_, first_, count_;
};

template <class T>
__global__ void __launch_bounds__(TriangleFormer<T>::kMostWarps* kWarp)
    form_panel_triangles(StripReflectors<T> p) {
  await_earlier_kernels();
  TriangleFormer<T>(p).run();
}

}  // namespace jaxlinalg::cuda::householder
