// The lower triangle of a symmetric float32 matrix, spread evenly over the threads of a block.
//
// Every thread has 2 x 2 entries of each tile of 32 x 32, a fragment, as the tensor cores give
// their sums. So all have the same work, which shrinks as columns are finished, and the places of
// all fragments are constants. The matrix's last tile is the triangle's, and indices count from the
// triangle's first.
//
// The last columns of tiles lie in registers and those before in shared memory. The first are
// streamed from the L2 cache. Tiles on the diagonal are whole and halved, and count twice like the
// others.
#pragma once

#include "cuda/common/lanes.cuh"
#include "cuda/eigh/remainder.cuh"
#include "cuda/gemm/arithmetic.cuh"

namespace jaxlinalg::cuda::eigh {

class CyclicTriangle {
  using Fragment = Pack<float>;
  using Pair = Vector<float, 2>;

 public:
  static constexpr int kTile = 32, kTiles = 16, kOrder = kTiles * kTile, kThreads = 256;
  static constexpr int kPanel = 8;  // the columns of a tile that a warp has
  static constexpr int kFirstCached = 4, kFirstHeld = 8;

 private:
  static constexpr int kHeld = (kTiles - kFirstHeld) * (kTiles - kFirstHeld + 1) / 2;
  static constexpr int kOnChip = (kTiles - kFirstCached) * (kTiles - kFirstCached + 1) / 2;

 public:
  struct Shared {
    Fragment cached[kOnChip - kHeld][kThreads];
    float row_sums[kTile / kPanel][kOrder], col_sums[2][kOrder];  // the warps' parts of a product
  };

  // A panel's V and W in halves: the high parts of each and then the low ones, at place(row).
  using Operands = Vector<unsigned, 4>[4][kOrder];

  // Against bank conflicts, for adjacent rows and for every second one.
  JAXLINALG_INLINE static int place(unsigned row) {
    return row / 16 * 16 + row % 2 * 8 + (row % 16 / 2 ^ row % 2 * 4);
  }

  __host__ __device__ static constexpr int tiles_from(int col) {
    return (kTiles - col) * (kTiles - col + 1) / 2;
  }

  __host__ __device__ static constexpr int first_index(int size) {
    return kOrder - round_up(size, kTile);
  }

  // `a` is that of Remainder. The triangle is the part without its first row and column.
  JAXLINALG_INLINE CyclicTriangle(Shared& shared, float* a, int stride, int size)
      : shared_(shared),
        a_(a),
        stride_(stride),
        first_(first_index(size)),
        end_(first_ + size),
        warp_(warp_index()) {}

