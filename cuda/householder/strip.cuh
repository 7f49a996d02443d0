// A strip of columns that stays in a block's registers, while panels of reflectors are applied to
// it on the tensor cores: C -= V T V^H C.
//
// The strip is held transposed, as the sums of a product, whose layout is that of a left factor
// too. The warps take its chunks of 16 rows in turn. Each brings its own rows of V, once for both
// products, so only V^H C passes between them.
#pragma once

#include "cuda/common/lanes.cuh"
#include "cuda/common/mma.cuh"
#include "cuda/common/scaling.cuh"
#include "cuda/householder/panel_chunk.cuh"

namespace jaxlinalg::cuda::householder {

constexpr int kMostStripWarps = 8;

template <class T>
struct StripProduct : StripReflectors<T> {
  Applying what;
  Matrices<T> c;
  std::int64_t cols;
  unsigned strips;
};

// A strip has kTiles times 16 columns, and a warp up to kChunks chunks of it.
template <class Arithmetic, int kTiles, int kChunks>
class Strip {
  using Chunk = PanelChunk<Arithmetic>;
  using Prepared = typename Arithmetic::Prepared;

 public:
  using T = typename Arithmetic::Scalar;
  static constexpr int kCols = 16 * kTiles, kWarpRows = kChunks * kChunkRows;

 private:
  static constexpr int kPanel = kStripPanel<T>, kPack = Chunk::kPack, kOwnCols = 2 * kTiles;
  // A word of real halves has two rows, which ldmatrix can transpose.
  static constexpr bool kKeepsHalves = Arithmetic::kScaled && RealScalar<T>;
  using Line = T[kPanel + kPack];  // padded against bank conflicts
  using Rows = Line[kChunkRows];
  // For each tile, a lane's packs of reflectors 2t and 2t + 1, in its two columns.
  using Weights = Pack<T>[kTiles][4][kWarp];

  // Each warp's part of V^H C follows, and then the chunks of V.
  struct Shared {
    Line triangle[kPanel];
    Weights weights;
    int sizes[kMostStripWarps][kCols];
  };

 public:
  static constexpr std::size_t shared_bytes(int warps, int rows) {
    return sizeof(Shared) + warps * sizeof(Weights) + ceil_div(rows, kChunkRows) * sizeof(Rows);
  }

  // The last strips come first: of an identity, they meet the most reflectors.
  JAXLINALG_INLINE explicit Strip(const StripProduct<T>& p)
      : p_(p),
        warp_(warp_index()),
        matrix_(blockIdx.x / p.strips),
        left_(std::int64_t{p.strips - 1 - blockIdx.x % p.strips} * kCols),
        vectors_(&p.vectors(matrix_, 0, lane() % 8 * kPack)),
        last_whole_(
            (reinterpret_cast<std::uintptr_t>(vectors_) | p.vectors.stride * sizeof(T)) % 16 == 0
                ? p.count - kPanel
                : -1) {}

  JAXLINALG_INLINE void run() {
    const bool identity = p_.what == Applying::kQToIdentity;
    const int end =
        round_up(identity ? places_before(left_ + kCols, 0, p_.count) : p_.count, kPanel);
    const int step = p_.what == Applying::kAdjoint ? kPanel : -kPanel;
    int first = step > 0 ? 0 : end - kPanel;
    fetch_triangle(first);
#pragma unroll 1
    for (int slot = 0; slot < kChunks; ++slot) fetch(slot, first);
    load(identity);
#pragma unroll 1
    for (; within(first, end); first += step) {
      wait_for_copies();
      sync_warp();
      spell_out(first);
      project(first);
      sync_block();
      weigh();
      sync_block();
      subtract(first, within(first + step, end) ? first + step : -1);
    }
    store();
  }

 private:
  JAXLINALG_INLINE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }
  JAXLINALG_INLINE static int warps() { return blockDim.x / kWarp; }
  JAXLINALG_INLINE static Weights* parts() { return reinterpret_cast<Weights*>(&shared() + 1); }
  JAXLINALG_INLINE static Line* lines() { return reinterpret_cast<Line*>(parts() + warps()); }
  JAXLINALG_INLINE int top(int slot) const { return (slot * warps() + warp_) * kChunkRows; }

  // A chunk that has been split into halves stays so, in its own place, for the second product.
  JAXLINALG_INLINE auto* halves(int slot) const {
    return reinterpret_cast<unsigned (*)[4][kWarp]>(lines() + top(slot));
  }

  // Whether the panel from column `first` has rows in this chunk.
  JAXLINALG_INLINE bool meets(int slot, int first) const {
    return top(slot) + kChunkRows > first && top(slot) < p_.rows;
  }

