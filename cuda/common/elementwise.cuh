// Elementwise kernels: one pass over a batch of matrices.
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
struct Elementwise {
  static constexpr int kWarps = 8;
  Pass pass;
  std::int64_t rows, cols;
  unsigned down, across;  // blocks
};

template <class Pass>
__global__ void __launch_bounds__(Elementwise<Pass>::kWarps* kWarp)
    elementwise_kernel(Elementwise<Pass> task) {
  await_earlier_kernels();
  const unsigned band = blockIdx.x / task.across;
  const std::int64_t col = std::int64_t{blockIdx.x % task.across} * kWarp + threadIdx.x % kWarp;
  const std::int64_t top =
      (std::int64_t{band % task.down} * task.kWarps + threadIdx.x / kWarp) * Pass::kRows;
  const int rows = places_before(task.rows, top, Pass::kRows);
  if (col < task.cols && rows > 0) task.pass(Run<Pass::kRows>{band / task.down, top, col, rows});
}

// Calls pass(Run<Pass::kRows>) for runs that cover the matrices.
template <class Pass>
void elementwise(std::int64_t batch, std::int64_t rows, std::int64_t cols, const Pass& pass,
                 Stream stream) {
  constexpr int kWarps = Elementwise<Pass>::kWarps;
  const auto down = static_cast<unsigned>(ceil_div(rows, kWarps * Pass::kRows));
  const auto across = static_cast<unsigned>(ceil_div(cols, kWarp));
  launch<elementwise_kernel<Pass>>({batch * down * across, kWarps * kWarp, 0, Start::kEarly},
                                   stream, Elementwise<Pass>{pass, rows, cols, down, across});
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

}  // namespace jaxlinalg::cuda