  JAXLINALG_INLINE void load() {
    constexpr int kTogether = 8;
    const int live = first_ / kTile;
#pragma unroll 1
    for (int j = live < kFirstHeld ? smaller(live, kFirstCached) : live; j < kFirstHeld; ++j) {
      write_to_memory(j, j, live, original<true>(j, j));
#pragma unroll 1
      for (int top = j + 1; top < kTiles; top += kTogether) {
        Fragment fragments[kTogether];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) fragments[i] = original<false>(top + i, j);
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          if (top + i < kTiles) write_to_memory(top + i, j, live, fragments[i]);
        }
      }
    }
    for_each_held([&](Fragment& own, int i, int j) {
      own = i == j ? original<true>(i, j) : original<false>(i, j);
    });
  }

  // From column `from` on, which must lie in registers.
  JAXLINALG_INLINE void store(int from) {
    for_each_held([&](const Fragment& own, int i, int j) {
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        const int r = row(i) + e / 2, c = col(j) + e % 2;
        if (c >= from && r < end_ && (i > j || r >= c)) entry(r, c) = own.at[e] * (i == j ? 2 : 1);
      }
    });
  }

  // Leaves the parts of A t in `row_sums` and `col_sums`, and returns the thread's of t^T A t / 2.
  // `t` is zero before the column of tiles `live`.
  JAXLINALG_INLINE float multiply(const float* t, int live) {
    warp_ = warp_index();  // Afresh, or addresses would be hoisted into registers that are needed.
    Sums sums{t};
    // Of a scheduler's two warps, one computes while the other waits for the L2 cache.
    const bool streams_first = warp_ < kThreads / kWarp / 2;
    if (streams_first) multiply_from_memory(Streamed{}, live, sums);
    multiply_from_memory(Cached{}, live, sums);
    multiply_held(Strip<kFirstHeld, kFirstHeld + 4>{}, sums);
    multiply_held(Strip<kFirstHeld + 4, kTiles>{}, sums);
    if (!streams_first) multiply_from_memory(Streamed{}, live, sums);

    if (live < kFirstCached) leave_rows(Streamed{}, sums);
    if (live < kFirstHeld) leave_rows(Cached{}, sums);
    leave_rows(Strip<kFirstHeld, kTiles>{}, sums);
    return sums.quadratic[0] + sums.quadratic[1];
  }

  // Adds `factor` times V W^T + W V^T.
  JAXLINALG_INLINE void update(const Operands& operands, float factor, int live) {
    using Halves = gemm::SplitHalf;
    const unsigned* const lefts =
        operands[lane() / 16][place(warp_ % 2 * 16 + lane() % 8 * 2 + lane() / 8 % 2)].at;
    const unsigned* const rights =
        operands[lane() / 8 ^ 1][place(warp_ / 2 * kPanel + lane() % 8)].at;
    const auto update_strip = [&]<int kFirst, int kEnd>(Strip<kFirst, kEnd> strip) {
      Halves::Prepared right[kEnd - kFirst], top, bottom;
#pragma unroll
      for (int j = kFirst; j < kEnd; ++j) {
        auto& words = right[j - kFirst].at;
        ldmatrix_x4(rights + 4 * j * kTile, words[0], words[1], words[2], words[3]);
      }
      change_fragments(strip, live, [&](Fragment& own, int i, int j) {
#pragma unroll
        for (int w = 0; w < 4 && j == kFirst; w += 2) {
          ldmatrix_x4(lefts + 4 * (w * kOrder + i * kTile), top.at[w], bottom.at[w], top.at[w + 1],
                      bottom.at[w + 1]);
        }
        float sums[4] = {};
        Halves::accumulate(sums, top, bottom, right[j - kFirst]);
#pragma unroll
        for (int e = 0; e < 4; ++e)
          own.at[e] = fma(sums[e], i == j ? factor / 2 : factor, own.at[e]);
      });
    };
    if (live < kFirstCached) update_strip(Streamed{});
    if (live < kFirstHeld) update_strip(Cached{});
    update_strip(Strip<kFirstHeld, kFirstHeld + 4>{});
    update_strip(Strip<kFirstHeld + 4, kTiles>{});
  }

  // Copies the panel that begins at column `first`, and its diagonal.
  JAXLINALG_INLINE void copy_panel(int first, float (&columns)[kPanel][kOrder],
                                   float (&diagonal)[kPanel]) const {
    if (first % kTile != warp_ / 2 * kPanel) return;
    const int live = first / kTile, left = lane() % 4 * 2;
    const auto copy = [&](const Fragment& own, int i, float weight) {
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        *reinterpret_cast<Pair*>(&columns[left + e][row(i)]) = {own.at[e] * weight,
                                                                own.at[2 + e] * weight};
      }
    };
    Fragment top = {};
    if (live < kFirstHeld) {
      constexpr int kTogether = 8;
      top = read_from_memory(live, live, live);
#pragma unroll 1
      for (int below = live + 1; below < kTiles; below += kTogether) {
        Fragment fragments[kTogether];
#pragma unroll
        for (int i = 0; i < kTogether; ++i)
          fragments[i] = read_from_memory(smaller(below + i, kTiles - 1), live, live);
#pragma unroll
        for (int i = 0; i < kTogether; ++i) copy(fragments[i], smaller(below + i, kTiles - 1), 1);
      }
    }
