// Cholesky of a matrix that stays in one block's shared memory.
#pragma once

#include "cuda/cholesky/panels.cuh"
#include "cuda/cholesky/routes.h"
#include "cuda/cholesky/trapezoid.cuh"

namespace jaxlinalg::cuda::cholesky {

// A lower triangle whose rows end one pack after their diagonal block.
template <class T>
struct Staircase {
  T* data;
  int rows;

  __host__ __device__ static constexpr int offset(int row) {
    const int step = static_cast<unsigned>(row) / kPanel;
    return kPanel * (step + 1) * (row - kPanel / 2 * step) + Pack<T>::kSize * row;
  }

  JAXLINALG_INLINE T* valid_row(int index) const { return data + offset(index); }
  JAXLINALG_INLINE T* row(int index) const { return valid_row(smaller(index, rows - 1)); }

  // Starts a warp's copies of the 16 rows from `top`, out of a compact `matrix`.
  JAXLINALG_INLINE void fetch(const T* matrix, int top) const {
    for_each_line(matrix, top, smaller(top + kPanel, rows), 0, 1, [](const auto& line, int) {
#pragma unroll
      for (int i = 0; i < 4; ++i) copy_async(line.own(i), line.stored(i), line.exists(i));
    });
  }

  // A warp's part of those rows, with zeros beyond their diagonal block.
  JAXLINALG_INLINE void store(T* matrix, int top, int part, int parts) const {
    for_each_line(matrix, top, rows, part, parts, [&]<class Line>(const Line& line, int col) {
      typename Line::V values[4] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (line.exists(i) && col < top + kPanel) values[i] = *line.own(i);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (line.exists(i)) *line.stored(i) = values[i];
      }
    });
  }

 private:
  // Four of a lane's vectors, kStep rows apart. kAcross lanes take 128 bytes of a row.
  template <int kSize>
  struct Line {
    using V = Vector<T, kSize>;
    static constexpr int kAcross = 128 / sizeof(V), kStep = kWarp / kAcross;
    T *first_own, *first_stored;
    int own_stride, stride, rows_left;

    JAXLINALG_INLINE V* own(int i) const {
      return reinterpret_cast<V*>(first_own + i * kStep * own_stride);
    }
    JAXLINALG_INLINE V* stored(int i) const {
      return reinterpret_cast<V*>(first_stored + i * kStep * stride);
    }
    JAXLINALG_INLINE bool exists(int i) const { return i * kStep < rows_left; }
  };

  // Calls visit(line, column) up to column `end`, by vectors as wide as alignment allows.
  template <int kSize = Pack<T>::kSize, class Visit>
  JAXLINALG_INLINE void for_each_line(const T* matrix, int top, int end, int part, int parts,
                                      Visit visit) const {
    if constexpr (kSize > 1) {
      if ((reinterpret_cast<std::uintptr_t>(matrix) / sizeof(T) | rows) % kSize != 0)
        return for_each_line<kSize / 2>(matrix, top, end, part, parts, visit);
    }
    constexpr int kAcross = Line<kSize>::kAcross, kRows = 4 * Line<kSize>::kStep;
#pragma unroll 1
    for (int first = 0; first < kPanel && (first == 0 || top + first < rows); first += kRows) {
      const int row = top + first + threadIdx.x % kWarp / kAcross;
#pragma unroll 1
      for (int col = (kAcross * part + threadIdx.x % kAcross) * kSize; col < end;
           col += kAcross * kSize * parts) {
        visit(Line<kSize>{valid_row(row) + col, const_cast<T*>(matrix) + (row * rows + col),
                          top + kPanel + Pack<T>::kSize, rows, rows - row},
              col);
      }
    }
  }
};

// Shared memory holds the panels' state, and then the staircase.
template <class T>
std::size_t resident_shared_bytes(const Cholesky& problem) {
  return sizeof(PanelState<T>) + Staircase<T>::offset(static_cast<int>(problem.n)) * sizeof(T);
}

template <class T, int kWarps, int kBlocks>
__global__ void __launch_bounds__(kWarps* kWarp, kBlocks) cholesky_resident(Task<Cholesky> task) {
  constexpr int kThreads = kWarps * kWarp;
  const int n = static_cast<int>(task.n);
  auto& state = *reinterpret_cast<PanelState<T>*>(shared_memory());
  const Staircase<T> l{reinterpret_cast<T*>(&state + 1), n};
  const std::int64_t start = std::int64_t{blockIdx.x} * (n * n);
  const T* const a = static_cast<const T*>(task.buffers.a) + start;
  T* const factor = static_cast<T*>(task.buffers.factor) + start;
  await_earlier_kernels();

  const Trapezoid whole{n, 0, 0, n, n, task.upper};
  if (task.upper) {
    whole.fetch<kThreads>(a, l);
  } else {
#pragma unroll 1
    for (int top = threadIdx.x / kWarp * kPanel; top < n; top += kWarps * kPanel) l.fetch(a, top);
  }
  if (task.symmetrize) whole.symmetrize<kThreads>(a, l, sync_block);
  if (threadIdx.x == 0) state.info = 0;
  wait_for_copies();
  sync_block();

  const bool stored_upper = task.upper != task.column_major;
  factor_panels<T, kWarps>(l, state, [&](int top, int part, int parts) {
    if (!stored_upper) l.store(factor, top, part, parts);
  });

  if (task.buffers.info && threadIdx.x == 0) task.buffers.info[blockIdx.x] = state.info;
  if (state.info != 0 && !task.partial) {
    sync_block();
    for (int i = threadIdx.x; i < n * n; i += kThreads) factor[i] = not_a_number<T>();
  } else if (stored_upper) {
    Trapezoid{n, 0, 0, n, n, true}.store<kThreads>(factor, l);
  }
}

template <class T, int kSize, int kWarps, int kBlocks = 1>
constexpr Route<Cholesky> resident_route() {
  return {"resident", kSize, kSize,
          [](const Task<Cholesky>& task, Stream stream) {
            const Grid grid{task.batch, kWarps * kWarp, resident_shared_bytes<T>(task),
                            Start::kEarly};
            launch<cholesky_resident<T, kWarps, kBlocks>>(grid, stream, task);
          },
          resident_shared_bytes<T>};
}

}  // namespace jaxlinalg::cuda::cholesky
