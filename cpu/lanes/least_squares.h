// Least squares and the pseudoinverse. A matrix whose rank is provably full needs only its
// bidiagonal form, and keeps that solution when a neighbour needs the SVD.
#pragma once

#include "cpu/lanes/bidiagonal.h"

namespace jaxlinalg::cpu::lanes::JAXLINALG_ISA {

template <typename T>
class LeastSquaresSolver {
  using P = Pack<T>;
  using R = Real<T>;
  using V = Vector<T>;

 public:
  explicit LeastSquaresSolver(const LeastSquares& p)
      : b_(p.rows, p.cols, true),
        // The pseudoinverse of a tall matrix is the adjoint of that of its adjoint.
        least_norm_(b_.wide() || p.inverts),
        vectors_(p.inverts ? b_.cols() : p.vectors),
        x_(b_.rows(), vectors_),
        units_(vectors_),
        inverses_(b_.cols()),
        weights_(b_.cols()) {}

  void solve(const Group<T>& group, const LeastSquares& p, const LeastSquares::Buffers& buffers) {
    const View<T> x = x_.view();
    const Index k = b_.cols();
    Mask<T> good = b_.reduce(group, buffers.a);
    load_sides(group, p, buffers.b);
    b_.apply(!least_norm_, true, x, vectors_);
    const Mask<T> full = has_full_rank(p) | ~good;
    substitute(full);
    Mask<T> rank = Mask<T>() + static_cast<int>(k);
    if (any(~full)) {
      good &= b_.diagonalize() | full;
      rank = full ? rank : apply_pseudoinverse(p, ~full);
    }
    for (Index j = 0; j < vectors_ && least_norm_; ++j) {
      for (Index i = k; i < b_.rows(); ++i) x(i, j) = P();
    }
    b_.apply(least_norm_, false, x, vectors_);
    restore_scales(p.inverts ? b_.rows() : p.cols);
    if (p.inverts && !b_.wide()) {
      group.write_entries(buffers.x, p.cols, p.rows, false, good,
                          [&](Index i, Index j) { return conj(x(j, i)); });
    } else {
      group.write_entries(buffers.x, p.cols, p.vectors, false, good,
                          [&](Index i, Index j) { return x(i, j); });
    }
    group.report(buffers.rank, rank & good);
  }

 private:
  void load_sides(const Group<T>& group, const LeastSquares& p, const void* b) {
    const View<T> x = x_.view();
    if (p.inverts) {
      for (Index j = 0; j < vectors_; ++j) {
        for (Index i = 0; i < vectors_; ++i) x(i, j) = from_real<T>(broadcast<T>(i == j));
        units_[j] = broadcast<T>(1);
      }
      return;
    }
    const Index rows = p.rows, cols = vectors_;
    group.read(b, rows, cols, [&](Index i, const P* row) {
      for (Index j = 0; j < cols; ++j) x(i, j) = row[j];
    });
    for (Index j = 0; j < cols; ++j) {
      Largest<T> largest;
      for (Index i = 0; i < rows; ++i) largest.include(x(i, j));
      const V scale = 1 / largest.unit();
      for (Index i = 0; i < rows; ++i) x(i, j) = x(i, j) * scale;
      units_[j] = select(largest.is_finite(), largest.unit(), broadcast<T>(Limits<T>::quiet_NaN()));
    }
  }

  // The ratio of B's unit to A's may be out of range where the solution is not.
  void restore_scales(Index rows) {
    const View<T> x = x_.view();
    const V inverse = 1 / b_.unit();
    for (Index j = 0; j < vectors_; ++j) {
      Largest<T> ratio;
      ratio.include(units_[j] * inverse);
      const V first = ratio.unit(), second = units_[j] / first * inverse;
      for (Index i = 0; i < rows; ++i) x(i, j) = x(i, j) * first * second;
    }
  }

  // As in Cutoff, for either of its relative tolerances.
  V cutoff(const LeastSquares& p, double rtol, V largest) const {
    return larger(largest * R(rtol), larger(R(p.cutoff.atol) / b_.unit(), V()));
  }

  // Whether bounds on B's extreme singular values prove it, with a margin of 2 for rounding. The
  // least is at least the reciprocal of the Frobenius norm of B's inverse.
  Mask<T> has_full_rank(const LeastSquares& p) {
    const V *d = b_.diagonal(), *e = b_.superdiagonal();
    V largest_d{}, largest_e{}, column{}, squares{};
    for (Index j = 0; j < b_.cols(); ++j) {
      const V coupling = j > 0 ? magnitude(e[j - 1]) : V();
      inverses_[j] = 1 / d[j];
      column = (1 + square(coupling) * column) * square(inverses_[j]);
      squares += column;
      largest_d = larger(largest_d, magnitude(d[j]));
      largest_e = larger(largest_e, coupling);
    }
    return root(squares) * cutoff(p, p.cutoff.full_rtol, largest_d + largest_e) < R(0.5);
  }

  // Multiplies by the inverse of B, or of its transpose.
  void substitute(Mask<T> lanes) {
    const View<T> x = x_.view();
    const V* e = b_.superdiagonal();
    const Index k = b_.cols();
    for (Index step = 0; step < k; ++step) {
      const Index i = least_norm_ ? step : k - 1 - step, known = least_norm_ ? i - 1 : i + 1;
      for (Index j = 0; j < vectors_; ++j) {
        const P rest = step > 0 ? x(i, j) - x(known, j) * e[std::min(i, known)] : x(i, j);
        x(i, j) = select(lanes, rest * inverses_[i], x(i, j));
      }
    }
  }

  // The same for the pseudoinverse. Returns the rank.
  Mask<T> apply_pseudoinverse(const LeastSquares& p, Mask<T> lanes) {
    const View<T> x = x_.view();
    const View<R> in = b_.vectors(!least_norm_), out = b_.vectors(least_norm_);
    const Index k = b_.cols();
    const V *values = b_.diagonal(), full = cutoff(p, p.cutoff.full_rtol, values[0]);
    const V least = select(values[k - 1] > full, full, cutoff(p, p.cutoff.rtol, values[0]));
    for (Index j = 0; j < vectors_; ++j) {
      for (Index l = 0; l < k; ++l) {
        P sum{};
        for (Index i = 0; i < k; ++i) sum = sum + x(i, j) * in(i, l);
        weights_[l] = select(values[l] > least, sum / values[l], P());
      }
      for (Index i = 0; i < k; ++i) {
        P sum{};
        for (Index l = 0; l < k; ++l) sum = sum + weights_[l] * out(i, l);
        x(i, j) = select(lanes, sum, x(i, j));
      }
    }
    Mask<T> rank{};
    for (Index l = 0; l < k; ++l) rank -= values[l] > least;
    return rank;
  }

  Bidiagonal<T> b_;
  bool least_norm_;
  Index vectors_;
  Packs<T> x_;
  Scratch<V> units_, inverses_;  // of the right-hand sides; of B's diagonal
  Scratch<P> weights_;
};

}  // namespace jaxlinalg::cpu::lanes::JAXLINALG_ISA
