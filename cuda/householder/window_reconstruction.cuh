// The reflectors of a well-conditioned window W, in a shorter chain than WindowFactorization's.
//
// R is the Cholesky factor of W^H W, and V the lower factor in the LU of W less R, whose pivots'
// signs avoid cancellation. This is Householder reconstruction, as in LAPACK's xORHR_COL. A tail's
// square is here a difference, so a pivot that outweighs its tail is refused, as cancellation is.
#pragma once

#include "cuda/householder/window_reflectors.cuh"

namespace jaxlinalg::cuda::householder {

template <class T>
class WindowReconstruction : WindowSquare<T> {
  using R = Real<T>;
  using Square = WindowSquare<T>;
  using Square::from, Square::row;
  using Square::kPack, Square::kSize, Square::kSlots;

  // Tau nears 2 as the tail vanishes.
  static constexpr R kMostTau = 2 - R(1) / 1024;

 public:
  // With fewer, even Gaussian columns would often be refused.
  static constexpr int kLeastRows = 3 * kSize;

  // By one warp. The Gram matrix comes in parts, and the top after them. Finds all `count`
  // reflectors, or none.
  JAXLINALG_INLINE static void run(const typename Square::template Stored<>* squares, int parts,
                                   int count, WindowReflectors<T>& result) {
    // The shuffle keeps all that follows from the lane out of the registers between rounds.
    const unsigned lane = shuffle(threadIdx.x, threadIdx.x, kWarp);
    const int col = lane % kSize, half = lane / kSize % 2;
    // `column` has the combination x above the current pivot, and from there down the top.
    T column[kSlots], products[kSlots];
    Square::load(column, squares[parts]);
    Square::load_sum(products, squares, parts);
    R diagonal = 0;
#pragma unroll
    for (int s = 0; s < kSlots; ++s) diagonal = row(s, half) == col ? real(products[s]) : diagonal;
    diagonal = from(diagonal, Square::half_of(col), col);
    const R square = diagonal;
    T own_alpha{};

#pragma unroll
    for (int j = 0; j < kSize; ++j) {
      const int slot = Square::slot_of(j), owner = Square::half_of(j);
      const R whole = shuffle(diagonal, j, kSize);
      const T alpha = from(column[slot], owner, j), entry = from(column[slot], owner, col);
      const T product = from(products[slot], owner, col);
      T pivot_column[kSlots];
#pragma unroll
      for (int s = 0; s < kSlots; ++s) pivot_column[s] = shuffle(column[s], j, kSize);
      const bool identity = whole <= Limits<R>::kSafeSquare, is_later = col > j;
      const Reflection<T> h(alpha, whole, identity);
      const T r = select(identity, entry, product * h.inverse_beta);
      if (is_later)
        diagonal =
            fma(-real(r), real(r), RealScalar<T> ? diagonal : fma(-imag(r), imag(r), diagonal));
      if (lane < kSize) result.couplings[j][col] = r;
      sync_warp();
      const T weight = (entry - r) * h.to_vector;
      if (col == j) own_alpha = alpha;
      if (half == owner) {
        pivot_column[slot] = from_real<T>(1);
        column[slot] = select(col >= j, from_real<T>(col == j), column[slot]);
      }
#pragma unroll
      for (int s = 0; s < kSlots; ++s)
        column[s] = select(is_later, fma(-pivot_column[s], weight, column[s]), column[s]);
#pragma unroll
      for (int s = 0; s < kSlots; s += kPack) {
        if (row(s + kPack - 1, 1) <= j) continue;
        const Pack<T> others = load_pack(result.couplings[j] + row(s, half));
#pragma unroll
        for (int e = 0; e < kPack; ++e) {
          if (row(s + e, 1) > j) products[s + e] = fma(-conj(others.at[e]), r, products[s + e]);
        }
      }
    }
    sync_warp();

    // What underflow may have taken from a square counts as one of its terms.
    R terms = 0;
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      const T entry = select(row(s, half) <= col, column[s], T{});
      terms = fma(add_square(R(0), entry),
                  shuffle(square, row(s, half), kSize) + Limits<R>::kSafeSquare, terms);
    }
    terms += shuffle_xor(terms, kSize);
    const bool identity = diagonal <= Limits<R>::kSafeSquare;
    const Reflection<T> h(own_alpha, diagonal, identity);
    const bool trusted =
        identity ? square <= Limits<R>::kSafeSquare
                 : terms <= Square::kMostCancellation * diagonal && real(h.tau) < kMostTau;
    const bool refuses = warp_any(!trusted);
    if (lane >= 2 * kSize) return;
#pragma unroll
    for (int s = 0; s < kSlots; s += kPack) {
      Pack<T> vector;
#pragma unroll
      for (int e = 0; e < kPack; ++e) vector.at[e] = column[s + e] * h.to_vector;
      store_pack(result.vectors[col] + row(s, half), vector);
    }
    if (half > 0) return;
    result.couplings[col][col] = h.tau;
    result.beta[col] = h.beta;
    result.inverse_beta[col] = identity ? 0 : h.inverse_beta;
    if (col == 0) result.found = refuses ? 0 : (1u << count) - 1;
  }

  // As WindowReflectors::weigh, from a further column's W^H column and its top. They are eliminated
  // as the window's own were.
  JAXLINALG_INLINE static void weigh(const WindowReflectors<T>& reflectors, Pack<T>* sums,
                                     const Pack<T>* top, int step) {
    T products[kSize], entries[kSize], r_row[kSize], v[kSize];
#pragma unroll
    for (int j = 0; j < kSize; j += kPack) {
      const Pack<T> of_sums = sums[j / kPack * step], of_top = top[j / kPack * step];
#pragma unroll
      for (int e = 0; e < kPack; ++e)
        products[j + e] = of_sums.at[e], entries[j + e] = of_top.at[e];
    }
#pragma unroll
    for (int j = 0; j < kSize; ++j) {
      const R inverse = reflectors.inverse_beta[j];
      const T r = select(inverse == 0, entries[j], products[j] * inverse), change = r - entries[j];
      load_packs(r_row, reflectors.couplings[j]);
      load_packs(v, reflectors.vectors[j]);
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (i <= j) continue;
        products[i] = fma(-conj(r_row[i]), r, products[i]);
        entries[i] = fma(v[i], change, entries[i]);
      }
      entries[j] = conj(change);
    }
#pragma unroll
    for (int j = 0; j < kSize; j += kPack) sums[j / kPack * step] = pack_of(entries, j);
  }

 private:
  JAXLINALG_INLINE static Pack<T> pack_of(const T (&entries)[kSize], int first) {
    Pack<T> pack;
#pragma unroll
    for (int e = 0; e < kPack; ++e) pack.at[e] = entries[first + e];
    return pack;
  }
};

}  // namespace jaxlinalg::cuda::householder
