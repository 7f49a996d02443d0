// One pass over a batch of matrices, for work that takes each entry on its own.
#pragma once

#include "cuda/common/matrices.cuh"

namespace jaxlinalg::cuda {

// A thread's part: up to `kRows` adjacent rows of one column.
template <int kRows>
struct Run {
  std::int64_t matrix, top, col;
  int rows;

  // Calls use(row, get(row)) for each row, after all the gets, so that their loads overlap.
  template <class Get, class Use>
  JAXLINALG_INLINE void map(Get get, Use use) const {
    decltype(get(top)) values[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i < rows) values[i] = get(top + i);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i < rows) use(top + i, values[i]);
    }
  }
};

template <class Pass>
struct Sweep {
  static constexpr int kWarps = 8;
  Pass pass;
  std::int64_t rows, cols;
  unsigned down, across;  // blocks
};

template <class Pass>
__global__ void __launch_bounds__(Sweep<Pass>::kWarps* kWarp) sweep_matrices(Sweep<Pass> sweep) {
  await_earlier_kernels();
  const unsigned band = blockIdx.x / sweep.across;
  const std::int64_t col = std::int64_t{blockIdx.x % sweep.across} * kWarp + threadIdx.x % kWarp;
  const std::int64_t top =
      (std::int64_t{band % sweep.down} * sweep.kWarps + threadIdx.x / kWarp) * Pass::kRows;
  const int rows = places_before(sweep.rows, top, Pass::kRows);
  if (col < sweep.cols && rows > 0) sweep.pass(Run<Pass::kRows>{band / sweep.down, top, col, rows});
}

// Calls pass(Run<Pass::kRows>) for runs that cover the matrices.
template <class Pass>
void sweep(std::int64_t batch, std::int64_t rows, std::int64_t cols, const Pass& pass,
           Stream stream) {
  constexpr int kWarps = Sweep<Pass>::kWarps;
  const auto down = static_cast<unsigned>(ceil_div(rows, kWarps * Pass::kRows));
  const auto across = static_cast<unsigned>(ceil_div(cols, kWarp));
  launch<sweep_matrices<Pass>>({batch * down * across, kWarps * kWarp, 0, Start::kEarly}, stream,
                               Sweep<Pass>{pass, rows, cols, down, across});
}

// `diagonal` on the diagonal and zero elsewhere.
template <class T>
struct SetDiagonal {
  static constexpr int kRows = 8;
  Matrices<T> target;
  T diagonal{};

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    run.map(
        [&](std::int64_t row) { return row == run.col; },
        [&](std::int64_t row, bool on) { target(run.matrix, row, run.col) = on ? diagonal : T{}; });
  }
};

// From entries of the same type, or from real ones.
template <class T, class From = T>
struct Copy {
  static constexpr int kRows = 8;
  Matrices<const From> source;
  Matrices<T> target;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    run.map([&](std::int64_t row) { return source(run.matrix, row, run.col); },
            [&](std::int64_t row, From entry) { target(run.matrix, row, run.col) = T{entry}; });
  }
};

// Fills the failed matrices with NaN.
template <class T>
struct Spoil {
  static constexpr int kRows = 64;
  Matrices<T> target;
  Matrices<const int> failed;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    if (!failed(run.matrix, 0, 0)) return;
    for (int i = 0; i < run.rows; ++i) target(run.matrix, run.top + i, run.col) = not_a_number<T>();
  }
};

}  // namespace jaxlinalg::cuda
