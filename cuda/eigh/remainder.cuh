// What the earlier steps of a reduction to tridiagonal form have left to a kernel.
#pragma once

#include "cuda/common/elementwise.cuh"

namespace jaxlinalg::cuda::eigh {

// Indices count from the first column that is still live, which is a multiple of 32. The
// square kernels need only a multiple of a pack, and no zeros beyond `size`.
template <class T>
struct Remainder {
  int size, steps;
  // The lower triangle, zero beyond `size` to a multiple of 32. The tiles above are scratch.
  Matrices<T> a;
  Matrices<T> tau;
  Matrices<Real<T>> diagonal, off_diagonal;

  // What `k` more steps leave to a kernel that takes `count` steps.
  Remainder from(int k, int count) const {
    return {size - k,
            count,
            a.from(k, k),
            tau.from(0, k),
            diagonal.from(0, k),
            off_diagonal.from(0, k)};
  }
};

// Fills in the squares of 32 along the diagonal from their lower halves, in a pass over 32 columns.
template <class T>
struct CompleteDiagonalTiles {
  static constexpr int kRows = 4;
  Matrices<T> a;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    const std::int64_t col = run.top / kWarp * kWarp + run.col;
    run.map([&](std::int64_t row) { return col > row ? a(run.matrix, col, row) : T{}; },
            [&](std::int64_t row, T mirror) {
              if (col > row) a(run.matrix, row, col) = conj(mirror);
            });
  }
};

}  // namespace jaxlinalg::cuda::eigh
