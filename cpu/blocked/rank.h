// Proofs that a matrix has full rank, each far cheaper than its singular values.
#pragma once

#include <numeric>
#include <vector>

#include "core/svd.h"
#include "cpu/blocked/triangular.h"
#include "cpu/matrix.h"

namespace jaxlinalg::cpu::blocked {

// Upper bounds on the 2-norm of an upper triangle, which has zeros below its diagonal.
template <typename T>
class NormBound {
 public:
  explicit NormBound(Block<T> t) : t_(t), frobenius_(std::sqrt(squares(t, 0))) {}

  double frobenius() const { return frobenius_; }

  // The Schatten 4-norm, which is too large by the fourth root of n at most.
  double tighter(Team& team) const {
    std::vector<double> sums(t_.cols / kWidth + 1);
    team.for_ranges(t_.cols, kWidth, [&](Index first, Index last) {
      for (Index left = 0; left <= first; left += kWidth) {
        const Index right = std::min(left + kWidth, last);
        const Matrix<T> gram(right - left, last - first);
        blas::multiply<T>({.adjoint_a = true}, t_.part(0, left, right, gram.rows),
                          t_.part(0, first, right, gram.cols), gram);
        blas::routines<T>().scale(gram, Real<T>(1 / (frobenius_ * frobenius_)), false, gram);
        sums[first / kWidth] += (left < first ? 2 : 1) * squares(gram, gram.rows);
      }
    });
    return frobenius_ * std::sqrt(std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0)));
  }

 private:
  static constexpr Index kWidth = 96;

  // Of the entries up to `below` rows under the diagonal.
  static double squares(Block<T> x, Index below) {
    double sum = 0;
    for (Index j = 0; j < x.cols; ++j)
      sum += std::real(blas::dot(x.column(j), x.column(j), std::min(x.rows, j + 1 + below)));
    return sum;
  }

  Block<T> t_;
  double frobenius_;
};

// By the norms of R and its inverse, with a margin of 2 for rounding. Overwrites `inverse`.
template <typename T>
bool triangle_has_full_rank(Team& team, Block<T> r, Block<T> inverse, Cutoff cutoff) {
  const Index n = r.cols;
  double least = std::numeric_limits<double>::infinity(), most = 0;
  for (Index j = 0; j < n; ++j) {
    least = std::min<double>(least, largest_part(r(j, j)));
    most = std::max<double>(most, largest_part(r(j, j)));
  }
  if (least <= 2 * cutoff.of_full_rank(most)) return false;
  team.for_ranges(n, 48, [&](Index first, Index last) {
    const Block<T> band = inverse.part(first, 0, last - first, n);
    for (Index j = 0; j < n; ++j) std::fill_n(band.column(j), band.rows, T(0));
    for (Index j = first; j < last; ++j) inverse(j, j) = 1;
    solve_from_right<T>(r.from(first, first),
                        {.upper = true, .adjoint = false, .unit_diagonal = false},
                        band.from(0, first));
  });
  const NormBound<T> norm(r), inverse_norm(inverse);
  const auto proves = [&](double largest, double inverse_least) {
    return 2 * cutoff.of_full_rank(largest) * inverse_least < 1;
  };
  if (proves(norm.frobenius(), inverse_norm.frobenius())) return true;
  const double largest = norm.tighter(team);
  return proves(largest, inverse_norm.frobenius()) || proves(largest, inverse_norm.tighter(team));
}

// By a Sturm sequence of the tridiagonal matrix with the couplings d0, e0, d1, ... and the
// eigenvalues +-S, of which exactly n must lie below the cutoff.
template <typename R>
bool bidiagonal_has_full_rank(const R* d, const R* e, Index n, Cutoff cutoff) {
  const auto coupling = [&](Index i) { return std::abs(double{(i % 2 ? e : d)[i / 2]}); };
  double largest = coupling(0);
  for (Index i = 1; i < 2 * n - 1; ++i) largest = std::max(largest, coupling(i - 1) + coupling(i));
  // The floor keeps the pivots in range.
  const double shift = std::max(cutoff.of_full_rank(largest), 0x1p-400);
  double pivot = -shift;
  for (Index i = 0; i < 2 * n - 1; ++i) {
    pivot = -shift - coupling(i) * (coupling(i) / pivot);
    if (!(i % 2 ? pivot < 0 : pivot > 0)) return false;
  }
  return true;
}

}  // namespace jaxlinalg::cpu::blocked
