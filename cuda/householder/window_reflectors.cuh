// The reflectors of a few adjacent columns, a *window*, from one sum over the rows.
//
// The window's pivot rows are its top, and the rows below its bottom B. A reflector adds multiples
// of its column to the later ones, so each column's bottom stays a combination B x. The Gram matrix
// B^H B then gives every product that Householder QR needs. Its rounding errors grow as the terms
// of B x cancel, so the reflectors end before a column in which they do. The rest take another sum.
#pragma once

#include "cuda/common/scaling.cuh"
#include "cuda/householder/reflection.cuh"
#include "cuda/householder/window_square.cuh"

namespace jaxlinalg::cuda::householder {

template <class T>
struct alignas(16) WindowReflectors {
  using R = Real<T>;
  static constexpr int kSize = WindowSquare<T>::kSize, kPack = Pack<T>::kSize;

  // Row j is for reflector j, and is zero unless that was found.
  // Up to entry j, its bottom as a combination of B's columns. After that, its top.
  T vectors[kSize][kSize];
  // v_j^H v_i for i < j, and then tau. A reconstruction gives tau, and then the rest of R's row.
  T couplings[kSize][kSize];
  R beta[kSize];
  R inverse_beta[kSize];  // only of a reconstruction; zero for the identity
  unsigned found;         // a bit for each

  // A further column is to gain V conj(weights). They come in two steps. This gives pack `index` of
  // V^H column, from the packs of the column's B^H bottom and of its top, which lie `step` apart.
  JAXLINALG_INLINE Pack<T> project(int index, const Pack<T>* sums, const Pack<T>* top,
                                   int step) const {
    const Pack<T> own_sums = sums[index * step], own_top = top[index * step];
    Pack<T> projections = {};
#pragma unroll
    for (int turn = 0; turn < kSize / kPack; ++turn) {
      const int other = (index + turn) & (kSize / kPack - 1);
      const Pack<T> x = turn == 0 ? own_top : (other < index ? sums : top)[other * step];
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        const Pack<T> v = load_pack(vectors[index * kPack + j] + other * kPack);
#pragma unroll
        for (int i = 0; i < kPack; ++i) {
          projections.at[j] =
              fma(conj(v.at[i]), turn == 0 && i <= j ? own_sums.at[i] : x.at[i], projections.at[j]);
        }
      }
    }
#pragma unroll
    for (int j = 0; j < kPack; ++j) projections.at[j] = projections.at[j] + own_top.at[j];
    return projections;
  }

  JAXLINALG_INLINE void weigh(const Pack<T>* projections, Pack<T>* weights, int step) const {
    T x[kSize], row[kSize];
#pragma unroll
    for (int j = 0; j < kSize; j += kPack) {
      const Pack<T> pack = projections[j / kPack * step];
#pragma unroll
      for (int e = 0; e < kPack; ++e) x[j + e] = pack.at[e];
    }
#pragma unroll
    for (int j = 0; j < kSize; ++j) {
      load_packs(row, couplings[j], j + 1);
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (i < j) x[j] = fma(row[i], x[i], x[j]);
      }
      x[j] = -conj(row[j]) * x[j];
    }
#pragma unroll
    for (int j = 0; j < kSize; j += kPack) {
      Pack<T> pack;
#pragma unroll
      for (int e = 0; e < kPack; ++e) pack.at[e] = conj(x[j + e]);
      weights[j / kPack * step] = pack;
    }
  }
};

// Finds them, in one warp.
template <class T>
class WindowFactorization : WindowSquare<T> {
  using R = Real<T>;
  using Found = WindowReflectors<T>;
  using Square = WindowSquare<T>;
  using Square::col, Square::from, Square::half, Square::row;
  using Square::kPack, Square::kSize, Square::kSlots;

  // Like kMostCancellation, for `gathered_`, whose errors count only by their root.
  static constexpr R kMostGathered = 32;

 public:
  // The Gram matrix comes in parts, and the top after them. Columns before `first` are finished.
  JAXLINALG_INLINE WindowFactorization(int first, const typename Square::template Stored<>* squares,
                                       int parts)
      : first_(first) {
    Square::load(column_, squares[parts]);
    Square::load_sum(products_, squares, parts);
    if (first == 0) return;
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      if (smaller(row(s), col()) < first) column_[s] = products_[s] = T{};
    }
  }

  // Finds at least one of the reflectors before `count`, unless more columns cancel than are
  // `tolerated`. The packs of the weights of the window's own columns go to `weights`, `step`
  // apart.
  JAXLINALG_INLINE void run(int count, bool has_bottom, int tolerated, Found& result,
                            Pack<T>* weights, int step) {
    // What underflow may have taken from a square counts as one of its terms.
    R squares[kSlots];
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      squares[s] =
          shuffle(real(products_[s]), row(s), kSize) + (has_bottom ? Limits<R>::kSafeSquare : 0);
    }
    constexpr int kUnrolled = Square::kUnrolled;
#pragma unroll kUnrolled
    for (int first_row = 0; first_row < kSize; first_row += 2 * kPack) {
      if (first_row + 2 * kPack > first_ && first_row < count) {
#pragma unroll
        for (int i = 0; i < 2 * kPack; ++i) reflect(first_row, i, squares[i % kPack]);
      }
      rotate(column_), rotate(products_), rotate(steps_), rotate(squares);
    }

    const unsigned doubts = doubtful(squares) & ((1u << count) - 1);
    const bool refuses = count_set_bits(doubts) > tolerated;
    const unsigned found =
        refuses ? 0 : (1u << lowest_set_bit(doubts | 1u << count)) - (1u << first_);
    if (threadIdx.x % kWarp >= 2 * kSize) return;
