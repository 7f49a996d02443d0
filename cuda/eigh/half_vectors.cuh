// A warp's 64 rows of the vectors that a panel has found so far, in float16.
//
// A step's update v w^T + w v^T is kept as kUnit (u z^T + z u^T). There u is the tail, which was
// rounded to float16 before the reflector was made of it, times a power of two. So only z has an
// error. Neither needs its entry at the pivot, whose row is finished.
#pragma once

#include "cuda/eigh/half_panels.h"
#include "cuda/eigh/half_triangle.cuh"

namespace jaxlinalg::cuda::eigh {

// Lane l has rows 2l and 2l + 1. In sums over the rows it stands for one step.
class HalfVectors {
  static constexpr int kSteps = HalfPanels::kWidth, kGroup = 8;  // steps in a fragment
  using Half = std::uint16_t;

 public:
  static constexpr int kRows = HalfLayout::kOwnedRows, kExponent = 13;  // of the norm of u
  static constexpr float kUnit = 1.0f / (1 << kExponent);
  using Pair = Vector<float, 2>;

  // For the owner: the tail on its way to the cluster, and the columns on theirs from memory.
  Halves tail[kRows / 8];
  Pair column[kWarp];

  JAXLINALG_INLINE static int step() { return lane() % 4 * kGroup + lane() / 4; }

  JAXLINALG_INLINE void clear() {
    for (int i = lane(); i < 2 * kSteps * kChunks; i += kWarp)
      vectors_[i / kChunks][i % kChunks] = {};
    sync_warp();
  }

  JAXLINALG_INLINE void set(int step, unsigned u, unsigned z) {
    sync_warp();
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      entry(2 * step, 2 * lane() + e) = u >> 16 * e;
      entry(2 * step + 1, 2 * lane() + e) = z >> 16 * e;
    }
  }

  // The entries of u and z of the lane's step.
  JAXLINALG_INLINE Pair entries(int row) {
    return {first_half(entry(2 * step(), row)), first_half(entry(2 * step() + 1, row))};
  }

  // Their products with the tail, after so many `steps`.
  JAXLINALG_INLINE Pair dots(int steps, unsigned own_tail) {
#pragma unroll
    for (int e = 0; e < 2; ++e)
      reinterpret_cast<Half*>(ordered_tail_ + chunk(2 * lane() + e))[lane() / 4] =
          own_tail >> 16 * e;
    sync_warp();
    const Halves t[2] = {load_fragment(ordered_tail_ + lane() / 8),
                         load_fragment(ordered_tail_ + lane() / 8 + 4)};
    float sums[4][4] = {};
    for_each_fragment(steps, [&](int group, int i) {
      const int vector = 2 * (group * kGroup + lane() % 8) + lane() / 8 % 2;
      add_product(sums[group], load_fragment(&at(vector, 2 * i + lane() / 16)),
                  t[i / 2].at + i % 2 * 2);
    });
    return {pick(sums, lane(), 0), pick(sums, lane(), 2)};
  }

  struct Corrections {
    Pair of_tail, of_pivot;
  };

  // The lane's rows of the sum of u (z^T x) + z (u^T x), from each step's u^T x and z^T x, for two
  // vectors x. Those for the tail go in two parts: for a matrix of low rank, the errors of one part
  // would point the same way in every step.
  JAXLINALG_INLINE Corrections combine(int steps, Pair of_tail, Pair of_pivot) {
    weights_[0][step()] = take_halves(of_tail.at[1], of_tail.at[0]);
    weights_[1][step()] = pack_halves(of_pivot.at[1], of_pivot.at[0]);
    weights_[2][step()] = pack_halves(of_tail.at[1], of_tail.at[0]);
    sync_warp();
    const unsigned* const own = weights_[lane() % 2 ? 1 : lane() % 4] + lane() / 8 * 4;
    const Halves weights[2] = {load_fragment(own), load_fragment(own + 16)};
    float sums[4][4] = {};
    for_each_fragment(steps, [&](int group, int i) {
      const int vector = 2 * group * kGroup + lane() / 16 * 8 + lane() % 8;
      add_product(sums[i], load_fragment<true>(&at(vector, 2 * i + lane() / 8 % 2)),
                  weights[group / 2].at + group % 2 * 2);
    });
    // Lane 4g + c has its rows in fragment c, with the high part if c is even.
    Corrections found;
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      found.of_tail.at[e] =
          pick(sums, lane(), 2 * e) + shuffle_xor(pick(sums, lane() ^ 1, 2 * e), 1);
      found.of_pivot.at[e] = pick(sums, lane(), 2 * e + 1);
    }
    return found;
  }

 private:
  static constexpr int kChunks = kRows / 8;

  JAXLINALG_INLINE static unsigned lane() { return threadIdx.x % kWarp; }

  // Two groups of steps at a time, so that their loads and products overlap.
  template <class Visit>
  JAXLINALG_INLINE static void for_each_fragment(int steps, Visit visit) {
#pragma unroll
    for (int i = 0; i < 8; ++i) visit(i % 2, i / 2);
    if (steps <= 2 * kGroup) return;
#pragma unroll
    for (int i = 0; i < 8; ++i) visit(2 + i % 2, i / 2);
  }

  // sums[which % 4][i], which stay in registers.
  JAXLINALG_INLINE static float pick(const float (&sums)[4][4], int which, int i) {
    return select(which & 2, select(which & 1, sums[3][i], sums[2][i]),
                  select(which & 1, sums[1][i], sums[0][i]));
  }

  // The rows lie in the order in which the tensor cores give them to their lanes.
  JAXLINALG_INLINE static int chunk(unsigned row) { return row % 8; }

  // No eight vectors, adjacent or every second one, meet on a bank.
  JAXLINALG_INLINE const Halves& at(unsigned vector, int chunk) const {
    return vectors_[vector][chunk ^ (vector / 2 + vector % 2 * 4) % 8];
  }

  JAXLINALG_INLINE Half& entry(int vector, unsigned row) {
    return reinterpret_cast<Half*>(const_cast<Halves*>(&at(vector, chunk(row))))[row / 8];
  }

  Halves vectors_[2 * kSteps][kChunks];  // u and z in turn
  Halves ordered_tail_[kChunks];
  alignas(16) unsigned weights_[3][kSteps + 4];
};

}  // namespace jaxlinalg::cuda::eigh
