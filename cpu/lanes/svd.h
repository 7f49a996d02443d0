// The SVD, and the polar decomposition from it.
#pragma once

#include "cpu/lanes/bidiagonal.h"

namespace jaxlinalg::cpu::lanes::JAXLINALG_ISA {

template <typename T>
class SvdSolver {
  using P = Pack<T>;
  using V = Vector<T>;

 public:
  explicit SvdSolver(const Svd& p) : SvdSolver(p.rows, p.cols, p.vectors, 0) {}
  explicit SvdSolver(const Polar& p) : SvdSolver(p.rows, p.cols, Svd::Vectors::kReduced, p.cols) {}

  void solve(const Group<T>& group, const Svd& problem, const Svd::Buffers& buffers) {
    const View<T> u = u_.view(), v = v_.view();
    const Index k = b_.cols();
    const Mask<T> good = decompose(group, buffers.a);
    group.template write<Real<T>>(buffers.values, 1, k, good, [&](Index, V* row) {
      for (Index j = 0; j < k; ++j) row[j] = b_.diagonal()[j] * b_.unit();
    });
    group.report(buffers.info, ~good & 1);
    if (u_cols_ == 0) return;
    group.write_entries(buffers.u, problem.rows, u_cols_, problem.column_major, good,
                        [&](Index i, Index j) { return u(i, j); });
    group.write_entries(buffers.vh, v_cols_, problem.cols, problem.is_vh_transposed(), good,
                        [&](Index i, Index j) { return conj(v(j, i)); });
  }

  void solve(const Group<T>& group, const Polar& problem, const Polar::Buffers& buffers) {
    const View<T> u = u_.view(), v = v_.view(), p = p_.view();
    const Index m = problem.rows, n = problem.cols, k = b_.cols();
    const Mask<T> good = decompose(group, buffers.a);
    V* const values = b_.diagonal();
    if (problem.proper) {
      const Mask<T> flips = b_.reverses_orientation();
      values[k - 1] = select(flips, -values[k - 1], values[k - 1]);
      for (Index i = 0; i < m; ++i) u(i, k - 1) = select(flips, -u(i, k - 1), u(i, k - 1));
    }
    group.write(buffers.u, m, n, good,
                [&](Index i, P* row) { combine(n, row, [&](Index l) { return u(i, l); }); });
    for (Index i = 0; i < n; ++i)
      combine(i + 1, &p(0, i), [&](Index l) { return v(i, l) * values[l]; });
    const V unit = b_.unit();
    group.write(buffers.p, n, n, good, [&](Index i, P* row) {
      for (Index j = 0; j < i; ++j) row[j] = p(j, i) * unit;
      row[i] = from_real<T>(real(p(i, i)) * unit);
      for (Index j = i + 1; j < n; ++j) row[j] = conj(p(i, j) * unit);
    });
  }

 private:
  SvdSolver(Index rows, Index cols, Svd::Vectors vectors, Index p_side)
      : b_(rows, cols, vectors != Svd::Vectors::kNone),
        u_cols_(count(vectors, rows)),
        v_cols_(count(vectors, cols)),
        u_(rows, u_cols_),
        v_(cols, v_cols_),
        p_(p_side, p_side) {}

  Index count(Svd::Vectors vectors, Index side) const {
    return vectors == Svd::Vectors::kFull ? side : vectors == Svd::Vectors::kNone ? 0 : b_.cols();
  }

  // Returns which matrices succeeded.
  Mask<T> decompose(const Group<T>& group, const void* a) {
    Mask<T> good = b_.reduce(group, a);
    good &= b_.diagonalize();
    b_.form_vectors(!b_.wide(), u_.view(), u_cols_);
    b_.form_vectors(b_.wide(), v_.view(), v_cols_);
    return good & (b_.diagonal()[0] * b_.unit() <= Limits<T>::max());
  }

  // The first entries of the row x V^H.
  template <typename X>
  void combine(Index entries, P* row, X x) const {
    Index j = 0;
    for (; j + kBlock<T> <= entries; j += kBlock<T>) combine<kBlock<T>>(j, row, x);
    for (; j < entries; ++j) combine<1>(j, row, x);
  }

  template <int kCount, typename X>
  void combine(Index first, P* row, X x) const {
    const View<T> v = v_.view().from(first, 0);
    P sums[kCount] = {};
    for (Index l = b_.cols() - 1; l >= 0; --l) {
      const P weight = x(l);
      for (int j = 0; j < kCount; ++j) sums[j] = add_product(sums[j], weight, conj(v(j, l)));
    }
    for (int j = 0; j < kCount; ++j) row[first + j] = sums[j];
  }

  Bidiagonal<T> b_;
  Index u_cols_, v_cols_;
  Packs<T> u_, v_, p_;
};

}  // namespace jaxlinalg::cpu::lanes::JAXLINALG_ISA
