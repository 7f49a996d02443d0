// The implicit QL iteration on real tridiagonal matrices whose largest entries are near 1.
//
// Each lane works on the first unreduced block of its own matrix. A sweep covers the blocks of all
// lanes, and leaves a lane's entries alone outside its block, so each lane does exactly the
// arithmetic that it would do alone.
#pragma once

#include "cpu/lanes/pack.h"

namespace jaxlinalg::cpu::lanes::JAXLINALG_ISA {

template <typename R>
class ImplicitQl {
  using V = Vector<R>;

 public:
  struct Rotation {
    V c, s;
  };

  explicit ImplicitQl(Index n) : n_(n), d_(n), e_(n), rotations_(n) {}

  V* diagonal() const { return d_.data(); }
  V* off_diagonal() const { return e_.data(); }

  // Leaves the eigenvalues on the diagonal, in no order, and returns which lanes converged. After
  // each sweep, `rotate(rotations, low, high)` must rotate columns i and i + 1 for i from
  // `high - 1` down to `low`.
  template <typename Rotate>
  Mask<R> run(Rotate rotate) {
    e_[n_ - 1] = V();
    Index low = 0;
    for (Index sweeps = 0;; ++sweeps) {
      const Block block = deflate(low);
      const Mask<R> done = block.bottom == 0;
      if (!any(~done) || sweeps == kSweepsPerValue * n_) return done;
      Index high = n_ - 1;
      while (!any(block.bottom == R(high))) --high;
      while (!any(block.top == R(low))) ++low;
      sweep(block, low, high);
      rotate(rotations_.data(), low, high);
    }
  }

 private:
  static constexpr Index kSweepsPerValue = 30;
  static constexpr R kEpsilon = Limits<R>::epsilon();

  struct Block {
    V top, bottom, shift;  // `bottom` is 0 in a lane that has no block left
  };

  // Zeroes the negligible couplings. The relative test keeps the small eigenvalues of a graded
  // matrix; the floor keeps the couplings' squares from underflowing.
  Block deflate(Index low) {
    const V *d = d_.data(), none = broadcast<R>(n_);
    V* e = e_.data();
    V top = none, bottom{}, end = none - 1, place = end, first{}, second{},
      coupling = broadcast<R>(1);
    for (Index i = n_ - 2; i >= low; --i) {
      const V size = magnitude(d[i]) + magnitude(d[i + 1]);
      const Mask<R> live = magnitude(e[i]) > size * (kEpsilon / 4) + kEpsilon * kEpsilon;
      place -= 1;
      e[i] = select(live, e[i], V());
      end = select(live, end, place);
      top = select(live, place, top);
      bottom = select(live, end, bottom);
      first = select(live, d[i], first);
      second = select(live, d[i + 1], second);
      coupling = select(live, e[i], coupling);
    }
    // Wilkinson's shift: the eigenvalue of the top 2 x 2 block that is nearer to its first entry.
    const V half_gap = (second - first) / 2;
    const V radius = with_sign_of(half_gap, root(square(half_gap) + square(coupling)));
    return {top, bottom, first - square(coupling) / (half_gap + radius)};
  }

  // Chases a bulge from the bottom of each block to its top.
  void sweep(const Block& block, Index low, Index high) {
    constexpr R kSafeSquare = Limits<R>::min() / kEpsilon;
    const V one = broadcast<R>(1);
    V *d = d_.data(), *e = e_.data();
    V c = one, s{}, place = broadcast<R>(high), d_below = d[high], e_below = e[high];
    for (Index i = high - 1; i >= low; --i) {
      const Mask<R> starts = place == block.bottom;
      place -= 1;
      const Mask<R> inside = (place >= block.top) & (place < block.bottom);
      const V bulge = select(starts, one, s) * e[i], kept = c * e[i];
      const V target = select(starts, d_below - block.shift, e_below);
      const V sum = square(bulge) + square(target), norm = root(sum);
      const Mask<R> turns = inside & (sum >= kSafeSquare);
      c = select(turns, target / norm, one);
      s = select(turns, bulge / norm, V());
      rotations_[i] = {c, s};
      const V mixed = (d[i] - d_below) * s + 2 * c * kept;
      e[i + 1] = select(inside, select(turns & ~starts, norm, V()), e_below);
      d[i + 1] = select(inside, d_below + s * mixed, d_below);
      d_below = select(inside, d[i] - s * mixed, d[i]);
      e_below = select(inside, c * mixed - kept, e[i]);
    }
    d[low] = d_below;
    e[low] = e_below;
  }

  Index n_;
  Scratch<V> d_, e_;
  Scratch<Rotation> rotations_;
};

}  // namespace jaxlinalg::cpu::lanes::JAXLINALG_ISA
