// Packs a block of reflectors, sums its Gram matrix from the same tiles, and packs its triangle.
#pragma once

#include "cuda/common/mbarrier.cuh"
#include "cuda/householder/block_triangle.cuh"
#include "cuda/householder/packed_blocks.cuh"
#include "cuda/householder/reflection.cuh"

namespace jaxlinalg::cuda::householder {

struct Packing {
  FusedBlocks q;
  PackedBlocks packed;
  bool adjoint;
};

// Each of two warpgroups has one run of every tile, with a column to a thread. So one of them can
// pack while the other multiplies.
class BlockPacker {
  using Tile = PackedTile;
  static constexpr int kRun = Tile::kRun, kHalf = PackedSquare::kCols;
  using Run = float[kRun];

  // The Gram matrix's upper rows, and the square below their right half.
  struct Gram {
    float upper[Tile::kCols / 8][4], lower[kHalf / 8][4];
  };

 public:
  static constexpr int kThreads = BlockTriangle::kThreads;

  union Shared {
    Tile tiles[2];
    BlockTriangle triangle;
  };

  // The longest blocks go first.
  JAXLINALG_INLINE explicit BlockPacker(const Packing& p)
      : p_(p),
        shared_(*reinterpret_cast<Shared*>(aligned_shared_memory())),
        matrix_(blockIdx.x % static_cast<unsigned>(p.q.batch)),
        block_(blockIdx.x / static_cast<unsigned>(p.q.batch)),
        group_(warp_index() / (kWarpgroup / kWarp)),
        first_(block_ * Tile::kCols),
        reflector_(p.adjoint ? place() : Tile::kCols - 1 - place()),
        rows_(first_ + reflector_ < p.q.count ? p.q.rows - first_ : 0) {}

  JAXLINALG_INLINE void run() const {
    const float tau = rows_ > 0 ? p_.q.tau(matrix_, 0, first_ + reflector_) : 0;
    Gram gram = {};
    pack_vectors(gram);
    PackedTriangle& packed = p_.packed.triangle(matrix_, block_);
    sync_block();
    if (group_ == 0) {
      packed.tau[place()] = shared_.triangle.tau[place()] = tau;
      deposit<false>(gram);
    }
    sync_block();
    if (group_ == 1) deposit<true>(gram);
    shared_.triangle.form();
    pack_triangle(packed);
  }

 private:
  // Adjacent rows of a column.
  template <int kRows>
  struct Split {
    Tile::Words words[kRows / 8][2];

    JAXLINALG_INLINE Split(const float (&x)[kRows], float unit) {
#pragma unroll
      for (int i = 0; i < kRows; i += 2)
        split_pair(x[i] * unit, x[i + 1] * unit, words[i / 8], i / 2 % 4);
    }

    template <class Target>
    JAXLINALG_INLINE void store(Target& target, unsigned top, unsigned col) const {
#pragma unroll
      for (int i = 0; i < kRows / 4; ++i)
        target.at(i % 2, top + i / 2 * 8, col) = words[i / 2][i % 2];
    }
  };

  JAXLINALG_INLINE static int place() { return threadIdx.x % kWarpgroup; }

  JAXLINALG_INLINE void pack_vectors(Gram& gram) const {
    const int tiles = p_.packed.tiles - block_ * PackedBlocks::kStep;
    Tile* const packed = p_.packed.vectors(matrix_, block_);
    Run x;
    load(x, group_ * kRun);
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) {
      const int top = tile * Tile::kRows + group_ * kRun;
      if (top < Tile::kCols) {
#pragma unroll
        for (int i = 0; i < kRun; ++i) x[i] = spelled_out(x[i], i, reflector_ - top, rows_ > 0);
      }
      Tile& v = shared_.tiles[tile % 2];
      const Split<kRun> parts(x, PackedBlocks::kVectorUnit);
      parts.store(v, group_ * kRun, place());
      fence_proxy_async_shared();  // It would wait for global memory too.
      parts.store(packed[tile], group_ * kRun, place());
      load(x, top + Tile::kRows);
      named_barrier_sync(1 + group_, kWarpgroup);
      multiply(gram, v);
    }
  }

