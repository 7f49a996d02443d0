// Takes a strip of 128 columns through packed blocks of reflectors: C -= V T V^T C for each.
//
// A warpgroup has 64 columns as the rows of its products, so their weights never leave its
// registers: the sums of one product are the left factor of the next, as in attention. It goes down
// the rows for C^T V, and up again for the update, so that the tiles at each turn are still on
// chip. A producer warp brings the packed tiles by TMA copies.
#pragma once

#include "cuda/common/scaling.cuh"
#include "cuda/common/stage_ring.cuh"
#include "cuda/householder/column_cache.cuh"

namespace jaxlinalg::cuda::householder {

struct FusedProduct {
  PackedBlocks packed;
  Matrices<float> c;
  int rows, cols, bound;
  unsigned strips, count;  // of a matrix, and in all
};

// kParts is 2 for float32 accuracy, and 1 for single products with V.
template <int kParts>
class FusedStrip {
  using Tile = PackedTile;
  using Square = PackedSquare;
  using Cache = ColumnCache;
  static constexpr int kStages = 3, kWarps = 8;
  using Ring = StageRing<kStages>;

  struct Stage {
    union {
      Tile tile;
      Square squares[2];
    };
    float tau[Square::kCols];  // with a square of T
  };

 public:
  static constexpr int kThreads = 3 * kWarpgroup, kCols = kWarps * Cache::kCols;

  struct Shared {
    Stage stages[kStages];
    Cache::Slots columns[kWarps];
    Ring::Barriers barriers;
  };

  JAXLINALG_INLINE static void run(const FusedProduct& p) {
    Shared& shared = *reinterpret_cast<Shared*>(aligned_shared_memory());
    shared.barriers.init(1, kWarps * kWarp);
    sync_block();
    const int warp = warp_index();
    if (warp < kWarps) {
      setmaxnreg_inc<232>();
      consume(p, shared, warp);
    } else {
      setmaxnreg_dec<40>();
      if (warp == kWarps) produce(p, shared);
    }
  }

 private:
  using Weights = float[Tile::kCols / 8][4];
  using Fragment = Tile::Words[2];  // 16 terms of a left factor, the high parts first
  using SplitWeights = Fragment[Tile::kCols / 16];

  // As an exponent. A weight is at most twice its column's length, which float16 then holds.
  static constexpr int kLongestColumn = 14;

  JAXLINALG_INLINE static void produce(const FusedProduct& p, Shared& shared) {
    Ring ring(shared.barriers);
    const auto send = [&](const void* source, int bytes, const float* tau = nullptr) {
      ring.produce([&](int stage, Mbarrier& full) {
        Stage& to = shared.stages[stage];
        full.arrive_with({&to, source, bytes}, {to.tau, tau, tau ? int{sizeof to.tau} : 0});
      });
    };
#pragma unroll 1
    for (unsigned strip = blockIdx.x; strip < p.count; strip += gridDim.x) {
#pragma unroll 1
      for (int block = p.packed.blocks - 1; block >= 0; --block) {
        const Tile* const v = p.packed.vectors(strip / p.strips, block);
        const PackedTriangle& t = p.packed.triangle(strip / p.strips, block);
        const int tiles = p.packed.tiles - block * PackedBlocks::kStep;
#pragma unroll 1
        for (int i = 0; i < tiles; ++i) send(v + i, kParts * sizeof(Tile::Part));
        send(t.squares, 2 * sizeof(Square), t.tau);
        send(t.squares + 2, sizeof(Square), t.tau + Square::kCols);
#pragma unroll 1
        for (int i = tiles - 1; i >= 0; --i) send(v + i, kParts * sizeof(Tile::Part));
      }
    }
  }

