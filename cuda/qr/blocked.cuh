// Householder QR at any size: blocks of reflectors, each found at once or by parts, and Q by the
// same blocks. Strips apply the short ones, and products the others.
//
// A block of a few matrices keeps few multiprocessors busy. The others meanwhile apply the last
// block to the columns further right, and to Q.
#pragma once

#include <bit>

#include "cuda/common/clear.cuh"
#include "cuda/common/column_major.cuh"
#include "cuda/common/mirror.cuh"
#include "cuda/common/nvtx.h"
#include "cuda/householder/block_reflector.cuh"
#include "cuda/householder/fused_blocks.h"
#include "cuda/householder/strips.h"
#include "cuda/qr/passes.cuh"
#include "cuda/qr/routes.h"

namespace jaxlinalg::cuda::qr {

template <class T>
class BlockedQr {
  using Panels = householder::PanelPlan<T>;
  using Strips = householder::StripReflectors<T>;
  using Applying = householder::Applying;
  static constexpr int kBlock = householder::kMostReflectors<T>;

 public:
  BlockedQr(const Householder& problem, void* workspace)
      : p_(problem), allocator_(workspace, problem.batch) {
    const std::int64_t block = smaller<std::int64_t>(p_.reflectors, kBlock);
    // One run of zeros clears both the exchange's slots and the column sizes after them.
    const std::int64_t slot_words = factors() ? Panels::slot_words(p_.rows) : 0;
    cleared_ = allocator_.take<std::uint64_t>(1, slot_words + p_.cols / 2 + 1);
    sizes_.words = {reinterpret_cast<int*>(cleared_.data + slot_words), 0,
                    2 * cleared_.batch_stride};
    // One bound then serves a product with both the reflectors and the columns.
    if (sizeof(T) == 4 && p_.rows > Strips::kFewRows && p_.cols > kBlock && is_bounded())
      sizes_.target = 4;
    tau_ = allocator_.take<T>(1, p_.reflectors);
    projections_ = allocator_.take<T>(block, factors() ? p_.cols : p_.reflectors);
    scratch_ = allocator_.take<T>(1, p_.rows < 256 ? 0 : p_.rows * p_.reflectors / 4);
    if (factors() && !works_in_r()) {
      // Aligning the rows of a narrow matrix would take too much memory.
      const bool narrow = p_.cols < 8 * Pack<T>::kSize;
      work_ =
          narrow ? allocator_.take<T>(1, p_.rows * p_.cols) : allocator_.take<T>(p_.rows, p_.cols);
      if (narrow) work_.stride = p_.cols;
      // Q's weights lie in R, which is free until the end, if the workspace would otherwise exceed
      // twice the input.
      weighs_in_r_ = allocator_.bytes_per_matrix() + block * (p_.q_cols + 3) * sizeof(T) >
                     2 * p_.rows * p_.cols * sizeof(T);
    }
    if (!weighs_in_r_) q_weights_ = allocator_.take<T>(block, p_.q_cols);
    r_ = {p_, p_.r_rows, p_.cols, allocator_};
    q_ = {p_, p_.rows, p_.q_cols, allocator_};
  }

  std::size_t workspace_per_matrix() const { return allocator_.bytes_per_matrix(); }

  void run(const Householder::Buffers& buffers, Stream stream) {
    Householder::Buffers row_major = buffers;
    row_major.r = r_.row_major(buffers.r);
    row_major.q = q_.row_major(buffers.q);
    compute(row_major, stream);
    r_.finish(buffers.r, stream);
    q_.finish(buffers.q, stream);
  }

