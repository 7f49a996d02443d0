// Right-looking elimination with partial pivoting, of rows that each stay in one thread's
// registers.
//
// No row moves: a swap only changes two rows' positions. Every row also has a home in shared
// memory. It leaves its multipliers there, and the rest of itself when it becomes the pivot row.
#pragma once

#include "cuda/lu/pivot.cuh"

namespace jaxlinalg::cuda::lu {

// An odd number of packs spreads a column over the banks.
template <class T, int kWidth>
using Home = T[(kWidth / Pack<T>::kSize | 1) * Pack<T>::kSize];

template <class T>
struct PivotRow {
  int position;
  const T* entries;  // shared, and by column
};

// A thread has kSlots rows, kLanes apart.
template <class T, int kWidth, int kSlots, int kLanes = kWarp>
class Elimination {
  static constexpr int kPack = Pack<T>::kSize;
  // The registers shift as packs of columns are finished, so that the steps form a loop. There is a
  // narrower loop for each stage of this many columns.
  static constexpr int kStage = larger(kPack, kWidth / 4);
  static_assert(kWidth % kStage == 0 && kStage % kPack == 0);

 public:
  // `home` is that of the thread's first row, which is row `first` of `rows`.
  JAXLINALG_INLINE Elimination(Home<T, kWidth>* home, int first, int rows)
      : home_(home), first_(first) {
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      load_packs(at_[s], home[s * kLanes]);
      position_[s] = row(s) < rows ? row(s) : -1;
    }
  }

  // share(k, candidate, write) returns column k's PivotRow, given each thread's best candidate. It
  // calls write(row, target) in all threads, to have that row stored from column k's pack on.
  template <int kLive = kWidth, class Share>
  JAXLINALG_INLINE void run(int steps, Share share) {
#pragma unroll 1
    for (int left = kWidth - kLive; left < kWidth - kLive + kStage; left += kPack) {
#pragma unroll
      for (int e = 0; e < kPack; ++e) {
        if (left + e == steps) {
          if (e > 0) store_multipliers(left, steps);
          return;
        }
        step<kLive>(left, e, share);
      }
    }
    if constexpr (kLive > kStage) run<kLive - kStage>(steps, share);
  }

  // Calls visit(row, position, pivot) for the thread's rows. For one that became a pivot row,
  // `pivot` is the position that it was taken from.
  template <class Visit>
  JAXLINALG_INLINE void for_each_row(Visit visit) const {
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      if (position_[s] >= 0) visit(row(s), position_[s], taken_from_[s]);
    }
  }

 private:
  JAXLINALG_INLINE int row(int slot) const { return first_ + slot * kLanes; }

  JAXLINALG_INLINE Pack<T> pack(int slot, int j) const {
    Pack<T> pack;
#pragma unroll
    for (int e = 0; e < kPack; ++e) pack.at[e] = at_[slot][j + e];
    return pack;
  }

  JAXLINALG_INLINE void store_multipliers(int left, int finished) const {
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      if (position_[s] >= finished) store_pack(home_[s * kLanes] + left, pack(s, 0));
    }
  }

  // Eliminates column left + e. Register j holds column left + j, which may lie beyond the last.
  // That, and whatever a finished row holds, is garbage.
  template <int kLive, class Share>
  JAXLINALG_INLINE void step(int left, int e, Share& share) {
    const int k = left + e;
    const auto exists = [&](int j) { return j <= kLive - kStage || left + j < kWidth; };
    auto own = Candidate<T>::of(at_[0][e], row(0), position_[0], position_[0] >= k);
#pragma unroll
    for (int s = 1; s < kSlots; ++s)
      own.challenge(Candidate<T>::of(at_[s][e], row(s), position_[s], position_[s] >= k));

    const PivotRow<T> pivot = share(k, own, [&](int wanted, T* target) {
#pragma unroll
      for (int s = 0; s < kSlots; ++s) {
        if (wanted != row(s)) continue;
#pragma unroll
        for (int j = 0; j < kLive; j += kPack) {
          if (exists(j)) store_pack(target + left + j, pack(s, j));
        }
      }
    });

    const Pack<T> head = load_pack(pivot.entries + left);
    const auto divisor = Divisor<T>::of(head.at[e]);
    T multipliers[kSlots];
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      const bool chosen = position_[s] == pivot.position;
      taken_from_[s] = chosen ? pivot.position : taken_from_[s];
      position_[s] = chosen ? k : position_[s] == k ? pivot.position : position_[s];
      multipliers[s] = at_[s][e] = divisor.divide(at_[s][e]);
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        if (j > e) at_[s][j] = fma(-multipliers[s], head.at[j], at_[s][j]);
      }
    }
    const bool shifts = e == kPack - 1;
    if (shifts) store_multipliers(left, k + 1);
#pragma unroll
    for (int j = kPack; j < kLive; j += kPack) {
      const Pack<T> u = load_pack(pivot.entries + left + (exists(j) ? j : 0));
#pragma unroll
      for (int s = 0; s < kSlots; ++s) {
#pragma unroll
        for (int i = 0; i < kPack; ++i)
          at_[s][j + i - shifts * kPack] = fma(-multipliers[s], u.at[i], at_[s][j + i]);
      }
    }
  }

  T at_[kSlots][kWidth];
  int position_[kSlots];  // -1 for a row that is not there
  int taken_from_[kSlots] = {};
  Home<T, kWidth>* const home_;
  const int first_;
};

}  // namespace jaxlinalg::cuda::lu
