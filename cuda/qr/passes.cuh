// The pass over the whole matrix after a blocked QR, which gives R.
#pragma once

#include "cuda/householder/column_scales.cuh"

namespace jaxlinalg::cuda::qr {

// `r` may be `compact` itself. Below the diagonal it gets the reflectors, or zeros.
template <class T>
struct ExtractR {
  static constexpr int kRows = 8;
  Matrices<const T> compact;
  Matrices<T> r;
  householder::ColumnSizes<T> sizes;
  Matrices<T> tau;  // null without the reflectors

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    const bool failed = sizes.failed(run.matrix), with_reflectors = tau.data;
    if (with_reflectors && failed && run.top <= run.col && run.col < run.top + run.rows)
      tau(run.matrix, 0, run.col) = not_a_number<T>();
    if (with_reflectors && r.data == compact.data && run.top > run.col && !failed) return;
    const auto scale = sizes.scale(run.matrix, run.col);
    run.map(
        [&](std::int64_t row) {
          return row <= run.col || with_reflectors ? compact(run.matrix, row, run.col) : T{};
        },
        [&](std::int64_t row, T entry) {
          entry = select(row <= run.col, scale.undone(entry), entry);
          r(run.matrix, row, run.col) = select(failed, not_a_number<T>(), entry);
        });
  }
};

}  // namespace jaxlinalg::cuda::qr
