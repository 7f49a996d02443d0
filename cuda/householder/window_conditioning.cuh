// Makes a window's columns nearly orthogonal, where they cancel too much for their Gram matrix.
//
// For any unit upper triangular U, W U^-1 has the reflectors of W, and its R lacks only a factor U.
// Here U comes from the Cholesky factorization of W^H W with a larger diagonal. So a pass takes a
// large factor off any condition number, and substitution keeps each column's backward error small.
#pragma once

#include "cuda/householder/panel_slice.cuh"

namespace jaxlinalg::cuda::householder {

// In shared memory. In the functions for a whole block, a thread has each entry of a square.
template <class T>
class WindowConditioning {
  using R = Real<T>;
  using Lanes = WindowSquare<T>;
  static constexpr int kSize = Lanes::kSize, kPack = Lanes::kPack, kSlots = Lanes::kSlots;
  using Square = T[kSize][kSize];
  static constexpr int kRows = 4;  // for a thread, which share its loads of U

  // Of each square. Near a power of two, a pass might leave equal columns exactly parallel.
  static constexpr R kShift = 80 * Limits<R>::kEpsilon;
  // A reflector drops a tail whose squares underflow, and U carries that error into later columns.
  // With this shift it is then below their own rounding errors.
  static constexpr R kLeastShift =
      Limits<R>::kSafeSquare / (Limits<R>::kEpsilon * Limits<R>::kEpsilon);

 public:
  // Enough for a condition number of 1 / eps.
  static constexpr int kMostPasses = 3;

  struct alignas(16) Pass {
    Square u;
    R shifts[kSize], inverse_pivots[kSize];
    bool needed;  // whether a column loses most of its size
  };

  // By one warp, from the Gram matrix's parts. The shift outweighs its errors. A pivot that still
  // comes out too small is not used.
  JAXLINALG_INLINE static void plan(const typename Lanes::Stored* parts, int count, Pass& pass) {
    T column[kSlots];
    Lanes::load_sum(column, parts, count);
    R square = 0;
#pragma unroll
    for (int s = 0; s < kSlots; ++s) square = Lanes::row(s) == j() ? real(column[s]) : square;
    const R shift = fma(square, kShift, kLeastShift);
    R own_inverse = 0;
#pragma unroll
    for (int k = 0; k < kSize; ++k) {
      const int owner = Lanes::half_of(k);
      const T entry = column[Lanes::slot_of(k)];
      const R pivot = real(entry) + shift;
      const R inverse = quick_reciprocal(real(entry) > -shift / 2 ? pivot : Limits<R>::kLargest);
      const T u = Lanes::from(entry, owner, j()) * Lanes::from(inverse, owner, k);
      if (Lanes::half() == owner && j() == k) own_inverse = inverse;
      if (i() == 0) pass.u[k][j()] = select(j() > k, u, T{});
#pragma unroll
      for (int s = 0; s < kSlots; ++s) {
        if (Lanes::row(s, 1) > k)
          column[s] = fma(-conj(Lanes::from(entry, owner, Lanes::row(s))), u, column[s]);
      }
    }
    if (i() == 0) pass.u[j()][j()] = from_real<T>(1);
    if (i() == Lanes::half_of(j())) {
      pass.shifts[j()] = square * kShift;
      pass.inverse_pivots[j()] = own_inverse;
    }
    const bool needed = warp_any(square * own_inverse > 2);
    if (threadIdx.x == 0) pass.needed = needed;
  }

  // Divides the rows from `first` to before `end` by U. Returns whether they need a further pass.
  JAXLINALG_INLINE bool apply(const Pass& pass, int number, const PanelSlice<T>& window, int first,
                              int end) {
    // From the last warp, since the first have the entries.
    const int warp = warp_index(), warps = blockDim.x / kWarp;
#pragma unroll 1
    for (int top = first + (warps - 1 - warp) * kRows * kWarp; top < end; top += kRows * blockDim.x)
      divide(pass, window, top + threadIdx.x % kWarp, end);
    const T entry = !has_entry()  ? T{}
                    : number == 0 ? pass.u[i()][j()]
                                  : times_product(pass.u[i()]);
    const bool again =
        block_any(warp == (kSize * kSize / kWarp & (warps - 1)) && is_held_back(pass));
    if (has_entry()) product_[i()][j()] = entry;
    return again;
  }

  // Gives the factored window's top, from its row `top`, the R of the columns as they were.
  JAXLINALG_INLINE void restore(const PanelSlice<T>& window, int top) const {
    const bool above = has_entry() && i() < j();
    const T entry = above ? times_product(window.at(top + i(), 0)) : T{};
    sync_block();
    if (above) *window.at(top + i(), j()) = entry;
    sync_block();
  }

 private:
  JAXLINALG_INLINE static int i() { return threadIdx.x / kSize; }
  JAXLINALG_INLINE static int j() { return Lanes::col(); }
  JAXLINALG_INLINE static bool has_entry() { return i() < kSize; }

  JAXLINALG_INLINE static void divide(const Pass& pass, const PanelSlice<T>& window, int row,
                                      int end) {
    T x[kRows][kSize] = {};
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (row + r * kWarp < end) load_packs(x[r], window.at(row + r * kWarp, 0));
    }
    substitute(x, pass.u);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (row + r * kWarp < end) store_packs(window.at(row + r * kWarp, 0), x[r]);
    }
  }

  // By one warp. In units of the pivots, the new columns' Gram matrix is the identity less U^-H S
  // U^-1, where S has the shifts. So it is far from singular unless that has a trace near one.
  JAXLINALG_INLINE static bool is_held_back(const Pass& pass) {
    const R own = root(pass.shifts[j()]);
    T x[1][kSize];
#pragma unroll
    for (int k = 0; k < kSize; ++k) x[0][k] = from_real<T>(k == j() ? own : 0);
    substitute(x, pass.u);
    R inverses[kSize], trace = 0;
    load_packs(inverses, pass.inverse_pivots);
#pragma unroll
    for (int k = 0; k < kSize; ++k) trace = fma(add_square(R(0), x[0][k]), inverses[k], trace);
    return lanes_sum<kSize>(trace) > R(0.75);
  }

  template <int kCount>
  JAXLINALG_INLINE static void substitute(T (&x)[kCount][kSize], const Square& u) {
#pragma unroll
    for (int k = 0; k < kSize - 1; ++k) {
#pragma unroll
      for (int start = (k + 1) / kPack * kPack; start < kSize; start += kPack) {
        const Pack<T> factors = load_pack(u[k] + start);
#pragma unroll
        for (int item = 0; item < kCount * kPack; ++item) {
          const int r = item % kCount, e = item / kCount;
          if (start + e > k) x[r][start + e] = fma(-x[r][k], factors.at[e], x[r][start + e]);
        }
      }
    }
  }

  // The thread's entry, given its row of an upper triangular matrix.
  JAXLINALG_INLINE T times_product(const T* row) const {
    T entries[kSize], sums[2] = {};
    load_packs(entries, row);
#pragma unroll
    for (int k = 0; k < kSize; ++k)
      sums[k % 2] = fma(select(k >= i(), entries[k], T{}), product_[k][j()], sums[k % 2]);
    return sums[0] + sums[1];
  }

  alignas(16) Square product_;  // of all passes' U
};

}  // namespace jaxlinalg::cuda::householder
