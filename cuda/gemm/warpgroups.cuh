// Hopper's float32 product kernel, for a right factor that is not adjoint.
//
// A block stays for many tiles. It has two producer warpgroups, since one alone would set the pace:
// the first copies the factors, and the second splits and transposes the right one. Two consumers
// each multiply 64 rows with wgmma, whose left factor they split in registers. They run freely, so
// that one has the tensor cores while the other adds or stores its sums.
#pragma once

#include "cuda/common/stage_ring.cuh"
#include "cuda/gemm/tiling.cuh"
#include "cuda/gemm/warpgroup_arithmetic.cuh"
#include "cuda/gemm/warpgroup_epilogue.cuh"

namespace jaxlinalg::cuda::gemm {

template <class Arithmetic, bool kLeftAcross>
class WarpgroupProduct {
  using Left = RawOperand<kLeftAcross>;
  using Right = RawOperand<true, false>;
  using Result = Epilogue<kLeftAcross>;

  // Copies run up to kAhead steps before the splitting, and that up to kStages before the products.
  // The left factor stays where it was copied to.
  static constexpr int kStages = 2, kAhead = Arithmetic::kAhead, kLeftStages = kStages + kAhead;
  using CopyRing = StageRing<kAhead>;
  using SplitRing = StageRing<kStages>;

  // What the splitting must know of a step.
  struct alignas(16) Copied {
    Cut left, right;
    int left_stage;
    bool is_last;
  };

 public:
  static constexpr int kThreads = 4 * kWarpgroup, kRun = Arithmetic::kRun;

  struct Shared {
    Arithmetic split[kStages];
    Left left[kLeftStages];
    Right right[kAhead];
    Result results[kWideTile / 16];
    Copied copied[kAhead];
    typename CopyRing::Barriers of_copies;
    typename SplitRing::Barriers of_splits;
  };

  JAXLINALG_INLINE static void run(const TiledProduct<float>& p) {
    constexpr int kWarps = kWarpgroup / kWarp;
    Shared& shared = *reinterpret_cast<Shared*>(aligned_shared_memory());
    shared.of_copies.init(kWarpgroup, kWarpgroup);
    shared.of_splits.init(kWarpgroup, 2 * kWarpgroup);
    sync_block();
    const int warp = warp_index();
    // The registers come to 128 for each thread. With fewer, the producers are slower.
    if (warp < kWarps) {
      setmaxnreg_dec<64>();
      copy(p, shared);
    } else if (warp < 2 * kWarps) {
      setmaxnreg_dec<96>();
      split(p, shared);
    } else {
      setmaxnreg_inc<176>();
      consume(p, shared, 16 * (warp - 2 * kWarps));
    }
  }

 private:
  using Sums = typename Result::Sums;

  JAXLINALG_INLINE static int next_left_stage(int left_stage) {
    return left_stage + 1 == kLeftStages ? 0 : left_stage + 1;
  }

  JAXLINALG_INLINE static void copy(const TiledProduct<float>& p, Shared& shared) {
    CopyRing ring(shared.of_copies);
    int left_stage = 0;
#pragma unroll 1
    for (unsigned number = blockIdx.x; number < p.count; number += gridDim.x) {
      const ProductTile tile = p.tile(number, kWideTile, kWideTile);
      OperandWalk<Left> left(p.left, tile.matrix, tile.top, tile.rows, tile.begin);
      OperandWalk<Right> right(p.right, tile.matrix, tile.left, tile.cols, tile.begin);
#pragma unroll 1
      for (int remaining = tile.end - tile.begin; remaining > 0; remaining -= kWideStep) {
        ring.produce([&](int stage, Mbarrier& full) {
          const Copied step{left.fetch(remaining, shared.left[left_stage]),
                            right.fetch(remaining, shared.right[stage]), left_stage,
                            remaining <= kWideStep && number + gridDim.x >= p.count};
          if (threadIdx.x == 0) shared.copied[stage] = step;
          full.arrive_after_copies();
        });
        left_stage = next_left_stage(left_stage);
      }
    }
    wait_for_copies();
  }

