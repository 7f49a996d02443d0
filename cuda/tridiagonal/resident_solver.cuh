// Cuppen's divide and conquer for a tridiagonal matrix in one block's shared memory.
//
// The matrix is torn into leaves of size 1 or 2 along a balanced tree, and all merges of a level
// run together, with kLanes adjacent lanes for each eigenvalue. A merge needs only the first and
// last row of its halves' eigenvectors, so those are kept apart and the rest can be left out.
#pragma once

#include "cuda/common/rotation.cuh"
#include "cuda/common/team.cuh"
#include "cuda/tridiagonal/merge.cuh"

namespace jaxlinalg::cuda::tridiagonal {

// The node at this depth of the tree that holds `index`.
JAXLINALG_INLINE Span node_around(int index, int n, int depth) {
  const int node = small_quotient(((index + 1) << depth) - 1, n);
  return {node * n >> depth, (2 * node + 1) * n >> (depth + 1), (node + 1) * n >> depth};
}

// Each column holds the rows of its own node, from the top. The stride is an odd number of packs.
template <class R, int kSize>
struct alignas(16) NodeVectors {
  R columns[kSize][(ceil_div(kSize, Pack<R>::kSize) | 1) * Pack<R>::kSize];
};

template <class R, int kSize, int kLanes, Spectrum kOf = Spectrum::kEigenvalues>
struct ResidentSolver {
  using Team = cuda::Team<kSize * kLanes>;
  using Vectors = NodeVectors<R, kSize>;
  static constexpr int kPack = Pack<R>::kSize;

  union {
    Entry<R> entries[kSize];
    Source<R> sources[kSize];
  };
  Pole<R> poles[kSize];
  Clearance<R> clearances[kSize];
  R first_row[kSize], last_row[kSize];
  R total_mass[kSize / 2];  // by half of the node's first index, like `pole_count`
  unsigned char pole_count[kSize / 2];
  unsigned char column_at[kSize], place_of[kSize];

  JAXLINALG_INLINE static int index() { return threadIdx.x / kLanes; }
  JAXLINALG_INLINE static int lane() { return threadIdx.x % kLanes; }

  // Replaces d by the eigenvalues, in no order, and fills `vectors` unless it is null. With neither
  // that nor `edges`, first_row and last_row are not kept. Returns whether all converged. Ends with
  // a barrier. For singular values, the diagonal is read from e[kSize] on, and not from d.
  JAXLINALG_INLINE bool solve(R* d, const R* e, int n, Vectors* vectors, bool edges = false) {
    int depth = 0;
    while (n > (2 << depth)) ++depth;
    solve_leaves(d, e, n, depth, vectors);
    bool converged = true;
#pragma unroll 1
    while (--depth >= 0) {
      Team::sync();
      converged &= merge(d, e, n, depth, vectors, edges || depth > 0);
    }
    return !block_any(!converged);
  }