#pragma unroll
    for (int j = kFirstHeld; j < kTiles; ++j) {
      if ((1 << live >> j & 1) == 0) continue;  // `j != live` would become an index at run time.
      top = held_[number(j, j, kFirstHeld)];
#pragma unroll
      for (int i = j + 1; i < kTiles; ++i) copy(held_[number(i, j, kFirstHeld)], i, 1);
    }
    copy(top, live, 2);
    if (row(live) == first + left)
      *reinterpret_cast<Pair*>(diagonal + left) = {2 * top.at[0], 2 * top.at[3]};
  }

 private:
  // Columns of tiles that lie in one kind of memory.
  template <int kFirst, int kEnd>
  struct Strip {};
  using Streamed = Strip<0, kFirstCached>;
  using Cached = Strip<kFirstCached, kFirstHeld>;

  // A thread's parts of a product with t, but for those down the columns.
  struct Sums {
    const float* t;
    float rows[kTiles][2] = {}, quadratic[2] = {};
  };

  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }
  JAXLINALG_INLINE static Pair pair(const float* at) { return *reinterpret_cast<const Pair*>(at); }

  // The first of the thread's two, in this row or column of tiles.
  JAXLINALG_INLINE int row(int i) const { return i * kTile + warp_ % 2 * 16 + lane() / 4 * 2; }
  JAXLINALG_INLINE int col(int j) const { return j * kTile + warp_ / 2 * kPanel + lane() % 4 * 2; }

  JAXLINALG_INLINE static int number(int i, int j, int first) {
    return tiles_from(first) - tiles_from(j) + i - j;
  }

  JAXLINALG_INLINE float& entry(int r, int c) const {
    return a_[(r - first_ + 1) * stride_ + (c - first_ + 1)];
  }

  template <bool kOnDiagonal>
  JAXLINALG_INLINE Fragment original(int i, int j) const {
    Fragment found = {};
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      const int r = row(i) + e / 2, c = col(j) + e % 2;
      const int low = kOnDiagonal ? smaller(r, c) : c, high = kOnDiagonal ? larger(r, c) : r;
      if (low >= first_ && high < end_) found.at[e] = entry(high, low);
    }
#pragma unroll
    for (int e = 0; e < 4 && kOnDiagonal; ++e) found.at[e] /= 2;
    return found;
  }

  // A streamed tile lies in its mirror image's place, which is free. One on the diagonal takes that
  // of a tile on chip.
  JAXLINALG_INLINE Fragment* streamed(int i, int j) const {
    if (i == j) i += kFirstCached + 1, j = kFirstCached;
    const int r = j * kTile - first_ + warp_ * 4 + lane() / 8, c = lane() % 8 * 4 - first_;
    return reinterpret_cast<Fragment*>(a_ + (r * stride_ + c)) + i * (kTile / 4);
  }

  JAXLINALG_INLINE Fragment& cached(int i, int j) const {
    return shared_.cached[number(i, j, kFirstCached)][threadIdx.x];
  }

  JAXLINALG_INLINE Fragment read_from_memory(int i, int j, int live) const {
    if (j >= kFirstCached) return cached(i, j);
    return j >= live ? load_uncached(streamed(i, j)) : Fragment{};
  }

  JAXLINALG_INLINE void write_to_memory(int i, int j, int live, const Fragment& own) const {
    if (j >= kFirstCached) {
      cached(i, j) = own;
    } else if (j >= live) {
      *streamed(i, j) = own;
    }
  }

  template <class Visit>
  JAXLINALG_INLINE void for_each_held(Visit visit) {
#pragma unroll
    for (int j = kFirstHeld; j < kTiles; ++j) {
#pragma unroll
      for (int i = kFirstHeld; i < kTiles; ++i) {
        if (i >= j) visit(held_[number(i, j, kFirstHeld)], i, j);
      }
    }
  }

  JAXLINALG_INLINE static void add_products(const Fragment& own, Pair down, Pair across,
                                            float* rows, float* cols) {
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      rows[e / 2] = fma(own.at[e], across.at[e % 2], rows[e / 2]);
      cols[e % 2] = fma(own.at[e], down.at[e / 2], cols[e % 2]);
    }
  }

  // Column by column, of those that are live. Loads run ahead of their use.
  template <int kFirst, int kEnd>
  JAXLINALG_INLINE void multiply_from_memory(Strip<kFirst, kEnd> strip, int live,
                                             Sums& sums) const {
    constexpr int kAhead = kFirst < kFirstCached ? 8 : 3;
    if (live >= kEnd) return;
    Fragment ahead[kAhead];
    const auto slot = [&](int i, int j) -> Fragment& { return ahead[number(i, j, 0) % kAhead]; };
    const auto fetch = [&](int i, int j) {
      if (i >= kTiles) ++j, i += j - kTiles;
      if (j < kEnd) slot(i, j) = read_from_memory(i, j, 0);
    };
    float cols[8] = {};
#pragma unroll
    for (int j = kFirst; j < kEnd; ++j) {
      if (j < live) continue;
      if (j == kFirst || j == live) {
#pragma unroll
        for (int i = j; i < j + kAhead; ++i) fetch(i, j);
      }
      const Pair across = pair(sums.t + col(j));
      float* const below = cols + 2 * (j - kFirst);
#pragma unroll
      for (int i = kFirst; i < kTiles; ++i) {
        if (i < j) continue;
        add_products(slot(i, j), pair(sums.t + row(i)), across, sums.rows[i], below);
        fetch(i + kAhead, j);
      }
#pragma unroll
      for (int e = 0; e < 2; ++e)
        sums.quadratic[e] = fma(below[e], across.at[e], sums.quadratic[e]);
    }
    leave_cols(strip, cols);
  }

  template <int kFirst, int kEnd>
  JAXLINALG_INLINE void multiply_held(Strip<kFirst, kEnd> strip, Sums& sums) const {
    float cols[8] = {};
    Pair across[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) across[j] = pair(sums.t + col(kFirst + j));
#pragma unroll
    for (int i = kFirst; i < kTiles; ++i) {
      const Pair down = pair(sums.t + row(i));
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (kFirst + j > i) continue;
        add_products(held_[number(i, kFirst + j, kFirstHeld)], down, across[j], sums.rows[i],
                     cols + 2 * j);
      }
    }
