// Householder QR at any size: blocks of reflectors, each found at once or by parts, and Q by the
// same blocks. Strips apply the short ones, and products the others.
#pragma once

#include <bit>
#include <optional>

#include "cuda/common/clear.cuh"
#include "cuda/common/column_major.cuh"
#include "cuda/common/failures.cuh"
#include "cuda/common/mirror.cuh"
#include "cuda/common/nvtx.h"
#include "cuda/householder/block_reflector.cuh"
#include "cuda/householder/fused_blocks.h"
#include "cuda/householder/strips.h"
#include "cuda/qr/passes.cuh"
#include "cuda/qr/schedule.cuh"

namespace jaxlinalg::cuda::qr {

template <class T>
class BlockedQr {
  using Panels = householder::PanelPlan<T>;
  using Strips = householder::StripReflectors<T>;
  using Applying = householder::Applying;
  static constexpr int kBlock = householder::kMostReflectors<T>;
  static constexpr bool kMayFuse = std::is_same_v<T, float>;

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
    if (has_long_tail()) schedule_.take_from_strips();
    const bool alongside = schedule_.forms_q_alongside();
    // A first block that is fused scales the columns that it reduces.
    const bool fuses = schedule_.short_from() > 0 && fused_update(0, alongside);
    const bool ahead = !fuses && schedule_.scales_ahead();
    const auto scale = [&](std::int64_t left, std::int64_t right, Stream own) {
      householder::scale_columns<T>(p_.batch, p_.rows, right - left,
                                    {a.from(0, left), work_.from(0, left), sizes_.from(left)}, own);
    };
    scale(0, fuses || ahead ? kBlock : p_.cols, stream);
    phase.next("factorization");
    const auto start = [&] { factor_block(0, stream); };
    ahead ? fork_join(stream, start, [&](Stream side) { scale(kBlock, p_.cols, side); }) : start();
    // Only now, since Q may be in the input's place.
    if (alongside) elementwise(p_.batch, p_.rows, p_.rows, SetDiagonal<T>{q, T{1}}, stream);
    const Matrices<T> q_adjoint = alongside ? q : Matrices<T>{};
    const FusedRows fused = factor_long_blocks(a, q_adjoint, stream);
    factor_short_blocks(q_adjoint, stream);
    if (alongside) {
      mirror_in_place<Mirror::kAdjoint>(p_.batch, p_.rows, q, stream);
    } else if (p_.q_cols > 0) {
      phase.next("forming Q");
      form_q(work_, tau_, !fused.any(), q, stream);
    }
    phase.next("results");
    fill_nan_in_q(q, stream);
    elementwise(p_.batch, p_.r_rows, p_.cols,
                ExtractR<T>{work_, r, sizes_, buffers.tau ? tau_ : Matrices<T>{}, fused}, stream);
  }

  bool factors() const { return p_.r_rows > 0; }