 private:
  void compute(const Householder::Buffers& buffers, Stream stream) {
    const auto a = Matrices<const T>::compact(buffers.a, p_.rows, p_.cols);
    const auto q = Matrices<T>::compact(buffers.q, p_.rows, p_.q_cols);
    // Reflectors that are given may have entries of any size.
    short_from_ = round_up(p_.reflectors, kBlock);
    if (factors())
      short_from_ = smaller(short_from_,
                            round_up(larger<std::int64_t>(0, p_.rows - Strips::kFewRows), kBlock));
    NvtxRange phase("scaling");
    clear(p_.batch, cleared_, stream);
    if (!factors()) {
      const auto tau = Matrices<const T>::compact(buffers.given_tau, 1, p_.reflectors);
      if (p_.reflectors > 0)
        householder::measure_columns<T>(p_.batch, p_.rows, p_.reflectors, a, tau, sizes_, stream);
      phase.next("forming Q");
      form_q(a, tau, false, q, stream);
      return fill_nan_in_q(q, stream);
    }

    const auto r = Matrices<T>::compact(buffers.r, p_.r_rows, p_.cols);
    if (works_in_r()) work_ = r;
    if (weighs_in_r_) q_weights_ = {r.data, p_.q_cols, r.batch_stride};
    if (buffers.tau) tau_ = Matrices<T>::compact(buffers.tau, 1, p_.reflectors);
    householder::scale_columns<T>(p_.batch, p_.rows, p_.cols, {a, work_, sizes_}, stream);
    phase.next("factorization");
    if (forms_q_alongside()) {
      elementwise(p_.batch, p_.rows, p_.rows, SetDiagonal<T>{q, T{1}}, stream);
      factor(q, stream);
      mirror_in_place<Mirror::kAdjoint>(p_.batch, p_.rows, q, stream);
    } else {
      const bool has_grams = factor({}, stream);
      if (p_.q_cols > 0) {
        phase.next("forming Q");
        form_q(work_, tau_, has_grams, q, stream);
      }
    }
    phase.next("results");
    fill_nan_in_q(q, stream);
    elementwise(p_.batch, p_.r_rows, p_.cols,
                ExtractR<T>{work_, r, sizes_, buffers.tau ? tau_ : Matrices<T>{}}, stream);
  }

  bool factors() const { return p_.r_rows > 0; }

  // A copy is worth its memory only if that aligns the rows of a matrix that is not flat.
  bool works_in_r() const {
    return p_.r_rows == p_.rows && (p_.cols % Pack<T>::kSize == 0 || p_.rows < 2 * kBlock);
  }

  // One TF32 product is within the bound of precision="fast" only for R, and for large matrices.
  Precision update_precision() const {
    return p_.reflectors >= 1024 ? p_.precision : Precision::kFull;
  }

  // `projections_` has a column for each of the matrix's. So a block's Gram matrix stays for Q.
  householder::BlockReflector<T> reflectors(Matrices<const T> compact, Matrices<const T> tau,
                                            std::int64_t first, int most) const {
    return {p_.batch,
            p_.rows - first,
            places_before(p_.reflectors, first, most),
            compact.from(first, first),
            tau.from(0, first),
            projections_.from(0, first),
            scratch_,
            0,
            column_bound()};
  }

  // The same for columns of length one.
  householder::BlockReflector<T> for_q(householder::BlockReflector<T> block) const {
    if (factors()) block.bound = 0;
    return block;
  }

  // Multiplies `c` by the block or its adjoint as a fused block, if that suits. Its packed tiles
  // overwrite all Gram matrices.
  bool try_fused(const householder::BlockReflector<T>& block, Applying what, Matrices<T> c,
                 std::int64_t cols, Stream stream) const {
    if constexpr (std::is_same_v<T, float>) {
      const Matrices<T> both{projections_.data, 0,
                             projections_.batch_stride + scratch_.batch_stride};
      const householder::FusedBlocks q{
          p_.batch,   static_cast<int>(block.rows), block.count, block.vectors, block.tau, both,
          block.bound};
      if (!block.is_bounded() || !q.suit(cols)) return false;
      what == Applying::kQ ? q.apply(c, cols, stream)
                           : q.reduce(c, cols, update_precision(), stream);
      return true;
    }
    return false;
  }

  // With more rows, so loose a bound would cost the products bits.
  bool is_bounded() const { return factors() && p_.rows <= 16384; }

  int column_bound() const {
    if (!is_bounded()) return gemm::kUnbounded;
    return sizes_.target + 1 + ceil_div<int>(std::bit_width(static_cast<unsigned>(p_.rows - 1)), 2);
  }

  // Those from `first` to before `end`. Their triangles stay for Q likewise.
  Strips strips(std::int64_t first, std::int64_t end) const {
    return {p_.batch,
            static_cast<int>(p_.rows - first),
            static_cast<int>(smaller(end, p_.reflectors) - first),
            work_.from(first, first),
            tau_.from(0, first),
            projections_.from(0, first)};
  }

