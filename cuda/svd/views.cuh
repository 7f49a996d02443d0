// Matrices at any strides, and passes over them with a thread for each entry. Unlike the passes by
// tiles, these keep every lane busy on tiny matrices.
#pragma once

#include "cuda/common/elementwise.cuh"

namespace jaxlinalg::cuda::svd {

template <class T>
struct View {
  T* data = nullptr;
  std::int64_t rows = 0, cols = 0, row_step = 0, col_step = 1;

  // Compact, and row-major unless the memory holds the transposes.
  static View of(typename Matrices<T>::Untyped* data, std::int64_t rows, std::int64_t cols,
                 bool transposed = false) {
    return {static_cast<T*>(data), rows, cols, transposed ? 1 : cols, transposed ? rows : 1};
  }

  // Calls use(row, entry) for a run's rows.
  template <int kRows, class Use>
  JAXLINALG_INLINE void map(const Run<kRows>& run, Use use) const {
    run.map([&](std::int64_t row) { return (*this)(run.matrix, row, run.col); }, use);
  }

  JAXLINALG_INLINE T& operator()(std::int64_t matrix, std::int64_t i, std::int64_t j) const {
    return data[matrix * rows * cols + i * row_step + j * col_step];
  }

  View transposed() const { return {data, cols, rows, col_step, row_step}; }
  bool is_row_major() const { return col_step == 1 && row_step == cols; }

  template <std::same_as<const T> Constant>
  operator View<Constant>() const {
    return {data, rows, cols, row_step, col_step};
  }
};

template <class T, class Entry>
struct Filling {
  static constexpr int kThreads = 256, kEach = 4;
  T* target;
  std::int64_t entries, rows, cols;  // as stored
  bool transposed;
  Entry entry;
};

template <class T, class Entry>
__global__ void __launch_bounds__(Filling<T, Entry>::kThreads) fill_entries(Filling<T, Entry> p) {
  constexpr int kThreads = Filling<T, Entry>::kThreads, kEach = Filling<T, Entry>::kEach;
  await_earlier_kernels();
  const std::uint64_t first = std::uint64_t{blockIdx.x} * (kEach * kThreads) + threadIdx.x;
  T entries[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const std::uint64_t index = first + i * kThreads;
    if (index >= p.entries) break;
    const bool narrow = p.entries >> 32 == 0;  // Such divisions cost a fifth.
    const std::uint64_t line = narrow ? unsigned(index) / unsigned(p.cols) : index / p.cols;
    const std::uint64_t matrix = narrow ? unsigned(line) / unsigned(p.rows) : line / p.rows;
    const std::int64_t row = line - matrix * p.rows, col = index - line * p.cols;
    entries[i] = p.entry(matrix, p.transposed ? col : row, p.transposed ? row : col);
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (first + i * kThreads < p.entries) p.target[first + i * kThreads] = entries[i];
  }
}

// Sets target(matrix, i, j) to entry(matrix, i, j).
template <class T, class Entry>
void fill(std::int64_t batch, View<T> target, const Entry& entry, Stream stream) {
  const bool transposed = !target.is_row_major();
  if (transposed) target = target.transposed();
  const Filling<T, Entry> p{
      target.data, batch * target.rows * target.cols, target.rows, target.cols, transposed, entry};
  launch<fill_entries<T, Entry>>(
      {ceil_div(p.entries, p.kEach * p.kThreads), p.kThreads, 0, Start::kEarly}, stream, p);
}

// Compact batches, cut from a workspace.
template <class T>
View<T> take_view(BumpAllocator& allocator, std::int64_t rows, std::int64_t cols) {
  return View<T>::of(allocator.take<T>(1, rows * cols).data, rows, cols);
}

}  // namespace jaxlinalg::cuda::svd
