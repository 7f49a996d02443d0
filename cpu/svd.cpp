// The SVD and the polar decomposition.
#include "core/svd.h"

#include <optional>

#include "cpu/blocked/bidiagonal.h"
#include "cpu/blocked/bidiagonal_svd.h"
#include "cpu/blocked/qr.h"
#include "cpu/blocked/tall_copy.h"
#include "cpu/lanes/routes.h"

namespace jaxlinalg::cpu {
namespace {

// A = U S V^H.
template <typename T>
class Decomposition {
  using R = Real<T>;

 public:
  Decomposition(Team& team, Index rows, Index cols, bool vectors)
      : team_(team),
        w_(rows, cols),
        k_(w_.cols),
        // From here on, QR's products pay for the half of the reduction that runs at memory's
        // speed.
        qr_(w_.rows >= 3 * k_ / 2 + 16 ? std::make_optional<blocked::HouseholderQr<T>>(w_)
                                       : std::nullopt),
        r_(qr_ ? k_ : 0, k_),
        reduction_(qr_ ? Block<T>(r_) : Block<T>(w_)),
        vectors_(vectors) {}

  // Returns whether it succeeded.
  bool compute(const T* a, R* values) {
    if (!w_.load(team_, a)) return false;
    if (qr_) blocked::factor_tall<T>(team_, *qr_, w_, r_, vectors_);
    reduction_.reduce(team_);
    if (vectors_) reduction_.prepare(team_);
    if (vectors_ || !find_values(values)) {
      if (!conqueror_) conqueror_.emplace(k_);
      conqueror_->solve(team_, reduction_.diagonal(), reduction_.superdiagonal());
      for (Index j = 0; j < k_; ++j) values[j] = conqueror_->value(j);
    }
    for (Index j = 0; j < k_; ++j) values[j] = std::abs(values[j]) / w_.scale();
    return std::isfinite(values[0]);
  }

  // Fills `x` with the conjugates of the columns of U, or of V, from `first` on.
  void form_conjugates(bool of_u, Index first, Block<T> x) const {
    const bool left = of_u != w_.wide();
    for (Index j = 0; j < x.cols; ++j) {
      std::fill_n(x.column(j), x.rows, T(0));
      if (first + j < k_) {
        std::copy_n(conqueror_->vector(left, first + j), k_, x.column(j));
      } else {
        x(first + j, j) = 1;
      }
    }
    if (first < k_ || !qr_) reduction_.apply(left, false, x);
    if (left && qr_) qr_->reflectors().apply(x);
  }

 private:
  // By LAPACK's dqds. Returns whether it converged.
  bool find_values(R* values) const {
    static const auto lasq1 = lapack<R, void(In n, R * d, R * e, R * work, Index * info)>("lasq1");
    const Scratch<R> work(5 * k_);
    std::copy_n(reduction_.diagonal(), k_, values);
    *std::copy_n(reduction_.superdiagonal(), k_ - 1, work.data()) = 0;
    Index info = 0;
    lasq1(&k_, values, work.data(), work.data() + k_, &info);
    return info == 0 && all_finite(values, k_);
  }

  Team& team_;
  blocked::TallCopy<T> w_;
  Index k_;
  std::optional<blocked::HouseholderQr<T>> qr_;
  Matrix<T> r_;
  blocked::Bidiagonalizer<T> reduction_;
  bool vectors_;
  std::optional<blocked::BidiagonalSvd<R>> conqueror_;
};

template <typename T>
void conjugate_entries(Block<T> x) {
  if (kIsComplex<T>) blas::routines<T>().scale(x, 1, true, x);
}

template <typename T>
class PolarSolver {
 public:
  PolarSolver(Team& team, const Polar& p)
      : team_(team),
        p_(p),
        k_(std::min(p.rows, p.cols)),
        svd_(team, p.rows, p.cols, true),
        values_(k_),
        u_(p.rows, k_),
        v_(p.cols, k_),
        weighted_(p.cols, k_) {}

  // Returns whether it succeeded. It works on the transposes, with the vectors' conjugates.
  bool solve(const T* a, T* u, T* p) {
    const Index n = p_.cols;
    if (!svd_.compute(a, values_.data())) return false;
    team_.for_ranges(k_, team_.share_of(k_, 32, 192), [&](Index first, Index last) {
      svd_.form_conjugates(true, first, u_.columns(first, last));
      svd_.form_conjugates(false, first, v_.columns(first, last));
    });
    const Block<T> factor = transpose_of(u, p_.rows, n), hermitian = transpose_of(p, n, n);
    multiply(v_, u_, false, factor);
    if (p_.proper && reverses_orientation(factor)) {
      values_[k_ - 1] *= -1;
      blas::scale(u_.column(k_ - 1), n, T(-1));
      multiply(v_, u_, false, factor);
    }
    for (Index j = 0; j < k_; ++j) {
      blas::routines<T>().scale(v_.columns(j, j + 1), values_[j], false,
                                weighted_.columns(j, j + 1));
    }
    multiply(weighted_, v_, true, hermitian);
    team_.for_ranges(n, kBand, [&](Index first, Index last) {
      blas::transpose(hermitian.part(first, 0, last - first, first),
                      hermitian.part(0, first, first, last - first), true);
      for (Index j = first; j < last; ++j) {
        for (Index i = first; i < j; ++i) hermitian(i, j) = conjugate(hermitian(j, i));
        hermitian(j, j) = std::real(hermitian(j, j));
      }
    });
    return true;
  }

