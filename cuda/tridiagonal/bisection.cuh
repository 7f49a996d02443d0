// An eigenvalue of a pencil for each lane. Sturm counts isolate it, at as many points as there are
// lanes to spare (multisection). A safeguarded Newton iteration finishes it.
#pragma once

#include "cuda/tridiagonal/sturm.cuh"

namespace jaxlinalg::cuda::tridiagonal {

// Eigenvalues are numbered by the rows of their block. Those from `first` to before `end` lie here.
template <class W>
struct Bracket {
  W low, high;
  int first, end;

  JAXLINALG_INLINE double width() const { return leading(high - low); }
  JAXLINALG_INLINE bool isolates() const { return end == first + 1; }

  // Keeps the part that has eigenvalue `index`. `count` is the number of the first one above `x`.
  JAXLINALG_INLINE void cut(W x, int count, int index) {
    if (count <= index) {
      low = x, first = larger(first, count);
    } else {
      high = x, end = smaller(end, count);
    }
  }

  // From the nearer end. It is negative outside.
  JAXLINALG_INLINE double clearance(W x) const {
    return smaller(leading(x - low), leading(high - x));
  }
};

// W is double or DoubleDouble.
template <class W>
class Bisection {
  // About the rounding of the recurrence, as a change of the eigenvalues.
  static constexpr double kNoise = sizeof(W) == sizeof(double) ? 0x1p-52 : 0x1p-104;
  static constexpr int kMostNewtonPasses = 48;

 public:
  // Adjacent lanes must have adjacent eigenvalues.
  JAXLINALG_INLINE Bisection(const Pencil& pencil, Unreduced block, int index, Bracket<W> bracket)
      : pencil_(pencil), block_(block), index_(index), bracket_(bracket), isolating_(bracket) {}

  // For all lanes. `x` is a first guess, if the bracket isolates. The result is within 2^-25 of the
  // gap, or a few times the noise.
  JAXLINALG_INLINE W find(W x, bool wanted) {
    const double tolerance = estimate_rsqrt(0x1p25 * block_.size());
    bool guesses = bracket_.isolates();
    double last_step = bracket_.width();
    Sample last = {x};
#pragma unroll 1
    for (int pass = 0; const unsigned waiting = warp_ballot(wanted); ++pass) {
      const bool was_isolated = bracket_.isolates();
      const Sample sample = narrow(waiting, guesses, x);
      if (!wanted) continue;
      if (!was_isolated) isolating_ = bracket_;

      // The other roots' poles add up to at most size / clearance, which bounds Newton's error.
      const bool converged =
          fabs(sample.newton) + kNoise <= tolerance * isolating_.clearance(sample.x);
      if (converged || bracket_.width() <= 4 * kNoise) {
        x = sample.x - W{sample.newton};
        if (!converged && !(bracket_.clearance(x) >= -kNoise)) x = sample.x;
        wanted = false;
        continue;
      }
      const double step = deflated_step(sample, last);
      last = sample;
      x = sample.x - W{step};
      guesses = bracket_.isolates() && bracket_.clearance(x) > 0 && 2 * fabs(step) <= last_step &&
                pass < kMostNewtonPasses;
      last_step = guesses ? fabs(step) : 2 * bracket_.width();
    }
    return x;
  }

 private:
  using Sample = SturmSample<W>;

  JAXLINALG_INLINE static int lane() { return threadIdx.x % kWarp; }

  // How many of the lanes before that one are among `lanes`.
  JAXLINALG_INLINE static int count_before(unsigned lanes, int lane) {
    return count_set_bits(lane >= kWarp ? lanes : lanes & ((1u << larger(lane, 0)) - 1));
  }

  // One pass, in which the lanes that wait share out the whole warp. Those with one bracket cut it
  // into equal parts, unless there is a guess. Returns the sample at one of the new ends.
  JAXLINALG_INLINE Sample narrow(unsigned waiting, bool guesses, W guess) {
    const bool waits = waiting >> lane() & 1;
    const int each = small_quotient(kWarp, count_set_bits(waiting));
    int first = each * count_before(waiting, bracket_.first - index_ + lane());
    int end = each * count_before(waiting, bracket_.end - index_ + lane());
    const double spacing = guesses ? 0 : bracket_.width() * reciprocal(end - first + 1.0);
    if (guesses || !waits) end = first + waits;

    int owner = 0;
#pragma unroll
    for (int bit = kWarp / 2; bit > 0; bit /= 2)
      owner += each * count_before(waiting, owner + bit) <= lane() ? bit : 0;
    const auto owners = [&](auto value) { return shuffle(value, owner, kWarp); };
    const W x =
        owners(guesses ? guess : bracket_.low) + W{owners(spacing) * (lane() - owners(first) + 1)};
    const Unreduced block{owners(block_.begin), owners(block_.end)};
    const bool serves = lane() < owners(end);
    const bool with_slope = warp_any(waits && bracket_.end - bracket_.first <= 2);
    Sample own = {};
    if (serves)
      own = with_slope ? sample_at<true>(x, pencil_, block) : sample_at<false>(x, pencil_, block);

    // A binary search, whose turns are the same for all until their brackets part, even if
    // rounding has made the counts decrease.
    int middle = 0;
#pragma unroll 1
    while (warp_any(first < end)) {
      if (first < end) middle = (first + end) / 2;
      const W point = shuffle(x, middle, kWarp);
      const int count = shuffle(own.count, middle, kWarp);
      if (first >= end) continue;
      bracket_.cut(point, count, index_);
      count <= index_ ? first = middle + 1 : end = middle;
    }
    return {shuffle(x, middle, kWarp), shuffle(own.newton, middle, kWarp)};
  }

  // Takes 1 / newton as the root's pole plus a constant for all the others, through the last two
  // points. A step that is lost in the noise is lengthened, to close the bracket.
  JAXLINALG_INLINE static double deflated_step(const Sample& now, const Sample& last) {
    const double moved = leading(now.x - last.x);
    const double share = now.newton * last.newton * reciprocal((last.newton - now.newton) * moved);
    const double step =
        share < 0.25 ? 2 * share * moved * reciprocal(1 + root(1 - 4 * share)) : now.newton;
    return fabs(step) < 2 * kNoise ? copysign(2 * kNoise, step) : step;
  }

  const Pencil& pencil_;
  const Unreduced block_;
  const int index_;
  Bracket<W> bracket_, isolating_;  // The second is the widest that has no other eigenvalue.
};

}  // namespace jaxlinalg::cuda::tridiagonal
