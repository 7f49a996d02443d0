// The threads that share a row and hold it in registers: part of a warp, or a whole block.
#pragma once

#include <bit>

#include "cuda/nn/elements.cuh"

namespace jaxlinalg::cuda::nn {

// 128 bytes in flight for each thread, in half of the 64 registers that 1024 threads may have.
constexpr int kHeldPacks = 8;
constexpr int kLargestTeam = 1024;

struct RowTeam {
  static constexpr int kSharedBlock = 128;  // threads of a block whose teams are warps or less
  static constexpr std::size_t kSharedBytes = kWarp * 8;

  int size;  // a power of two up to a warp, or a multiple of a warp

  // Short rows get half as many packs for each thread, which shortens their latency. The size does
  // not depend on the batch, so neither do the bits of a row's result.
  static RowTeam for_packs(std::int64_t packs) {
    const std::int64_t eager = ceil_div(packs, kHeldPacks / 2);
    if (eager <= kWarp) return {static_cast<int>(std::bit_ceil(static_cast<unsigned>(eager)))};
    const std::int64_t threads =
        larger(smaller<std::int64_t>(eager, 256), ceil_div(packs, kHeldPacks));
    return {static_cast<int>(smaller<std::int64_t>(round_up(threads, kWarp), kLargestTeam))};
  }

  Grid grid(std::int64_t rows) const {
    if (size > kWarp) return {rows, size, kSharedBytes};
    return {ceil_div(rows, kSharedBlock / size), kSharedBlock, 0};
  }

  JAXLINALG_INLINE int member() const {
    return size > kWarp ? threadIdx.x : threadIdx.x & (size - 1);
  }

  // The last block's last teams may get a row beyond the end.
  JAXLINALG_INLINE std::int64_t row() const {
    if (size > kWarp) return blockIdx.x;
    return (std::int64_t{blockIdx.x} * kSharedBlock + threadIdx.x) >> lowest_set_bit(size);
  }

  // Every thread of the block must call this. All members get the same bits, provided that
  // `combine` is commutative.
  template <class Word, class Combine>
  JAXLINALG_INLINE Word reduce(Word value, Word identity, Combine combine) const {
#pragma unroll
    for (int mask = 1; mask < kWarp; mask *= 2) {
      if (mask < size) value = combine(value, shuffle_xor(value, mask));
    }
    if (size <= kWarp) return value;
    auto* const of_warp = reinterpret_cast<Word*>(shared_memory());
    const int lane = threadIdx.x % kWarp;
    sync_block();  // The last reduction has been read.
    if (lane == 0) of_warp[threadIdx.x / kWarp] = value;
    sync_block();
    value = lane < size / kWarp ? of_warp[lane] : identity;
#pragma unroll
    for (int mask = 1; mask < kWarp; mask *= 2) value = combine(value, shuffle_xor(value, mask));
    return value;
  }

  JAXLINALG_INLINE float sum(float value) const {
    return reduce(value, 0.0f, [](float a, float b) { return a + b; });
  }
};

}  // namespace jaxlinalg::cuda::nn
