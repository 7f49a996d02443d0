// Applies a panel to the rest of the lower triangle, and makes what the next panel reads.
#pragma once

#include "cuda/eigh/half_vectors.cuh"

namespace jaxlinalg::cuda::eigh {

// Indices count from the column after the panel.
struct HalfUpdate {
  // The tiles of a block, one for each warp. They share their operands.
  static constexpr int kDown = 4, kAcross = 2, kThreads = kDown * kAcross * kWarp;

  int side;  // in tiles
  Matrices<float> a;
  HalfScratch scratch;
  bool after_panel;   // Otherwise there is nothing to apply.
  bool before_panel;  // Otherwise there is nothing to make.
};

// The operands for a block's rows and for its columns, padded against bank conflicts.
struct HalfOperands {
  static constexpr int kCount = 2 * HalfPanels::kWidth, kSide = HalfTile::kSide;
  alignas(16) unsigned rows[kCount][HalfUpdate::kDown * kSide + 8];
  alignas(16) unsigned cols[kCount][HalfUpdate::kAcross * kSide + 4];

  // Starts the copies, as far as the `side` tiles of `source` go.
  JAXLINALG_INLINE void fetch(const unsigned* source, int stride, int side, int down, int strip) {
    const auto copy = [&]<int kWords>(unsigned (&target)[kCount][kWords], int first) {
      constexpr int kPacks = kWords / kSide * kSide / 4, kStep = HalfUpdate::kThreads / kPacks;
      const int top = threadIdx.x / kPacks, place = threadIdx.x % kPacks * 4;
      const unsigned* const own = source + top * stride + first * kSide + place;
      if (first + place / kSide >= side) return;
#pragma unroll
      for (int i = 0; i < kCount; i += kStep) {
        copy_async(reinterpret_cast<Halves*>(target[top + i] + place),
                   reinterpret_cast<const Halves*>(own + i * stride));
      }
    };
    copy(rows, down);
    copy(cols, strip);
  }

  // Adds u z^T + z u^T to a lane's entries of one of the block's tiles: entry e of its row i is
  // sums[i / 2][e % 4][i % 2 * 2 + e / 4].
  JAXLINALG_INLINE void add_to(float (&sums)[2][4][4], int down, int strip) const {
    const int g = threadIdx.x % kWarp / 4, c = threadIdx.x % 4;
#pragma unroll
    for (int first = 0; first < kCount; first += 8) {
      Halves left[2], right[2];
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        left[k] = load_pack(rows[first + 4 * k + c] + down * kSide + 4 * g);
        right[k] = load_pack(cols[(first ^ kCount / 2) + 4 * k + c] + strip * kSide + g % 2 * 16 +
                             g / 2 * 4);
      }
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
#pragma unroll
        for (int e = 0; e < 4; ++e) {
          const unsigned b[2] = {right[0].at[e], right[1].at[e]};
          add_product(sums[i / 2][e],
                      {left[0].at[i], left[0].at[i + 1], left[1].at[i], left[1].at[i + 1]}, b);
        }
      }
    }
  }
};

// A factor within 2^-12 of one, which is as good as random for each pair of a row and a column.
// Equal entries would otherwise round alike, and their errors add up along the rows.
struct Dither {
  unsigned hash;

  JAXLINALG_INLINE explicit Dither(unsigned index) : hash((index + 1) * 0x9e3779b1) {
    hash = (hash ^ hash >> 15) * 0x85ebca6b;
  }

  JAXLINALG_INLINE float with(Dither col) const {
    const float from_one_to_two = from_high_word<float>(hash * (col.hash | 1) >> 9 | 0x3f800000);
    return fma(from_one_to_two, 0x1p-11f, 1 - 0x1.8p-11f);
  }
};

__global__ void __launch_bounds__(HalfUpdate::kThreads, 2) update_half_image(HalfUpdate p) {
  constexpr int kSide = HalfTile::kSide, kWidth = HalfPanels::kWidth;
  const int high = ceil_div(p.side, p.kDown), wide = ceil_div(p.side, p.kAcross);
  const int matrix = blockIdx.x / (high * wide), block = blockIdx.x % (high * wide);
  const int warp = warp_index(), lane = threadIdx.x % kWarp;
  const int first_down = block / wide * p.kDown, first_strip = block % wide * p.kAcross;
  const int down = first_down + warp / p.kAcross, strip = first_strip + warp % p.kAcross;
  const bool has_tile = down < p.side && strip <= down;
  await_earlier_kernels();
  if (first_strip >= first_down + p.kDown) return;

  const int top = down * kSide + lane / 4 * 4, left = strip * kSide + lane % 4 * 4;
  const auto own = [&](int i, int half) { return &p.a(matrix, top + i, left + 16 * half); };
  Pack<float> x[4][2];
#pragma unroll
  for (int i = 0; i < 8 && has_tile; ++i)
    x[i / 2][i % 2] = load_uncached(reinterpret_cast<const Pack<float>*>(own(i / 2, i % 2)));
  HalfOperands& operands = *reinterpret_cast<HalfOperands*>(shared_memory());
  if (p.after_panel) {
    operands.fetch(&p.scratch.operands(matrix, 0, kWidth), p.scratch.operands.stride, p.side,
                   first_down, first_strip);
    wait_for_copies();
    sync_block();
  }
  if (!has_tile) return;
  if (p.after_panel) {
    float sums[2][4][4] = {};
    operands.add_to(sums, down - first_down, strip - first_strip);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      Pack<float>& pack = x[i / 2][i % 2];
#pragma unroll
      for (int e = 0; e < 4; ++e)
        pack.at[e] = fma(sums[i / 4][e][i % 4], -HalfVectors::kUnit, pack.at[e]);
      store_pack(own(i / 2, i % 2), pack);
    }
  }
  if (!p.before_panel) return;

  if (strip <= 1) {
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int col = left + e / 4 * 16 + e % 4;
      const auto entry = [&](int i) { return x[i][e / 4].at[e % 4]; };
      if (col <= kWidth)
        store_pack(&p.scratch.columns(matrix, col, top), {entry(0), entry(1), entry(2), entry(3)});
    }
  }
  if (strip == down) {
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int row = top + i / 8, col = left + i / 4 % 2 * 16 + i % 4;
      float& entry = x[i / 8][i / 4 % 2].at[i % 4];
      if (col == row) p.scratch.columns(matrix, kWidth + 1, row) = entry;
      if (col >= row) entry = 0;
    }
  }
  auto& tile = reinterpret_cast<HalfTile&>(
      p.scratch.image(matrix, TilePartition{p.side}.first_of(strip) + down - strip, 0));
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto entry = [&](int e) {
      return x[i][e / 4].at[e % 4] * Dither(top + i).with(Dither(left + e / 4 * 16 + e % 4));
    };
    Halves row;
#pragma unroll
    for (int e = 0; e < 8; e += 2) row.at[e / 2] = pack_halves(entry(e), entry(e + 1));
    tile.own(i) = row;
  }
}

inline void launch_half_update(std::int64_t batch, const HalfUpdate& p, Stream stream) {
  launch<update_half_image>({batch * ceil_div(p.side, p.kDown) * ceil_div(p.side, p.kAcross),
                             p.kThreads, sizeof(HalfOperands), Start::kEarly},
                            stream, p);
}

}  // namespace jaxlinalg::cuda::eigh
