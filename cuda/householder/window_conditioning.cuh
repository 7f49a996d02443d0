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
    bool needed;     // whether a column loses most of its size
    bool held_back;  // whether the shift leaves some of the work to another pass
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
    // With the shifts S, the new Gram matrix is the pivots less U^-H S U^-1. `probe` estimates that
    // as LINPACK does a condition number: it is S^1/2 U^-1 times signs that make it grow.
    const R root_of_shift = root(square * kShift);
    const auto grown = [&](T x) { return x + from_real<T>(copysign(root_of_shift, real(x))); };
    T probe{};
    R own_inverse = 0;
#pragma unroll
    for (int k = 0; k < kSize; ++k) {
      const int owner = Lanes::half_of(k);
      const T entry = column[Lanes::slot_of(k)];
      const R pivot = real(entry) + shift;
      const R inverse = quick_reciprocal(real(entry) > -shift / 2 ? pivot : Limits<R>::kLargest);
      const T u = Lanes::from(entry, owner, j()) * Lanes::from(inverse, owner, k);
      if (Lanes::half() == owner && j() == k) own_inverse = inverse;
      const T of_later = select(j() > k, u, T{});
      if (i() == 0) pass.u[k][j()] = of_later;
      probe = fma(-Lanes::from(grown(probe), owner, k), of_later, probe);
#pragma unroll
      for (int s = 0; s < kSlots; ++s) {
        if (Lanes::row(s, 1) > k)
          column[s] = fma(-conj(Lanes::from(entry, owner, Lanes::row(s))), u, column[s]);
      }
    }
    if (i() == 0) pass.u[j()][j()] = from_real<T>(1);
    const bool needed = warp_any(square * own_inverse > 2);
    const bool held_back = warp_any(add_square(R(0), grown(probe)) * own_inverse > R(0.75));
    if (threadIdx.x == 0) pass.needed = needed, pass.held_back = held_back;
  }

  // Divides the rows from `first` to before `end` by U.
  JAXLINALG_INLINE void apply(const Pass& pass, int number, const PanelSlice<T>& window, int first,
                              int end) {
    const T entry = !has_entry()  ? T{}
                    : number == 0 ? pass.u[i()][j()]
                                  : times_product(pass.u[i()]);
    // From the last thread, since the first have the entries.
#pragma unroll 1
    for (int row = first + blockDim.x - 1 - threadIdx.x; row < end; row += blockDim.x)
      substitute(window.at(row, 0), pass.u);
    sync_block();
    if (has_entry()) product_[i()][j()] = entry;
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

  JAXLINALG_INLINE static void substitute(T* row, const Square& u) {
    T x[kSize];
    load_packs(x, row);
#pragma unroll
    for (int k = 0; k < kSize - 1; ++k) {
#pragma unroll
      for (int start = (k + 1) / kPack * kPack; start < kSize; start += kPack) {
        const Pack<T> factors = load_pack(u[k] + start);
#pragma unroll
        for (int e = 0; e < kPack; ++e) {
          if (start + e > k) x[start + e] = fma(-x[k], factors.at[e], x[start + e]);
        }
      }
    }
    store_packs(row, x);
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
