// Cuppen's divide and conquer for a tridiagonal matrix in one block's shared memory.
//
// The matrix is torn into leaves of size 1 or 2 along a balanced tree, and all merges of a level
// run together, with kLanes adjacent lanes for each eigenvalue. A merge needs only the first and
// last row of its halves' eigenvectors, so those are kept apart and the rest can be left out.
#pragma once

#include "cuda/common/scaling.cuh"
#include "cuda/common/team.cuh"
#include "cuda/eigh/secular.cuh"

namespace jaxlinalg::cuda {

// A node of the tree: rows and columns [begin, end), torn before `middle`.
struct Span {
  int begin, middle, end;

  JAXLINALG_INLINE static Span around(int index, int n, int depth) {
    const int node = small_quotient(((index + 1) << depth) - 1, n);
    return {node * n >> depth, (2 * node + 1) * n >> (depth + 1), (node + 1) * n >> depth};
  }
};

// Each column holds the rows of its own node, from the top. The stride is an odd number of packs.
template <class R, int kSize>
struct alignas(16) NodeVectors {
  R columns[kSize][(ceil_div(kSize, Pack<R>::kSize) | 1) * Pack<R>::kSize];
};

template <class R, int kSize, int kLanes>
struct DivideAndConquer {
  using Team = cuda::Team<kSize * kLanes>;
  using Vectors = NodeVectors<R, kSize>;
  static constexpr int kPack = Pack<R>::kSize;

  // An eigenvalue of one of the halves, in sorted order. Deflation decides what becomes of it.
  //  - With a negligible z it is dropped (pole < 0): its eigenvector stays.
  //  - The first of a run of nearly equal ones (start == its place) yields a root.
  //  - A later one yields the combination of the run so far that is orthogonal to z.
  struct alignas(4 * sizeof(R)) Entry {
    R value, z;
    R run_mass;  // the sum of z^2 over the run before this entry
    short pole, start;
  };

  // The same eigenvalue, in its column's order, as the new eigenvectors need it.
  struct alignas(4 * sizeof(R)) Source {
    R pole, weight, z, edge;
  };

  // One of the new eigenvectors, in the basis of the old ones, before normalisation.
  struct Combination {
    Root<R> root;
    R z, own;
    int start, place;

    JAXLINALG_INLINE R coefficient(const Source& source, int source_place) const {
      const R secular = source.weight * quick_reciprocal(root.distance_to(source.pole));
      const R rotated = within(source_place - start, place - start) ? source.z * z : 0;
      return own == 0 ? secular : source_place == place ? own : rotated;
    }
  };

  union {
    Entry entries[kSize];
    Source sources[kSize];
  };
  Pole<R> poles[kSize];
  Clearance<R> clearances[kSize];
  R first_row[kSize], last_row[kSize];
  R total_mass[kSize / 2];  // by half of the node's first index, like `pole_count`
  unsigned char pole_count[kSize / 2];
  unsigned char column_at[kSize], place_of[kSize];

  JAXLINALG_INLINE static int index() { return threadIdx.x / kLanes; }
  JAXLINALG_INLINE static int lane() { return threadIdx.x % kLanes; }

  // Replaces d by the eigenvalues, in no order, and fills `vectors` unless it is null. Returns
  // whether all converged. Ends with a barrier.
  JAXLINALG_INLINE bool solve(R* d, const R* e, int n, Vectors* vectors) {
    int depth = 0;
    while (n > (2 << depth)) ++depth;
    solve_leaves(d, e, n, depth, vectors);
    bool converged = true;
#pragma unroll 1
    while (--depth >= 0) {
      Team::sync();
      converged &= merge(d, e, n, depth, vectors);
    }
    return !block_any(!converged);
  }

  // Where d[index()] goes when d[begin, end) is sorted, and the largest magnitude there.
  JAXLINALG_INLINE static int sorted_place(const R* d, int begin, int end, R& largest) {
    const R value = begin < end ? d[index()] : 0;
    int before = 0;
#pragma unroll 4
    for (int i = begin + lane(); i < end; i += kLanes) {
      before += d[i] < value || (d[i] == value && i < index());
      largest = larger(largest, fabs(d[i]));
    }
    largest = lanes_max<kLanes>(largest);
    return begin + lanes_sum<kLanes>(before);
  }

