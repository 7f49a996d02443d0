// The short way along the diagonal of Hopper's tiled Cholesky, for a few matrices.
//
// A counter's release, its acquire and a TMA copy take a trip to the L2 cache each. So what the
// next job of the chain waits for is first filled with a blank, and that job polls the data itself.
// This is a diagonal tile for the job below it, and that job's last steps for the next diagonal
// one.
#pragma once

#include "cuda/cholesky/half_store.cuh"
#include "cuda/common/relaxed.cuh"

namespace jaxlinalg::cuda::cholesky {

// A signalling NaN in float32, and in each half one that no conversion gives.
constexpr unsigned kBlank = 0xff80ff80;

// The last steps of a diagonal tile's sum. Earlier ones arrive in time by the counter.
constexpr int kPolledSteps = 2;

// The blocks that blank a band's part, beside those that set up the headers.
constexpr int kBlankersEach = 9;

template <class T>
__global__ void __launch_bounds__(kStrip) init_for_hand_over(TiledTask task) {
  await_earlier_kernels();
  const int n = static_cast<int>(task.n), tiles = ceil_div(n, kHalfTile);
  const int blanker = blockIdx.x - static_cast<int>(task.batch) * ceil_div(n, kStrip);
  if (blanker < 0) return init_header<T>(task);
  const int tile = blanker / kBlankersEach % tiles, diagonal = tile * kStepsPerTile;
  const HalfBand band(task.header(blanker / kBlankersEach / tiles), tile);
  SlabRow* const end =
      band.part(diagonal, 0) + (tile + 1 < tiles ? HalfBand::kDiagonalBytes / sizeof(SlabRow) : 0);
  SlabRow* row =
      band.part(larger(0, diagonal - kPolledSteps), 0) + blanker % kBlankersEach * kStrip;
  for (row += threadIdx.x; row < end; row += kBlankersEach * kStrip)
    *row = {kBlank, kBlank, kBlank, kBlank};
}

JAXLINALG_INLINE bool has_blank(const SlabRow& row) {
  bool found = false;
#pragma unroll
  for (const unsigned word : row.at) found |= word == kBlank;
  return found;
}

// By kThreads threads: waits for two parts of so many rows, and copies them.
template <int kThreads>
JAXLINALG_INLINE void receive_step(Step& target, const SlabRow* first, const SlabRow* second,
                                   int rows) {
  constexpr int kEach = 2 * Step::kLow / kThreads;
  const auto place = [&](int i) {
    return smaller<int>(i / 2 * kThreads + threadIdx.x % kThreads, StepPart::place(rows, 0) - 1);
  };
  SlabRow own[kEach];
  poll<0>([&] {
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      load_relaxed(own[i].at, (i % 2 == 0 ? first : second) + place(i));
    bool missing = false;
#pragma unroll
    for (const SlabRow& row : own) missing |= has_blank(row);
    return !missing;
  });
#pragma unroll
  for (int i = 0; i < kEach; ++i)
    target.rows()[i % 2 * Step::kLow + i / 2 * kThreads + threadIdx.x % kThreads] = own[i];
}

// The same by one warp, for a pair of slabs in a step of a diagonal tile.
JAXLINALG_INLINE void receive_pair(Step& target, const SlabRow* high, const SlabRow* low, int step,
                                   int pair) {
  constexpr int kMost = kHalfTile / 8, kStride = StepPart::kBlockRow;
  const int lane = threadIdx.x % kWarp,
            place = StepPart::place(2 * kSlab * pair, 2 * pair) + lane % 16;
  const int blocks = kMost - step * kSlabsPerStep - 2 * pair;
  const SlabRow* const source = (lane < 16 ? high : low) + place;
  SlabRow* const own =
      target.rows() + lane / 16 * Step::kLow + StepPart::place(step * kHalfStep, 0) + place;
  // Nobody writes the block above the diagonal, so its lanes look at the one below.
  const int first = lane % 16 < 8 ? 0 : kStride;
  poll<0>([&] {
    SlabRow rows[kMost];
#pragma unroll
    for (int i = 0; i < kMost; ++i) {
      if (i % 2 == 0 && i >= blocks) break;
      load_relaxed(rows[i].at, source + (i == 0 ? first : i * kStride));
    }
    bool missing = false;
#pragma unroll
    for (int i = 0; i < kMost; ++i) {
      if (i % 2 == 0 && i >= blocks) break;
      own[i * kStride] = rows[i];
      missing |= has_blank(rows[i]);
    }
    return !missing;
  });
}

}  // namespace jaxlinalg::cuda::cholesky