 private:
  JAXLINALG_INLINE void solve_leaves(R* d, const R* e, int n, int depth, Vectors* vectors) {
    const int i = index();
    if (i >= n || lane() != 0) return;
    const Span leaf = node_around(i, n, depth);
    if (i != leaf.begin) return;
    if constexpr (kSingular<kOf>) return solve_bidiagonal_leaf(d, e, n, leaf, vectors);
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

  // Its last row went with the tear, if it has one.
  JAXLINALG_INLINE void solve_bidiagonal_leaf(R* d, const R* e, int n, const Span& leaf,
                                              Vectors* vectors) {
    const int i = leaf.begin;
    const R corner = leaf.end == n ? e[kSize + n - 1] : 0;
    if (leaf.end - i == 1) {
      d[i] = fabs(corner);
      return set_leaf_vector(i, 1, 1, vectors);
    }
    const auto scale = Scale<R>::to(
        0, larger(larger(magnitude(e[kSize + i]), magnitude(e[i])), magnitude(corner)));
    const R f = e[kSize + i] * scale.factor(), g = e[i] * scale.factor(),
            h = corner * scale.factor();
    const auto [c, s] = Rotation<R>::diagonalizing(f * f, fma(g, g, h * h), f * g);
    d[i] = std::hypot(fma(c, f, -s * g), s * h) * scale.inverse();
    d[i + 1] = std::hypot(fma(s, f, c * g), c * h) * scale.inverse();
    set_leaf_vector(i, c, -s, vectors);
    set_leaf_vector(i + 1, s, c, vectors);
  }

  JAXLINALG_INLINE void set_leaf_vector(int column, R first, R last, Vectors* vectors) {
    first_row[column] = first;
    last_row[column] = last;
    if (!vectors) return;
    vectors->columns[column][0] = first;
    vectors->columns[column][1] = last;
  }

  JAXLINALG_INLINE bool merge(R* d, const R* e, int n, int depth, Vectors* vectors, bool edges) {
    const int i = index();
    const bool present = i < n, writes = present && lane() == 0;
    const Span node = present ? node_around(i, n, depth) : Span{0, 0, 0};

    R largest = 0;
    const int place = sorted_place<kLanes>(d, i, node.begin, node.end, largest);
    const auto coupling =
        Coupling<R>::template of<kOf>(kSingular<kOf> && present ? e[kSize + node.middle - 1] : 0,
                                      present ? e[node.middle - 1] : 0);
    const auto tear = Tear<R>::scaled(coupling.size, largest);
    if (writes) {
      entries[place] = tear.entry(d[i], i < node.middle, coupling.below * first_row[i],
                                  coupling.above * last_row[i]);
      column_at[place] = i;
      place_of[i] = place;
    }
    Team::sync();

    // From here on the lanes of index i speak for the entry in place i.
    Entry<R> entry = present ? entries[i] : Entry<R>{};
    if (block_any(!deflate_apart(node, tear, entry))) {
      if (writes && i == node.begin) deflate(node, tear);
      Team::sync();
      if (present) entry = entries[i];
    }
    const SecularEquation<R, kLanes, kOf> equation{poles + node.begin, clearances + node.begin,
                                                   pole_count[node.begin / 2]};
    const Root<R> found = equation.solve(entry, i, total_mass[node.begin / 2]);
    if (writes) d[i] = merged_value<kOf>(entry, i, found, tear.scale);
    if (!edges && !vectors) return found.converged;
    Team::sync();

    const int column = present ? column_at[i] : 0;
    const Source<R> source =
        equation.source(entry, column < node.middle ? first_row[column] : last_row[column]);
    if (writes) sources[column] = source;
    Team::sync();

    const auto combination = Combination<R, kOf>::of(entry, i, found);
    if (vectors) {
      combine_fitting<kMostRows>(node, combination, vectors, ceil_div(n, 2 << depth));
    } else {
      combine<0>(node, combination, nullptr);
    }
    return found.converged;
  }

  // What `deflate` does for one entry, unless that is close to the last one kept: then it is false.
  JAXLINALG_INLINE bool deflate_apart(const Span& node, const Tear<R>& tear, Entry<R>& entry) {
    const int own = index();
    Deflation<R, kOf> deflation{fabs(tear.coupling), tear.tolerance};
    int last = -1;
#pragma unroll 4
    for (int i = node.begin + lane(); i < smaller(own, node.end); i += kLanes) {
      const Entry<R> earlier{0, entries[i].z};
      if (!deflation.keeps(earlier)) continue;
      last = i;
      ++deflation.count;
      deflation.total = add_square(deflation.total, earlier.z);
    }
    last = lanes_max<kLanes>(last);
    deflation.total = lanes_sum<kLanes>(deflation.total);
    const Entry<R> before = entries[larger(last, 0)];
    deflation.start_run(lanes_sum<kLanes>(deflation.count), last, before.value,
                        before.z * before.z);
    if (own >= node.end) return true;
    deflation.take(entry, own);
    if (lane() == 0 && entry.has_root(own)) poles[node.begin + entry.pole] = deflation.last_pole();
    if (lane() == 0 && own == node.end - 1) report(node, deflation);
    return entry.dropped() || entry.has_root(own);
  }

  JAXLINALG_INLINE void report(const Span& node, const Deflation<R, kOf>& deflation) {
    pole_count[node.begin / 2] = deflation.count;
    total_mass[node.begin / 2] = deflation.total_mass(node.end - node.begin);
  }

  JAXLINALG_INLINE void deflate(const Span& node, const Tear<R>& tear) {
    Deflation<R, kOf> deflation{fabs(tear.coupling), tear.tolerance};
#pragma unroll 2
    for (int i = node.begin; i < node.end; ++i) {
      Entry<R> entry = entries[i];
      deflation.take(entry, i);
      if (!entry.dropped()) poles[node.begin + entry.pole] = deflation.last_pole();
      entries[i] = entry;
    }
    report(node, deflation);
  }

  // A new eigenvector's lanes share its two halves, and with four lanes the rows of each half.
  static constexpr int kHalvesPerLane = kLanes == 1 ? 2 : 1;
  static constexpr int kParts = kLanes == 1 ? 1 : kLanes / 2;
  static constexpr int kMostRows = kSize / 2 / kParts;
  static_assert(kMostRows % kPack == 0);

  template <int kRows>
  JAXLINALG_INLINE void combine_fitting(const Span& node, const Combination<R, kOf>& combination,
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
  JAXLINALG_INLINE void combine(const Span& node, const Combination<R, kOf>& combination,
                                Vectors* vectors) {
    // The parts take the packs of rows in turn, which keeps them on different banks.
    const auto row = [](int r) { return (r / kPack * kParts + lane() / 2) * kPack + r % kPack; };
    R rows[kHalvesPerLane][larger(kRows, 1)] = {}, edges[kHalvesPerLane] = {}, square = 0;
#pragma unroll
    for (int h = 0; h < kHalvesPerLane; ++h) {
      const bool lower = (h + lane()) % 2;
      // Both halves go from the tear outwards, and so meet on the same banks less often.
      const int step = lower ? 1 : -1, end = lower ? node.end : node.begin - 1;
#pragma unroll 2
      for (int column = lower ? node.middle : node.middle - 1; column != end; column += step) {
        const Source<R> source = sources[column];
        const R coefficient = combination.coefficient(source, place_of[column]);
        square = add_square(square, coefficient);
        edges[h] = fma(source.edge, coefficient, edges[h]);
#pragma unroll
        for (int r = 0; r < kRows; r += kPack) {
          const Pack<R> pack = load_pack(&vectors->columns[column][row(r)]);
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
        if (row(r) < size) vectors->columns[index()][offset + row(r)] = rows[h][r] * normaliser;
      }
    }
  }
};

}  // namespace jaxlinalg::cuda::tridiagonal