  JAXLINALG_INLINE static void split(const TiledProduct<float>& p, Shared& shared) {
    CopyRing copies(shared.of_copies);
    SplitRing ring(shared.of_splits);
    const float scale = Arithmetic::scale(p.right);
    Copied step;
    do {
      const int from = copies.acquire();
      Pack<float> raw[Right::kOwn];
      step = shared.copied[from];
      shared.right[from].read(raw);
      if (step.left.cols | step.right.cols) {
        Right::trim(raw, p.right.triangle, step.right);
        shared.left[step.left_stage].trim(p.left.triangle, step.left);
      }
      ring.produce([&](int stage, Mbarrier& full) {
        // No sooner: the next copy overwrites the left factor that was released just now.
        copies.release();
        shared.split[stage].store(raw, scale);
        fence_proxy_async_shared();
        full.arrive();
      });
    } while (!step.is_last);
  }

  // The warp has the 16 rows from `first` of each tile.
  JAXLINALG_INLINE static void consume(const TiledProduct<float>& p, Shared& shared, int first) {
    SplitRing ring(shared.of_splits);
    Result& result = shared.results[first / 16];
    const float scale = Arithmetic::scale(p.left);
    const float alpha = p.alpha / scale / Arithmetic::scale(p.right);
    int left_stage = 0;
#pragma unroll 1
    for (unsigned number = blockIdx.x; number < p.count; number += gridDim.x) {
      const ProductTile tile = p.tile(number, kWideTile, kWideTile);
      int steps = ceil_div<unsigned>(tile.end - tile.begin, kWideStep);
      if (first / 64 * 64 >= tile.rows) {
#pragma unroll 1
        for (; steps > 0; --steps, left_stage = next_left_stage(left_stage))
          ring.acquire(), ring.release();
        continue;
      }

      // The first run needs no addition, and hides the start of the result's copies.
      const ResultRows rows(p, tile, first);
      Sums sums;
      const auto add_step = [&](bool begins) {
        const Arithmetic& right = shared.split[ring.acquire()];
        Pack<float> left[kWideStep / 8];
#pragma unroll
        for (int i = 0; i < kWideStep / 8; ++i)
          left[i] = shared.left[left_stage].fragment(first, 8 * i);
        left_stage = next_left_stage(left_stage);
#pragma unroll
        for (int from = 0; from < kWideStep; from += kRun) {
          const bool adds = !begins || from > 0;
          Sums apart;
          Sums& run = adds ? apart : sums;
          right.multiply(run, left, scale, from);
          wgmma_commit();
          if (!adds && p.accumulate) result.fetch(rows);
          wgmma_wait<0>();
          fence_operand(run);
          if (from + kRun == kWideStep) ring.release();
#pragma unroll
          for (int i = 0; i < kWideTile / 2 && adds; ++i) sums[i / 4][i % 4] += run[i / 4][i % 4];
        }
      };
      add_step(true);
#pragma unroll 1
      while (--steps > 0) add_step(false);
      result.finish(rows, sums, alpha, p.accumulate);
    }
  }
};

template <class Work>
__global__ void __launch_bounds__(Work::kThreads, 1) multiply_by_warpgroups(TiledProduct<float> p) {
  await_earlier_kernels();
  if constexpr (kHasWgmma) Work::run(p);
}

template <class Work>
void launch_warpgroup_product(const Product<float>& product, Stream stream) {
  static_assert(sizeof(typename Work::Shared) + kSwizzleAlignment <= card_of(90).shared_bytes);
  const int multiprocessors = current_device().multiprocessors - product.reserved;
  const TiledProduct<float> tiled(product, kWideTile, kWideTile, kWideStep, Work::kRun,
                                  multiprocessors);
  launch<multiply_by_warpgroups<Work>>(
      {smaller<std::int64_t>(tiled.count, multiprocessors), Work::kThreads,
       sizeof(typename Work::Shared) + kSwizzleAlignment, Start::kEarly},
      stream, tiled);
  tiled.reduce_splits(product, stream);
}

}  // namespace jaxlinalg::cuda::gemm