  householder::Panel<T> panel(std::int64_t first, int cols) const {
    return {p_.batch,
            p_.rows - first,
            cols,
            work_.from(first, first),
            tau_.from(0, first),
            cleared_,
            static_cast<unsigned>(first)};
  }

  householder::Panel<T> block_panel(std::int64_t first) const {
    const householder::Panel<T> rest = panel(first, static_cast<int>(p_.reflectors - first));
    if (rest.cols <= kBlock || (first >= short_from_ && Panels::suits_two_blocks(rest)))
      return rest;
    return panel(first, kBlock);
  }

  void factor_block(std::int64_t first, Stream stream) const {
    const NvtxRange range("panel");
    const householder::Panel<T> whole = block_panel(first);
    const std::int64_t end = first + whole.cols;
    const bool in_strips = first >= short_from_;
    const Panels plan = Panels::of(whole);
    for (std::int64_t k = first; k < end; k += plan.width) {
      householder::BlockReflector<T> part = reflectors(work_, tau_, k, plan.width);
      if (const int held = plan.held(p_.batch)) {
        part.scratch = scratch_part(true);
        part.reserved = current_device().multiprocessors - held;
      }
      const std::int64_t next = k + part.count;
      if (in_strips && k > first) {
        strips(first, k).apply(Applying::kAdjoint, work_.from(first, k), part.count, stream);
      }
      plan.factor(panel(k, part.count), stream);
      if (in_strips && (next < p_.cols || p_.q_cols > 0)) strips(k, next).form_triangles(stream);
      if (!in_strips && next < end)
        part.reduce_neighbours(work_.from(k, next), end - next, Precision::kFull, stream);
    }
  }

  int held_by_block(std::int64_t first) const {
    return first < p_.reflectors ? Panels::of(block_panel(first)).held(p_.batch) : 0;
  }

  // The `bytes_each` that the other multiprocessors take while the block is factored.
  std::int64_t hidden_by_block(std::int64_t first) const {
    const Device& device = current_device();
    const householder::Panel<T> whole = block_panel(first);
    const Panels plan = Panels::of(whole);
    return std::int64_t{device.tuning->qr.hidden_each} *
           ceil_div(whole.cols, smaller(plan.width, kBlock)) *
           (device.multiprocessors - plan.held(p_.batch)) / device.multiprocessors;
  }

  // The products within a block may run beside others, and so have a part of their own.
  Matrices<T> scratch_part(bool of_panels) const {
    const std::int64_t part = scratch_.batch_stride / 4 / Pack<T>::kSize * Pack<T>::kSize;
    if (of_panels) return {scratch_.data, 0, part};
    return {scratch_.data + p_.batch * part, 0, scratch_.batch_stride - part};
  }

  // Of `cols` columns from row `first` down, for each multiprocessor.
  std::int64_t bytes_each(std::int64_t first, std::int64_t cols) const {
    return p_.batch * (p_.rows - first) * cols * std::int64_t{sizeof(T)} /
           current_device().multiprocessors;
  }

  // Forwards, a square Q costs half as much again, which pays while the blocks hide it.
  bool forms_q_alongside() const {
    return p_.q_cols == p_.rows && short_from_ > 0 && held_by_block(kBlock) > 0 &&
           bytes_each(0, p_.rows) <= current_device().tuning->qr.most_q_alongside_each;
  }