 private:
  // C = X Y^H, or its lower triangle.
  void multiply(Block<T> x, Block<T> y, bool lower, Block<T> c) const {
    team_.for_ranges(c.cols, team_.share_of(c.cols, 48, 384), [&](Index first, Index last) {
      const Index top = lower ? first : 0;
      blas::multiply({.adjoint_b = true, .lower = lower, .short_runs = true}, x.from(top, 0),
                     y.part(first, 0, last - first, k_), c.from(top, 0).columns(first, last));
    });
  }

  // Whether an orthogonal matrix has the determinant -1.
  bool reverses_orientation(Block<T> q) const {
    copy(team_, q, false, weighted_);
    const blocked::HouseholderQr<T> qr(weighted_);
    qr.factor(team_);
    qr.restore_r();
    bool odd = false;
    for (Index j = 0; j < k_; ++j)
      odd ^= (qr.reflectors().tau()[j] != T(0)) != (std::real(weighted_(j, j)) < 0);
    return odd;
  }

  Team& team_;
  const Polar& p_;
  Index k_;
  Decomposition<T> svd_;
  Scratch<Real<T>> values_;
  Matrix<T> u_, v_, weighted_;
};

constexpr const char* kRoute = "blocked bidiagonal";

}  // namespace
}  // namespace jaxlinalg::cpu

namespace jaxlinalg {

using namespace cpu;

Plan plan(const Svd& problem) { return lanes::plan(problem).value_or(Plan{kRoute}); }
Plan plan(const Polar& problem) { return lanes::plan(problem).value_or(Plan{kRoute}); }

void run(const Svd& p, const Svd::Buffers& buffers, Workspace, Stream) {
  if (lanes::run(p, buffers)) return;
  const Index m = p.rows, n = p.cols, k = std::min(m, n);
  const bool vectors = p.vectors != Svd::Vectors::kNone, full = p.vectors == Svd::Vectors::kFull;
  const Index u_cols = full ? m : vectors * k, v_cols = full ? n : vectors * k;
  dispatch(p.dtype, [&]<typename T>() {
    const Index cost = blocked::svd_cycles<T>(m, n, 4 * vectors) +
                       cycles<T>(std::max(m, n), full * std::abs(m - n), k);
    split_among_teams(p.batch, cost, [&](Team& team, Index first, Index last) {
      Decomposition<T> svd(team, m, n, vectors);
      for (Index b = first; b < last; ++b) {
        T* const u = static_cast<T*>(buffers.u) + b * m * u_cols;
        T* const vh = static_cast<T*>(buffers.vh) + b * n * v_cols;
        Real<T>* const values = static_cast<Real<T>*>(buffers.values) + b * k;
        const bool solved = svd.compute(static_cast<const T*>(buffers.a) + b * m * n, values);
        if (buffers.info) buffers.info[b] = !solved;
        if (!solved) {
          fill_nan(u, m * u_cols);
          fill_nan(values, k);
          fill_nan(vh, n * v_cols);
        } else if (vectors) {
          blocked::store_by_columns(team, m, u_cols, p.column_major, u, [&](Index j, Block<T> x) {
            svd.form_conjugates(true, j, x);
            conjugate_entries(x);
          });
          blocked::store_by_columns(team, n, v_cols, !p.is_vh_transposed(), vh,
                                    [&](Index j, Block<T> x) { svd.form_conjugates(false, j, x); });
        }
      }
    });
  });
}

void run(const Polar& problem, const Polar::Buffers& buffers, Workspace, Stream) {
  if (lanes::run(problem, buffers)) return;
  const Index m = problem.rows, n = problem.cols;
  dispatch(problem.dtype, [&]<typename T>() {
    const Index cost = blocked::svd_cycles<T>(m, n, 5) + cycles<T>(n, n, std::min(m, n));
    split_among_teams(problem.batch, cost, [&](Team& team, Index first, Index last) {
      PolarSolver<T> solver(team, problem);
      for (Index b = first; b < last; ++b) {
        T* const u = static_cast<T*>(buffers.u) + b * m * n;
        T* const p = static_cast<T*>(buffers.p) + b * n * n;
        if (solver.solve(static_cast<const T*>(buffers.a) + b * m * n, u, p)) continue;
        fill_nan(u, m * n);
        fill_nan(p, n * n);
      }
    });
  });
}

}  // namespace jaxlinalg