  // The lane's entry in its row q of a chunk, and its column h of the adjacent ones that it has.
  JAXLINALG_INLINE T& entry(int slot, int q, int h) {
    return at_[slot][h / 2][q / 2][h % 2 * 2 + q % 2];
  }

  // Calls visit(vector in memory, slot, q, h) for the lane's entries, as widely as alignment
  // allows.
  template <class Visit>
  JAXLINALG_INLINE void for_each_vector(Visit visit) {
    constexpr int kWide = smaller(kPack, kOwnCols);
    T* const corner = &p_.c(matrix_, 0, left_ + Chunk::group() * kOwnCols);
    const int cols = places_before(p_.cols, left_ + Chunk::group() * kOwnCols, kOwnCols);
    const auto walk = [&]<class V>(V) {
#pragma unroll
      for (int i = 0; i < 4 * kChunks; ++i) {
        const int row = top(i / 4) + Chunk::row(i % 4);
        T* const line = corner + row * p_.c.stride;
#pragma unroll
        for (int h = 0; h < kOwnCols; h += V::kSize) {
          if (row < p_.rows && h < cols) visit(*reinterpret_cast<V*>(line + h), i / 4, i % 4, h);
        }
      }
    };
    if (kWide == 1 || ((p_.c.stride | p_.cols) % kWide == 0 &&
                       reinterpret_cast<std::uintptr_t>(corner) % (kWide * sizeof(T)) == 0)) {
      walk(Vector<T, kWide>{});
    } else {
      walk(Vector<T, 1>{});
    }
  }

  template <class Visit>
  JAXLINALG_INLINE void for_each_entry(Visit visit) {
#pragma unroll
    for (int i = 0; i < 4 * kChunks * kOwnCols; ++i) {
      const int slot = i / (4 * kOwnCols), q = i / kOwnCols % 4, h = i % kOwnCols;
      visit(entry(slot, q, h), top(slot) + Chunk::row(q), h);
    }
  }

  JAXLINALG_INLINE void load(bool identity) {
    const int col = identity ? static_cast<int>(left_) + Chunk::group() * kOwnCols : -kOwnCols;
    for_each_entry([&](T& own, int row, int h) { own = from_real<T>(row == col + h); });
    if (!identity) {
      for_each_vector([&]<class V>(const V& stored, int slot, int q, int h) {
        const V vector = stored;
#pragma unroll
        for (int e = 0; e < V::kSize; ++e) entry(slot, q, h + e) = vector.at[e];
      });
    }
    if constexpr (Arithmetic::kScaled) scale_columns();
  }

  // With real and imaginary parts below 2^9 in 1024 rows, no weight reaches 2^15.5.
  JAXLINALG_INLINE void scale_columns() {
    static_assert(kWarpRows * kMostStripWarps <= 1024);
    int sizes[kOwnCols] = {};
    for_each_entry([&](T& own, int, int h) { sizes[h] = larger(sizes[h], magnitude(own)); });
#pragma unroll
    for (int h = 0; h < kOwnCols; ++h)
      shared().sizes[warp_][Chunk::group() * kOwnCols + h] = lanes_max<4>(sizes[h]);
    sync_block();
    float factors[kOwnCols];
#pragma unroll
    for (int h = 0; h < kOwnCols; ++h) factors[h] = column_scale(h).factor();
    for_each_entry([&](T& own, int, int h) { own = own * factors[h]; });
  }

  JAXLINALG_INLINE static Scale<float> column_scale(int h) {
    int size = 0;
#pragma unroll 1
    for (int warp = 0; warp < warps(); ++warp)
      size = larger(size, shared().sizes[warp][Chunk::group() * kOwnCols + h]);
    return Scale<float>::to(8, size);
  }

  JAXLINALG_INLINE void store() {
    Real<T> factors[kOwnCols];
#pragma unroll
    for (int h = 0; h < kOwnCols; ++h)
      factors[h] = Arithmetic::kScaled ? column_scale(h).inverse() : 1;
    for_each_vector([&]<class V>(V& stored, int slot, int q, int h) {
      V vector;
#pragma unroll
      for (int e = 0; e < V::kSize; ++e) vector.at[e] = entry(slot, q, h + e) * factors[h + e];
      stored = vector;
    });
  }

  JAXLINALG_INLINE void fetch_triangle(int first) const {
    const int count = p_.count - first;
#pragma unroll 1
    for (int i = threadIdx.x; i < kPanel * 8; i += blockDim.x) {
      const int row = i / 8, col = i % 8 * kPack;
      copy_async_padded(reinterpret_cast<Pack<T>*>(shared().triangle[row] + col),
                        reinterpret_cast<const Pack<T>*>(&p_.triangles(matrix_, row, first + col)),
                        row < count ? places_before(count, col, kPack) * sizeof(T) : 0);
    }
  }

