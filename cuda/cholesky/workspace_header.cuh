// What the tiled kernels keep for each matrix besides its tiles, and the launches around them that
// set it up and report from it.
#pragma once

#include "cuda/cholesky/routes.h"
#include "cuda/common/mirror.cuh"
#include "cuda/common/scaling.cuh"
#include "cuda/common/window.cuh"

namespace jaxlinalg::cuda::cholesky {

// The start of one matrix's part of the workspace.
struct WorkspaceHeader {
  static constexpr int kRows = 32;  // for each counter

  char* base;
  int n;

  __host__ __device__ static constexpr int counters(int n) { return ceil_div(n, kRows); }

  __host__ __device__ static constexpr std::size_t bytes(int n) {
    return round_up((2 + counters(n) + n) * sizeof(int), 128);
  }

  // The first matrix's counts the jobs of the whole batch.
  JAXLINALG_INLINE int* next_job() const { return reinterpret_cast<int*>(base); }
  // How many rows there are from the first whose pivot failed.
  JAXLINALG_INLINE int* failed_rows() const { return next_job() + 1; }
  JAXLINALG_INLINE void report_failure(int row) const { atomic_max(failed_rows(), n - row); }
  // For each band of rows, how far along it the factor is finished. The scales lie between them, so
  // that each band's waiters poll a line of their own.
  JAXLINALG_INLINE int* progress(int band) const { return next_job() + 2 + band * (kRows + 1); }
  // What a scaled arithmetic multiplies a row by.
  JAXLINALG_INLINE Scale<float>* scale(unsigned row) const {
    return reinterpret_cast<Scale<float>*>(progress(row / kRows) + 1 + row % kRows);
  }
};

struct TiledTask : Task<Cholesky> {
  std::size_t workspace_per_matrix;
  int group, sub_batch;     // see TileScheduler
  bool hands_over = false;  // see hand_over.cuh

  JAXLINALG_INLINE WorkspaceHeader header(int matrix) const {
    return {static_cast<char*>(workspace) + matrix * workspace_per_matrix, static_cast<int>(n)};
  }

  template <class T>
  JAXLINALG_INLINE const T* input(int matrix) const {
    if (buffers.table) return static_cast<const T*>(buffers.table[matrix]);
    return static_cast<const T*>(buffers.a) + matrix * n * n;
  }

  template <class T>
  JAXLINALG_INLINE T* output(int matrix) const {
    if (buffers.table) return static_cast<T*>(buffers.table[batch + matrix]);
    return static_cast<T*>(buffers.factor) + matrix * n * n;
  }
};

// The kernels before and after take a block for each strip of this many rows.
constexpr int kStrip = 256;

// A row's entries are at most the root of its diagonal, which this brings within float16.
JAXLINALG_INLINE Scale<float> row_scale(float diagonal) {
  const int exponent = (magnitude(diagonal) >> Exponent<float>::kShift) - Exponent<float>::kBias;
  return {14 - (exponent >> 1)};
}

// Clears the counters, and picks each row's scale.
template <class T>
JAXLINALG_INLINE void init_header(const TiledTask& task) {
  const int n = static_cast<int>(task.n), strips = ceil_div(n, kStrip);
  const int matrix = blockIdx.x / strips, row = blockIdx.x % strips * kStrip + threadIdx.x;
  const WorkspaceHeader header = task.header(matrix);
  if (row == 0) *header.next_job() = *header.failed_rows() = 0;
  if (row < WorkspaceHeader::counters(n)) *header.progress(row) = 0;
  if constexpr (Limits<Real<T>>::kSingle) {
    if (row < n) *header.scale(row) = row_scale(real(task.input<T>(matrix)[row * task.n + row]));
  }
}

template <class T>
__global__ void __launch_bounds__(kStrip) init_headers(TiledTask task) {
  await_earlier_kernels();
  init_header<T>(task);
}

// A failure shows only after much of the factor has been stored.
template <class T>
__global__ void __launch_bounds__(kStrip) report_tiled_failures(TiledTask task) {
  await_earlier_kernels();
  const int n = static_cast<int>(task.n), strips = ceil_div(n, kStrip);
  const int matrix = blockIdx.x / strips, top = blockIdx.x % strips * kStrip;
  const int failed = *task.header(matrix).failed_rows();
  if (task.buffers.info && top == 0 && threadIdx.x == 0) {
    task.buffers.info[matrix] = failed == 0 ? 0 : n - failed + 1;
  }
  if (failed == 0 || task.partial) return;
  fill_window<kStrip>(task.output<T>(matrix) + top * task.n, n, smaller(kStrip, n - top), n,
                      not_a_number<T>());
}

// kInit sets up the headers, and may have `further` blocks. As a default argument, nvcc would
// compile it for the host alone. kKernel must call `await_earlier_kernels`.
template <class T, auto kInit, auto kKernel>
void launch_with_headers(Grid grid, Stream stream, const TiledTask& task,
                         std::int64_t further = 0) {
  const Grid strips{task.batch * ceil_div(task.n, kStrip), kStrip, 0, Start::kEarly};
  grid.start = Start::kEarly;
  launch<kInit>({strips.blocks + further, kStrip, 0, Start::kEarly}, stream, task);
  launch<kKernel>(grid, stream, task);
  launch<report_tiled_failures<T>>(strips, stream, task);
  if (task.column_major) {
    const auto factor = Matrices<T>::compact(task.buffers.factor, task.n, task.n);
    mirror_in_place<Mirror::kTranspose>(task.batch, task.n, factor, stream);
  }
}

}  // namespace jaxlinalg::cuda::cholesky
