// Prefill in bfloat16 by Hopper's asynchronous products. A warpgroup takes 64 rows, and computes a
// tile's softmax while the tensor cores add the previous tile's values, as in FlashAttention-3.
#pragma once

#include "cuda/common/warpgroup.cuh"
#include "cuda/nn/attention/fetch.cuh"
#include "cuda/nn/attention/online_softmax.cuh"

namespace jaxlinalg::cuda::nn::attention {

// Rows of bfloat16, cut into the swizzled panels of warpgroup.cuh.
template <int kRows, int kDepth>
struct Panels {
  static constexpr int kKeys = kRows, kChunks = kDepth / 8;
  static constexpr int kPanelBytes = kRows * kSwizzleBytes, kBytes = kDepth / 64 * kPanelBytes;

  static JAXLINALG_INLINE int offset(int row, int chunk) {
    return chunk / 8 * kPanelBytes + row * kSwizzleBytes + (chunk ^ row) % 8 * sizeof(Chunk);
  }

  // Where step `step`, of 16 columns, begins.
  static JAXLINALG_INLINE int step_offset(int step) {
    return step / 4 * kPanelBytes + step % 4 * 32;
  }
};

template <int kDepth_, int kWarpgroups, int kKeys_, int kStages_, int kResident_, int kMode_ = 0>
struct WarpgroupShape {
  static constexpr int kDepth = kDepth_, kKeys = kKeys_, kStages = kStages_, kMode = kMode_;
  static constexpr int kResident = kResident_;
  static constexpr int kRows = 64 * kWarpgroups, kThreads = kWarpgroups * kWarpgroup;
  using Queries = Panels<kRows, kDepth>;
  using Tile = Panels<kKeys, kDepth>;
  static constexpr std::size_t kSharedBytes =
      kPanelAlignment + Queries::kBytes + 2 * kStages * Tile::kBytes;
};

template <class Shape>
JAXLINALG_INLINE void fetch_queries(const Job& job, const Share& share, char* tile) {
  using Queries = typename Shape::Queries;
  const int chunk = threadIdx.x % kLanes;
  const Bfloat16* const q = static_cast<const Bfloat16*>(job.buffers.q) + 8 * chunk;
#pragma unroll 1
  for (int row = threadIdx.x / kLanes; row < Shape::kRows; row += Shape::kThreads / kLanes) {
    const std::int64_t index = share.row(row).index;
    fetch_row<Queries>(job, tile + Queries::offset(row, chunk),
                       q + larger<std::int64_t>(index, 0) * job.depth, index >= 0);
  }
}

// The factor must be positive.
template <class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kResident)
    warpgroups_kernel(const Job job) {
  if constexpr (kHasWarpgroups) {
    using Tile = typename Shape::Tile;
    using Queries = typename Shape::Queries;
    constexpr int kKeys = Shape::kKeys, kStages = Shape::kStages, kPanels = Shape::kDepth / 64;
    const Share share(job, kKeys);
    if (!share.has_rows()) return;
    const int tiles = ceil_div(share.end - share.begin, kKeys);

    // Round i works on the keys of tile i and the values of tile i - 1, which share a stage.
    char* const queries = aligned_shared_memory();
    const auto stage = [&](unsigned round) {
      return queries + Queries::kBytes + round % kStages * 2 * Tile::kBytes;
    };
    const Fetcher<Bfloat16, Tile, Shape::kThreads> fetcher(job, share);
    const auto fetch = [&](int round) {
      const int key = share.begin + round * kKeys;
      if (round < tiles) fetcher.start(stage(round), job.buffers.k, key);
      if (round > 0 && round <= tiles) {
        fetcher.start(stage(round) + Tile::kBytes, job.buffers.v, key - kKeys);
      }
      close_copy_group();
    };
    const auto await_round = [] {
      wait_for_copy_groups<kStages - 2>();
      show_to_products();
      sync_warpgroups<Shape::kThreads>();
    };
    if (tiles > 0) fetch_queries<Shape>(job, share, queries);
#pragma unroll 1
    for (int round = 0; round < kStages - 1; ++round) fetch(round);

    const int warp = warp_index(), row = 16 * warp + threadIdx.x % kWarp / 4;
    OnlineSoftmax softmax(share.row(row), share.row(row + 8));
    float scores[kKeys / 8][4], out[Shape::kDepth / 8][4] = {};
    unsigned weights[kKeys / 16][4];
    const SharedMatrix own_queries(queries + warp / 4 * 64 * kSwizzleBytes);

    const auto start_scores = [&](int round) {
      const SharedMatrix keys(stage(round));
      open_products();
#pragma unroll
      for (int step = 0; step < Shape::kDepth / 16; ++step) {
        start_product(scores, own_queries + Queries::step_offset(step),
                      keys + Tile::step_offset(step), step > 0);
      }
      close_products();
    };
    const auto start_values = [&](int round) {
      const SharedMatrix values(stage(round) + Tile::kBytes);
      pin(out);
      open_products();
#pragma unroll
      for (int i = 0; i < kKeys / 16 * kPanels; ++i) {
        const int step = i / kPanels, panel = i % kPanels;
        start_product(out + 8 * panel, weights[step],
                      values + (panel * Tile::kPanelBytes + step * 16 * kSwizzleBytes));
      }
      close_products();
    };
    const auto keep_weights = [&] {
      wait_for_products<0>();
      pin(out);
      softmax.rescale(out);
#pragma unroll
      for (int j = 0; j < kKeys / 16; ++j)
        pack_weights(scores[2 * j], scores[2 * j + 1], weights[j]);
    };

    if (tiles > 0) {
      const bool late = Shape::kMode == 1 && warp / 4 % 2 == 1;
      await_round();
      start_scores(0);
      fetch(kStages - 1);
      wait_for_products<0>();
      pin(scores);
      if (late) {
        await_round();
        fetch(kStages);
      }
      softmax.weigh(scores, share.begin, job.factor);
      // Were the wait for the values at the loop's end, ptxas would move it above the softmax.
#pragma unroll 1
      for (int round = 1; round < tiles; ++round) {
        keep_weights();
        if (!late) await_round();
        start_scores(round);
        if (Shape::kMode == 0) fetch(round + kStages - 1);
        start_values(round);
        if (Shape::kMode > 0 && !late) fetch(round + kStages - 1);
        wait_for_products<Shape::kMode == 1 ? 0 : 1>();
        pin(scores);
        if (late) {
          await_round();
          fetch(round + kStages);
        }
        softmax.weigh(scores, share.begin + round * kKeys, job.factor);
      }
      keep_weights();
      if (!late) await_round();
      start_values(tiles);
      wait_for_products<0>();
      pin(out);
    }
    softmax.store(job, share.split, out, 0);
  }
}

}  // namespace jaxlinalg::cuda::nn::attention
