// Decides how a blocked QR cuts its columns into blocks, and what runs beside each.
//
// A block of a few matrices keeps few multiprocessors busy. The others meanwhile apply the last
// block to the columns further right, and to Q.
#pragma once

#include "cuda/householder/panels.h"
#include "cuda/householder/strips.h"
#include "cuda/qr/routes.h"

namespace jaxlinalg::cuda::qr {

// What the columns beyond the next block get of this one while that is factored.
enum class LookAhead { kNothing, kSubtraction, kWholeUpdate };

// A block goes by its `first` column.
template <class T>
class Schedule {
  using Panels = householder::PanelPlan<T>;

 public:
  static constexpr int kBlock = householder::kMostReflectors<T>;

  // Reflectors that are given may have entries of any size, which strips do not take.
  explicit Schedule(const Householder& problem)
      : p_(problem), short_from_(round_up(p_.reflectors, kBlock)) {
    const std::int64_t long_rows = p_.rows - householder::StripReflectors<T>::kFewRows;
    if (p_.r_rows > 0)
      short_from_ = smaller(short_from_, round_up(larger<std::int64_t>(0, long_rows), kBlock));
  }

  // The first block that strips apply.
  std::int64_t short_from() const { return short_from_; }

  // Makes that block a long one, which changes the other answers.
  void take_from_strips() { short_from_ += kBlock; }

  int width(std::int64_t first) const {
    const int rest = static_cast<int>(p_.reflectors - first);
    const bool at_once =
        rest <= kBlock || (first >= short_from_ && Panels::suits_two_blocks(shape(first, rest)));
    return at_once ? rest : kBlock;
  }

  Panels plan(std::int64_t first) const { return Panels::of(shape(first, width(first))); }

  // As PanelPlan's.
  int held(std::int64_t first) const {
    return first < p_.reflectors ? plan(first).held(p_.batch) : 0;
  }

  // Of `cols` columns from row `first` down, for each multiprocessor.
  std::int64_t bytes_each(std::int64_t first, std::int64_t cols) const {
    return p_.batch * (p_.rows - first) * cols * std::int64_t{sizeof(T)} /
           current_device().multiprocessors;
  }

  // The `bytes_each` that the other multiprocessors take while the block is factored.
  std::int64_t hidden(std::int64_t first) const {
    const int all = current_device().multiprocessors;
    const Panels parts = plan(first);
    return std::int64_t{limits().hidden_each} *
           ceil_div(width(first), smaller(parts.width, kBlock)) * (all - parts.held(p_.batch)) /
           all;
  }

  // Forwards, a square Q costs half as much again, which pays while the blocks hide it.
  bool forms_q_alongside() const {
    return p_.q_cols == p_.rows && short_from_ > 0 && held(kBlock) > 0 &&
           bytes_each(0, p_.rows) <= limits().most_q_alongside_each;
  }

  // Whether the columns right of the first block are scaled while that is factored.
  bool scales_ahead() const {
    return bytes_each(0, p_.cols - kBlock) >= limits().least_scaled_ahead_each && short_from_ > 0 &&
           held(0) > 0;
  }

  // The columns must be worth the further launches, and Q must not fill that time. If their
  // subtraction fills it alone, their weights are found sooner with the next block's.
  LookAhead look_ahead(std::int64_t first, bool with_q) const {
    const std::int64_t next = first + kBlock;
    if (held(next) == 0) return LookAhead::kNothing;
    const std::int64_t bytes = bytes_each(first, p_.cols - next - width(next));
    if (bytes < limits().least_ahead_each ||
        (with_q && bytes_each(first, p_.rows) > limits().most_q_beside_ahead_each))
      return LookAhead::kNothing;
    return bytes > hidden(next) ? LookAhead::kSubtraction : LookAhead::kWholeUpdate;
  }

  // With kSubtraction, the first of the columns that the next panel's multiprocessors take when it
  // is factored: their share of what remains then. A subtraction gets through twice `hidden`.
  std::int64_t late_from(std::int64_t first) const {
    const std::int64_t next = first + kBlock, far = next + width(next), cols = p_.cols - far;
    const double remaining = cols * (1 - 2.0 * hidden(next) / bytes_each(first, cols));
    const auto share =
        static_cast<std::int64_t>(remaining * held(next) / current_device().multiprocessors);
    const std::int64_t late = far + round_up(cols - share - kBlock / 4, kBlock);
    return p_.cols - late < kBlock / 2 ? p_.cols : late;
  }

 private:
  static const auto& limits() { return current_device().tuning->qr; }

  householder::Panel<T> shape(std::int64_t first, int cols) const {
    return {p_.batch, p_.rows - first, cols};
  }

  Householder p_;
  std::int64_t short_from_;
};

}  // namespace jaxlinalg::cuda::qr
