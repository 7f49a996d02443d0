// Takes a strip of 128 columns through packed blocks of reflectors: C -= V T V^T C for each.
//
// A warpgroup has 64 columns as the rows of its products, so their weights never leave its
// registers: the sums of one product are the left factor of the next, as in attention. It goes down
// the rows for C^T V, and up again for the update, so that the tiles at each turn are still on
// chip. A producer warp brings the packed tiles by TMA copies.
#pragma once

#include "cuda/common/stage_ring.cuh"
#include "cuda/householder/strip_scales.cuh"

namespace jaxlinalg::cuda::householder {

struct FusedProduct {
  PackedBlocks packed;
  TrailingColumns c;
  int rows, cols, bound;
  unsigned strips, count;  // of a matrix, and in all
};

template <StripColumns kColumns>
class FusedStrip {
  using Tile = PackedTile;
  using Square = PackedSquare;
  using Cache = ColumnCache;
  using Scales = StripScales<kColumns>;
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
        for (int i = 0; i < tiles; ++i) send(v + i, sizeof(Tile));
        send(t.squares, 2 * sizeof(Square), t.tau);
        send(t.squares + 2, sizeof(Square), t.tau + Square::kCols);
#pragma unroll 1
        for (int i = tiles - 1; i >= 0; --i) send(v + i, sizeof(Tile));
      }
    }
  }

  JAXLINALG_INLINE static void consume(const FusedProduct& p, Shared& shared, int warp) {
    Ring ring(shared.barriers);
    const int end = p.packed.tiles;
#pragma unroll 1
    for (unsigned strip = blockIdx.x; strip < p.count; strip += gridDim.x) {
      const unsigned matrix = strip / p.strips;
      const int left = strip % p.strips * kCols + warp * Cache::kCols;
      const Matrices<const float> source =
          kColumns == StripColumns::kGiven ? p.c.given : Matrices<const float>(p.c.scaled);
      const Cache cache(shared.columns[warp], {&source(matrix, 0, left), source.stride},
                        {&p.c.scaled(matrix, 0, left), p.c.scaled.stride}, p.rows, p.cols - left);
      Scales scales(p.c.sizes, p.cols, matrix, left);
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
        project(w, cache, scales, top, end, scale.factor(), shared, ring);
        scales.record();
        SplitWeights y;
        weigh(y, w, shared, ring);
        update(y, cache, scales, top, end, -scale.inverse() / PackedBlocks::kVectorUnit, shared,
               ring);
      }
    }
  }

  // w = C^T V
  JAXLINALG_INLINE static void project(Weights& w, const Cache& cache, Scales& scales, int top,
                                       int end, float scale, const Shared& shared, Ring& ring) {
    Fragment c[Tile::kRows / 16];
    const auto prepare = [&](int tile, int first) {
      Cache::Group groups[Tile::kRun / 8];
#pragma unroll
      for (int j = 0; j < Tile::kRun / 8; ++j) cache.read(groups[j], tile, first + 8 * j);
      scales.measure_and_apply(groups);
#pragma unroll
      for (int j = 0; j < Tile::kRun / 16; ++j) split(c[first / 16 + j], groups + 2 * j, scale);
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
      scales.rescale(w);
      add_run(w, c, v, Tile::kRun, [&] {
        Cache::begin_step();
        prepare(smaller(tile + 1, end - 1), 0);
      });
      ring.release();
      scales.rescale(w);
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
    start_run(runs[0], left, right, 0);
    start_run(runs[1], left, right, Square::kRun);
    wgmma_commit();
    wgmma_wait<0>();
    fence_operand(runs[0]);
    add_sums(runs[0], runs[1]);
    add_sums(sums, runs[0]);
  }

  // Starts the product with the columns of `right` from `first`, as rows.
  template <class Right>
  JAXLINALG_INLINE static void start_run(Cache::Group (&sums)[Tile::kRows / 8],
                                         const Fragment* left, const Right& right, int first) {
    for_products_of_run(first, [&](int i, int j, int k, bool adds) {
      wgmma_f16_transposed(sums, left[k / 16][i].at, right.across(j, k), adds);
    });
  }

  // C^T += alpha y V^T
  JAXLINALG_INLINE static void update(const SplitWeights& y, const Cache& cache,
                                      const Scales& scales, int top, int end, float alpha,
                                      const Shared& shared, Ring& ring) {
    static_assert(Tile::kCols == 4 * Tile::kRun);
    constexpr int kRuns = Tile::kCols / Tile::kRun;
    const int next_top = larger(0, top - PackedBlocks::kStep);
#pragma unroll 1
    for (int tile = end - 1; tile >= top; --tile) {
      const Tile& v = shared.stages[ring.acquire()].tile;
      Cache::Group runs[kRuns][Tile::kRows / 8];
      wgmma_fence();
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        start_run(runs[run], y, v, run * Tile::kRun);
        if (run == 1 || run == 2) wgmma_commit();
      }
      wgmma_commit();
      Cache::begin_step();
      // Earlier runs are added while the later ones are multiplied.
      const auto add = [&](int run) {
        fence_operand(runs[0]);
        add_sums(runs[0], runs[run]);
      };
      wgmma_wait<2>();
      add(1);
      Cache::Group c[Tile::kRows / 8];
#pragma unroll
      for (int j = 0; j < Tile::kRows / 8; ++j) cache.read(c[j], tile, 8 * j);
      scales.apply(c);
      wgmma_wait<1>();
      add(2);
      wgmma_wait<0>();
      ring.release();
      add(3);
      fence_operand(runs[0]);
#pragma unroll
      for (int i = 0; i < Tile::kRows / 2; ++i)
        c[i / 4][i % 4] = fma(alpha, runs[0][i / 4][i % 4], c[i / 4][i % 4]);
      if (tile < PackedBlocks::kStep) scales.undo(c);
      const bool leaves = tile - Cache::kSlots >= next_top;
      cache.write(c, tile, top > 0 && !leaves);
      if (leaves) cache.fetch(tile - Cache::kSlots);
      Cache::end_step();
    }
  }

  // Adds a run of the product of four fragments and a tile.
  template <class Meanwhile>
  JAXLINALG_INLINE static void add_run(Weights& sums, const Fragment* left, const Tile& right,
                                       int top, Meanwhile meanwhile) {
    Weights run;
    wgmma_fence();
    for_products_of_run(top, [&](int i, int j, int k, bool adds) {
      wgmma_f16(run, left[k / 16][i].at, right.down(j, k), adds);
    });
    wgmma_commit();
    meanwhile();
    wgmma_wait<0>();
    add_sums(sums, run);
  }

  JAXLINALG_INLINE static void split(Fragment& parts, const Cache::Group* groups, float scale) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* const pair = groups[i / 2] + i % 2 * 2;
      split_pair(pair[0] * scale, pair[1] * scale, parts, i);
    }
#pragma unroll
    for (int part = 0; part < 2; ++part) fence_operand(parts[part].at);
  }

  JAXLINALG_INLINE static void split_half(Fragment* parts, const Cache::Group* sums, float scale) {
#pragma unroll
    for (int i = 0; i < Square::kCols / 16; ++i) split(parts[i], sums + 2 * i, scale);
  }
};

template <class Work>
__global__ void __launch_bounds__(Work::kThreads, 1) reflect_by_blocks(FusedProduct p) {
  await_earlier_kernels();
  if constexpr (kHasWgmma) Work::run(p);
}

}  // namespace jaxlinalg::cuda::householder
