// Hopper's float32 product kernel, for a right factor that is not adjoint.
//
// A block stays for many tiles. Its first warpgroup fetches the factors, and splits and transposes
// the right one. The other two each multiply 64 rows, whose left factor they split in registers.
// They run freely, so that one has the tensor cores while the other adds or stores its sums.
#pragma once

#include "cuda/common/stages.cuh"
#include "cuda/gemm/tiling.cuh"
#include "cuda/gemm/warpgroup_operand.cuh"

namespace jaxlinalg::cuda {

// kParts is 2 for float32 accuracy, and 1 for a single TF32 product.
template <int kParts, bool kLeftAcross, int kStages, int kAhead>
class WarpgroupProduct {
  using Left = RawOperand<kLeftAcross>;
  using Right = RawOperand<true>;

 public:
  static constexpr int kThreads = 3 * kWarpgroup;

  // Copies run kAhead steps before the splitting, and that up to kStages before the products.
  struct Shared {
    SplitOperand<kParts> split[kStages];
    Left left[kStages + kAhead];
    Right right[kAhead];
    StageBarrier filled[kStages], emptied[kStages];
  };

  JAXLINALG_INLINE static void run(const TiledProduct<float>& p) {
    Shared& shared = *reinterpret_cast<Shared*>(aligned_shared_memory());
    if (threadIdx.x < kStages) {
      shared.filled[threadIdx.x].reset(kWarpgroup);
      shared.emptied[threadIdx.x].reset(2 * kWarpgroup / kWarp);
    }
    sync_block();
    const int warp = warp_index() - kWarpgroup / kWarp;
    if (warp < 0) {
      shrink_registers<104>();
      supply(p, shared);
    } else {
      grow_registers<200>();
      consume(p, shared, 16 * warp);
    }
  }

 private:
  using Sums = float[kWideTile / 8][4];

  // Walks the steps of the block's tiles.
  struct Cursor {
    unsigned number = blockIdx.x;
    ProductTile tile;

    JAXLINALG_INLINE explicit Cursor(const TiledProduct<float>& p)
        : tile(p.tile(number, kWideTile, kWideTile)) {}

    JAXLINALG_INLINE int depth() const { return places_before(tile.end, tile.begin, kWideStep); }
    JAXLINALG_INLINE typename Left::Window left() const {
      return {tile.top, tile.rows, tile.begin, depth()};
    }
    JAXLINALG_INLINE Right::Window right() const {
      return {tile.left, tile.cols, tile.begin, depth()};
    }

    JAXLINALG_INLINE void advance(const TiledProduct<float>& p) {
      tile.begin += kWideStep;
      if (tile.begin >= tile.end) tile = p.tile(number += gridDim.x, kWideTile, kWideTile);
    }
  };

  JAXLINALG_INLINE static void supply(const TiledProduct<float>& p, Shared& shared) {
    Cursor fetched(p), split = fetched;
#pragma unroll 1
    for (unsigned ahead = 0; split.number < p.count; ++ahead) {
      if (ahead >= kAhead) {
        const unsigned step = ahead - kAhead;
        wait_for_copy_groups<kAhead - 1>();
        shared.left[step % (kStages + kAhead)].trim(p.left, split.left());
        shared.right[step % kAhead].trim(p.right, split.right());
        split.advance(p);
        shared.emptied[step % kStages].wait(step / kStages - 1);
        shared.split[step % kStages].store(shared.right[step % kAhead]);
        show_to_products();
        shared.filled[step % kStages].arrive();
      }
      if (fetched.number < p.count) {
        shared.left[ahead % (kStages + kAhead)].fetch(p.left.matrices, fetched.tile.matrix,
                                                      fetched.left());
        shared.right[ahead % kAhead].fetch(p.right.matrices, fetched.tile.matrix, fetched.right());
        fetched.advance(p);
      }
      close_copy_group();
    }
  }

  // The warp has the 16 rows from `first` of each tile.
  JAXLINALG_INLINE static void consume(const TiledProduct<float>& p, Shared& shared, int first) {
    const int lane = threadIdx.x % kWarp;
    unsigned step = 0;
#pragma unroll 1
    for (unsigned number = blockIdx.x; number < p.count; number += gridDim.x) {
      const ProductTile tile = p.tile(number, kWideTile, kWideTile);
      float* const corner = p.corner(tile);
      if (p.accumulate && first + lane / 2 < tile.rows) {
#pragma unroll
        for (int col = 0; col < 64; col += 32) {
          const int place = lane % 2 * 64 + col;
          if (place < tile.cols) prefetch(corner + (first + lane / 2) * p.result.stride + place);
        }
      }
      const bool needed = first / 64 * 64 < tile.rows;
      Sums sums = {};
#pragma unroll 1
      for (int steps = ceil_div(tile.end - tile.begin, kWideStep); steps > 0; --steps, ++step) {
        shared.filled[step % kStages].wait(step / kStages);
        const auto release = [&] {
          sync_warp();
          if (lane == 0) shared.emptied[step % kStages].arrive();
        };
        if (needed) {
          add_step(sums, shared.left[step % (kStages + kAhead)], first,
                   shared.split[step % kStages], release);
        } else {
          release();
        }
      }
      if (reinterpret_cast<std::uintptr_t>(corner) % 16 == 0 &&
          (p.result.stride | tile.cols) % 4 == 0 && p.written == Triangle::kFull) {
        finish<4, 0, 2>(p, tile, first, sums);
      } else {
        finish<1, 0, 1>(p, tile, first, sums);
        finish<1, 1, 1>(p, tile, first, sums);
      }
    }
  }

