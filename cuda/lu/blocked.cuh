// LU at any size, by recursion on the columns: factor the left part, solve for its rows of U,
// update the rest by a product, and factor that.
#pragma once

#include <bit>

#include "cuda/common/clear.cuh"
#include "cuda/common/column_major.cuh"
#include "cuda/common/nvtx.h"
#include "cuda/gemm/product.cuh"
#include "cuda/lu/panel.cuh"
#include "cuda/lu/passes.cuh"
#include "cuda/lu/solves.cuh"
#include "cuda/solve/system.cuh"

namespace jaxlinalg::cuda::lu {

template <class T>
class BlockedLu {
  using Panels = PanelLauncher<T>;
  // Deep enough for a product not to be bound by memory. Deeper sums would round more.
  static constexpr int kDeepest = 512;

 public:
  BlockedLu(const Lu& problem, void* workspace)
      : p_(problem),
        rows_(static_cast<int>(p_.rows)),
        cols_(static_cast<int>(p_.cols)),
        steps_(smaller(rows_, cols_)),
        intermediates_(problem, workspace, true) {
    BumpAllocator& allocator = intermediates_.allocator;
    // One run of zeros clears both the exchange's slots and the column sizes after them.
    const std::int64_t slot_words = Panels::slot_words(rows_);
    cleared_ = allocator.take<std::uint64_t>(1, 2 * slot_words + cols_ / 2 + 1);
    slots_ = {cleared_.data, slot_words, cleared_.batch_stride};
    sizes_.words = {reinterpret_cast<int*>(cleared_.data + 2 * slot_words), 0,
                    2 * cleared_.batch_stride};
    if (!p_.keeps_factor) pivots_ = allocator.take<std::int32_t>(1, steps_);
    oriented_ = {p_, rows_, cols_, allocator};
  }

  std::size_t workspace_per_matrix() const { return intermediates_.workspace_per_matrix(); }

  void run(const Lu::Buffers& given, Stream stream) {
    const Lu::Buffers buffers = intermediates_.for_factorization(given);
    work_ = Matrices<T>::compact(oriented_.row_major(buffers.factor), rows_, cols_);
    if (p_.keeps_factor) pivots_ = Matrices<std::int32_t>::compact(buffers.pivots, 1, steps_);
    NvtxRange phase("scaling");
    load(buffers.a, stream);
    phase.next("factorization");
    factor(0, steps_, cols_, stream);
    phase.next("results");
    launch<read_diagonal<T>>({p_.batch, kWarp, 0, Start::kEarly}, stream,
                             Reading<T>{{p_, buffers}, work_, swaps(0, steps_), sizes_});
    if (p_.keeps_factor || p_.vectors > 0) {
      elementwise(p_.batch, rows_, cols_, RestoreColumns<T>{work_, sizes_}, stream);
      oriented_.finish(buffers.factor, stream);
    }
    if (buffers.permutation)
      permutation_of<T>(p_.batch, {swaps(0, steps_), buffers.permutation, false}, stream);
    intermediates_.solve(given, stream);
  }

 private:
  void load(const void* a, Stream stream) const {
    clear(p_.batch, cleared_, stream);
    if (p_.transposed_a)
      transpose<T>(p_.batch, {Matrices<const T>::compact(a, cols_, rows_), work_, cols_, rows_},
                   stream);
    const auto source = Matrices<const T>::compact(p_.transposed_a ? work_.data : a, rows_, cols_);
    elementwise(p_.batch, rows_, cols_, CopyAndMeasure<T>{source, work_, sizes_}, stream);
    elementwise(p_.batch, rows_, cols_, LiftColumns<T>{work_, sizes_}, stream);
  }

  Swaps swaps(int first, int count) const {
    return {pivots_.from(0, first), count, rows_ - first, first + p_.as_lapack};
  }

  // Finds `count` pivots from `first` on, and brings the columns before `end` up to date.
  void factor(int first, int count, int end, Stream stream) const {
    while (count > Panels::width(rows_ - first)) {
      const int left = smaller<int>(kDeepest, std::bit_floor(count - 1u));
      factor(first, left, first + left, stream);
      update(first, left, end, stream);
      first += left;
      count -= left;
    }
    factor_panel(first, count, stream);
    if (first + count < end) update(first, count, end, stream);
  }

  // Its swaps reach the whole rows at once, whether or not their other columns are up to date.
  void factor_panel(int first, int count, Stream stream) const {
    const NvtxRange range("panel");
    const Swaps found = swaps(first, count);
    Panels::factor(
        p_.batch,
        {found.rows, count, work_.from(first, first), pivots_.from(0, first), found.base, slots_},
        stream);
    if (count < cols_)
      swap_beside_panel<T>(p_.batch, {found, work_.from(first, 0), first, cols_ - count}, stream);
  }

  void update(int first, int count, int end, Stream stream) const {
    const int next = first + count;
    const Matrices<T> u = work_.from(first, next);
    solve::substitute_by_blocks<T>({.batch = p_.batch,
                                    .vectors = end - next,
                                    .n = count,
                                    .upper = false,
                                    .left = true,
                                    .forward = true,
                                    .backward = false,
                                    .unit_diagonal = true,
                                    .a = work_.from(first, first),
                                    .b = u,
                                    .x = u},
                                   true, 1, 1, stream);
    if (next == rows_) return;
    gemm::multiply<T>({p_.batch,
                       rows_ - next,
                       end - next,
                       count,
                       {work_.from(next, first)},
                       {u},
                       work_.from(next, next),
                       -1,
                       true},
                      stream);
  }

  const Lu p_;
  const int rows_, cols_, steps_;
  Intermediates<T> intermediates_;
  Matrices<std::uint64_t> cleared_, slots_;
  ColumnLifts<T> sizes_;
  Matrices<std::int32_t> pivots_;
  Matrices<T> work_;
  OrientedResult<T> oriented_;
};

}  // namespace jaxlinalg::cuda::lu