  JAXLINALG_INLINE void load(Run& x, int top) const {
    const float* source = &p_.q.vectors(matrix_, first_ + top, first_ + reflector_);
    const std::int64_t stride = p_.q.vectors.stride;
    // Each lane of a warp asks for a row of its next run.
    const int ahead = Tile::kRows + threadIdx.x % kWarp;
    if (ahead < rows_ - top) prefetch(source + ahead * stride);
    if (kRun <= rows_ - top) {
#pragma unroll
      for (int i = 0; i < kRun; ++i, source += stride) x[i] = *source;
    } else {
#pragma unroll
      for (int i = 0; i < kRun; ++i, source += stride) x[i] = i < rows_ - top ? *source : 0;
    }
  }

  JAXLINALG_INLINE void multiply(Gram& gram, const Tile& v) const {
    const auto terms = [&](int part, int k, int half) {
      return v.down(part, k) +
             (group_ * kRun / 8 * sizeof(Tile::Words[8]) + half * sizeof(PackedSquare::Part));
    };
    Gram run;
    wgmma_fence();
    for_products_of_run(0, [&](int left, int right, int k, bool adds) {
      wgmma_f16(run.upper, terms(left, k, 0), terms(right, k, 0), adds);
      wgmma_f16(run.lower, terms(left, k, 1), terms(right, k, 1), adds);
    });
    wgmma_commit();
    wgmma_wait<0>();
    add_sums(gram.upper, run.upper);
    add_sums(gram.lower, run.lower);
  }

  // The first warpgroup stores its sums, and the second adds its own.
  template <bool kLast>
  JAXLINALG_INLINE void deposit(const Gram& gram) const {
    using Pair = Vector<float, 2>;
    constexpr float kUnit = PackedBlocks::kVectorUnit * PackedBlocks::kVectorUnit;
    const int lane = threadIdx.x % kWarp, top = place() / kWarp * 16 + lane / 4;
    const auto put = [&](const float (&sums)[4], int corner, int left) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = top + 8 * half, col = left + lane % 4 * 2;
        Pair& stored =
            *reinterpret_cast<Pair*>(&shared_.triangle.entries[corner + row][corner + col]);
        Pair pair = kLast ? stored : Pair{};
#pragma unroll
        for (int e = 0; e < 2; ++e) {
          const float sum = sums[2 * half + e];
          pair.at[e] = !kLast ? sum : row < col + e ? (pair.at[e] + sum) * (1 / kUnit) : 0;
        }
        stored = pair;
      }
    };
#pragma unroll
    for (int j = 0; j < Tile::kCols / 8; ++j) {
      put(gram.upper[j], 0, 8 * j);
      if (j < kHalf / 8) put(gram.lower[j], kHalf, 8 * j);
    }
  }

  // A thread takes a quarter of a row of each square.
  JAXLINALG_INLINE void pack_triangle(PackedTriangle& packed) const {
    constexpr int kOwn = kHalf * kHalf / kThreads;
    const int row = threadIdx.x % kHalf, left = threadIdx.x / kHalf * kOwn;
#pragma unroll 1
    for (int square = 0; square < 3; ++square) {
      float* const own = shared_.triangle.entries[square / 2 * kHalf + row] + (square > 0) * kHalf;
      if (square != 1 && within(row - left, kOwn)) own[row] = 0;
      float x[kOwn];
      load_packs(x, own + left);
      const float unit = square == 1 ? -PackedBlocks::kTriangleUnit : PackedBlocks::kTriangleUnit;
      Split<kOwn>(x, unit).store(packed.squares[square], left, row);
    }
  }

  const Packing& p_;
  Shared& shared_;
  const int matrix_, block_, group_, first_;
  const int reflector_;  // within the block
  const int rows_;       // of that reflector's column, or 0 beyond the last one
};

template <class Work>
__global__ void __launch_bounds__(Work::kThreads, 1) pack_blocks(Packing p) {
  await_earlier_kernels();
  if constexpr (kHasWgmma) Work(p).run();
}

}  // namespace jaxlinalg::cuda::householder