  // The tensor cores truncate, so they sum one step from zero, with the small products first.
  template <class Release>
  JAXLINALG_INLINE static void add_step(Sums& sums, const Left& left, int first,
                                        const SplitOperand<kParts>& right, Release release) {
    constexpr int kProducts = kWideStep / 8;
    Tf32Parts<kParts> a[kProducts];
#pragma unroll
    for (int i = 0; i < kProducts; ++i) a[i] = Tf32Parts<kParts>::of(left.fragment(first, 8 * i));
#pragma unroll
    for (int i = 0; i < kProducts * kParts; ++i) pin(a[i / kParts].at[i % kParts].at);
    Sums part;
    open_products();
    if constexpr (kParts == 2) {
#pragma unroll
      for (int i = 0; i < kProducts; ++i) {
        start_tf32_product(part, a[i].at[1].at, right.matrix(0, 8 * i), i > 0);
        start_tf32_product(part, a[i].at[0].at, right.matrix(1, 8 * i), true);
      }
    }
#pragma unroll
    for (int i = 0; i < kProducts; ++i) {
      start_tf32_product(part, a[i].at[0].at, right.matrix(0, 8 * i), kParts == 2 || i > 0);
    }
    close_products();
    wait_for_products<0>();
    pin(part);
    release();
#pragma unroll
    for (int i = 0; i < kWideTile / 2; ++i) sums[i / 4][i % 4] += part[i / 4][i % 4];
  }

  // Adds or stores alpha times the lane's sums in kHalves of its two rows, kSize entries at a time.
  // It has a pack in every 16 columns. All loads come ahead of the stores.
  template <int kSize, int kFirstHalf, int kHalves>
  JAXLINALG_INLINE static void finish(const TiledProduct<float>& p, const ProductTile& tile,
                                      int first, const Sums& sums) {
    using Unit = Vector<float, kSize>;
    const int col = threadIdx.x % 4 * 4;
    const auto for_each = [&](auto visit) {
#pragma unroll
      for (int half = kFirstHalf; half < kFirstHalf + kHalves; ++half) {
        const int row = first + Left::fragment_row(half);
        float* const entries = p.corner(tile) + row * p.result.stride + col;
        const auto before = [&](int shift) {
          return places_before(tile.top + row + shift, tile.left, tile.cols);
        };
        const int begin = kSize == 1 && p.written == Triangle::kUpper ? before(0) - col : 0;
        const int end =
            row >= tile.rows
                ? 0
                : (kSize == 1 && p.written == Triangle::kLower ? before(1) : tile.cols) - col;
#pragma unroll
        for (int i = 0; i < kWideTile / 4; i += kSize) {
          const int place = i / 4 * 16 + i % 4;
          visit(half, i, *reinterpret_cast<Unit*>(entries + place), place >= begin && place < end);
        }
      }
    };
    Unit old[2][kWideTile / 4 / kSize] = {};
    if (p.accumulate) {
      for_each([&](int half, int i, const Unit& target, bool wanted) {
        if (wanted) old[half][i / kSize] = target;
      });
    }
    for_each([&](int half, int i, Unit& target, bool wanted) {
      Unit value = old[half][i / kSize];
#pragma unroll
      for (int e = 0; e < kSize; ++e) {
        value.at[e] = fma(sums[i / 8 * 4 + i % 4 + e][2 * half + i / 4 % 2], p.alpha, value.at[e]);
      }
      if (wanted) target = value;
    });
  }
};

template <class Work>
__global__ void __launch_bounds__(Work::kThreads, 1) multiply_by_warpgroups(TiledProduct<float> p) {
  if constexpr (kHasWarpgroups) Work::run(p);
}

template <class Work>
void launch_warpgroup_product(const Product<float>& product, Stream stream) {
  const int multiprocessors = current_device().multiprocessors;
  const TiledProduct<float> tiled(product, kWideTile, kWideTile, kWideStep, kWideStep,
                                  multiprocessors);
  launch<multiply_by_warpgroups<Work>>(
      {smaller<std::int64_t>(tiled.count, multiprocessors), Work::kThreads,
       sizeof(typename Work::Shared) + kPanelAlignment},
      stream, tiled);
  tiled.sum_parts(product, stream);
}

}  // namespace jaxlinalg::cuda
