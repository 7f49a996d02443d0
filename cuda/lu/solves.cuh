// Solves of any size with a factor in global memory: a permutation and two triangular solves.
#pragma once

#include "core/solve.h"
#include "cuda/common/elementwise.cuh"
#include "cuda/common/steps.cuh"
#include "cuda/lu/routes.h"
#include "cuda/lu/sides.cuh"
#include "cuda/lu/swaps.cuh"

namespace jaxlinalg::cuda::lu {

// Row i of x is row permutation[i] of b, or NaN for -1.
template <class T>
struct GatherRows {
  static constexpr int kRows = 8;
  Sides<T> sides;
  const std::int32_t* permutation;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    const auto vector = [&](std::int64_t row) { return sides.transposed_x ? row : run.col; };
    const auto index = [&](std::int64_t row) { return sides.transposed_x ? run.col : row; };
    run.map(
        [&](std::int64_t row) {
          const int source = permutation[run.matrix * sides.n + index(row)];
          return source < 0 ? not_a_number<T>() : sides.given(run.matrix, vector(row), source);
        },
        [&](std::int64_t row, T entry) {
          sides.found(run.matrix, vector(row), index(row)) = entry;
        });
  }
};

// The transposes satisfy the same system from the right, with the other triangle.
inline TriangularSolve triangular_step(const LuSolve& p, bool with_u, bool transposed_b) {
  return {.dtype = p.dtype,
          .batch = p.batch,
          .n = p.n,
          .vectors = p.vectors,
          .upper = with_u != p.column_major,
          .adjoint = p.adjoint,
          .left = !p.column_major,
          .cholesky = false,
          .unit_diagonal = !with_u,
          .transposed_b = transposed_b};
}

// For the adjoint, `permutation` is the inverse one. Otherwise it may lie in `halfway`, which is
// like x. A null b is the identity.
template <class T>
void solve_with_factor(const LuSolve& p, const LuSolve::Buffers& buffers,
                       const std::int32_t* permutation, T* halfway, Workspace of_steps,
                       Stream stream) {
  const auto gather = [&](const Sides<T>& sides) {
    elementwise(p.batch, p.column_major ? p.vectors : p.n, p.column_major ? p.n : p.vectors,
                GatherRows<T>{sides, permutation}, stream);
  };
  const auto solve = [&](bool with_u, const void* b, bool transposed_b, void* x) {
    run(triangular_step(p, with_u, transposed_b), {buffers.factor, b, x}, of_steps, stream);
  };
  Sides<T> sides = Sides<T>::of(p, p.n, buffers);
  if (p.adjoint) {
    solve(true, buffers.b, p.transposed_b != p.column_major, buffers.x);
    solve(false, buffers.x, false, halfway);
    sides.b = halfway;
    sides.transposed_b = p.column_major;
    gather(sides);
  } else {
    gather(sides);
    solve(false, buffers.x, false, halfway);
    solve(true, halfway, false, buffers.x);
  }
}

template <class T>
class SolveFromPivots {
 public:
  SolveFromPivots(const LuSolve& problem, void* workspace)
      : p_(problem),
        allocator_(workspace, p_.batch),
        halfway_(allocator_.take<T>(1, p_.n * p_.vectors).data),
        permutation_(allocator_.take<std::int32_t>(1, p_.n).data),
        of_steps_(take_workspace(triangular_step(p_, false, false), allocator_)) {}

  std::size_t workspace_per_matrix() const { return allocator_.bytes_per_matrix(); }

  void run(const LuSolve::Buffers& buffers, Stream stream) const {
    permutation_of<T>(p_.batch, {swaps(p_, buffers), permutation_, p_.adjoint}, stream);
    solve_with_factor(p_, buffers, permutation_, halfway_, of_steps_, stream);
  }

  __host__ __device__ static Swaps swaps(const LuSolve& p, const LuSolve::Buffers& buffers) {
    const int n = static_cast<int>(p.n);
    return {{buffers.pivots, n, n}, n, n, p.as_lapack};
  }

 private:
  const LuSolve p_;
  BumpAllocator allocator_;
  T* const halfway_;
  std::int32_t* const permutation_;
  const Workspace of_steps_;
};

// What a factorization writes to global memory for its own sake or for a solve that follows it.
template <class T>
class Intermediates {
 public:
  Intermediates(const Lu& problem, void* workspace, bool needs_factor)
      : allocator(workspace, problem.batch), p_(problem) {
    if (!p_.keeps_factor && (needs_factor || solves()))
      factor_ = allocator.take<T>(1, p_.rows * p_.cols).data;
    if (!solves()) return;
    BumpAllocator later = allocator;
    halfway_ = later.take<T>(1, p_.rows * p_.vectors).data;
    of_steps_ = take_workspace(triangular_step(solving(), false, false), later);
    solving_bytes_ = later.bytes_per_matrix();
    permutation_ = allocator.take<std::int32_t>(1, p_.rows).data;
  }

  std::size_t workspace_per_matrix() const {
    return larger(allocator.bytes_per_matrix(), solving_bytes_);
  }

  // The buffers that the factorization is to fill.
  Lu::Buffers for_factorization(Lu::Buffers buffers) const {
    if (!buffers.factor) buffers.factor = factor_;
    if (!buffers.permutation) buffers.permutation = permutation_;
    buffers.x = nullptr;
    return buffers;
  }

  // A zero pivot or a factor of NaN gives NaN by itself.
  void solve(const Lu::Buffers& buffers, Stream stream) const {
    if (!solves()) return;
    const Lu::Buffers filled = for_factorization(buffers);
    solve_with_factor<T>(solving(), {filled.factor, nullptr, buffers.b, buffers.x},
                         filled.permutation, halfway_, of_steps_, stream);
  }

  BumpAllocator allocator;  // What the factorization takes from it, the solve overwrites.

 private:
  bool solves() const { return p_.vectors > 0; }

  LuSolve solving() const {
    return {p_.dtype, p_.batch,        p_.rows,         p_.vectors,
            false,    p_.transposed_b, p_.column_major, false};
  }

  const Lu p_;
  T *factor_ = nullptr, *halfway_ = nullptr;
  std::int32_t* permutation_ = nullptr;
  Workspace of_steps_;
  std::size_t solving_bytes_ = 0;
};

}  // namespace jaxlinalg::cuda::lu