 private:
  JAXLINALG_INLINE void solve_leaves(R* d, const R* e, int n, int depth, Vectors* vectors) {
    const int i = index();
    if (i >= n || lane() != 0) return;
    const Span leaf = Span::around(i, n, depth);
    if (i != leaf.begin) return;
    if (i > 0) d[i] -= fabs(e[i - 1]);
    if (leaf.end < n) d[leaf.end - 1] -= fabs(e[leaf.end - 1]);

    R c = 1, s = 0;
    if (leaf.end - i == 2) {
      const R half_gap = (d[i + 1] - d[i]) / 2, square = fma(half_gap, half_gap, e[i] * e[i]);
      const R tangent = square < Limits<R>::kSafeSquare
                            ? 0
                            : e[i] * reciprocal(half_gap + copysign(root(square), half_gap));
      c = inverse_root(fma(tangent, tangent, R(1)));
      s = tangent * c;
      d[i] = fma(-tangent, e[i], d[i]);
      d[i + 1] = fma(tangent, e[i], d[i + 1]);
      set_leaf_vector(i + 1, s, c, vectors);
    }
    set_leaf_vector(i, c, leaf.end - i == 2 ? -s : c, vectors);
  }

  JAXLINALG_INLINE void set_leaf_vector(int column, R first, R last, Vectors* vectors) {
    first_row[column] = first;
    last_row[column] = last;
    if (!vectors) return;
    vectors->columns[column][0] = first;
    vectors->columns[column][1] = last;
  }

  // Solves D + rho z z^T, where z is the rows of the halves' eigenvectors that meet at the tear.
  JAXLINALG_INLINE bool merge(R* d, const R* e, int n, int depth, Vectors* vectors) {
    const int i = index();
    const bool present = i < n, writes = present && lane() == 0;
    const Span node = present ? Span::around(i, n, depth) : Span{0, 0, 0};
    const R coupling = present ? e[node.middle - 1] : 0;

    R largest = fabs(coupling);
    const int place = sorted_place(d, node.begin, node.end, largest);
    const auto scale = Scale<R>::to(0, magnitude(largest));
    const R rho = fabs(coupling) * scale.factor();
    if (writes) {
      entries[place].value = d[i] * scale.factor();
      entries[place].z = i < node.middle ? last_row[i]
                         : coupling < 0  ? -first_row[i]
                                         : first_row[i];
      column_at[place] = i;
      place_of[i] = place;
    }
    Team::sync();
    if (writes && i == node.begin)
      deflate(node, rho, Limits<R>::kEpsilon * (largest * scale.factor()));
    Team::sync();

    // From here on the lanes of index i speak for the entry in place i.
    const Entry entry = present ? entries[i] : Entry{0, 0, 0, -1, 0};
    const Pole<R>* const node_poles = poles + node.begin;
    Clearance<R>* const node_clearances = clearances + node.begin;
    const int count = pole_count[node.begin / 2];
    const bool dropped = entry.pole < 0, has_root = !dropped && entry.start == i;
    const Root<R> found = find_root<kLanes>(node_poles, count, has_root ? entry.pole : -1,
                                            total_mass[node.begin / 2]);
    if (writes) d[i] = (has_root ? found.origin + found.offset : entry.value) * scale.inverse();
    if (writes && has_root) {
      const int below = entry.pole, above = below + 1;
      node_clearances[below].above = -found.distance_to(node_poles[below].position);
      if (above < count)
        node_clearances[above].below = found.distance_to(node_poles[above].position);
    }
    if (depth == 0 && !vectors) return found.converged;
    Team::sync();

    const R mass = exact_mass<kLanes>(node_poles, node_clearances, count, entry.pole);
    if (writes) {
      const int column = column_at[i];
      const R edge = column < node.middle ? first_row[column] : last_row[column];
      constexpr R kFarAway = 1024;  // from every root
      Source source{kFarAway, 0, 0, edge};
      if (!dropped) {
        const Pole<R> pole = node_poles[entry.pole];
        source = {pole.position, root(mass * reciprocal(pole.mass)) * entry.z, entry.z, edge};
      }
      sources[column] = source;
    }
    Team::sync();

    const R own = has_root ? 0 : dropped ? 1 : -entry.run_mass;
    const Combination combination{found, entry.z, own, dropped ? i : entry.start, i};
    if (vectors) {
      combine_fitting<kMostRows>(node, combination, vectors, ceil_div(n, 2 << depth));
    } else {
      combine<0>(node, combination, nullptr);
    }
    return found.converged;
  }

