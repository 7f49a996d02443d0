// Solves at any size: strips for each diagonal block, and a product for the entries still to come.
#pragma once

#include "cuda/common/sweep.cuh"
#include "cuda/gemm/product.cuh"
#include "cuda/solve/strip.cuh"

namespace jaxlinalg::cuda {

template <class T>
struct CopySides {
  static constexpr int kRows = 8;
  Matrices<const T> source;
  Matrices<T> target;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    run.map([&](std::int64_t row) { return source(run.matrix, row, run.col); },
            [&](std::int64_t row, T entry) { target(run.matrix, row, run.col) = entry; });
  }
};

// A vector that has failed is NaN in the entry found last, but not yet in those found first.
template <class T>
struct SpoilVectors {
  static constexpr int kRows = 8;
  Matrices<T> x;
  bool left;
  int last;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    run.map(
        [&](std::int64_t row) { return x(run.matrix, left ? last : row, left ? run.col : last); },
        [&](std::int64_t row, T witness) {
          if (!is_finite(witness) && (left ? row : run.col) != last)
            x(run.matrix, row, run.col) = witness;
        });
  }
};

// One direction, in place in `s.x`.
template <class T>
void substitute_by_blocks(const System<T>& s, bool forward, Stream stream) {
  constexpr int kBlock = kLongestStrip<T>;
  const int blocks = ceil_div(s.n, kBlock);
  for (int step = 0; step < blocks; ++step) {
    const int first = (forward ? step : blocks - 1 - step) * kBlock;
    const int size = places_before(s.n, first, kBlock);
    const Matrices<T> found = s.from(s.x, first);
    launch_strips<T>({s.batch, s.vectors, size, s.upper, s.left, forward, !forward,
                      s.a.from(first, first), found, found},
                     stream);

    const int rest = forward ? first + size : 0, count = forward ? s.n - rest : first;
    if (count == 0) break;
    const bool along_rows = forward != s.upper;
    const Factor<T> coupling{along_rows ? s.a.from(rest, first) : s.a.from(first, rest),
                             along_rows != s.left};
    multiply(s.left ? Product<T>{s.batch,
                                 count,
                                 s.vectors,
                                 size,
                                 coupling,
                                 {found},
                                 s.from(s.x, rest),
                                 -1,
                                 true}
                    : Product<T>{s.batch,
                                 s.vectors,
                                 count,
                                 size,
                                 {found},
                                 coupling,
                                 s.from(s.x, rest),
                                 -1,
                                 true},
             stream);
  }
}

template <class T>
constexpr Route<TriangularSolve> blocked_solve_route() {
  return {"blocked", kAnySize, kAnySize, [](const Task<TriangularSolve>& task, Stream stream) {
            const auto s = System<T>::of(task);
            const std::int64_t rows = s.left ? s.n : s.vectors, cols = s.left ? s.vectors : s.n;
            sweep(s.batch, rows, cols, CopySides<T>{s.b, s.x}, stream);
            if (s.forward) substitute_by_blocks(s, true, stream);
            if (s.backward) substitute_by_blocks(s, false, stream);
            sweep(s.batch, rows, cols, SpoilVectors<T>{s.x, s.left, s.backward ? 0 : s.n - 1},
                  stream);
          }};
}

}  // namespace jaxlinalg::cuda
