// The eigenvalues of D + z z^T: the roots of f(x) = 1 + sum of mass[i] / (pole[i] - x), where the
// masses are the squares of z. Poles increase, lie a rounding error apart at least, and are O(1).
// With singular values, the poles are the squares of their positions.
#pragma once

#include "cuda/common/lanes.cuh"
#include "cuda/tridiagonal/spectrum.cuh"

namespace jaxlinalg::cuda::tridiagonal {

template <class R>
struct alignas(2 * sizeof(R)) Pole {
  R position, mass;
};

// A root is kept as an offset from its nearer pole. Its distance from every pole is then accurate
// to a relative rounding error, which is what makes the eigenvectors orthogonal.
template <class R>
struct Root {
  R origin, offset;
  bool converged;

  template <Spectrum kOf>
  JAXLINALG_INLINE R distance_to(R position) const {
    return apart<kOf>(position, origin) - offset;
  }

  template <Spectrum kOf>
  JAXLINALG_INLINE R value() const {
    return kSingular<kOf> ? std::sqrt(fma(origin, origin, offset)) : origin + offset;
  }
};

// f at an offset x, and what the iteration needs with it. No pole is nearer than the origin, so
// with these powers of x nothing overflows.
template <class R>
struct SecularSums {
  R value, size;   // f, and the sum of its terms' magnitudes
  R slope, curve;  // x^2 f' and x^3 f'' / 2
};

template <int kLanes, Spectrum kOf, class R>
JAXLINALG_INLINE SecularSums<R> evaluate_secular(const Pole<R>* poles, int count, R origin,
                                                 R inverse_offset) {
  R value = 0, size = 0, slope = 0, curve = 0;
#pragma unroll 4
  for (int i = threadIdx.x % kLanes; i < count; i += kLanes) {
    const Pole<R> pole = poles[i];
    const R ratio = quick_reciprocal(fma(apart<kOf>(pole.position, origin), inverse_offset, R(-1)));
    const R term = pole.mass * ratio;
    value += term;
    size += fabs(term);
    slope = fma(term, ratio, slope);
    curve = fma(term, ratio * ratio, curve);
  }
  return {fma(lanes_sum<kLanes>(value), inverse_offset, R(1)),
          fma(lanes_sum<kLanes>(size), fabs(inverse_offset), R(1)), lanes_sum<kLanes>(slope),
          lanes_sum<kLanes>(curve)};
}

// The zero of the model c - near / x + far / (gap - x) that has `value` at `offset`: between the
// two poles, or with `beyond` on the origin's other side.
template <class R>
JAXLINALG_INLINE R solve_two_poles(R value, R offset, R inverse_offset, R gap, R near, R far,
                                   bool beyond) {
  // The sum c + near + far is formed so that `far` does not cancel when the offset is small.
  const R without_near = gap * fma(near, inverse_offset, value);
  const R far_term = far * quick_reciprocal(gap - offset);
  const R c = fma(-gap, far_term, without_near), rest = fma(-offset, far_term, without_near);
  const R sum = rest + near, difference = rest - near;
  const R radical = root(fma(difference, difference, 4 * near * far)) * (beyond ? -1 : 1);
  const bool alike = (sum < 0) == beyond;
  return gap *
         ((alike ? 2 * near : sum - radical) * quick_reciprocal(alike ? sum + radical : 2 * c));
}

// The root above pole `index`, found by kLanes adjacent lanes together. Lanes with no root to find
// pass a negative index. A step solves a model with two poles that has f's first two derivatives:
// Gragg's scheme, as in R.-C. Li, "Solving secular equations stably and efficiently" (1993).
template <int kLanes, Spectrum kOf, class R>
JAXLINALG_INLINE Root<R> find_root(const Pole<R>* poles, int count, int index, R total_mass) {
  constexpr R kEpsilon = Limits<R>::kEpsilon;
  constexpr R kShortStep = Limits<R>::kSingle ? 3e-3 : 4e-6;  // whose cube is under eps / 3
  constexpr int kMostSteps = 100;
  bool active = index >= 0 && count > 1;
  const bool last = index == count - 1;
  Pole<R> origin{}, other{};
  if (index >= 0) origin = poles[index];
  if (active) other = poles[last ? index - 1 : index + 1];
  R gap = apart<kOf>(other.position, origin.position);
  R offset = !active ? origin.mass : last ? total_mass * (1 + 4 * kEpsilon) : gap / 2;

  R inverse_gap = quick_reciprocal(gap);
  R low = 0, high = offset;  // low < |root's offset| <= high
#pragma unroll 1
  for (int step = 0; step < kMostSteps && warp_any(active); ++step) {
    R inverse = reciprocal(offset);
    auto [value, size, slope, curve] =
        evaluate_secular<kLanes, kOf>(poles, active ? count : 0, origin.position, inverse);
    if (!active) continue;

    if (step == 0 && !last && value < 0) {  // The root is in the upper half.
      const Pole<R> lower = origin;
      origin = other;
      other = lower;
      gap = -gap, inverse_gap = -inverse_gap;
      offset = -offset, inverse = -inverse, curve = -curve;
    }
    ((value < 0) == (offset < 0) ? high : low) = fabs(offset);

    // Halley's step errs by at most its cube, in units of the offset. Unlike the model's, its terms
    // do not cancel, so a short one needs no check.
    if (const R scaled = value * offset; fabs(scaled) <= kShortStep * slope) {
      const R inverse_slope = quick_reciprocal(slope), newton = -scaled * inverse_slope;
      const R bend = newton * curve * inverse_slope;
      offset = fma(offset, fma(newton, fma(bend, bend, -bend), newton), offset);
      active = false;
    }
    active &= fabs(value) > kEpsilon * size && high - low > 2 * kEpsilon * high;
    if (!active) continue;

    // The origin keeps at least its own mass. The first step, from afar, does better with just
    // that.
    const R rest = gap - offset, ratio = rest * inverse;
    const R near = step == 0 ? origin.mass
                             : larger(fma(offset, slope, -rest * curve) * inverse_gap, origin.mass);
    const R far = step == 0 ? other.mass : larger(slope - near, R(0)) * ratio * ratio;
    const R next = solve_two_poles(value, offset, inverse, gap, near, far, last);
    const R distance = offset < 0 ? -next : next;
    if (low < distance && distance < high) {
      offset = next;
    } else {
      const R middle = 4 * low > high ? (low + high) / 2
                       : low > 0      ? root(low) * root(high)
                                      : high / 8;
      offset = copysign(middle, offset);
    }
  }
  return {origin.position, offset, !active};
}

// How far a pole lies from the roots on either side of it.
template <class R>
struct alignas(2 * sizeof(R)) Clearance {
  R below, above;
};

// The mass of pole `index` for which the computed roots are exact (Loewner's formula), as in Gu and
// Eisenstat (1995). Each ratio is one plus a positive term, so rounding errors stay relative.
template <int kLanes, Spectrum kOf, class R>
JAXLINALG_INLINE R exact_mass(const Pole<R>* poles, const Clearance<R>* clearances, int count,
                              int index) {
  R product = 1;
  if (index >= 0) {
    const R position = poles[index].position;
    if (threadIdx.x % kLanes == 0) {
      product = clearances[index].above;
      if (index > 0)
        product *= clearances[index].below * reciprocal(apart<kOf>(position, poles[0].position));
    }
    // A term below the rounding error of 1 would be lost on its own, and many such add up.
    constexpr int kTogether = 32 * kLanes;
#pragma unroll 1
    for (int start = 1 + threadIdx.x % kLanes; start < count; start += kTogether) {
      const Pole<R>* const others = poles + start;
      const Clearance<R>* const beside = clearances + start;
      const int own = index - start, end = smaller(kTogether, count - start);
      R excess = 0;
#pragma unroll 4
      for (int i = 0; i < end; i += kLanes) {
        const Clearance<R> both = beside[i];
        const R term = (i > own ? both.above : both.below) *
                       quick_reciprocal(fabs(apart<kOf>(others[i].position, position)));
        if (i != own) excess += fma(excess, term, term);
      }
      product = fma(product, excess, product);
    }
  }
  return lanes_reduce<kLanes>(product, [](R a, R b) { return a * b; });
}

}  // namespace jaxlinalg::cuda::tridiagonal
