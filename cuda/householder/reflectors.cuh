// Householder reflectors H = I - tau v v^H on a register tile.
//
// Column k of the shared tile holds reflector k in full, with its zeros and its one, so applying it
// takes no masks. Its pivot is row k + kBelow: kBelow is 0 for QR and 1 for a tridiagonal form.
// Work goes by stages, one for each column slot, and skips the slots that a stage has left behind.
#pragma once

#include "cuda/common/register_tile.cuh"
#include "cuda/householder/reflection.cuh"

namespace jaxlinalg::cuda::householder {

template <class T, class Tiling, int kBelow>
struct Reflectors {
  using R = Real<T>;
  using Tile = RegisterTile<T, Tiling>;
  static constexpr int kRowSlots = Tiling::kRowSlots, kColSlots = Tiling::kColSlots;
  static constexpr int kLanes = Tiling::kRowLanes, kGroups = Tiling::kColGroups;
  static constexpr int kStages = smaller(kColSlots, ceil_div(Tiling::kRows - kBelow, kGroups));

  SharedTile<T, Tiling> vectors;
  T tau[smaller(Tiling::kRows, Tiling::kCols)];

  // The pivots of a stage lie in the row slots from `first_slot` to `last_slot`.
  JAXLINALG_INLINE static constexpr int first_slot(int stage) {
    return (stage * kGroups + kBelow) / kLanes;
  }
  JAXLINALG_INLINE static constexpr int last_slot(int stage) {
    return ((stage + 1) * kGroups - 1 + kBelow) / kLanes;
  }

  // Calls step(stage, k) for begin <= k < end, with `stage` a constant once unrolled.
  template <bool kBackwards = false, class Step>
  JAXLINALG_INLINE static void for_each_step(int begin, int end, Step step) {
#pragma unroll
    for (int turn = 0; turn < kStages; ++turn) {
      const int stage = kBackwards ? kStages - 1 - turn : turn;
      if constexpr (kGroups == 1) {
        if (begin <= stage && stage < end) step(stage, stage);
      } else {
        const int low = larger(begin, stage * kGroups), high = smaller(end, (stage + 1) * kGroups);
#pragma unroll 1
        for (int k = low; k < high; ++k) step(stage, kBackwards ? low + high - 1 - k : k);
      }
    }
  }

  // Makes reflector k from column k of `a`, which must be scaled so that its squares are finite.
  // The lanes that own the column get the new pivot entry. A barrier must follow.
  JAXLINALG_INLINE R make(const Tile& a, int stage, int k) {
    const int owner = k - stage * kGroups, pivot = k + kBelow;
    if (!Tiling::warp_holds(owner)) return 0;
    T alpha{};
    R squares[2] = {};
#pragma unroll
    for (int i = 0; i < kRowSlots; ++i) {
      if (i < first_slot(stage)) continue;
      T x = a.at[i][stage];
      if (i <= last_slot(stage)) {
        alpha = select(Tiling::row(i) == pivot, x, alpha);
        x = select(Tiling::row(i) > pivot, x, T{});
      }
      squares[i % 2] = add_square(squares[i % 2], x);
    }
    const Reflection<T> h(lanes_broadcast<kLanes>(alpha, pivot % kLanes),
                          lanes_sum<kLanes>(squares[0] + squares[1]));
    if (Tiling::group() == owner) {
#pragma unroll
      for (int i = 0; i < kRowSlots; ++i) {
        if (i < first_slot(stage)) continue;
        const int row = Tiling::row(i);
        const bool tail = i > last_slot(stage) || row > pivot;
        vectors(row, k) = select(tail, a.at[i][stage] * h.to_vector, from_real<T>(row == pivot));
      }
      if (Tiling::lane() == 0) tau[k] = h.tau;
    }
    return h.beta;
  }

  JAXLINALG_INLINE void load(int stage, int k, T (&v)[kRowSlots]) {
#pragma unroll
    for (int i = 0; i < kRowSlots; ++i) {
      if (i >= first_slot(stage)) v[i] = vectors(Tiling::row(i), k);
    }
  }

  // v^H times the column of `a` in slot j.
  JAXLINALG_INLINE static T project(const Tile& a, int stage, const T (&v)[kRowSlots], int j) {
    T sum{};
#pragma unroll
    for (int i = 0; i < kRowSlots; ++i) {
      if (i >= first_slot(stage)) sum = fma(conj(v[i]), a.at[i][j], sum);
    }
    return lanes_sum<kLanes>(sum);
  }

  // Multiplies the columns of `a` in slots from `first_col_slot` by I - factor v v^H. In that first
  // slot only the threads with `whole` set take part.
  JAXLINALG_INLINE void apply(Tile& a, int stage, int k, T factor, int first_col_slot,
                              bool whole = true) {
    T v[kRowSlots], weights[kColSlots];
    load(stage, k, v);
#pragma unroll
    for (int j = 0; j < kColSlots; ++j) {
      if (j >= first_col_slot) weights[j] = factor * project(a, stage, v, j);
      if (j == first_col_slot) weights[j] = select(whole, weights[j], T{});
    }
#pragma unroll
    for (int j = 0; j < kColSlots; ++j) {
#pragma unroll
      for (int i = 0; i < kRowSlots; ++i) {
        if (j >= first_col_slot && i >= first_slot(stage)) {
          a.at[i][j] = fma(-v[i], weights[j], a.at[i][j]);
        }
      }
    }
  }

  // a = H(begin) ... H(end - 1) a
  JAXLINALG_INLINE void multiply(Tile& a, int begin, int end) {
    for_each_step<true>(begin, end, [&](int stage, int k) { apply(a, stage, k, tau[k], 0); });
  }

  // q = H(begin) ... H(end - 1). Reflector k leaves the identity's columns before its pivot alone.
  JAXLINALG_INLINE void form_product(Tile& q, int begin, int end) {
    q.set_identity();
    for_each_step<true>(begin, end, [&](int stage, int k) {
      apply(q, stage, k, tau[k], (stage * kGroups + kBelow) / kGroups);
    });
  }

  // The same from the first to the last, for lanes that have whole rows. That takes half as many
  // operations again, but no sums over the lanes.
  JAXLINALG_INLINE void form_product_by_rows(Tile& q, int begin, int end) {
    static_assert(kGroups == 1);
    q.set_identity();
    for_each_step(begin, end, [&](int, int k) {
#pragma unroll
      for (auto& row : q.at) {
        T weight = row[k + kBelow];
#pragma unroll
        for (int j = 0; j < kColSlots; ++j) {
          if (j > k + kBelow) weight = fma(row[j], vectors(j, k), weight);
        }
        weight = -weight * tau[k];
        row[k + kBelow] = row[k + kBelow] + weight;
#pragma unroll
        for (int j = 0; j < kColSlots; ++j) {
          if (j > k + kBelow) row[j] = fma(weight, conj(vectors(j, k)), row[j]);
        }
      }
    });
  }
};

}  // namespace jaxlinalg::cuda::householder
