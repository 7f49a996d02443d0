// Hopper's float32 product kernel, for a right factor that is not adjoint.
//
// A block stays for many tiles. Its first warpgroup, the producer, fetches the factors, and splits
// and transposes the right one. The two consumers each multiply 64 rows with wgmma, whose left
// factor they split in registers. They run freely, so that one has the tensor cores while the other
// adds or stores its sums.
#pragma once

#include "cuda/common/mbarrier.cuh"
#include "cuda/gemm/tiling.cuh"
#include "cuda/gemm/warpgroup_arithmetic.cuh"
#include "cuda/gemm/warpgroup_epilogue.cuh"

namespace jaxlinalg::cuda::gemm {

template <class Arithmetic, bool kLeftAcross>
class WarpgroupProduct {
  using Left = RawOperand<kLeftAcross>;
  using Right = RawOperand<true>;
  using Result = Epilogue<kLeftAcross>;

 public:
  static constexpr int kThreads = 3 * kWarpgroup, kRun = Arithmetic::kRun;

  // Copies run kAhead steps before the splitting, and that up to kStages before the products.
  static constexpr int kStages = Arithmetic::kStages, kAhead = Arithmetic::kAhead;

  struct Shared {
    Arithmetic split[kStages];
    Left left[kStages + kAhead];
    Right right[kAhead];
    Result results[kWideTile / 16];
    Mbarrier full[kStages], empty[kStages];
  };

  JAXLINALG_INLINE static void run(const TiledProduct<float>& p) {
    Shared& shared = *reinterpret_cast<Shared*>(aligned_shared_memory());
    if (threadIdx.x < kStages) {
      shared.full[threadIdx.x].init(kWarpgroup);
      shared.empty[threadIdx.x].init(2 * kWarpgroup);
    }
    sync_block();
    const int warp = warp_index() - kWarpgroup / kWarp;
    if (warp < 0) {
      setmaxnreg_dec<104>();
      produce(p, shared);
    } else {
      setmaxnreg_inc<200>();
      consume(p, shared, 16 * warp);
    }
  }

 private:
  using Sums = typename Result::Sums;

  // What the splitting must know of a step whose copies have been started.
  struct Fetched {
    Cut left, right;
  };

  JAXLINALG_INLINE static void produce(const TiledProduct<float>& p, Shared& shared) {
    OperandWalk<kLeftAcross> left;
    OperandWalk<true> right;
    Fetched queue[kAhead];
    unsigned number = blockIdx.x, steps = 0;
    int remaining = 0;
#pragma unroll 1
    for (unsigned turn = 0; turn < steps + kAhead; ++turn) {
      if (turn >= kAhead) {
        const unsigned step = turn - kAhead;
        wait_for_copy_groups<kAhead - 1>();
        shared.left[step % (kStages + kAhead)].trim(p.left.triangle, queue[0].left);
        shared.right[step % kAhead].trim(p.right.triangle, queue[0].right);
        Pack<float> raw[Right::kOwn];
#pragma unroll
        for (int i = 0; i < Right::kOwn; ++i) raw[i] = shared.right[step % kAhead].own(i);
        shared.empty[step % kStages].wait(step / kStages - 1);
        shared.split[step % kStages].store(raw, Arithmetic::scale(p.right));
        shared.full[step % kStages].arrive();
      }
#pragma unroll
      for (int i = 1; i < kAhead; ++i) queue[i - 1] = queue[i];
      if (remaining <= 0 && number < p.count) {
        const ProductTile tile = p.tile(number, kWideTile, kWideTile);
        left.start(p.left, tile.matrix, tile.top, tile.rows, tile.begin);
        right.start(p.right, tile.matrix, tile.left, tile.cols, tile.begin);
        remaining = tile.end - tile.begin;
        number += gridDim.x;
      }
      if (remaining > 0) {
        const int depth = smaller(remaining, kWideStep);
        queue[kAhead - 1] = {left.fetch(p.left, depth, shared.left[turn % (kStages + kAhead)]),
                             right.fetch(p.right, depth, shared.right[turn % kAhead])};
        remaining -= kWideStep;
        ++steps;
      }
      commit_copy_group();
    }
  }

  // The warp has the 16 rows from `first` of each tile.
  JAXLINALG_INLINE static void consume(const TiledProduct<float>& p, Shared& shared, int first) {
    Result& result = shared.results[first / 16];
    const float alpha = p.alpha / Arithmetic::scale(p.left) / Arithmetic::scale(p.right);
    unsigned step = 0;
#pragma unroll 1
    for (unsigned number = blockIdx.x; number < p.count; number += gridDim.x) {
      const ProductTile tile = p.tile(number, kWideTile, kWideTile);
      const ResultRows rows(p, tile, first);
      if (p.accumulate) result.fetch(rows);
      const bool needed = first / 64 * 64 < tile.rows;
      Sums sums = {};
#pragma unroll 1
      for (int steps = ceil_div<int>(tile.end - tile.begin, kWideStep); steps > 0;
           --steps, ++step) {
        shared.full[step % kStages].wait(step / kStages);
        fence_proxy_async_shared();  // Here, and not by the writers, who have less time to spare.
        const auto release = [&] { shared.empty[step % kStages].arrive(); };
        if (needed) {
          add_step(sums, shared.left[step % (kStages + kAhead)], Arithmetic::scale(p.left), first,
                   shared.split[step % kStages], release);
        } else {
          release();
        }
      }
      result.finish(rows, sums, alpha, p.accumulate);
    }
  }

  template <class Release>
  JAXLINALG_INLINE static void add_step(Sums& sums, const Left& left, float scale, int first,
                                        const Arithmetic& right, Release release) {
    Pack<float> raw[kWideStep / 8];
#pragma unroll
    for (int i = 0; i < kWideStep / 8; ++i) raw[i] = left.fragment(first, 8 * i);
#pragma unroll
    for (int from = 0; from < kWideStep; from += Arithmetic::kRun) {
      Sums part;
      right.multiply(part, raw, scale, from);
      wgmma_commit();
      wgmma_wait<0>();
      fence_operand(part);
      if (from + Arithmetic::kRun == kWideStep) release();
#pragma unroll
      for (int i = 0; i < kWideTile / 2; ++i) sums[i / 4][i % 4] += part[i / 4][i % 4];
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
