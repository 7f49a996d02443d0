// The steps of one merge of Cuppen's divide and conquer, wherever its arrays are kept.
//
// A merge solves D + rho z z^T, where D has the eigenvalues of two halves and z the rows of their
// eigenvectors that meet at the tear. kLanes adjacent lanes work on each eigenvalue.
#pragma once

#include "cuda/common/scaling.cuh"
#include "cuda/tridiagonal/secular.cuh"
#include "cuda/tridiagonal/sorting.cuh"

namespace jaxlinalg::cuda::tridiagonal {

// Rows and columns [begin, end), torn before `middle`.
struct Span {
  int begin, middle, end;
};

// An eigenvalue of one of the halves, in sorted order. Deflation decides what becomes of it.
//  - With a negligible z it is dropped: its eigenvector stays.
//  - The first of a run of nearly equal ones yields a root.
//  - A later one yields the combination of the run so far that is orthogonal to z.
template <class R>
struct alignas(16) Entry {
  R value, z;
  R run_mass = 0;  // the sum of z^2 over the run before this entry
  short pole = -1, start = 0;

  JAXLINALG_INLINE bool dropped() const { return pole < 0; }
  JAXLINALG_INLINE bool has_root(int place) const { return pole >= 0 && start == place; }
};

// The tear's coupling, with the merge scaled so that its largest number is about one.
template <class R>
struct Tear {
  Scale<R> scale;
  R coupling, tolerance;

  JAXLINALG_INLINE static Tear scaled(R coupling, R largest_value) {
    const R largest = larger(largest_value, fabs(coupling));
    const auto scale = Scale<R>::to(0, magnitude(largest));
    return {scale, coupling * scale.factor(), Limits<R>::kEpsilon * (largest * scale.factor())};
  }

  JAXLINALG_INLINE Entry<R> entry(R value, bool upper_half, R first_row, R last_row) const {
    return {value * scale.factor(), upper_half ? last_row : coupling < 0 ? -first_row : first_row};
  }
};

// LAPACK's two tests (xLAED2) on the entries in order. A run of close values becomes a single pole.
template <class R, Spectrum kOf>
struct Deflation {
  R rho, tolerance;
  int count = 0, start = 0;
  R position = 0, mass = 0, total = 0;

  JAXLINALG_INLINE bool keeps(const Entry<R>& entry) const {
    return rho * fabs(entry.z) > tolerance;
  }

  JAXLINALG_INLINE void start_run(int poles, int place, R value, R square) {
    count = poles;
    start = place;
    position = value;
    mass = square;
  }

  // Unless it drops the entry, it has changed the last pole.
  JAXLINALG_INLINE void take(Entry<R>& entry, int place) {
    if (!keeps(entry)) return;
    const R square = entry.z * entry.z, joined = square + mass, gap = entry.value - position;
    // Both sides are over the tolerance, or their products of small numbers would underflow.
    const R spread = gap * entry.z * quick_reciprocal(tolerance);
    entry.run_mass = mass;
    if (count > 0 && spread * spread * mass <= joined * joined) {
      // A share above one, by rounding, would make a singular value negative.
      const R shift = gap * smaller(square * quick_reciprocal(joined), R(1));
      entry.value -= shift;
      position += shift;
      mass = joined;
    } else {
      start_run(count + 1, place, entry.value, square);
    }
    entry.pole = count - 1;
    entry.start = start;
    total += square;
  }

  JAXLINALG_INLINE R unit_mass() const { return kSingular<kOf> ? rho * rho : rho; }
  JAXLINALG_INLINE Pole<R> last_pole() const { return {position, unit_mass() * mass}; }

  // The margin covers the rounding of this sum, which must bound the last root.
  JAXLINALG_INLINE R total_mass(int entries) const {
    return unit_mass() * total * (1 + entries * Limits<R>::kEpsilon);
  }
};

// An old eigenvalue, in its column's order, as the new eigenvectors need it. `edge` is the entry of
// its eigenvector that lies at an end of the merged span.
template <class R>
struct alignas(16) Source {
  R pole, weight, z, edge;
};

// A new eigenvector, in the basis of the old ones, before normalisation.
template <class R, Spectrum kOf>
struct Combination {
  Root<R> root;
  R z, own;
  int start, place;

  JAXLINALG_INLINE static Combination of(const Entry<R>& entry, int place, const Root<R>& root) {
    const R own = entry.has_root(place) ? 0 : entry.dropped() ? 1 : -entry.run_mass;
    return {root, entry.z, own, entry.dropped() ? place : entry.start, place};
  }

  // The coefficient of a root's eigenvector.
  JAXLINALG_INLINE R secular(const Source<R>& source) const {
    return source.weight * quick_reciprocal(root.template distance_to<kOf>(source.pole));
  }

  // Without a root, it is zero but for the places from `start` to `place`.
  JAXLINALG_INLINE R coefficient(const Source<R>& source, int source_place) const {
    const R of_root = secular(source);
    const R rotated = within(source_place - start, place - start) ? source.z * z : 0;
    return own == 0 ? of_root : source_place == place ? own : rotated;
  }
};

// What deflation leaves of a merge. All lanes of a warp must call its functions.
template <class R, int kLanes, Spectrum kOf>
struct SecularEquation {
  const Pole<R>* poles;
  Clearance<R>* clearances;
  int count;

  // The entry's root, if it has one, whose distances to the poles beside it are noted.
  JAXLINALG_INLINE Root<R> solve(const Entry<R>& entry, int place, R total_mass) const {
    const int below = entry.has_root(place) ? entry.pole : -1, above = below + 1;
    const Root<R> found = find_root<kLanes, kOf>(poles, count, below, total_mass);
    if (below >= 0 && threadIdx.x % kLanes == 0) {
      clearances[below].above = -found.template distance_to<kOf>(poles[below].position);
      if (above < count)
        clearances[above].below = found.template distance_to<kOf>(poles[above].position);
    }
    return found;
  }

  // Needs the notes of all roots.
  JAXLINALG_INLINE Source<R> source(const Entry<R>& entry, R edge) const {
    constexpr R kFarAway = 1024;  // from every root
    const R mass = exact_mass<kLanes, kOf>(poles, clearances, count, entry.pole);
    if (entry.dropped()) return {kFarAway, 0, 0, edge};
    const Pole<R> pole = poles[entry.pole];
    // Near zero, squares lie so close together that the coefficients' own squares would overflow.
    constexpr R kUnit = kSingular<kOf> ? Limits<R>::kEpsilon : 1;
    return {pole.position, root(mass * reciprocal(pole.mass)) * entry.z * kUnit, entry.z, edge};
  }
};

template <Spectrum kOf, class R>
JAXLINALG_INLINE R merged_value(const Entry<R>& entry, int place, const Root<R>& root,
                                Scale<R> scale) {
  return (entry.has_root(place) ? root.template value<kOf>() : entry.value) * scale.inverse();
}

}  // namespace jaxlinalg::cuda::tridiagonal