  // What lies beyond the last row or the last reflector becomes zero.
  JAXLINALG_INLINE void fetch(int slot, int first) const {
    if (!meets(slot, first)) return;
    const int row = top(slot) + lane() / 8, col = lane() % 8 * kPack;
    const std::int64_t stride = p_.vectors.stride;
    const T* source = vectors_ + (row * stride + first);
    if (first <= last_whole_ && top(slot) + kChunkRows <= p_.rows) {
#pragma unroll
      for (int i = 0; i < kChunkRows; i += 4, source += 4 * stride) {
        copy_async(reinterpret_cast<Pack<T>*>(lines()[row + i] + col),
                   reinterpret_cast<const Pack<T>*>(source));
      }
    } else {
      fetch_entries(lines()[row] + col, source, stride, p_.rows - row, p_.count - first - col);
    }
  }

  JAXLINALG_INLINE static void fetch_entries(T* target, const T* source, std::int64_t stride,
                                             int rows, int cols) {
#pragma unroll 1
    for (int i = 0; i < kChunkRows; i += 4) {
#pragma unroll 1
      for (int e = 0; e < kPack; ++e) {
        copy_async_padded(target + i * (kPanel + kPack) + e, source + (i * stride + e),
                          i < rows && e < cols ? sizeof(T) : 0);
      }
    }
  }

  // Gives the chunks on the diagonal their ones and zeros.
  JAXLINALG_INLINE void spell_out(int first) const {
#pragma unroll 1
    for (int chunk = first / kChunkRows; chunk * kChunkRows < smaller(first + kPanel, p_.rows);
         ++chunk) {
      if (chunk - small_quotient(chunk, warps()) * warps() != warp_) continue;
      const int col = lane() % 8 * kPack;
#pragma unroll
      for (int i = 0; i < kChunkRows; i += 4) {
        const int row = chunk * kChunkRows + i + lane() / 8;
        Pack<T> pack = load_pack(lines()[row] + col);
#pragma unroll
        for (int e = 0; e < kPack; ++e)
          pack.at[e] = spelled_out(pack.at[e], row, first + col + e, first + col + e < p_.count);
        store_pack(lines()[row] + col, pack);
      }
    }
    sync_warp();
  }

