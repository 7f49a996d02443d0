// Makes a window's columns nearly orthogonal, where they cancel too much for their Gram matrix.
//
// For any unit upper triangular U, W U^-1 has the reflectors of W, and its R lacks only a factor U.
// Here U comes from the Cholesky factorization of W^H W with a larger diagonal. So a pass takes a
// large factor off any condition number, and substitution keeps each column's backward error small.
#pragma once

#include "cuda/common/mbarrier.cuh"
#include "cuda/householder/panel_slice.cuh"

namespace jaxlinalg::cuda::householder {

// In shared memory. Passes have numbers, which count up from 0 through all windows.
template <class T>
class WindowConditioning {
  using R = Real<T>;
  using Lanes = WindowSquare<T>;
  static constexpr int kSize = Lanes::kSize, kPack = Lanes::kPack;

  // Of each square. Near a power of two, a pass might leave equal columns exactly parallel. With a
  // Gram matrix in a wider scalar, it need only outweigh the substitution's errors.
  template <class W>
  static constexpr R kShift =
      (std::is_same_v<W, T> ? 80 : 16 * Limits<R>::kEpsilon) * Limits<R>::kEpsilon;
  // A reflector drops a tail whose squares underflow, and U carries that error into later columns.
  // With this shift it is then below their own rounding errors.
  static constexpr R kLeastShift =
      Limits<R>::kSafeSquare / (Limits<R>::kEpsilon * Limits<R>::kEpsilon);

 public:
  // Enough for a condition number of 1 / eps.
  static constexpr int kMostPasses = 3;

  struct alignas(16) Pass {
    T u[kSize][kSize];  // above the diagonal
    bool needed;        // whether a column loses most of its size
    bool held_back;     // whether the shift leaves some of the work to another pass
    bool severe;        // whether it would, but for a wider Gram matrix
  };

  // By one thread, with a barrier to follow.
  JAXLINALG_INLINE void init() {
    for (Mbarrier& half : planned_) half.init(kWarp);
  }

  JAXLINALG_INLINE Pass& pass(int number) { return passes_[unsigned(number) % (kMostPasses + 1)]; }

  // By one warp, from the Gram matrix's parts. The shift outweighs its errors. A pivot that still
  // comes out too small is not used.
  //
  // With the shifts S, the new Gram matrix is the pivots times the identity less a matrix whose
  // trace is that of S (W^H W + S)^-1. That is the Schur complement of further columns S^1/2, which
  // the second half of the lanes carry along.
  template <class W>
  JAXLINALG_INLINE void plan(typename Lanes::template Stored<W>* parts, int count, int number) {
    Pass& pass = this->pass(number);
    using S = Real<W>;
    const bool is_further = Lanes::half();
    W column[kSize];
    S square;
    const auto take = [&](int part, auto use) {
#pragma unroll
      for (int i = 0; i < kSize; i += kPack) {
        const auto item = parts[part][i / kPack][j()];
#pragma unroll
        for (int e = 0; e < kPack; ++e) use(column[i + e], item.at[e]);
      }
      use(square, real(parts[part][j() / kPack][j()].at[j() % kPack]));
    };
    take(0, [](auto& sum, auto entry) { sum = entry; });
#pragma unroll 1
    for (int part = 1; part < count; ++part)
      take(part, [](auto& sum, auto entry) { sum = sum + entry; });
    const S shift = fma(square, S{kShift<W>}, S{kLeastShift});
    const S root_of_shift = root(static_cast<R>(square) * kShift<W>);
#pragma unroll
    for (int i = 0; i < kSize; ++i)
      column[i] = select(is_further, from_real<W>(i == j() ? root_of_shift : 0), column[i]);
    const int least = high_word(shift / 2);
    S pivot = is_further ? 0 : square + shift, own_inverse = 0;
    // The columns move up a row with each step, and so do the rows in `rows`, the place of the
    // first part. Each step sends the next one's before it does the rest of its work.
    W* const rows = parts[0][0][0].at;
    const auto send = [&](unsigned k) {
      if (threadIdx.x < kSize) rows[k % kSize * kSize + (j() - k - 1) % kSize] = column[0];
      const S used = Lanes::from(high_word(pivot) > least ? pivot : Limits<S>::kLargest, 0, k);
      sync_warp();
      return used;
    };
    sync_warp();
    S used = send(0);
    constexpr int kUnrolled = Lanes::kUnrolled;
#pragma unroll
    for (int first = 0; first < kSize; first += kSize / 2) {
#pragma unroll kUnrolled
      for (int k = first; k < first + kSize / 2; ++k) {
        W row[kSize];
        load_packs(row, rows + k * kSize, kSize - first - 1);
        const S inverse = quick_reciprocal(used);
        const W entry = column[0], u = entry * inverse;
        if constexpr (std::is_same_v<W, T>) {
          pivot =
              fma(-real(entry), real(u), RealScalar<T> ? pivot : fma(-imag(entry), imag(u), pivot));
          column[0] = fma(-conj(row[0]), u, column[1]);
        } else {  // A step sooner, where the products cannot overflow.
          pivot = fma(-add_square(S(0), entry), inverse, pivot);
          column[0] = fma(-conj(row[0]) * entry, inverse, column[1]);
        }
        used = send(k + 1);
#pragma unroll
        for (int i = 1; i < kSize - 1; ++i) {
          if (i < kSize - first - 1) column[i] = fma(-conj(row[i]), u, column[i + 1]);
        }
        if (j() == k) own_inverse = inverse;
        if (threadIdx.x < kSize) pass.u[k][j()] = narrowed(u);
      }
      planned_[first > 0].arrive();
    }
    const float lost = lanes_sum<kSize>(static_cast<float>(-pivot));
    const bool needed = warp_any(square * own_inverse > 2);
    if (threadIdx.x != kSize) return;
    pass.needed = needed;
    pass.held_back = lost > 0.5f;
    pass.severe = lost > float{kShift<W> / kShift<T> / 2};
  }

