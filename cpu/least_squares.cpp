// Least squares and the pseudoinverse, from W = Q R and, unless the rank is provably full, R's SVD.
// W is the conjugate of A or of its adjoint, so this solves for the conjugate of X.
#include <optional>

#include "core/svd.h"
#include "cpu/blocked/bidiagonal.h"
#include "cpu/blocked/bidiagonal_svd.h"
#include "cpu/blocked/qr.h"
#include "cpu/blocked/rank.h"
#include "cpu/blocked/tall_copy.h"
#include "cpu/lanes/routes.h"

namespace jaxlinalg::cpu {
namespace {

template <typename T>
class LeastSquaresSolver {
  using R = Real<T>;

 public:
  LeastSquaresSolver(Team& team, const LeastSquares& problem)
      : team_(team),
        p_(problem),
        w_(p_.rows, p_.cols),
        k_(w_.cols),
        // The pseudoinverse of a tall matrix is the adjoint of that of its adjoint.
        least_norm_(w_.wide() || p_.inverts),
        qr_(w_),
        r_(k_, k_),
        work_(k_, k_) {}

  // Returns the rank.
  Index solve(const T* a, const T* b, T* x) {
    if (!w_.load(team_, a)) {
      fill_nan(x, p_.cols * p_.vectors);
      return 0;
    }
    blocked::factor_tall<T>(team_, qr_, w_, r_, true);
    const Index rank = find_rank(), vectors = p_.inverts ? k_ : p_.vectors;
    team_.for_ranges(vectors, team_.share_of(vectors, 48, 192), [&](Index first, Index last) {
      const Matrix<T> sides(w_.rows, last - first);
      const Scratch<R> scales(sides.cols);
      load(b, first, sides, scales.data());
      if (!least_norm_) blocked::apply<T>(qr_.reflectors(), k_, true, sides);
      const Block<T> top = sides.part(0, 0, k_, sides.cols);
      substitutes_ ? substitute(top) : apply_pseudoinverse(top, rank);
      if (least_norm_) qr_.reflectors().apply(sides);
      store(sides, scales.data(), first, x);
    });
    return rank;
  }

 private:
  // Also prepares `substitute` or `apply_pseudoinverse`, and says which in `substitutes_`.
  Index find_rank() {
    const Cutoff cutoff = p_.cutoff.scaled(w_.scale());
    substitutes_ = blocked::triangle_has_full_rank<T>(team_, r_, work_, cutoff);
    if (substitutes_) return k_;

    if (!reduction_) reduction_.emplace(work_);
    copy<T>(team_, r_, false, work_);
    reduction_->reduce(team_);
    const R *const d = reduction_->diagonal(), *const e = reduction_->superdiagonal();
    // Substitution needs the diagonal's reciprocals, whatever rounding has made of the values.
    bool regular = true;
    for (Index j = 0; j < k_; ++j) regular &= is_finite(blocked::reciprocal(r_(j, j)));
    substitutes_ = regular && blocked::bidiagonal_has_full_rank(d, e, k_, cutoff);
    if (substitutes_) return k_;

    if (!svd_) svd_.emplace(k_);
    svd_->solve(team_, d, e);
    reduction_->prepare(team_);
    const double bound = cutoff(svd_->value(0), svd_->value(k_ - 1));
    Index rank = 0;
    while (rank < k_ && svd_->value(rank) > bound) ++rank;
    if (!right_) right_.emplace(k_, k_);
    for (Index j = 0; j < rank; ++j) {
      std::copy_n(svd_->vector(true, j), k_, r_.column(j));
      std::copy_n(svd_->vector(false, j), k_, right_->column(j));
    }
    return rank;
  }

  void load(const T* b, Index first, Block<T> x, R* scales) const {
    const Index given = p_.inverts ? 0 : p_.rows;
    if (given > 0)
      blas::transpose({b + first, x.cols, given, p_.vectors}, x.part(0, 0, given, x.cols), true);
    for (Index j = 0; j < x.cols; ++j) {
      std::fill_n(&x(given, j), x.rows - given, T(0));
      if (p_.inverts) x(first + j, j) = 1;
      scales[j] = p_.inverts ? 1 : blocked::scale_for(x.column(j), given, 0);
      blas::scale(x.column(j), given, scales[j]);
    }
  }

