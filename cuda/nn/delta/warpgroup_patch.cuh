// Phase A's float32 sums on Hopper. A number is split once, on its way to shared memory, into three
// bfloat16 parts. Of their nine products, the six that reach 2^-18 of the whole are summed.
#pragma once

#include "cuda/common/mbarrier.cuh"
#include "cuda/common/wgmma.cuh"
#include "cuda/nn/delta/patch.cuh"

namespace jaxlinalg::cuda::nn::delta {

constexpr int kThirds = 3;  // of a float, largest first
constexpr int kPanelChannels = kSwizzleBytes / sizeof(Bfloat16), kWarpgroupRows = 64;
constexpr int kPanels = kLargestSide / kPanelChannels;

// Token-major, as panels of swizzle.cuh.
template <int kTokens_>
class SplitTile {
 public:
  static constexpr int kTokens = kTokens_;

  JAXLINALG_INLINE void put(int channel, int token, Numbers<float, 4> rest) {
#pragma unroll
    for (int third = 0; third < kThirds; ++third) {
      const auto rounded = rest.to<Bfloat16>();
      rounded.store(at(third, channel, token));
      rest = rest.from([&](int e) { return rest[e] - rounded[e]; });
    }
  }

  // As Tile::load.
  template <bool kLeft>
  JAXLINALG_INLINE void load(int third, int first, int token, Terms<Bfloat16>& upper,
                             Terms<Bfloat16>& lower) {
    load_fragments<kLeft, true>(
        [&](unsigned channel, unsigned term) { return at(third, first + channel, token + term); },
        upper, lower);
  }

  JAXLINALG_INLINE SwizzledDescriptor matrix(int third, int panel, int token) const {
    return SwizzledDescriptor(reinterpret_cast<const char*>(numbers_)) +
           ((third * kPanels + panel) * kTokens + token) * kSwizzleBytes;
  }

 private:
  JAXLINALG_INLINE Bfloat16* at(int third, unsigned channel, unsigned token) {
    return numbers_[third][channel / kPanelChannels][token] +
           swizzle<sizeof(Bfloat16)>(token, channel);
  }

  alignas(16) Bfloat16 numbers_[kThirds][kPanels][kTokens][kPanelChannels];
};

// Whole rows of a matrix: 16 of each 64 that the warp's warpgroup has. The tensor cores truncate,
// so they sum only kMostTokens at a time. The rest waits at the start of shared memory.
template <int kStrips, int kThreads>
class WarpgroupPatch : public Patch<float, 16 * kStrips, kLargestSide, kWarpgroup / kWarp> {
  using Base = typename WarpgroupPatch::Patch;
  using Group = Numbers<float, 4>;
  static constexpr int kGroups = kLargestSide / 8, kMostTokens = 128;

 public:
  static constexpr std::size_t kSharedBytes = kStrips * kGroups * kThreads * sizeof(Group);

  JAXLINALG_INLINE WarpgroupPatch(int index, int rows, int side) : Base(index, rows, side) {
    for_each_group([](auto&, Group& kept) { kept = {}; });
  }

  template <class Tile>
  JAXLINALG_INLINE void add(Tile* factor, Tile& weighted) {
    if (this->top_ / kWarpgroupRows * kWarpgroupRows >= this->rows_) return;
    constexpr int kPieces = kStrips * Tile::kTokens / kDepth;
    unsigned left[kPieces][kThirds][4];
#pragma unroll
    for (int i = 0; i < kPieces * kThirds; ++i) {
      const int piece = i / kThirds;
      Terms<Bfloat16> pair[2];
      factor->template load<true>(i % kThirds, this->top_ + piece % kStrips * kWarpgroupRows,
                                  piece / kStrips * kDepth, pair[0], pair[1]);
      memcpy(left[piece][i % kThirds], pair, sizeof pair);
    }
    fence_sums();
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < kPieces * kThirds * kThirds * kPanels; ++i) {
      const int panel = i % kPanels, piece = i / kPanels / (kThirds * kThirds);
      const int own = i / kPanels / kThirds % kThirds, other = i / kPanels % kThirds;
      if (own + other >= kThirds) continue;
      wgmma_bf16(this->sums_.strip(piece % kStrips) + panel * kGroups / kPanels, left[piece][own],
                 weighted.matrix(other, panel, piece / kStrips * kDepth));
    }
    wgmma_commit();
    wgmma_wait<0>();
    fence_sums();
    if ((tokens_ += Tile::kTokens) % kMostTokens > 0) return;
    for_each_group([](auto& sums, Group& kept) {
      const Group earlier = kept;
      kept = Group::from([&](int e) { return earlier[e] + sums[e]; });
#pragma unroll
      for (float& sum : sums) sum = 0;
    });
  }

  template <int kStrip>
  JAXLINALG_INLINE void store(float* matrices, std::int64_t index) {
    for_each_group([](auto& sums, const Group kept) {
#pragma unroll
      for (int e = 0; e < 4; ++e) sums[e] += kept[e];
    });
    Base::template store<kStrip>(matrices, index);
  }

 private:
  template <class Visit>
  JAXLINALG_INLINE void for_each_group(Visit visit) {
    Group* const kept = reinterpret_cast<Group*>(aligned_shared_memory()) + threadIdx.x;
#pragma unroll
    for (int i = 0; i < kStrips * kGroups; ++i)
      visit(this->sums_.strip(i / kGroups)[i % kGroups], kept[i * kThreads]);
  }

  JAXLINALG_INLINE void fence_sums() {
#pragma unroll
    for (int i = 0; i < kStrips; ++i) fence_operand(this->sums_.strip(i));
  }

  unsigned tokens_ = 0;
};

// The sums of 16 channels of a SplitTile.
class SplitTotals : public Patch<float, 16, 16> {
 public:
  using Patch::Patch;

  template <class Tile>
  JAXLINALG_INLINE void add_totals(Tile& weighted) {
    const auto ones = Terms<Bfloat16>::from([](int) { return 1.f; });
#pragma unroll
    for (int token = 0; token < Tile::kTokens; token += kDepth) {
      Terms<Bfloat16> right[kThirds][2];
#pragma unroll
      for (int i = 0; i < kThirds; ++i)
        weighted.template load<false>(i, left_, token, right[i][0], right[i][1]);
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        add_rounded(sums_.strip(0)[j], [&](float (&c)[4]) {
#pragma unroll
          for (int i = kThirds - 1; i >= 0; --i) multiply(c, ones, ones, right[i][j]);
        });
      }
    }
  }
};

}  // namespace jaxlinalg::cuda::nn::delta