  // Also multiplies `q_adjoint`, if there is one, by the adjoint of each block. Returns whether the
  // Gram matrices are left for Q.
  bool factor(Matrices<T> q_adjoint, Stream stream) const {
    const auto& limits = current_device().tuning->qr;
    bool has_grams = true;
    factor_block(0, stream);
    for (std::int64_t first = 0; first < short_from_; first += kBlock) {
      householder::BlockReflector<T> block = reflectors(work_, tau_, first, kBlock);
      const std::int64_t end = first + block.count;
      const int held = held_by_block(end);
      const std::int64_t near = end + (held > 0 ? block_panel(end).cols : 0);
      // Columns from `far` on are left until the next block is under way, if they are worth the
      // further launches and Q does not fill that time.
      const bool looks_ahead =
          held > 0 && bytes_each(first, p_.cols - near) >= limits.least_ahead_each &&
          (!q_adjoint.data || bytes_each(first, p_.rows) <= limits.most_q_beside_ahead_each);
      const std::int64_t far = looks_ahead ? near : p_.cols;
      if (!looks_ahead && !q_adjoint.data &&
          try_fused(block, Applying::kAdjoint, work_.from(first, end), p_.cols - end, stream)) {
        has_grams = false;
      } else if (end < far) {
        block.reduce_neighbours(work_.from(first, end), far - end, update_precision(), stream);
      } else if (p_.q_cols > 0 && has_grams) {
        block.compute_gram(stream);
      }

      const auto go_on = [&] {
        if (end < p_.reflectors) factor_block(end, stream);
      };
      const auto catch_up = [&](Stream side, bool beside) {
        // A product leaves the next block its multiprocessors, unless that should be nearly done.
        std::int64_t hidden = beside ? hidden_by_block(end) : 0;
        const auto reduce = [&](householder::BlockReflector<T> by, Matrices<T> c, std::int64_t cols,
                                Matrices<T> weights, Precision precision) {
          if (beside) by.scratch = scratch_part(false);
          by.reserved = hidden > 0 ? held : 0;
          by.project(c, cols, weights, precision, side);
          by.reserved = hidden > bytes_each(first, cols) ? held : 0;
          by.update(true, c, cols, weights, precision, side);
          hidden -= 2 * bytes_each(first, cols);
        };
        if (looks_ahead)
          reduce(block, work_.from(first, far), p_.cols - far, projections_.from(0, far),
                 update_precision());
        if (q_adjoint.data)
          reduce(for_q(block), q_adjoint.from(first, 0), p_.rows, q_weights_, Precision::kFull);
      };
      if (held > 0 && (looks_ahead || q_adjoint.data)) {
        fork_join(stream, go_on, [&](Stream side) { catch_up(side, true); });
      } else {
        catch_up(stream, false);
        go_on();
      }
    }
    if (short_from_ < p_.reflectors) factor_short_blocks(q_adjoint, stream);
    return has_grams;
  }

  // The first of them has been factored.
  void factor_short_blocks(Matrices<T> q_adjoint, Stream stream) const {
    for (std::int64_t first = short_from_, end; first < p_.reflectors; first = end) {
      end = first + block_panel(first).cols;
      if (end < p_.cols) {
        strips(first, end).apply(Applying::kAdjoint, work_.from(first, end), p_.cols - end, stream);
      }
      if (end < p_.reflectors) factor_block(end, stream);
    }
    if (!q_adjoint.data) return;
    strips(short_from_, p_.reflectors)
        .apply(Applying::kAdjoint, q_adjoint.from(short_from_, 0), p_.rows, stream);
  }

  // Backwards, so that each block meets only the corner of Q that it changes.
  void form_q(Matrices<const T> compact, Matrices<const T> tau, bool has_grams, Matrices<T> q,
              Stream stream) const {
    const bool has_short = short_from_ < p_.reflectors;
    if (short_from_ > 0 || !has_short)
      elementwise(p_.batch, p_.rows, p_.q_cols, SetDiagonal<T>{q, T{1}}, stream);
    if (has_short) {
      strips(short_from_, p_.reflectors)
          .apply(Applying::kQToIdentity, q.from(short_from_, short_from_), p_.q_cols - short_from_,
                 stream);
    }
    for (std::int64_t end = short_from_; end > 0; end -= kBlock) {
      const std::int64_t first = end - kBlock;
      const householder::BlockReflector<T> block = reflectors(compact, tau, first, kBlock);
      const Matrices<T> corner = q.from(first, first);
      if (!has_grams) {
        if (try_fused(for_q(block), Applying::kQ, corner, p_.q_cols - first, stream)) continue;
        block.compute_gram(stream);
      }
      for_q(block).apply(corner, p_.q_cols - first, q_weights_, stream);
    }
  }

  void fill_nan_in_q(Matrices<T> q, Stream stream) const {
    if (p_.q_cols > 0)
      elementwise(p_.batch, p_.rows, p_.q_cols, FillNan<T>{q, sizes_.words}, stream);
  }

  const Householder p_;
  BumpAllocator allocator_;
  Matrices<std::uint64_t> cleared_;
  householder::ColumnSizes<T> sizes_;
  Matrices<T> tau_, projections_, q_weights_, scratch_, work_;
  OrientedResult<T> r_, q_;
  bool weighs_in_r_ = false;
  std::int64_t short_from_ = 0;  // the first block whose rows are few enough for strips
};

}  // namespace jaxlinalg::cuda::qr