#pragma unroll
    for (int s = 0; s < kSlots; s += kPack) {
      Pack<T> vector, weight;
#pragma unroll
      for (int e = 0; e < kPack; ++e) {
        const int j = row(s + e);
        const T entry = select(found >> j & 1, steps_[s + e], T{});
        vector.at[e] = select(found >> col() & 1, column_[s + e] * to_vector_, T{});
        weight.at[e] = select(col() > j, -conj(entry), T{});
        result.couplings[j][col()] =
            select(found >> col() & 1, select(col() == j, tau_, entry * to_vector_), T{});
      }
      store_pack(result.vectors[col()] + row(s), vector);
      weights[row(s) / kPack * step + col()] = weight;
    }
    if (half() == 0) result.beta[col()] = beta_;
    if (threadIdx.x % kWarp == 0) result.found = found;
  }

 private:
  template <class Entry>
  JAXLINALG_INLINE static void rotate(Entry (&entries)[kSlots]) {
    Entry turned[kSlots];
#pragma unroll
    for (int s = 0; s < kSlots; ++s) turned[s] = entries[(s + kPack) % kSlots];
#pragma unroll
    for (int s = 0; s < kSlots; ++s) entries[s] = turned[s];
  }

  // The slots begin at `first_row`, and wrap around. The pivot lies `i` below that.
  JAXLINALG_INLINE void reflect(int first_row, int i, R square) {
    const int j = first_row + i, slot = Square::slot_of(i), owner = Square::half_of(i);
    const T alpha = from(column_[slot], owner, j), pivot_entry = from(column_[slot], owner, col());
    T column[kSlots], products[kSlots], parts[2] = {};
#pragma unroll
    for (int s = 0; s < kSlots; ++s) column[s] = shuffle(column_[s], j, kSize);
    column[slot] = select(half() == owner, from_real<T>(1), column[slot]);
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      const bool is_below = s >= kPack    ? first_row + row(s, 0) < kSize
                            : half() == 0 ? row(s, 0) > i
                                          : row(s, 1) > i;
      const T other = select(is_below, column_[s], products_[s]);
      parts[s % 2] = fma(conj(column[s]), other, parts[s % 2]);
    }
    const T part = parts[0] + parts[1];
    const R tail_square =
        shuffle(real(part), j, 2 * kSize) + shuffle(real(part), kSize + j, 2 * kSize);
    const T product = part + shuffle_xor(part, kSize);
#pragma unroll
    for (int s = 0; s < kSlots; ++s) products[s] = shuffle(products_[s], j, kSize);

    const Reflection<T> h(alpha, tail_square);
    const T projection = fma(conj(h.to_vector), product, pivot_entry);
    const T tail_weight = h.to_vector * conj(h.tau) * projection;
    const R terms = from(gathered_ + square, owner, j);
    gathered_ = select(col() > j, fma(add_square(R(0), tail_weight), terms, gathered_), gathered_);
    if (half() == owner) {
      steps_[slot] = select(col() > j, conj(h.tau) * projection, projection);
      column_[slot] = select(col() >= j, from_real<T>(col() == j), column_[slot]);
    }
    if (col() == j) beta_ = h.beta, tau_ = h.tau, to_vector_ = h.to_vector;
    // By selection, since a column that is not to be trusted may not even be finite.
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      column_[s] = select(col() > j, fma(-column[s], tail_weight, column_[s]), column_[s]);
      products_[s] = select(col() > j, fma(-products[s], tail_weight, products_[s]), products_[s]);
    }
  }

  JAXLINALG_INLINE unsigned doubtful(const R (&squares)[kSlots]) const {
    R terms = 0;
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      const T entry = select(row(s) <= col(), column_[s], T{});
      terms = fma(add_square(R(0), entry), squares[s], terms);
    }
    terms += shuffle_xor(terms, kSize);
    // The identity drops a tail, which must be no larger than a rounding error of the pivot.
    const R square = beta_ * beta_ * (is_zero(tau_) ? Limits<R>::kEpsilon : 1);
    const bool trusted = terms <= Square::kMostCancellation * (square + Limits<R>::kSafeSquare) &&
                         gathered_ <= kMostGathered * (square + Limits<R>::kSafeSquare);
    const unsigned doubts = warp_ballot(col() > first_ && !trusted);
    // A matrix that is not finite has failed, and need not take long over it.
    return warp_any(col() == first_ && !is_finite(beta_)) ? 0 : doubts;
  }

  const int first_;
  // Above the current pivot the combination x, and from there down the top.
  T column_[kSlots];
  T products_[kSlots];  // B^H B x
  // What reflector j found: a later column's weight, or its product with an earlier raw tail.
  T steps_[kSlots] = {};
  // The squares of all terms that the column has gained. Those that cancel in x itself leave their
  // rounding errors in `products_`.
  R gathered_ = 0;
  R beta_ = 0;
  T tau_{}, to_vector_{};
};

}  // namespace jaxlinalg::cuda::householder
