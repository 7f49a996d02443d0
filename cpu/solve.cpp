#include <vector>

#include "cpu/lapack.h"
#include "cpu/launchers.h"
#include "cpu/matrix.h"
#include "cpu/parallel.h"

namespace jaxlinalg::cpu {
namespace {

// Calls `body(i, j)` for every entry, by tiles, so that a transposing copy stays in the cache.
template <typename Body>
void for_each_entry(Index rows, Index cols, Body body) {
  constexpr Index kTile = 16;
  for (Index first = 0; first < cols; first += kTile) {
    const Index last = std::min(cols, first + kTile);
    for (Index i = 0; i < rows; ++i) {
      for (Index j = first; j < last; ++j) body(i, j);
    }
  }
}

template <typename T>
class Solver {
 public:
  explicit Solver(const TriangularSolve& problem)
      : p_(problem),
        a_(problem.n, problem.n),
        x_(problem.n, std::min(problem.vectors, kMostVectors)) {}

  void solve(const T* a, const T* b, T* x) {
    if (!load_triangle(a)) return fill_nan(x, p_.n * p_.vectors);
    shrink_huge_rows();
    for (Index first = 0; first < p_.vectors; first += kMostVectors) {
      const Index offset = p_.left ? first : first * p_.n;
      solve_vectors(b + offset, x + offset, std::min(p_.vectors - first, kMostVectors));
    }
  }

 private:
  // At a time. A batch that shares its matrix may bring more than BLAS's integers can count.
  static constexpr Index kMostVectors = 1 << 16;
  // BLAS multiplies by the diagonal's reciprocals. Beyond this fraction of the largest number they
  // are subnormal, and a complex one comes out as zero.
  static constexpr Real<T> kShrink = 0.125;

  // X A = B is solved as A^H X^H = B^H, so that the vectors are always the columns of `x_`.
  void solve_vectors(const T* b, T* x, Index vectors) {
    const Index n = p_.n;
    const auto position = [&](Index i, Index j) {
      return p_.left ? i * p_.vectors + j : j * n + i;
    };
    const auto oriented = [&](T entry) { return p_.left ? entry : conjugate(entry); };
    for_each_entry(n, vectors, [&](Index i, Index j) { x_(i, j) = oriented(b[position(i, j)]); });
    if (p_.cholesky) {
      substitute(p_.upper, vectors);
      substitute(!p_.upper, vectors);
    } else {
      substitute(p_.adjoint == p_.left, vectors);
    }
    for (Index j = 0; j < vectors; ++j) {
      if (!std::all_of(&x_(0, j), &x_(0, j) + n, is_finite<T>)) fill_nan(&x_(0, j), n);
    }
    for_each_entry(n, vectors, [&](Index i, Index j) { x[position(i, j)] = oriented(x_(i, j)); });
  }

  // Returns whether it is finite and regular. BLAS may skip the entries that meet a zero.
  bool load_triangle(const T* a) {
    bool usable = true;
    for_each_entry(p_.n, p_.n, [&](Index i, Index j) {
      if (p_.upper ? j < i : j > i) return;
      const T entry = a_(i, j) = a[i * p_.n + j];
      usable &= is_finite(entry) && (i != j || entry != T(0));
    });
    return usable;
  }

  // Replaces A by D A, where the diagonal D is kShrink in `huge_rows_` and 1 elsewhere.
  void shrink_huge_rows() {
    huge_rows_.clear();
    for (Index i = 0; i < p_.n; ++i) {
      if (largest_part(a_(i, i)) <= kShrink * std::numeric_limits<Real<T>>::max()) continue;
      huge_rows_.push_back(i);
      const Index first = p_.upper ? i : 0, last = p_.upper ? p_.n : i + 1;
      for (Index j = first; j < last; ++j) a_(i, j) *= kShrink;
    }
  }

  // A^-1 = (D A)^-1 D, and A^-H = D (D A)^-H.
  void substitute(bool adjoint, Index vectors) {
    const auto multiply_by_d = [&] {
      for (const Index i : huge_rows_) {
        for (Index j = 0; j < vectors; ++j) x_(i, j) *= kShrink;
      }
    };
    const T one = 1;
    const Index n = p_.n;
    if (!adjoint) multiply_by_d();
    Lapack<T>::trsm("L", p_.upper ? "U" : "L", adjoint ? "C" : "N", "N", &n, &vectors, &one,
                    a_.data(), &n, x_.data(), &n);
    if (adjoint) multiply_by_d();
  }

  const TriangularSolve& p_;
  Matrix<T> a_, x_;
  std::vector<Index> huge_rows_;
};

}  // namespace

Plan plan(const TriangularSolve&) { return {"blas trsm"}; }

void run(const TriangularSolve& problem, const TriangularSolve::Buffers& buffers, Workspace,
         Stream) {
  const Index n = problem.n, entries = n * problem.vectors;
  dispatch(problem.dtype, [&]<typename T>() {
    split_batch(problem.batch, n, std::max(n, problem.vectors), [&](Index first, Index last) {
      Solver<T> solver(problem);
      for (Index b = first; b < last; ++b) {
        solver.solve(static_cast<const T*>(buffers.a) + b * n * n,
                     static_cast<const T*>(buffers.b) + b * entries,
                     static_cast<T*>(buffers.x) + b * entries);
      }
    });
  });
}

}  // namespace jaxlinalg::cpu
