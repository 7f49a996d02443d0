// The implicit QL iteration with Wilkinson's shift (LAPACK's xSTEQR), in one thread's registers.
#pragma once

#include "cuda/common/scaling.cuh"

namespace jaxlinalg::cuda::tridiagonal {

template <class R, int kSize>
struct QlIteration {
  R d[kSize], e[kSize];

  // Each bulge grows by this, which keeps the squares from underflowing.
  JAXLINALG_INLINE static R least() { return Scale<R>{-Exponent<R>::kRoomy}.factor(); }

  // Bit i is set while e[i] matters. The relative test keeps the small eigenvalues of a graded
  // matrix. The floor, eps^2 of the largest entry, keeps the squares of e from underflowing.
  JAXLINALG_INLINE unsigned live_couplings(R floor) const {
    unsigned live = 0;
#pragma unroll
    for (int i = kSize - 2; i >= 0; --i) {
      const R negligible = fma(fabs(d[i]) + fabs(d[i + 1]), Limits<R>::kEpsilon / 4, floor);
      // By the sign bit, since comparisons would queue for one predicate register.
      live = live << 1 | static_cast<unsigned>(high_word(negligible - fabs(e[i]))) >> 31;
    }
    return live;
  }

  // The eigenvalue of the 2 x 2 block at `top` that is nearer to d[top].
  JAXLINALG_INLINE R wilkinson_shift(int top) const {
    R first = d[0], second = d[1], coupling = e[0];
#pragma unroll
    for (int i = 1; i < kSize - 1; ++i) {
      first = i == top ? d[i] : first;
      second = i == top ? d[i + 1] : second;
      coupling = i == top ? e[i] : coupling;
    }
    const R half_gap = (second - first) / 2;
    const R radius = copysign(root(fma(half_gap, half_gap, coupling * coupling)), half_gap);
    return fma(-coupling, coupling * quick_reciprocal(half_gap + radius), first);
  }

  // Chases a bulge up through the couplings of `block`, a run of bits, and calls rotate(i, c, s)
  // for each rotation. Those of a group have no branch between them, so that one's work hides the
  // next one's chain. Any that lie outside the block are the identity.
  template <class Rotate>
  JAXLINALG_INLINE void sweep(unsigned block, Rotate rotate) {
    constexpr int kGroup = Limits<R>::kSingle && kSize > 8 ? 3 : 1;
    const R shift = wilkinson_shift(lowest_set_bit(block));
    const unsigned follows = block & block >> 1;
    R c = 1, s = 1;  // So a first bulge is its coupling, unless the group has identities before it.
    int sign = 0;    // the bulge's
#pragma unroll
    for (int top = (kSize - 2) / kGroup * kGroup; top >= 0; top -= kGroup) {
      if ((block >> top) % (1 << kGroup) == 0) continue;
#pragma unroll
      for (int i = smaller(top + kGroup, kSize - 1) - 1; i >= top; --i) {
        const bool within = kGroup == 1 || (block >> i & 1), goes_on = follows >> i & 1;
        sign = (kGroup == 1 || goes_on ? sign : 0) ^ high_word(e[i]);
        const R nudge = copysign(least(), from_high_word<R>(sign));
        const R target = goes_on ? e[i + 1] : within ? d[i + 1] - shift : 1;
        const R bulge = kGroup == 1 || goes_on ? fma(s, e[i], nudge) : within ? e[i] : 0;
        const R kept = c * e[i], square = fma(bulge, bulge, target * target);
        const R inverse = inverse_root(square);
        const R mixed = fma(d[i] - d[i + 1], bulge, 2 * target * kept) * inverse;
        c = target * inverse;
        s = bulge * inverse;
        e[i + 1] = within ? square * inverse : e[i + 1];  // Below the block it is never read again.
        d[i + 1] = fma(s, mixed, d[i + 1]);
        d[i] = fma(-s, mixed, d[i]);
        e[i] = fma(c, mixed, -kept);
        rotate(i, c, s);
      }
    }
  }

  // Leaves the eigenvalues in d, in no order. Returns whether it converged.
  template <class Rotate>
  JAXLINALG_INLINE bool run(Rotate rotate) {
    R largest = 0;
#pragma unroll
    for (int i = 0; i < kSize; ++i) largest = larger(largest, larger(fabs(d[i]), fabs(e[i])));
    const R floor = fma(largest, Limits<R>::kEpsilon * Limits<R>::kEpsilon, 16 * least());

    unsigned live = ~0u;
#pragma unroll 1
    for (int sweeps = 0; sweeps < 30 * kSize; ++sweeps) {
      live &= live_couplings(floor);
      if (live == 0) break;
      sweep(live & ~(live + (live & -live)), rotate);  // the lowest run
    }
    return live == 0;
  }

  // Where each entry of d goes when sorted. Equal entries keep their order.
  JAXLINALG_INLINE void rank(int (&ranks)[kSize]) const {
#pragma unroll
    for (int i = 0; i < kSize; ++i) ranks[i] = i;
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
#pragma unroll
      for (int j = 0; j < kSize; ++j) {
        if (j > i && d[j] < d[i]) {
          ++ranks[i];
          --ranks[j];
        }
      }
    }
  }

  // The same for entry j alone, which is `value`.
  JAXLINALG_INLINE int rank_of(int j, R value) const {
    int before = 0;
#pragma unroll
    for (int i = 0; i < kSize; ++i) before += i < j ? !(value < d[i]) : d[i] < value;
    return before;
  }
};

}  // namespace jaxlinalg::cuda::tridiagonal