  JAXLINALG_INLINE static void consume(const FusedProduct& p, Shared& shared, int warp) {
    Ring ring(shared.barriers);
    const int end = p.packed.tiles;
#pragma unroll 1
    for (unsigned strip = blockIdx.x; strip < p.count; strip += gridDim.x) {
      const int left = strip % p.strips * kCols + warp * Cache::kCols;
      const Cache cache(shared.columns[warp], &p.c(strip / p.strips, 0, left), p.c.stride, p.rows,
                        p.cols - left);
      int top = (p.packed.blocks - 1) * PackedBlocks::kStep;
#pragma unroll 1
      for (int tile = top; tile < top + Cache::kSlots; ++tile) {
        // Slots that the last block leaves free get the tiles of those before it.
        const int wanted = tile < end ? tile : tile - Cache::kSlots;
        if (wanted >= 0) cache.fetch(wanted);
        Cache::end_step();
      }
#pragma unroll 1
      for (; top >= 0; top -= PackedBlocks::kStep) {
        const Scale<float> scale{kLongestColumn - p.bound};
        Weights w = {};
        project(w, cache, top, end, scale.factor(), shared, ring);
        SplitWeights y;
        weigh(y, w, shared, ring);
        update(y, cache, top, end, -scale.inverse() / PackedBlocks::kVectorUnit, shared, ring);
      }
    }
  }

  // w = C^T V
  JAXLINALG_INLINE static void project(Weights& w, const Cache& cache, int top, int end,
                                       float scale, const Shared& shared, Ring& ring) {
    Fragment c[Tile::kRows / 16];
    const auto prepare = [&](int tile, int first) {
#pragma unroll
      for (int row = first; row < first + Tile::kRun; row += 16) {
        Cache::Group groups[2];
        cache.read(groups[0], tile, row);
        cache.read(groups[1], tile, row + 8);
        split<kParts>(c[row / 16], groups, scale);
      }
    };
    Cache::begin_step();
    prepare(top, 0);
#pragma unroll 1
    for (int tile = top; tile < end; ++tile) {
      const Tile& v = shared.stages[ring.acquire()].tile;
      add_run(w, c, v, 0, [&] {
        prepare(tile, Tile::kRun);
        if (tile + Cache::kSlots < end) cache.fetch(tile + Cache::kSlots);
        Cache::end_step();
      });
      add_run(w, c, v, Tile::kRun, [&] {
        Cache::begin_step();
        prepare(smaller(tile + 1, end - 1), 0);
      });
      ring.release();
    }
  }

  // y = w T, by halves.
  JAXLINALG_INLINE static void weigh(SplitWeights& y, Weights& w, const Shared& shared,
                                     Ring& ring) {
    constexpr float kUnit = PackedBlocks::kTriangleUnit;
    constexpr float kRescale = kUnit / PackedBlocks::kVectorUnit;
    // The tensor cores would truncate the diagonal's terms, which are most of the result.
    const auto solve = [&](Fragment* parts, Cache::Group* sums, const Stage& stage, float unit) {
      split_half(parts, sums, 1 / unit);
#pragma unroll
      for (int i = 0; i < Square::kCols / 2; ++i)
        sums[i / 4][i % 4] *= stage.tau[i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2] * (kUnit / unit);
      add_square(sums, parts, stage.squares[0]);
      split_half(parts, sums, 1 / kUnit);
    };
    Cache::Group* const second = w + Square::kCols / 8;
    const Stage& first = shared.stages[ring.acquire()];
    solve(y, w, first, PackedBlocks::kVectorUnit);
#pragma unroll
    for (int i = 0; i < Square::kCols / 2; ++i) second[i / 4][i % 4] *= kRescale;
    add_square(second, y, first.squares[1]);
    ring.release_to_tma();
    solve(y + Square::kCols / 16, second, shared.stages[ring.acquire()], kUnit);
    ring.release_to_tma();
  }

  JAXLINALG_INLINE static void add_square(Cache::Group* sums, const Fragment* left,
                                          const Square& right) {
    Cache::Group runs[2][Square::kRows / 8];
    wgmma_fence();
    start_run<2>(runs[0], left, right, 0);
    start_run<2>(runs[1], left, right, Square::kRun);
    wgmma_commit();
    wgmma_wait<0>();
    fence_operand(runs[0]);
    add_sums(runs[0], runs[1]);
    add_sums(sums, runs[0]);
  }