  void store(Block<T> x, const R* scales, Index first, T* out) const {
    const bool adjoint = p_.inverts && !w_.wide();
    x.rows = adjoint ? p_.rows : p_.cols;
    for (Index j = 0; j < x.cols; ++j) {
      // The ratio of the scales may be out of range where the solution is not.
      const WideReal<T> ratio = WideReal<T>(w_.scale()) / scales[j];
      const WideReal<T> least = std::numeric_limits<R>::min();
      const R part = static_cast<R>(std::clamp(ratio, least, 1 / least));
      if (part != 1) blas::scale(x.column(j), x.rows, part);
      if (part != ratio) blas::scale(x.column(j), x.rows, static_cast<R>(ratio / part));
    }
    if (adjoint) return copy<T>(x, false, {out + first * x.rows, x.rows, x.cols, x.rows});
    blas::transpose(x, Block<T>{out + first, x.cols, x.rows, p_.vectors}, true);
  }

  // Multiplies by the inverse of R, or of its adjoint.
  void substitute(Block<T> x) const {
    const Matrix<T> adjoint(x.cols, k_);
    blas::transpose(x, adjoint, true);
    blocked::solve_from_right<T>(
        r_, {.upper = true, .adjoint = !least_norm_, .unit_diagonal = false}, adjoint);
    blas::transpose(adjoint, x, true);
  }

  // The same for the pseudoinverse.
  void apply_pseudoinverse(Block<T> x, Index rank) const {
    const Matrix<T> weights(rank, x.cols);
    reduction_->apply(!least_norm_, true, x);
    blas::multiply<T>({.adjoint_a = true}, least_norm_ ? *right_ : r_, x, weights);
    for (Index j = 0; j < x.cols; ++j) {
      for (Index i = 0; i < rank; ++i) weights(i, j) /= svd_->value(i);
    }
    blas::multiply({}, (least_norm_ ? r_ : *right_).columns(0, rank), weights, x);
    reduction_->apply(least_norm_, false, x);
  }

  Team& team_;
  const LeastSquares& p_;
  blocked::TallCopy<T> w_;
  Index k_;
  bool least_norm_, substitutes_ = true;
  blocked::HouseholderQr<T> qr_;
  Matrix<T> r_, work_;
  // For R's SVD. The left singular vectors of its bidiagonal form take R's place.
  std::optional<blocked::Bidiagonalizer<T>> reduction_;
  std::optional<blocked::BidiagonalSvd<R>> svd_;
  std::optional<Matrix<T>> right_;
};

}  // namespace
}  // namespace jaxlinalg::cpu

namespace jaxlinalg {

using namespace cpu;

Plan plan(const LeastSquares& p) {
  return lanes::plan(p).value_or(Plan{"blocked householder, bidiagonal"});
}

void run(const LeastSquares& p, const LeastSquares::Buffers& buffers, Workspace, Stream) {
  if (lanes::run(p, buffers)) return;
  const Index k = std::min(p.rows, p.cols), vectors = p.inverts ? k : p.vectors;
  dispatch(p.dtype, [&]<typename T>() {
    const Index cost = cycles<T>(std::max(p.rows, p.cols), k + 2 * vectors, k);
    split_among_teams(p.batch, cost, [&](Team& team, Index first, Index last) {
      LeastSquaresSolver<T> solver(team, p);
      for (Index i = first; i < last; ++i) {
        const Index rank = solver.solve(
            static_cast<const T*>(buffers.a) + i * p.rows * p.cols,
            p.inverts ? nullptr : static_cast<const T*>(buffers.b) + i * p.rows * p.vectors,
            static_cast<T*>(buffers.x) + i * p.cols * p.vectors);
        if (buffers.rank) buffers.rank[i] = rank;
      }
    });
  });
}

}  // namespace jaxlinalg
