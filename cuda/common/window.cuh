// Walks a rectangle of a row-major array with kThreads threads, in an order that coalesces.
#pragma once

#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda {

// Calls visit(index, element) for every `step`-th index from `first` to before `end`, whose
// elements lie `distance` apart. Four visits overlap. The compiler's own unrolling would divide by
// `step`.
template <class T, class Visit>
JAXLINALG_INLINE void for_each_strided(int first, int end, int step, T* element, int distance,
                                       Visit visit) {
#pragma unroll 1
  for (; first + 3 * step < end; first += 4 * step) {
#pragma unroll
    for (int i = 0; i < 4; ++i, element += distance) visit(first + i * step, *element);
  }
#pragma unroll 1
  for (; first < end; first += step, element += distance) visit(first, *element);
}

// Calls visit(row, col, element). A thread keeps its column while it walks the rows.
template <int kThreads, class T, class Visit>
JAXLINALG_INLINE void for_each_in_window(T* corner, int stride, int rows, int cols, Visit visit) {
  const int width = smaller(cols, kThreads);
  const int step = small_quotient(kThreads, width);
  const int member = threadIdx.x % kThreads, top = small_quotient(member, width);
  if (top >= step) return;
#pragma unroll 1
  for (int col = member - top * width; col < cols; col += width) {
    for_each_strided(top, rows, step, corner + (top * stride + col), step * stride,
                     [&](int row, T& element) { visit(row, col, element); });
  }
}

// Calls use(row, col, value) for the elements that are wanted(row, col). Several loads overlap.
template <int kThreads, class T, class Wanted, class Use>
JAXLINALG_INLINE void read_window(const T* corner, int stride, int rows, int cols, Wanted wanted,
                                  Use use) {
  constexpr int kTogether = 64 / sizeof(T), kStep = kThreads / kWarp;
#pragma unroll 1
  for (int col = threadIdx.x % kWarp; col < cols; col += kWarp) {
#pragma unroll 1
    for (int top = threadIdx.x % kThreads / kWarp; top < rows; top += kTogether * kStep) {
      T values[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const int row = top + i * kStep;
        if (row < rows && wanted(row, col)) values[i] = corner[row * stride + col];
      }
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const int row = top + i * kStep;
        if (row < rows && wanted(row, col)) use(row, col, values[i]);
      }
    }
  }
}

// `for_each_in_window` with a `Vector` for each element, as wide as the window's alignment allows.
template <int kThreads, int kSize = 0, class T, class Visit>
JAXLINALG_INLINE void for_each_vector_in_window(T* corner, int stride, int rows, int cols,
                                                Visit visit) {
  using Scalar = std::remove_const_t<T>;
  constexpr int kWidth = kSize == 0 ? Pack<Scalar>::kSize : kSize;
  if constexpr (kWidth > 1) {
    const auto first = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(corner) / sizeof(T));
    if ((first | stride | cols) % kWidth != 0) {
      return for_each_vector_in_window<kThreads, kWidth / 2>(corner, stride, rows, cols, visit);
    }
  }
  using V =
      std::conditional_t<std::is_const_v<T>, const Vector<Scalar, kWidth>, Vector<Scalar, kWidth>>;
  for_each_in_window<kThreads>(
      reinterpret_cast<V*>(corner), stride / kWidth, rows, cols / kWidth,
      [&](int row, int col, V& vector) { visit(row, col * kWidth, vector); });
}

template <int kThreads, class T>
JAXLINALG_INLINE void fill_window(T* corner, int stride, int rows, int cols, T value) {
  for_each_vector_in_window<kThreads>(corner, stride, rows, cols,
                                      [&]<class V>(int, int, V& vector) {
                                        V filled;
#pragma unroll
                                        for (T& element : filled.at) element = value;
                                        vector = filled;
                                      });
}

}  // namespace jaxlinalg::cuda
