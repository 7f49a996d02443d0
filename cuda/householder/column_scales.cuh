// Brings each column to one scale before reflectors are found in it or applied to it.
#pragma once

#include "cuda/common/elementwise.cuh"
#include "cuda/common/scaling.cuh"

namespace jaxlinalg::cuda::householder {

// A tiny column needs more than one normal factor can give.
template <class T>
struct ColumnScale {
  Scale<Real<T>> most, rest;

  JAXLINALG_INLINE int exponent() const { return most.exponent + rest.exponent; }
  JAXLINALG_INLINE T applied(T entry) const { return entry * most.factor() * rest.factor(); }
  JAXLINALG_INLINE T undone(T entry) const { return entry * rest.inverse() * most.inverse(); }
};

// For each matrix one row, zero at first: whether it has failed, then each column's magnitude.
template <class T>
struct ColumnSizes {
  Matrices<int> words;
  // A column's largest entry is to be about 2^target. This one leaves room for 2^31 squares.
  int target = Exponent<Real<T>>::kRoomy - 8;
  std::int64_t left = 0;  // the column that counts as the first

  ColumnSizes from(std::int64_t col) const { return {words, target, left + col}; }

  JAXLINALG_INLINE int& failed(std::int64_t matrix) const { return words(matrix, 0, 0); }
  JAXLINALG_INLINE int& size(std::int64_t matrix, std::int64_t col) const {
    return words(matrix, 0, 1 + left + col);
  }

  // By the one thread that has all of the column's magnitude.
  JAXLINALG_INLINE void record(std::int64_t matrix, std::int64_t col, int magnitude) const {
    size(matrix, col) = magnitude;
    if (!is_finite_magnitude<Real<T>>(magnitude)) atomic_max(&failed(matrix), 1);
  }

  JAXLINALG_INLINE ColumnScale<T> scale(std::int64_t matrix, std::int64_t col) const {
    return scale_for(size(matrix, col));
  }

  JAXLINALG_INLINE ColumnScale<T> scale_for(int magnitude) const {
    const auto most = Scale<Real<T>>::to(target, magnitude);
    return {most, Scale<Real<T>>::to(target - most.exponent, magnitude)};
  }
};

// With `tau`, only what householder_product reads counts: tau, and the entries below the diagonal.
template <class T, int kPieces>
struct MeasureColumns {
  static constexpr int kPiece = 16, kRows = kPieces * kPiece;
  Matrices<const T> a, tau;
  ColumnSizes<T> sizes;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    int largest = 0;
#pragma unroll 1
    for (int first = 0; first < kRows; first += kPiece) {
      Run<kPiece>{run.matrix, run.top + first, run.col, run.rows - first}.map(
          [&](std::int64_t row) {
            if (tau.data && row < run.col) return T{};
            return tau.data && row == run.col ? tau(run.matrix, 0, row)
                                              : a(run.matrix, row, run.col);
          },
          [&](std::int64_t, T entry) { largest = larger(largest, magnitude(entry)); });
    }
    atomic_max(&sizes.size(run.matrix, run.col), largest);
    if (!is_finite_magnitude<Real<T>>(largest)) atomic_max(&sizes.failed(run.matrix), 1);
  }
};

// Scaling a column scales that column of R, and changes no reflector.
template <class T>
struct ScaleColumns {
  static constexpr int kRows = 8;
  Matrices<const T> a;
  Matrices<T> scaled;
  ColumnSizes<T> sizes;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    const ColumnScale<T> scale = sizes.scale(run.matrix, run.col);
    run.map([&](std::int64_t row) { return a(run.matrix, row, run.col); },
            [&](std::int64_t row, T entry) {
              scaled(run.matrix, row, run.col) = scale.applied(entry);
            });
  }
};

// A column's atomic operations queue up, one for each run. So a tall matrix takes longer runs.
template <class T>
void measure_columns(std::int64_t batch, std::int64_t rows, std::int64_t cols, Matrices<const T> a,
                     Matrices<const T> tau, ColumnSizes<T> sizes, Stream stream) {
  if (rows < 32768) {
    elementwise(batch, rows, cols, MeasureColumns<T, 1>{a, tau, sizes}, stream);
  } else {
    elementwise(batch, rows, cols, MeasureColumns<T, 4>{a, tau, sizes}, stream);
  }
}

// Both passes at once, for a strip of columns that a block's registers hold.
template <class T>
struct MeasureAndScale : ScaleColumns<T> {
  static constexpr int kRows = 128 / sizeof(T);  // for each thread
  static constexpr int kMostThreads = 1024, kLeastWidth = 32 / sizeof(T);
  int rows, width_bits;  // A strip has up to 32 columns.
  std::int64_t cols;
};

template <class T>
__global__ void __launch_bounds__(MeasureAndScale<T>::kMostThreads)
    measure_and_scale(MeasureAndScale<T> p) {
  constexpr int kRows = MeasureAndScale<T>::kRows;
  await_earlier_kernels();
  const int width = 1 << p.width_bits;
  const auto strips = static_cast<unsigned>((p.cols + width - 1) >> p.width_bits);
  const int lane = threadIdx.x % kWarp, top = (threadIdx.x >> p.width_bits) * kRows;
  const std::int64_t matrix = blockIdx.x / strips,
                     col = std::int64_t{blockIdx.x % strips} * width + (lane & (width - 1));
  const int rows = col < p.cols ? p.rows - top : 0;
  T entries[kRows] = {};
  const T* source = &p.a(matrix, top, col);
#pragma unroll
  for (int i = 0; i < kRows; ++i, source += p.a.stride) {
    if (i < rows) entries[i] = *source;
  }
  int largest = 0;
#pragma unroll
  for (const T& entry : entries) largest = larger(largest, magnitude(entry));
  int* const of_warps = reinterpret_cast<int*>(shared_memory());
  of_warps[threadIdx.x] = largest;
  sync_block();
#pragma unroll 4
  for (int i = lane; i < blockDim.x; i += kWarp) largest = larger(largest, of_warps[i]);
  for (int mask = width; mask < kWarp; mask *= 2)
    largest = larger(largest, shuffle_xor(largest, mask));
  if (top == 0 && rows > 0) p.sizes.record(matrix, col, largest);
  const ColumnScale<T> scale = p.sizes.scale_for(largest);
  T* target = &p.scaled(matrix, top, col);
#pragma unroll
  for (int i = 0; i < kRows; ++i, target += p.scaled.stride) {
    if (i < rows) *target = scale.applied(entries[i]);
  }
}

template <class T>
void scale_columns(std::int64_t batch, std::int64_t rows, std::int64_t cols,
                   const ScaleColumns<T>& pass, Stream stream) {
  using Both = MeasureAndScale<T>;
  const std::int64_t down = ceil_div(rows, Both::kRows);
  int bits = 5;
  while (down << bits > Both::kMostThreads && 1 << bits > Both::kLeastWidth) --bits;
  if (down << bits <= Both::kMostThreads) {
    const int threads = round_up(static_cast<int>(down << bits), kWarp);
    return launch<measure_and_scale<T>>(
        {batch * ceil_div(cols, 1 << bits), threads, threads * sizeof(int), Start::kEarly}, stream,
        Both{pass, static_cast<int>(rows), bits, cols});
  }
  measure_columns<T>(batch, rows, cols, pass.a, {}, pass.sizes, stream);
  elementwise(batch, rows, cols, pass, stream);
}

}  // namespace jaxlinalg::cuda::householder