  // A copy is worth its memory only if that aligns the rows of a matrix that is not flat.
  bool works_in_r() const {
    return p_.r_rows == p_.rows && (p_.cols % Pack<T>::kSize == 0 || p_.rows < 2 * kBlock);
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

  // The block as a fused one, if that suits so many columns. Its packed tiles overwrite all Gram
  // matrices.
  std::optional<householder::FusedBlocks> as_fused(const householder::BlockReflector<T>& block,
                                                   std::int64_t cols) const {
    if constexpr (kMayFuse) {
      const Matrices<T> both{projections_.data, 0,
                             projections_.batch_stride + scratch_.batch_stride};
      const householder::FusedBlocks q{
          p_.batch,   static_cast<int>(block.rows), block.count, block.vectors, block.tau, both,
          block.bound};
      if (block.is_bounded() && q.suit(cols)) return q;
    }
    return std::nullopt;
  }

  // The same for the columns right of the block from `first`.
  std::optional<householder::FusedBlocks> fused_update(std::int64_t first, bool with_q) const {
    const householder::BlockReflector<T> block = reflectors(work_, tau_, first, kBlock);
    if (!kMayFuse || with_q || schedule_.look_ahead(first, false) != LookAhead::kNothing)
      return std::nullopt;
    return as_fused(block, p_.cols - first - block.count);
  }

  // Whether the first block that is short enough for strips is done sooner as a fused one.
  bool has_long_tail() const {
    const std::int64_t first = schedule_.short_from();
    return first > 0 && first + kBlock < p_.reflectors && schedule_.width(first) == kBlock &&
           schedule_.held(first + kBlock) == 0 && fused_update(first, false);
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

  void factor_block(std::int64_t first, Stream stream) const {
    const NvtxRange range("panel");
    const std::int64_t end = first + schedule_.width(first);
    const bool in_strips = first >= schedule_.short_from();
    const Panels plan = schedule_.plan(first);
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
      if (!in_strips && next < end) part.reduce_neighbours(work_.from(k, next), end - next, stream);
    }
  }

  // The products within a block may run beside others, and so have a part of their own.
  Matrices<T> scratch_part(bool of_panels) const {
    const std::int64_t part = scratch_.batch_stride / 4 / Pack<T>::kSize * Pack<T>::kSize;
    if (of_panels) return {scratch_.data, 0, part};
    return {scratch_.data + p_.batch * part, 0, scratch_.batch_stride - part};
  }

  // Applies each long block, and factors the block after it. Also multiplies `q_adjoint`, if there
  // is one, by their adjoints.
  FusedRows factor_long_blocks(Matrices<const T> a, Matrices<T> q_adjoint, Stream stream) const {
    FusedRows fused(p_.rows);
    for (std::int64_t first = 0; first < schedule_.short_from(); first += kBlock) {
      const auto at_once = fused_update(first, q_adjoint.data);
      if (!at_once) {
        advance_by_products(first, p_.q_cols > 0 && !fused.any(), q_adjoint, stream);
      } else if constexpr (kMayFuse) {
        const std::int64_t end = first + kBlock;
        const Matrices<const T> given = first == 0 ? a.from(0, end) : Matrices<const T>{};
        at_once->reduce({work_.from(first, end), given, sizes_.from(end)}, p_.cols - end, stream);
        fused.add(first);
        factor_block(end, stream);
      }
    }
    return fused;
  }

  // Applies a block, and factors the next.
  void advance_by_products(std::int64_t first, bool keeps_gram, Matrices<T> q_adjoint,
                           Stream stream) const {
    householder::BlockReflector<T> block = reflectors(work_, tau_, first, kBlock);
    const LookAhead ahead = schedule_.look_ahead(first, q_adjoint.data);
    const std::int64_t end = first + block.count;
    const std::int64_t far = ahead == LookAhead::kNothing ? p_.cols : end + schedule_.width(end);
    if (end < far) {
      const Matrices<T> near = work_.from(first, end);
      const std::int64_t weighed = (ahead == LookAhead::kSubtraction ? p_.cols : far) - end;
      const Matrices<T> weights = block.project_neighbours(near, weighed, stream);
      block.weigh(true, weighed, weights, stream);
      block.subtract(near, far - end, weights, stream);
    } else if (keeps_gram) {
      block.compute_gram(stream);
    }

    const int held = far < p_.cols || q_adjoint.data ? schedule_.held(end) : 0;
    const std::int64_t late =
        ahead == LookAhead::kSubtraction ? schedule_.late_from(first) : p_.cols;
    const auto subtract = [&](std::int64_t left, std::int64_t right, int reserved, Stream own) {
      block.reserved = reserved;
      block.subtract(work_.from(first, left), right - left, projections_.from(0, left), own);
    };
    const auto go_on = [&] {
      if (end < p_.reflectors) factor_block(end, stream);
      if (late < p_.cols) subtract(late, p_.cols, current_device().multiprocessors - held, stream);
    };
    const auto catch_up = [&](Stream side) {
      // A product leaves the next block its multiprocessors, unless that should be nearly done.
      std::int64_t hidden = held > 0 ? schedule_.hidden(end) : 0;
      if (held > 0) block.scratch = scratch_part(false);
      const auto reduce = [&](householder::BlockReflector<T> by, Matrices<T> c, std::int64_t cols,
                              Matrices<T> weights) {
        by.reserved = hidden > 0 ? held : 0;
        by.project(c, cols, weights, side);
        by.reserved = hidden > schedule_.bytes_each(first, cols) ? held : 0;
        by.update(true, c, cols, weights, side);
        hidden -= 2 * schedule_.bytes_each(first, cols);
      };
      if (ahead == LookAhead::kWholeUpdate) {
        reduce(block, work_.from(first, far), p_.cols - far, projections_.from(0, far));
      } else if (ahead == LookAhead::kSubtraction) {
        subtract(far, late, held, side);
        hidden = 0;
      }
      if (q_adjoint.data) reduce(for_q(block), q_adjoint.from(first, 0), p_.rows, q_weights_);
    };
    if (held > 0) return fork_join(stream, go_on, catch_up);
    catch_up(stream);
    go_on();
  }

  // The first of them has been factored.
  void factor_short_blocks(Matrices<T> q_adjoint, Stream stream) const {
    const std::int64_t from = schedule_.short_from();
    for (std::int64_t first = from, end; first < p_.reflectors; first = end) {
      end = first + schedule_.width(first);
      if (end < p_.cols) {
        strips(first, end).apply(Applying::kAdjoint, work_.from(first, end), p_.cols - end, stream);
      }
      if (end < p_.reflectors) factor_block(end, stream);
    }
    if (q_adjoint.data && from < p_.reflectors)
      strips(from, p_.reflectors)
          .apply(Applying::kAdjoint, q_adjoint.from(from, 0), p_.rows, stream);
  }

  // Backwards, so that each block meets only the corner of Q that it changes.
  void form_q(Matrices<const T> compact, Matrices<const T> tau, bool has_grams, Matrices<T> q,
              Stream stream) const {
    const std::int64_t short_from = schedule_.short_from();
    const bool has_short = short_from < p_.reflectors;
    if (short_from > 0 || !has_short)
      elementwise(p_.batch, p_.rows, p_.q_cols, SetDiagonal<T>{q, T{1}}, stream);
    if (has_short) {
      strips(short_from, p_.reflectors)
          .apply(Applying::kQToIdentity, q.from(short_from, short_from), p_.q_cols - short_from,
                 stream);
    }
    for (std::int64_t end = short_from; end > 0; end -= kBlock) {
      const std::int64_t first = end - kBlock;
      const householder::BlockReflector<T> block = reflectors(compact, tau, first, kBlock);
      const Matrices<T> corner = q.from(first, first);
      if (!has_grams) {
        if (const auto at_once = as_fused(for_q(block), p_.q_cols - first)) {
          if constexpr (kMayFuse) at_once->apply(corner, p_.q_cols - first, stream);
          continue;
        }
        block.compute_gram(stream);
      }
      for_q(block).apply(corner, p_.q_cols - first, q_weights_, stream);
    }
  }

  void fill_nan_in_q(Matrices<T> q, Stream stream) const {
    if (p_.q_cols > 0) fill_failed<T>(p_.batch, p_.rows, p_.q_cols, q, sizes_.words, stream);
  }

  const Householder p_;
  Schedule<T> schedule_{p_};
  BumpAllocator allocator_;
  Matrices<std::uint64_t> cleared_;
  householder::ColumnSizes<T> sizes_;
  Matrices<T> tau_, projections_, q_weights_, scratch_, work_;
  OrientedResult<T> r_, q_;
  bool weighs_in_r_ = false;
};

}  // namespace jaxlinalg::cuda::qr
