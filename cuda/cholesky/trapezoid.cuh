// Moves part of a lower triangle between a matrix in global memory and a layout of panels.cuh.
//
// With `upper`, the transpose is moved. It is the conjugate of A, so its factor is U^T.
#pragma once

#include "cuda/common/streaming.cuh"
#include "cuda/common/window.cuh"

namespace jaxlinalg::cuda::cholesky {

// Rows [top, top + rows) and columns [left, left + cols) of an n x n matrix, with top >= left.
struct Trapezoid {
  int n, top, left, rows, cols;
  bool upper;

  template <class T>
  JAXLINALG_INLINE T* address(T* matrix, int row, int col) const {
    return matrix + (std::int64_t{row} * n + col);
  }

  JAXLINALG_INLINE bool holds(int row, int col) const { return col - row <= top - left; }

  // Starts the copies. A vector that straddles the diagonal comes whole.
  template <int kThreads, class T, class Layout>
  JAXLINALG_INLINE void fetch(const T* matrix, const Layout& layout) const {
    if (upper) {
      for_each_in_window<kThreads>(
          address(matrix, left, top), n, cols, rows, [&](int col, int row, const T& element) {
            copy_async(layout.valid_row(row) + col, &element, holds(row, col));
          });
    } else {
      for_each_vector_in_window<kThreads>(
          address(matrix, top, left), n, rows, cols,
          [&]<class V>(int row, int col, const V& vector) {
            copy_async(reinterpret_cast<V*>(layout.valid_row(row) + col), &vector, holds(row, col));
          });
    }
  }

  // Waits for `fetch`, and takes the mean of each entry and its mirror image. Ends with a barrier.
  template <int kThreads, class T, class Layout, class Barrier>
  JAXLINALG_INLINE void symmetrize(const T* matrix, const Layout& layout, Barrier barrier) const {
    wait_for_copies();
    barrier();
    read_window<kThreads>(
        upper ? address(matrix, top, left) : address(matrix, left, top), n, upper ? rows : cols,
        upper ? cols : rows, [&](int i, int j) { return upper ? holds(i, j) : holds(j, i); },
        [&](int i, int j, T mirror) {
          T& entry = layout.valid_row(upper ? i : j)[upper ? j : i];
          entry = hermitian_mean(entry, mirror);
        });
    barrier();
  }

  // Writes the whole rectangle, with zeros beyond the diagonal.
  template <int kThreads, class T, class Layout>
  JAXLINALG_INLINE void store(T* matrix, const Layout& layout) const {
    if (upper) {
      for_each_in_window<kThreads>(
          address(matrix, left, top), n, cols, rows, [&](int col, int row, T& element) {
            element = select(holds(row, col), layout.valid_row(row)[col], T{});
          });
    } else {
      for_each_vector_in_window<kThreads>(
          address(matrix, top, left), n, rows, cols, [&]<class V>(int row, int col, V& vector) {
            V value = *reinterpret_cast<const V*>(layout.valid_row(row) + col);
#pragma unroll
            for (int e = 0; e < V::kSize; ++e)
              value.at[e] = select(holds(row, col + e), value.at[e], T{});
            vector = value;
          });
    }
  }

  // Zeroes the mirror image of the rows from `first` on, which must lie below the diagonal.
  template <int kThreads, class T>
  JAXLINALG_INLINE void clear_mirror(T* matrix, int first) const {
    if (first >= rows) return;
    T* const corner =
        upper ? address(matrix, top + first, left) : address(matrix, left, top + first);
    for_each_vector_in_window<kThreads>(
        corner, n, upper ? rows - first : cols, upper ? cols : rows - first,
        []<class V>(int, int, V& vector) { store_streaming(&vector, V{}); });
  }
};

}  // namespace jaxlinalg::cuda::cholesky