#pragma unroll
    for (int e = 0; e < 8; ++e)
      sums.quadratic[e % 2] = fma(cols[e], across[e / 2].at[e % 2], sums.quadratic[e % 2]);
    leave_cols(strip, cols);
  }

  template <int kFirst>
  JAXLINALG_INLINE void leave_cols(Strip<kFirst, kFirst + 4>, const float (&cols)[8]) const {
    shared_.col_sums[warp_ % 2][col(kFirst + lane() / 8) + lane() / 4 % 2] =
        lanes_scatter_sums<4>(cols);
  }

  template <int kFirst, int kEnd>
  JAXLINALG_INLINE void leave_rows(Strip<kFirst, kEnd>, const Sums& sums) const {
#pragma unroll
    for (int i = kFirst; i < kEnd; i += 2) {
      const auto &upper = sums.rows[i], &lower = sums.rows[i + 1];
      shared_.row_sums[warp_ / 2][row(i + lane() / 2 % 2) + lane() % 2] =
          lanes_scatter_sums<1>({upper[0], upper[1], lower[0], lower[1]});
    }
  }

  // Calls change(fragment, i, j) row by row. Loads run ahead of their use.
  template <int kFirst, int kEnd, class Change>
  JAXLINALG_INLINE void change_fragments(Strip<kFirst, kEnd>, int live, Change change) {
    constexpr int kAhead = kFirst < kFirstCached ? 8 : 4;
    Fragment ahead[kAhead];
    int next_i = kFirst, next_j = kFirst, turn = 0;
    const auto fetch = [&](Fragment& slot) {
      if (kFirst < kFirstHeld && next_i < kTiles) slot = read_from_memory(next_i, next_j, live);
      if (next_j++ == smaller(next_i, kEnd - 1)) ++next_i, next_j = kFirst;
    };
#pragma unroll
    for (Fragment& slot : ahead) fetch(slot);
#pragma unroll
    for (int i = kFirst; i < kTiles; ++i) {
#pragma unroll
      for (int j = kFirst; j < kEnd; ++j) {
        if (j > i) continue;
        if constexpr (kFirst >= kFirstHeld) {
          change(held_[number(i, j, kFirstHeld)], i, j);
        } else {
          Fragment own = ahead[turn % kAhead];
          fetch(ahead[turn++ % kAhead]);
          change(own, i, j);
          write_to_memory(i, j, live, own);
        }
      }
    }
  }

  Shared& shared_;
  float* const a_;
  const int stride_, first_, end_;
  int warp_;
  Fragment held_[kHeld];
};

}  // namespace jaxlinalg::cuda::eigh
