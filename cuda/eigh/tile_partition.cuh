// How the tiles of a triangle are partitioned among the warps of a cluster, and where their sums
// go.
//
// Tiles are numbered down each strip of columns, and each warp has a run of them.
#pragma once

#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda::eigh {

struct TilePartition {
  int side, each;  // tiles along the triangle's side, and for each warp

  __host__ __device__ constexpr int count() const { return side * (side + 1) / 2; }
  // The number of the tile on the diagonal of a strip.
  __host__ __device__ constexpr int first_of(int strip) const {
    return strip * side - strip * (strip - 1) / 2;
  }
  __host__ __device__ constexpr int strip_of(int tile) const {
    int strip = 0;
    while (strip < side - 1 && first_of(strip + 1) <= tile) ++strip;
    return strip;
  }
  __host__ __device__ constexpr int row_of(int tile, int strip) const {
    return strip + tile - first_of(strip);
  }
};

// A block's sums for one row of tiles lie in adjacent slots: those along the rows of its tiles
// there, then those that its warps have found down the strip of the same number.
struct alignas(8) SumSlots {
  short begin, end;
  short of_tile, of_warp;  // plus the tile's strip, and plus the warp

  // How many slots a block of so many warps needs. Slot 0 stands for none.
  __host__ __device__ static constexpr int most(TilePartition partition, int warps) {
    return 1 + warps * partition.each + warps + partition.side;
  }

  // For each row of tiles, by the block whose first tile is `first`. A barrier must follow.
  JAXLINALG_INLINE static void assign(SumSlots* slots, TilePartition partition, int first,
                                      int warps) {
    const int down = threadIdx.x, stop = smaller(first + warps * partition.each, partition.count());
    if (down < partition.side) slots[down] = of(partition, first, stop, down);
    sync_block();
    int before = 1;
    for (int i = 0; i < down && down < partition.side; ++i) before += slots[i].end;
    sync_block();
    if (down < partition.side) slots[down] = slots[down].shifted(before);
  }

  // As if they began at zero, for the block that has the tiles from `first` to before `stop`.
  JAXLINALG_INLINE static SumSlots of(TilePartition partition, int first, int stop, int down) {
    if (first >= stop) return {};
    const int first_strip = partition.strip_of(first), last_strip = partition.strip_of(stop - 1);
    const int low = first_strip + (down < partition.row_of(first, first_strip));
    const int high = smaller(down, last_strip - (down > partition.row_of(stop - 1, last_strip)));
    const int tiles = larger(0, high - low + 1);
    const int top = larger(partition.first_of(down), first) - first;
    const int bottom = smaller(partition.first_of(down + 1), stop) - first;
    const int warps = top < bottom ? (bottom - 1) / partition.each - top / partition.each + 1 : 0;
    return {0, static_cast<short>(tiles + warps), static_cast<short>(-low),
            static_cast<short>(tiles - top / partition.each)};
  }

  JAXLINALG_INLINE SumSlots shifted(int by) const {
    const auto add = [by](short slot) { return static_cast<short>(slot + by); };
    return {add(begin), add(end), add(of_tile), add(of_warp)};
  }
};

}  // namespace jaxlinalg::cuda::eigh