  // Starts the product with the columns of `right` from `first`, as rows. Single products
  // need no runs, and go on with the sum.
  template <int kUsed, class Right>
  JAXLINALG_INLINE static void start_run(Cache::Group (&sums)[Tile::kRows / 8],
                                         const Fragment* left, const Right& right, int first) {
    for_products_of_run<kUsed>(first, [&](int i, int j, int k, bool adds) {
      wgmma_f16_transposed(sums, left[k / 16][i].at, right.across(j, k), kUsed == 1 ? k > 0 : adds);
    });
  }

  // C^T += alpha y V^T
  JAXLINALG_INLINE static void update(const SplitWeights& y, const Cache& cache, int top, int end,
                                      float alpha, const Shared& shared, Ring& ring) {
    static_assert(Tile::kCols == 4 * Tile::kRun);
    constexpr int kRuns = kParts == 2 ? Tile::kCols / Tile::kRun : 1;
    const int next_top = larger(0, top - PackedBlocks::kStep);
#pragma unroll 1
    for (int tile = end - 1; tile >= top; --tile) {
      const Tile& v = shared.stages[ring.acquire()].tile;
      Cache::Group runs[kRuns][Tile::kRows / 8];
      wgmma_fence();
#pragma unroll
      for (int run = 0; run < Tile::kCols / Tile::kRun; ++run) {
        start_run<kParts>(runs[run % kRuns], y, v, run * Tile::kRun);
        if (run == 1 || run == 2) wgmma_commit();
      }
      wgmma_commit();
      Cache::begin_step();
      // Earlier runs are added while the later ones are multiplied.
      const auto add = [&](int run) {
        if (run >= kRuns) return;
        fence_operand(runs[0]);
        add_sums(runs[0], runs[run]);
      };
      wgmma_wait<2>();
      add(1);
      Cache::Group c[Tile::kRows / 8];
#pragma unroll
      for (int j = 0; j < Tile::kRows / 8; ++j) cache.read(c[j], tile, 8 * j);
      wgmma_wait<1>();
      add(2);
      wgmma_wait<0>();
      ring.release();
      add(3);
      fence_operand(runs[0]);
#pragma unroll
      for (int i = 0; i < Tile::kRows / 2; ++i)
        c[i / 4][i % 4] = fma(alpha, runs[0][i / 4][i % 4], c[i / 4][i % 4]);
      const bool leaves = tile - Cache::kSlots >= next_top;
      cache.write(c, tile, top > 0 && !leaves);
      if (leaves) cache.fetch(tile - Cache::kSlots);
      Cache::end_step();
    }
  }

  // Adds a run of the product of four fragments and a tile. Single products go straight to `sums`.
  template <class Meanwhile>
  JAXLINALG_INLINE static void add_run(Weights& sums, const Fragment* left, const Tile& right,
                                       int top, Meanwhile meanwhile) {
    Weights run;
    Weights& target = kParts == 2 ? run : sums;
    wgmma_fence();
    for_products_of_run<kParts>(top, [&](int i, int j, int k, bool adds) {
      wgmma_f16(target, left[k / 16][i].at, right.down(j, k), adds || kParts == 1);
    });
    wgmma_commit();
    meanwhile();
    wgmma_wait<0>();
    kParts == 2 ? add_sums(sums, run) : fence_operand(sums);
  }

  template <int kUsed>
  JAXLINALG_INLINE static void split(Fragment& parts, const Cache::Group* groups, float scale) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* const pair = groups[i / 2] + i % 2 * 2;
      split_pair<kUsed>(pair[0] * scale, pair[1] * scale, parts, i);
    }
#pragma unroll
    for (int part = 0; part < kUsed; ++part) fence_operand(parts[part].at);
  }

  JAXLINALG_INLINE static void split_half(Fragment* parts, const Cache::Group* sums, float scale) {
#pragma unroll
    for (int i = 0; i < Square::kCols / 16; ++i) split<2>(parts[i], sums + 2 * i, scale);
  }
};

template <class Work>
__global__ void __launch_bounds__(Work::kThreads, 1) reflect_by_blocks(FusedProduct p) {
  await_earlier_kernels();
  if constexpr (kHasWgmma) Work::run(p);
}

}  // namespace jaxlinalg::cuda::householder
