// Solves at any size: strips for each diagonal block, and a product for the entries still to come.
#pragma once

#include "cuda/common/elementwise.cuh"
#include "cuda/gemm/product.cuh"
#include "cuda/solve/strip.cuh"

namespace jaxlinalg::cuda::solve {

template <class T>
struct Rescale {
  static constexpr int kRows = 8;
  Matrices<T> x;
  Real<T> factor;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    run.map([&](std::int64_t row) { return x(run.matrix, row, run.col); },
            [&](std::int64_t row, T entry) { x(run.matrix, row, run.col) = entry * factor; });
  }
};

constexpr int kMendingWarps = 8;

// A warp for each vector.
template <class T>
__global__ void __launch_bounds__(kMendingWarps* kWarp) mend_vectors(System<T> s) {
  await_earlier_kernels();
  const auto groups = static_cast<unsigned>(ceil_div(s.vectors, kMendingWarps));
  const std::int64_t matrix = blockIdx.x / groups;
  const std::int64_t vector = std::int64_t{blockIdx.x % groups} * kMendingWarps + warp_index();
  if (vector < s.vectors && warp_any(!is_finite(s.x_at(matrix, vector, s.last()))))
    solve_with_wide_range<kWarp>(s, matrix, vector);
}

template <class T>
void mend(const System<T>& s, Stream stream) {
  launch<mend_vectors<T>>(
      {s.batch * ceil_div(s.vectors, kMendingWarps), kMendingWarps * kWarp, 0, Start::kEarly},
      stream, s);
}

// Unless the right-hand sides are in `x`, the updates add up there on their own, sparing a copy.
template <class T>
void substitute_by_blocks(const System<T>& s, bool forward, Real<T> before, Real<T> after,
                          Stream stream) {
  constexpr int kBlock = kLongestStrip<T>;
  const int blocks = ceil_div(s.n, kBlock);
  // Products that fill the card gain from depth, as they read and write their results less often.
  constexpr int kDepth = 1024, kLeastVectorsEach = 12;
  const int group = s.batch * s.vectors >= kLeastVectorsEach * current_device().multiprocessors
                        ? kDepth / kBlock
                        : 1;
  const bool in_place = s.b.data == s.x.data;
  for (int step = 0; step < blocks; ++step) {
    const int first = (forward ? step : blocks - 1 - step) * kBlock;
    const int size = places_before(s.n, first, kBlock);
    const Matrices<T> found = s.x_from(first);
    launch_strips<T>(
        {{s.batch, s.vectors, size, s.upper, s.left, forward, !forward, s.unit_diagonal,
          s.a.from(first, first), s.b_from(first), found, false, s.b_left},
         before,
         step == blocks - 1 ? after : 1,
         step > 0 && !in_place},
        stream);

    // Within a group a block updates only that group. The group then updates all the rest.
    const int done = forward ? first + size : s.n - first, earlier = step % group;
    if (done == s.n) break;
    const bool closes = earlier == group - 1;
    const int depth = !closes ? size : step < group ? done : earlier * kBlock + size;
    const int count = closes ? s.n - done : smaller(s.n - done, (group - 1 - earlier) * kBlock);
    const int from = forward ? done - depth : first, rest = forward ? done : first - count;
    const bool along_rows = forward != s.upper;
    const bool accumulate = in_place || step >= group || (earlier > 0 && !closes);
    const gemm::Factor<T> coupling{along_rows ? s.a.from(rest, from) : s.a.from(from, rest),
                                   along_rows != s.left};
    const gemm::Factor<T> vectors{s.x_from(from)};
    multiply(gemm::Product<T>{s.batch, s.left ? count : s.vectors, s.left ? s.vectors : count,
                              depth, s.left ? coupling : vectors, s.left ? vectors : coupling,
                              s.x_from(rest), -1, accumulate},
             stream);
  }
}

template <class T>
void solve_by_blocks(const Task<TriangularSolve>& task, Stream stream) {
  constexpr Real<T> kGain = SubstitutionRange<Real<T>>::kGain;
  constexpr int kBlock = kLongestStrip<T>;
  const auto s = System<T>::of(task);
  const bool both = s.forward && s.backward;
  substitute_by_blocks(s, s.forward, kGain, both ? 1 : 1 / kGain, stream);
  if (both) {
    System<T> rest = s;
    rest.b = s.x;
    rest.b_left = s.left;
    substitute_by_blocks(rest, false, 1, 1 / kGain, stream);
  }
  if (s.n > kBlock) {  // The blocks before the last still have the gain.
    const int count = s.backward ? s.n - kBlock : (s.n - 1) / kBlock * kBlock;
    elementwise(s.batch, s.left ? count : s.vectors, s.left ? s.vectors : count,
                Rescale<T>{s.x_from(s.backward ? kBlock : 0), 1 / kGain}, stream);
  }
  mend(s, stream);
}

template <class T>
constexpr Route<TriangularSolve> blocked_solve_route() {
  return {"blocked", kAnySize, kAnySize, solve_by_blocks<T>};
}

}  // namespace jaxlinalg::cuda::solve