  // By one warp: whether several columns are nearly parallel to the one before, so that they are
  // likely to cancel.
  JAXLINALG_INLINE static bool is_likely_needed(const typename Lanes::template Stored<>* parts,
                                                int count) {
    const int before = larger(j() - 1, 0);
    T product{};
    R square = 0;
#pragma unroll 1
    for (int part = 0; part < count; ++part) {
      product = product + parts[part][before / kPack][j()].at[before % kPack];
      square += real(parts[part][j() / kPack][j()].at[j() % kPack]);
    }
    const T weight = product * estimate_reciprocal(Lanes::from(square, 0, before));
    const bool parallel = real(conj(weight) * product) > R(0.85) * square;
    return count_set_bits(warp_ballot(parallel) & ((1u << kSize) - 2)) > 1;
  }

  // Divides the window's rows from `first` to before `end` by U, as its halves are planned. The
  // threads of `warps` warps take two at a time, which share their loads of U.
  JAXLINALG_INLINE void divide(int number, const PanelSlice<T>& window, int first, int end,
                               int warp, int warps) {
#pragma unroll 1
    for (int row = first + 2 * kWarp * warp + threadIdx.x % kWarp; row < end;
         row += 2 * kWarp * warps) {
      T* const places[] = {window.at(row, 0), window.at(row + kWarp < end ? row + kWarp : row, 0)};
      T rows[2][kSize];
#pragma unroll
      for (int i = 0; i < 2; ++i) load_packs(rows[i], places[i]);
#pragma unroll
      for (int k = 0; k < kSize - 1; ++k) {
        if (k % (kSize / 2) == 0) planned_[k / (kSize / 2)].wait(number);
        // Equal columns would stay exactly parallel, and take a further pass, unless the product
        // is rounded. In single precision a wider Gram matrix cancels them outright.
        for_each_entry(pass(number).u[k], k + 1, [&](int col, T factor) {
#pragma unroll
          for (T(&x)[kSize] : rows) {
            x[col] =
                Limits<R>::kSingle ? fma(-x[k], factor, x[col]) : x[col] - fma(x[k], factor, T{});
          }
        });
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) store_packs(places[i], rows[i]);
    }
  }

  // By one warp. Gives a factored window's `top` the R of the columns as they were before the
  // `count` passes that precede pass `next`.
  JAXLINALG_INLINE void restore(const PanelSlice<T>& top, int next, int count) {
    if (threadIdx.x % kWarp >= kSize) return;
    T given[kSize], r[kSize];
    load_packs(given, top.at(j(), 0));
#pragma unroll
    for (int k = 0; k < kSize; ++k) r[k] = select(k >= j(), given[k], T{});
#pragma unroll 1
    for (int number = next - 1; number >= next - count; --number) {
#pragma unroll
      for (int k = kSize - 2; k >= 0; --k) {
        for_each_entry(pass(number).u[k], k + 1,
                       [&](int col, T factor) { r[col] = fma(r[k], factor, r[col]); });
      }
    }
#pragma unroll
    for (int k = 0; k < kSize; ++k) r[k] = select(k >= j(), r[k], given[k]);
    store_packs(top.at(j(), 0), r);
  }

 private:
  JAXLINALG_INLINE static int j() { return Lanes::col(); }

  template <class W>
  JAXLINALG_INLINE static T narrowed(W x) {
    if constexpr (RealScalar<T>) {
      return static_cast<T>(x);
    } else {
      return {static_cast<R>(x.re), static_cast<R>(x.im)};
    }
  }

  // Calls visit(col, entry) for a row's entries from `first` on.
  template <class Visit>
  JAXLINALG_INLINE static void for_each_entry(const T* row, int first, Visit visit) {
#pragma unroll
    for (int start = 0; start < kSize; start += kPack) {
      if (start + kPack <= first) continue;
      const Pack<T> pack = load_pack(row + start);
#pragma unroll
      for (int e = 0; e < kPack; ++e) {
        if (start + e >= first) visit(start + e, pack.at[e]);
      }
    }
  }

  Pass passes_[kMostPasses + 1];  // those of a window to restore, and the next one's first
  Mbarrier planned_[2];
};

}  // namespace jaxlinalg::cuda::householder
