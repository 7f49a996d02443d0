// Makes a window's columns nearly orthogonal, where they cancel too much for their Gram matrix.
//
// For any unit upper triangular U, W U^-1 has the reflectors of W, and its R lacks only a factor U.
// Here U comes from the Cholesky factorization of W^H W with a larger diagonal. So a pass takes a
// large factor off any condition number, and substitution keeps each column's backward error small.
#pragma once

#include "cuda/householder/panel_slice.cuh"

namespace jaxlinalg::cuda::householder {

// In shared memory. Each public function is for a whole block, in which a thread has each entry of
// a square.
template <class T>
class WindowConditioning {
  using R = Real<T>;
  static constexpr int kSize = WindowReflectors<T>::kSize, kPack = Pack<T>::kSize;
  using Square = T[kSize][kSize];

 public:
  // Enough for a condition number of 1 / eps.
  static constexpr int kMostPasses = 3;

  struct alignas(16) Scratch {
    Square gram, u;
  };

  // Takes the Gram matrix and the top as WindowFactorization does, and rows `first` to before
  // `end`. Returns whether there was need of it.
  JAXLINALG_INLINE bool pass(int number, const typename WindowFactorization<T>::Square* squares,
                             int parts, const PanelSlice<T>& window, int first, int end,
                             Scratch& scratch) {
    if (has_entry()) scratch.gram[i()][j()] = gram_entry(squares, parts);
    sync_block();
    const bool needed = block_any(warp_index() == 0 && factor(scratch));
    const T entry = !has_entry()  ? T{}
                    : number == 0 ? scratch.u[i()][j()]
                                  : times_product(scratch.u[i()]);
#pragma unroll 1
    for (int row = first + threadIdx.x; row < end; row += blockDim.x)
      substitute(window.at(row, 0), scratch.u);
    sync_block();
    if (has_entry()) product_[i()][j()] = entry;
    return needed;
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
  JAXLINALG_INLINE static int j() { return threadIdx.x % kSize; }
  JAXLINALG_INLINE static bool has_entry() { return i() < kSize; }

  JAXLINALG_INLINE static T gram_entry(const typename WindowFactorization<T>::Square* squares,
                                       int parts) {
    T sum{};
#pragma unroll 4
    for (int part = 0; part < parts; ++part)
      sum = sum + squares[part][i() / kPack][j()].at[i() % kPack];
#pragma unroll
    for (int index = 0; index < kSize / kPack; ++index) {
      const Pack<T> left = squares[parts][index][i()], right = squares[parts][index][j()];
#pragma unroll
      for (int e = 0; e < kPack; ++e) sum = fma(conj(left.at[e]), right.at[e], sum);
    }
    return sum;
  }

  // By one warp, with a column to each lane. The shift outweighs the Gram matrix's errors. A pivot
  // that still comes out too small is not used. Returns whether the lane's lost most of its size.
  JAXLINALG_INLINE static bool factor(Scratch& scratch) {
    const R square = real(scratch.gram[j()][j()]),
            shift = fma(square, 64 * Limits<R>::kEpsilon, Limits<R>::kSafeSquare);
    T column[kSize];
#pragma unroll
    for (int k = 0; k < kSize; ++k) column[k] = scratch.gram[k][j()];
    bool lost = false;
#pragma unroll
    for (int k = 0; k < kSize; ++k) {
      const R pivot = real(column[k]) + shift;
      lost |= j() == k && 2 * pivot < square;
      const T u = column[k] * shuffle(2 * pivot > shift ? quick_reciprocal(pivot) : 0, k, kSize);
      if (i() == 0) scratch.u[k][j()] = select(j() > k, u, from_real<T>(j() == k));
#pragma unroll
      for (int row = 0; row < kSize; ++row) {
        if (row > k) column[row] = fma(-conj(shuffle(column[k], row, kSize)), u, column[row]);
      }
    }
    return lost;
  }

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
    T sum{};
#pragma unroll 4
    for (int k = i(); k <= j(); ++k) sum = fma(row[k], product_[k][j()], sum);
    return sum;
  }

  alignas(16) Square product_;  // of all passes' U
};

}  // namespace jaxlinalg::cuda::householder
