// Factors a float32 tile of up to 128 rows (xPOTRF), with a warp for each 16. A warp solves its
// rows up to its own square, and factors that for the warps below.
#pragma once

#include "cuda/cholesky/warp_rows.cuh"
#include "cuda/common/mbarrier.cuh"

namespace jaxlinalg::cuda::cholesky {

// `Link` brings the tile step by step, and passes on what is solved: see Outbox.
template <class Link>
class DiagonalTile {
 public:
  JAXLINALG_INLINE DiagonalTile(int order, WarpRows& rows, const Link& link)
      : order_(order), rows_(rows), link_(link) {}

  // By the warps that have rows. Returns the first of the lane's columns in the warp's square whose
  // pivot failed. If none did, that is `order` or more.
  JAXLINALG_INLINE int factor() {
    Slab square[2];
    rows_.warp == 0 ? rows_.read(square, 0, 0) : solve_up_to(square);
    return factor(square);
  }

 private:
  static constexpr int kPairs = kHalfTile / WarpRows::kRows;

  // Solves the pairs left of the warp's own square. That takes its updates from the warp's
  // registers, so the chain waits for no exchange between the last of them and its factoring.
  JAXLINALG_INLINE void solve_up_to(Slab (&own)[2]) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float sum = rows_.sums[2 + i / 4][i % 4];
#pragma unroll
      for (int pair = 2; pair < kPairs; ++pair)
        sum = select(pair <= rows_.warp, rows_.sums[2 * pair + i / 4][i % 4], sum);
      own[i / 4].at[i / 2 % 2][i % 2] = -sum;
    }
#pragma unroll 1
    for (unsigned pair = 0;; ++pair) {
      const int later = rows_.warp - 1 - pair;
      if (pair % 2 == 0) link_.await(pair / 2);
      if (later == 0) {
        link_.await(rows_.warp / 2);
        rows_.add_given(own, rows_.warp);
      }
      SplitSlab parts[2];
      solve_pair(parts, pair);
      subtract_square(own, parts);
      if (later == 0) break;
      named_barrier_sync(TileStorage::kPairSolved, threads_from(pair + 1));
#pragma unroll
      for (int i = 2; i < 14; i += 4) {
        if (i == 2 || i / 2 <= later)
          rows_.add<4, 1>(i, 2, parts, solved(pair, pair) + i * StepPart::kBlockRow);
      }
    }
    named_barrier_arrive(TileStorage::kPairSolved, threads_from(rows_.warp));
  }

  JAXLINALG_INLINE void solve_pair(SplitSlab (&parts)[2], unsigned pair) const {
    const SlabRow* const square = solved(pair, pair);
    const auto target = link_.template target<true>(pair);
    Slab x[2];
    rows_.read(x, pair, 0);
#pragma unroll
    for (int slab = 0; slab < 2; ++slab) {
      named_barrier_sync(TileStorage::kSlabEliminated + slab, threads_from(pair));
      parts[slab] =
          slab == 0 ? rows_.solve(x, pair, 0, square) : rows_.solve<false>(x, pair, 1, square);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        share(parts[slab], pair, slab, half);
        target.store(parts[slab], slab, half);
      }
    }
    if (pair % 2 == 1) link_.finish(pair / 2);
  }

  // Of a pair's rows with themselves. None of the products waits for another.
  JAXLINALG_INLINE static void subtract_square(Slab (&own)[2], const SplitSlab (&x)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float products[3][4] = {};
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        const unsigned b[2] = {x[0].at[i / 2][half], x[1].at[i / 2][half]};
        multiply_pair(products[i], x, i % 2, b);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) products[0][i] += products[1][i] + products[2][i];
      own[half].subtract(products[0]);
    }
  }

  // Only what the warps below need comes before the last signal.
  JAXLINALG_INLINE int factor(Slab (&x)[2]) {
    constexpr unsigned kLast = 4 * Multipliers::kRounds;
    const unsigned pair = rows_.warp, lane = rows_.lane;
    const int cols = order_ - WarpRows::kRows * pair, threads = threads_from(pair);
    // The first 16 lanes have a pack each of a slab's multipliers.
    Pack<float> own[2] = {}, last[2];
    const auto shared_pack = [&](int slab, unsigned index) -> Pack<float>& {
      return reinterpret_cast<Pack<float>&>(
          solved(pair, pair)[Multipliers::place(slab, index, Step::kLow)]);
    };
    const auto with_last = [&](int slab) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        own[slab].at[i] = select(lane < kLast, own[slab].at[i], last[slab].at[i]);
      return own[slab];
    };
    // The lanes that have a 2 x 2 block on the diagonal, by its rows.
    const bool has_pivots = lane / 8 == lane % 4, second = lane / 4 % 2;
    auto* const half_of_last =
        reinterpret_cast<Vector<float, 2>*>(&shared_pack(1, kLast + lane % 4)) + second;

    x[0].eliminate<0>(lane, cols, own[0]);
    last[0] = x[0].take_roots<0>(lane);
    const SplitSlab parts(x[0]);
    parts.update(x[1], parts.at[0][1], parts.at[1][1]);
    share(parts, pair, 0, 1);
    if (lane < 16) shared_pack(0, lane) = with_last(0);
    named_barrier_arrive(TileStorage::kSlabEliminated, threads);
    // Without this branch, the compiler would put each signal off until the end.
    if (cols > kSlab) {
      // The warps below take these roots for themselves, while they substitute.
      const float ratio = x[1].eliminate<1>(lane, cols - kSlab, own[1]), *const row = x[1].at[1];
      if (lane < kLast) shared_pack(1, lane) = own[1];
      if (has_pivots)
        *half_of_last = {select(second, row[0], ratio), select(second, row[1], row[0])};
      named_barrier_arrive(TileStorage::kSlabEliminated + 1, threads);
    }
    last[1] = x[1].take_roots<1>(lane);

    const auto target = link_.template target<true>(pair);
    target.store(parts, 0, 1);
    int failed = kHalfTile;
#pragma unroll
    for (int slab = 1; slab >= 0; --slab) {
      target.store(with_last(slab), slab);
      rows_.keep(x[slab], pair, slab);
#pragma unroll
      for (int i = 1; i >= 0; --i) {
        const float inverse = last[slab].at[1 + i];
        if (inverse != inverse) failed = (2 * pair + slab) * kSlab + lane % 4 * 2 + i;
      }
    }
    return failed;
  }

  // The threads from that warp on that have rows.
  JAXLINALG_INLINE int threads_from(int warp) const {
    return kWarp * (ceil_div(order_, WarpRows::kRows) - warp);
  }

  // A warp's rows of a pair, for the warps below.
  JAXLINALG_INLINE static SlabRow* solved(int warp, unsigned pair) {
    return TileStorage::get().solved.rows() + StepPart::place(WarpRows::kRows * warp, pair % 2 * 2);
  }

  JAXLINALG_INLINE void share(const SplitSlab& x, unsigned pair, int slab, int half) const {
    SlabRow* const block = solved(rows_.warp, pair) + StepPart::place(8 * half, slab);
#pragma unroll
    for (int low = 0; low < 2; ++low) rows_.word(block + low * Step::kLow) = x.at[low][half];
  }

  const int order_;
  WarpRows& rows_;
  const Link& link_;
};

}  // namespace jaxlinalg::cuda::cholesky