  // LAPACK's two tests (xLAED2), by one thread. A run of close values becomes a single pole.
  JAXLINALG_INLINE void deflate(const Span& node, R rho, R tolerance) {
    int count = 0, start = 0;
    R position = 0, mass = 0, total = 0;
#pragma unroll 2
    for (int i = node.begin; i < node.end; ++i) {
      Entry entry = entries[i];
      entry.pole = -1;
      if (rho * fabs(entry.z) > tolerance) {
        const R square = entry.z * entry.z, joined = square + mass, gap = entry.value - position;
        // Both sides are over the tolerance, or their products of small numbers would underflow.
        const R apart = gap * entry.z * quick_reciprocal(tolerance);
        entry.run_mass = mass;
        if (count > 0 && apart * apart * mass <= joined * joined) {
          const R shift = gap * (square * quick_reciprocal(joined));
          entry.value -= shift;
          position += shift;
          mass = joined;
        } else {
          ++count;
          start = i;
          position = entry.value;
          mass = square;
        }
        entry.pole = count - 1;
        entry.start = start;
        poles[node.begin + count - 1] = {position, rho * mass};
        total += square;
      }
      entries[i] = entry;
    }
    pole_count[node.begin / 2] = count;
    // The margin covers the rounding of this sum, which must bound the last root.
    total_mass[node.begin / 2] = rho * total * (1 + (node.end - node.begin) * Limits<R>::kEpsilon);
  }

  // A new eigenvector's lanes share its two halves, and with four lanes the rows of each half.
  static constexpr int kHalvesPerLane = kLanes == 1 ? 2 : 1;
  static constexpr int kParts = kLanes == 1 ? 1 : kLanes / 2;
  static constexpr int kMostRows = kSize / 2 / kParts;
  static_assert(kMostRows % kPack == 0);

  template <int kRows>
  JAXLINALG_INLINE void combine_fitting(const Span& node, const Combination& combination,
                                        Vectors* vectors, int half_size) {
    constexpr int kFewer = round_up(kRows / 2, kPack);
    if constexpr (kFewer < kRows && kFewer >= 4) {
      if (half_size <= kFewer * kParts) {
        return combine_fitting<kFewer>(node, combination, vectors, half_size);
      }
    }
    combine<kRows>(node, combination, vectors);
  }

  // Multiplies the halves' eigenvectors by the combination, whose entries are made as they are
  // needed. Rows beyond a half's size collect garbage and are not stored.
  template <int kRows>
  JAXLINALG_INLINE void combine(const Span& node, const Combination& combination,
                                Vectors* vectors) {
    const int top = lane() / 2 * kRows;
    R rows[kHalvesPerLane][larger(kRows, 1)] = {}, edges[kHalvesPerLane] = {}, square = 0;
#pragma unroll
    for (int h = 0; h < kHalvesPerLane; ++h) {
      const bool lower = (h + lane()) % 2;
      const int end = lower ? node.end : node.middle;
#pragma unroll 2
      for (int column = lower ? node.middle : node.begin; column < end; ++column) {
        const Source source = sources[column];
        const R coefficient = combination.coefficient(source, place_of[column]);
        square = add_square(square, coefficient);
        edges[h] = fma(source.edge, coefficient, edges[h]);
#pragma unroll
        for (int r = 0; r < kRows; r += kPack) {
          const Pack<R> pack = load_pack(&vectors->columns[column][top + r]);
#pragma unroll
          for (int k = 0; k < kPack; ++k)
            rows[h][r + k] = fma(pack.at[k], coefficient, rows[h][r + k]);
        }
      }
    }
    const R normaliser = inverse_root(lanes_sum<smaller(kLanes, 2)>(square));
    if constexpr (kRows > 0) Team::sync();
    if (node.end == 0) return;

#pragma unroll
    for (int h = 0; h < kHalvesPerLane; ++h) {
      const bool lower = (h + lane()) % 2;
      if (lane() < 2) (lower ? last_row : first_row)[index()] = edges[h] * normaliser;
      const int offset = lower ? node.middle - node.begin : 0;
      const int size = (lower ? node.end : node.middle) - node.begin - offset;
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        if (top + r < size) vectors->columns[index()][offset + top + r] = rows[h][r] * normaliser;
      }
    }
  }
};

}  // namespace jaxlinalg::cuda
