// The threads that share a row and hold it in registers: part of a warp, or a whole block.
#pragma once

#include <bit>

#include "cuda/common/lanes.cuh"
#include "cuda/common/rows.cuh"
#include "cuda/nn/elements.cuh"

namespace jaxlinalg::cuda::nn {

constexpr int kUsualPacks = 4;  // that a thread holds: 64 bytes in flight
constexpr int kLargestTeam = 1024;

struct RowTeam {
  static constexpr int kSharedBlock = 128;  // threads of a block whose teams are warps or less
  static constexpr std::size_t kSharedBytes = kWarp * 8;

  int size;  // a power of two up to a warp, or a multiple of a warp
  // Kept, because ptxas 13.0 miscompiles the choice of this mask where a loop and its sequel share
  // it.
  unsigned member_bits;

  __host__ __device__ constexpr explicit RowTeam(int size = kWarp)
      : size(size), member_bits(size > kWarp ? ~0u : size - 1) {}

  // In teams beyond 256, a thread may hold up to `most_held` packs. The size does not depend on the
  // batch, so neither do the bits of a row's result.
  static RowTeam for_packs(std::int64_t packs, int most_held = kUsualPacks) {
    const std::int64_t usual = ceil_div(packs, kUsualPacks);
    if (usual <= kWarp) return RowTeam(std::bit_ceil(static_cast<unsigned>(usual)));
    const std::int64_t threads =
        larger(smaller<std::int64_t>(usual, 256), ceil_div(packs, most_held));
    return RowTeam(smaller<std::int64_t>(round_up(threads, kWarp), kLargestTeam));
  }

  Grid grid(std::int64_t rows) const {
    if (size > kWarp) return {rows, size, kSharedBytes};
    return {ceil_div(rows, kSharedBlock / size), kSharedBlock, 0};
  }

  JAXLINALG_INLINE int member() const { return threadIdx.x & member_bits; }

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
    return lanes_reduce<kWarp>(lane < size / kWarp ? of_warp[lane] : identity, combine);
  }

  JAXLINALG_INLINE float sum(float value) const {
    return reduce(value, 0.0f, [](float a, float b) { return a + b; });
  }

  // NaN only if every member brings NaN.
  JAXLINALG_INLINE float max(float value) const {
    return reduce(value, NAN, [](float a, float b) { return fmaxf(a, b); });
  }
};

JAXLINALG_INLINE float inverse_root_mean(float squares, std::int64_t count, float eps) {
  return 1 / sqrtf(squares / count + eps);
}

// One member's packs of a row: those at 0, stride, 2 stride and so on from `x`, before `end`. The
// first kHeldPacks are read once, into registers. Any others are read at each visit.
template <class T, bool kWhole, int kHeldPacks = kUsualPacks>
struct Share {
  static constexpr int kCount = kPackSize<T>;

  const T* x;
  int stride, held_end;
  std::int64_t end;
  float padding = 0;
  Pack<T> held[kHeldPacks];

  JAXLINALG_INLINE Share(const T* x, const RowTeam& team, std::int64_t end)
      : x(x),
        stride(team.size * kCount),
        held_end(places_before(end, 0, kHeldPacks * stride)),
        end(end) {
#pragma unroll
    for (int p = 0; p < kHeldPacks; ++p) {
      if (p * stride < held_end)
        held[p] = load_pack<kCount, kWhole>(x + p * stride, held_end - p * stride);
    }
  }

  // Makes `value` stand for what lies beyond `end` in the last pack.
  JAXLINALG_INLINE void pad(float value) {
    padding = value;
    if (held_end % kCount == 0) return;
#pragma unroll
    for (int p = 0; p < kHeldPacks; ++p) {
      if (p * stride < held_end) held[p].pad(held_end - p * stride, value);
    }
  }

  // Calls `function(pack, at, count)` in order, where `count` elements of the pack at `at` exist.
  template <class Function>
  JAXLINALG_INLINE void visit(Function function) {
#pragma unroll
    for (int p = 0; p < kHeldPacks; ++p) {
      if (p * stride >= held_end) break;
      if constexpr (!Pack<T>::kSingle) {  // Widened, the packs would not fit.
#pragma unroll
        for (unsigned& word : held[p].words) forget_origin(word);
      }
      function(held[p], p * stride, smaller(kCount, held_end - p * stride));
    }
#pragma unroll 1
    for (std::int64_t at = kHeldPacks * stride; at < end; at += stride) {
      Pack<T> pack = load_pack<kCount, kWhole>(x + at, end - at);
      const int count = places_before(end, at, kCount);
      if (padding != 0) pack.pad(count, padding);
      function(pack, at, count);
    }
  }
};

}  // namespace jaxlinalg::cuda::nn