  // Leaves the warp's part of V^H C.
  JAXLINALG_INLINE void project(int first) {
    T sums[kTiles][kPack][4] = {};
#pragma unroll
    for (int slot = 0; slot < kChunks; ++slot) {
      if (!meets(slot, first)) continue;
      Pack<T> rows[4];
#pragma unroll
      for (int q = 0; q < 4; ++q)
        rows[q] = load_pack(lines()[top(slot) + Chunk::row(q)] + Chunk::group() * kPack);
      if constexpr (kKeepsHalves) sync_warp();
#pragma unroll
      for (int d = 0; d < Chunk::kDeep; ++d) {
        Prepared own[kOwnCols];
#pragma unroll
        for (int h = 0; h < kOwnCols; ++h)
          own[h] = Chunk::prepare(1, [&](int e) { return entry(slot, d * kPack + e, h); });
#pragma unroll
        for (int j = 0; j < kPack; ++j) {
          const Prepared v = Chunk::tile(rows, j, d);
#pragma unroll
          for (int i = 0; i < kTiles; ++i)
            gemm::add_terms<gemm::Chained<Arithmetic>>(sums[i][j], own[2 * i], own[2 * i + 1], v);
          if constexpr (kKeepsHalves) {
#pragma unroll
            for (int w = 0; w < 4; ++w) halves(slot)[j][w][lane()] = v.at[w];
          }
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) {
      Pack<T> pack;
#pragma unroll
      for (int j = 0; j < kPack; ++j) pack.at[j] = sums[i / 4][j][i % 4];
      parts()[warp_][i / 4][i % 4][lane()] = pack;
    }
  }

  // The weights are -T V^H C, or the same with T^H. A warp makes half of one tile's at a time.
  JAXLINALG_INLINE void weigh() const {
    constexpr int kHalves = smaller(kPack, 2), kShare = kPack / kHalves;
    const bool adjoint = p_.what == Applying::kAdjoint;
#pragma unroll 1
    for (int task = warp_; task < kTiles * kHalves; task += warps()) {
      const int tile = task / kHalves, from = task % kHalves * kShare;
      Pack<T> totals[4] = {};
#pragma unroll 2
      for (int warp = 0; warp < warps(); ++warp) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Pack<T> part = parts()[warp][tile][i][lane()];
#pragma unroll
          for (int j = 0; j < kPack; ++j) totals[i].at[j] = totals[i].at[j] + part.at[j];
        }
      }
      Prepared projections[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        projections[i] = Chunk::prepare(1 / Chunk::kUnit, [&](int j) { return totals[i].at[j]; });
      T sums[kShare][4] = {};
#pragma unroll
      for (int item = 0; item < 2 * kShare; ++item) {
        const int j = item / 2, d = item % 2;
        const int i = Chunk::group() * kPack + from + j, k = (2 * Chunk::quarter() + d) * kPack;
        const T* const line = adjoint ? &shared().triangle[k][i] : &shared().triangle[i][k];
        const Prepared factor = Chunk::prepare(kTriangleUnit, [&](int e) {
          const T entry = line[adjoint ? e * (kPanel + kPack) : e];
          return -select(adjoint, entry, conj(entry));
        });
        gemm::add_terms<Arithmetic>(sums[j], projections[d], projections[2 + d], factor);
      }
      store_weights(tile, from, sums);
    }
  }

  // Of the reflectors in the tiles from `from`. Halves are in the order that `factor` gives them.
  template <int kShare>
  JAXLINALG_INLINE static void store_weights(int tile, int from, const T (&sums)[kShare][4]) {
    if constexpr (kKeepsHalves) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        reinterpret_cast<Prepared&>(shared().weights[tile][2 * h + from / 2][lane()]) =
            Chunk::prepare(1 / kTriangleUnit, [&](int e) { return sums[e / 2][2 * h + e % 2]; });
      }
    } else {
      static_assert(kShare == 1);
#pragma unroll
      for (int i = 0; i < 4; ++i) shared().weights[tile][i][lane()].at[from] = sums[0][i];
    }
  }

  JAXLINALG_INLINE static Prepared load_weights(int tile, int i) {
    if constexpr (kKeepsHalves) {
      return reinterpret_cast<const Prepared&>(shared().weights[tile][i][lane()]);
    } else {
      const Pack<T> pack = shared().weights[tile][i][lane()];
      return Chunk::prepare(1 / kTriangleUnit, [&](int e) { return pack.at[e]; });
    }
  }

  // Eight rows of V, for product d of the two that a panel takes.
  JAXLINALG_INLINE Prepared factor(int slot, int half, int d) const {
    if constexpr (kKeepsHalves) {
      Prepared v;
      ldmatrix_x4_trans(
          &halves(slot)[2 * d + lane() / 8 % 2][half + lane() / 16 * 2][lane() % 8 * 4], v.at[0],
          v.at[1], v.at[2], v.at[3]);
      return v;
    } else {
      const Pack<T> pack = load_pack(lines()[top(slot) + 8 * half + Chunk::group()] +
                                     (2 * Chunk::quarter() + d) * kPack);
      return Chunk::prepare(Chunk::kUnit, [&](int e) { return conj(pack.at[e]); });
    }
  }

  // Each chunk of V gives its place to that of the `next` panel, unless that is negative.
  JAXLINALG_INLINE void subtract(int first, int next) {
    if (next >= 0) fetch_triangle(next);
    Prepared weights[kTiles][4];
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) weights[i / 4][i % 4] = load_weights(i / 4, i % 4);
#pragma unroll
    for (int slot = 0; slot < kChunks; ++slot) {
      if (meets(slot, first)) {
        Prepared v[2][2];
#pragma unroll
        for (int i = 0; i < 4; ++i) v[i / 2][i % 2] = factor(slot, i / 2, i % 2);
        T sums[2 * kTiles][4] = {};
#pragma unroll
        for (int i = 0; i < 4 * kTiles; ++i) {
          const int d = i / (2 * kTiles), tile = i / 2 % kTiles;
          Arithmetic::accumulate(sums[2 * tile + i % 2], weights[tile][d], weights[tile][2 + d],
                                 v[i % 2][d]);
        }
#pragma unroll
        for (int i = 0; i < 8 * kTiles; ++i) {
          T& own = at_[slot][i / 8][i / 4 % 2][i % 4];
          own = fma(sums[i / 4][i % 4], Real<T>(1 / Chunk::kUnit), own);
        }
        sync_warp();
      }
      if (next >= 0) fetch(slot, next);
    }
  }

  static constexpr float kTriangleUnit = 1 << 12;  // No entry of T exceeds 4.

  const StripProduct<T>& p_;
  const int warp_, matrix_;
  const std::int64_t left_;
  const T* const vectors_;  // the lane's columns of the first panel
  const int last_whole_;    // the first column of the last panel that comes in packs
  T at_[kChunks][kTiles][2][4];
};

template <class Work>
__global__ void __launch_bounds__(kMostStripWarps* kWarp, 1)
    reflect_strips(StripProduct<typename Work::T> p) {
  await_earlier_kernels();
  Work(p).run();
}

}  // namespace jaxlinalg::cuda::householder
