// The pass over the whole matrix after a blocked QR, which gives R.
#pragma once

#include "cuda/householder/fused_blocks.h"
#include "cuda/householder/panels.h"

namespace jaxlinalg::cuda::qr {

// The blocks that were applied as fused ones. Right of those, R's rows have no scale any more.
class FusedRows {
  static constexpr int kBlock = householder::kMostReflectors<float>;
  static_assert(householder::FusedBlocks::kMostRows < 31 * kBlock);

 public:
  explicit FusedRows(std::int64_t rows)
      : lowest_(larger<std::int64_t>(0, rows - householder::FusedBlocks::kMostRows) / kBlock) {}

  void add(std::int64_t first) { blocks_ |= 1u << (first / kBlock - lowest_); }
  bool any() const { return blocks_ != 0; }

  JAXLINALG_INLINE bool are_unscaled(std::int64_t row, std::int64_t col) const {
    const std::int64_t block = row / kBlock;
    return col / kBlock > block && within(block - lowest_, 32) && blocks_ >> (block - lowest_) & 1;
  }

 private:
  std::int64_t lowest_;  // the block that has the first bit
  unsigned blocks_ = 0;
};

// `r` may be `compact` itself. Below the diagonal it gets the reflectors, or zeros.
template <class T>
struct ExtractR {
  static constexpr int kRows = sizeof(T) == 4 ? 32 : 8;
  Matrices<const T> compact;
  Matrices<T> r;
  householder::ColumnSizes<T> sizes;
  Matrices<T> tau;  // null without the reflectors
  FusedRows fused;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    const bool failed = sizes.failed(run.matrix), with_reflectors = tau.data;
    if (with_reflectors && failed && run.top <= run.col && run.col < run.top + run.rows)
      tau(run.matrix, 0, run.col) = not_a_number<T>();
    const bool unscaled = fused.are_unscaled(run.top, run.col);
    if (r.data == compact.data && !failed && (unscaled || (with_reflectors && run.top > run.col)))
      return;
    const auto scale = unscaled ? householder::ColumnScale<T>{} : sizes.scale(run.matrix, run.col);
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
