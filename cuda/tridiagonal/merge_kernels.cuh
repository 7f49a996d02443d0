// The kernels of divide and conquer in global memory. Each works on one level of all trees at once.
#pragma once

#include "cuda/common/elementwise.cuh"
#include "cuda/tridiagonal/resident_solver.cuh"

namespace jaxlinalg::cuda::tridiagonal {

constexpr int kLargestLeaf = 64;
constexpr int kMergeThreads = 128;

// A tree's nodes at this level are `width` wide, but for the last ones, which end at n or are
// empty. Their eigenvectors are stored width x width, node after node, and are zero beyond n.
template <class R, Spectrum kOf>
struct Level {
  struct Node {
    Tear<R> tear;
    R total_mass;
    int poles;
  };

  // What there is for each eigenvalue, by its place in sorted order or by its column.
  struct Place {
    Root<R> root;
    int column;
  };
  struct alignas(sizeof(R) == 4 ? 16 : 8) Column {  // as far as that adds no padding
    Combination<R, kOf> combination;
    R normaliser;
  };

  int n, width;
  bool last;  // then the columns are made in sorted order
  Matrices<R> d, e, first_row, last_row, sorted;
  Matrices<int> failed, place_of;
  Matrices<Node> nodes;
  Matrices<Entry<R>> entries;
  Matrices<Pole<R>> poles;
  Matrices<Clearance<R>> clearances;
  Matrices<Place> places;
  Matrices<Source<R>> sources;
  Matrices<Column> columns;
  Matrices<R> leaf_vectors;  // null for eigenvalues alone

  __host__ __device__ int live_nodes() const { return ceil_div(n, width); }

  JAXLINALG_INLINE Span span(int node) const {
    return {node * width, smaller(node * width + width / 2, n), smaller((node + 1) * width, n)};
  }
};

template <class R, Spectrum kOf>
struct LeafStorage {
  using Solver = ResidentSolver<R, kLargestLeaf, 2, kOf>;
  typename Solver::Vectors vectors;
  Solver solver;
  R d[kLargestLeaf], e[(kSingular<kOf> ? 2 : 1) * kLargestLeaf];
};

template <class R, Spectrum kOf>
__global__ void __launch_bounds__(2 * kLargestLeaf, 32 / sizeof(R))
    solve_leaves(Level<R, kOf> level) {
  await_earlier_kernels();
  LeafStorage<R, kOf>& own = *reinterpret_cast<LeafStorage<R, kOf>*>(shared_memory());
  const std::int64_t matrix = blockIdx.x / level.live_nodes();
  const Span leaf = level.span(blockIdx.x % level.live_nodes());
  const int size = leaf.end - leaf.begin, i = threadIdx.x, index = leaf.begin + i;
  if (i < size) {
    own.e[i] = index + 1 < level.n ? level.e(matrix, 0, index) : 0;
    if constexpr (kSingular<kOf>) {
      own.e[kLargestLeaf + i] = i + 1 < size || leaf.end == level.n ? level.e(matrix, 1, index) : 0;
    } else {
      own.d[i] = level.d(matrix, 0, index);
      if (i == 0 && index > 0) own.d[i] -= fabs(level.e(matrix, 0, index - 1));
      if (i == size - 1) own.d[i] -= fabs(own.e[i]);
    }
  }
  sync_block();
  const bool vectors = level.leaf_vectors.data;
  const bool converged =
      own.solver.solve(own.d, own.e, size, vectors ? &own.vectors : nullptr, true);
  if (!converged && i == 0) atomic_max(&level.failed(matrix, 0, 0), 1);
  if (i < size) {
    level.d(matrix, 0, index) = own.d[i];
    level.first_row(matrix, 0, index) = own.solver.first_row[i];
    level.last_row(matrix, 0, index) = own.solver.last_row[i];
  }
  if (!vectors) return;
  for_each_in_window<2 * kLargestLeaf>(&level.leaf_vectors(matrix, leaf.begin, 0), level.width,
                                       size, level.width, [&](int row, int col, R& element) {
                                         element = col < size ? own.vectors.columns[col][row] : 0;
                                       });
}

// The eigenvalue that the caller's lanes work on. Beyond n, its span is empty.
template <class R, Spectrum kOf, int kLanes>
struct MergeTask {
  static constexpr int kPerBlock = kMergeThreads / kLanes;
  std::int64_t matrix;
  int index, node;
  Span span;
  bool present, writes;

  JAXLINALG_INLINE explicit MergeTask(const Level<R, kOf>& level) {
    const int blocks = ceil_div(level.n, kPerBlock);
    matrix = blockIdx.x / blocks;
    index = blockIdx.x % blocks * kPerBlock + threadIdx.x / kLanes;
    present = index < level.n;
    writes = present && threadIdx.x % kLanes == 0;
    if (!present) index = 0;
    node = index / level.width;
    span = present ? level.span(node) : Span{0, 0, 0};
  }

  template <class T>
  JAXLINALG_INLINE T* operator[](const Matrices<T>& array) const {
    return &array(matrix, 0, 0);
  }

  JAXLINALG_INLINE SecularEquation<R, kLanes, kOf> equation(const Level<R, kOf>& level) const {
    return {(*this)[level.poles] + span.begin, (*this)[level.clearances] + span.begin,
            (*this)[level.nodes][node].poles};
  }

  JAXLINALG_INLINE Entry<R> entry(const Level<R, kOf>& level) const {
    return present ? (*this)[level.entries][index] : Entry<R>{};
  }
};

template <class R, Spectrum kOf, int kLanes>
__global__ void __launch_bounds__(kMergeThreads) sort_halves(Level<R, kOf> level) {
  await_earlier_kernels();
  const MergeTask<R, kOf, kLanes> own(level);
  const int i = own.index;
  R largest = 0;
  const int place =
      sorted_place_by_packs<kLanes>(own[level.d], i, own.span.begin, own.span.end, largest);
  if (!own.writes) return;
  const bool torn = own.span.middle < level.n;
  const auto coupling = Coupling<R>::template of<kOf>(
      kSingular<kOf> && torn ? level.e(own.matrix, 1, own.span.middle - 1) : 0,
      torn ? own[level.e][own.span.middle - 1] : 0);
  const auto tear = Tear<R>::scaled(coupling.size, largest);
  own[level.entries][place] =
      tear.entry(own[level.d][i], i < own.span.middle, coupling.below * own[level.first_row][i],
                 coupling.above * own[level.last_row][i]);
  own[level.places][place].column = i;
  own[level.place_of][i] = place;
  if (i == own.span.begin) own[level.nodes][own.node].tear = tear;
}

// Takes the warp's 32 entries at once, unless one of them joins a run. Each lane supposes that no
// earlier one does, and so knows the pole before its own.
template <class R, Spectrum kOf>
JAXLINALG_INLINE bool take_apart(Deflation<R, kOf>& deflation, Entry<R>& own, int start,
                                 Pole<R>* poles) {
  const int lane = threadIdx.x;
  const unsigned earlier = warp_ballot(deflation.keeps(own)) & ((1u << lane) - 1);
  const int previous = larger(highest_set_bit(earlier), 0);
  const R value = shuffle(own.value, previous, kWarp), z = shuffle(own.z, previous, kWarp);
  Deflation<R, kOf> supposed = deflation;
  supposed.total = 0;
  if (earlier)
    supposed.start_run(deflation.count + count_set_bits(earlier), start + previous, value, z * z);
  Entry<R> entry = own;
  supposed.take(entry, start + lane);
  if (warp_any(!entry.dropped() && !entry.has_root(start + lane))) return false;

  own = entry;
  if (!own.dropped()) poles[own.pole] = supposed.last_pole();
  const auto last = [](auto x) { return shuffle(x, kWarp - 1, kWarp); };
  deflation.start_run(last(supposed.count), last(supposed.start), last(supposed.position),
                      last(supposed.mass));
  deflation.total += lanes_sum<kWarp>(supposed.total);
  return true;
}

// Otherwise every lane follows the whole scan, and keeps the result for its own entry.
template <class R, Spectrum kOf>
JAXLINALG_INLINE void take_in_turn(Deflation<R, kOf>& deflation, Entry<R>& own, int start,
                                   Pole<R>* poles) {
  const int lane = threadIdx.x;
  const Entry<R> given = own;
#pragma unroll 8
  for (int i = 0; i < kWarp; ++i) {
    Entry<R> entry{shuffle(given.value, i, kWarp), shuffle(given.z, i, kWarp)};
    deflation.take(entry, start + i);
    if (lane == i) own = entry;
    if (lane == 0 && !entry.dropped()) poles[entry.pole] = deflation.last_pole();
  }
}

// A warp for each node.
template <class R, Spectrum kOf>
__global__ void __launch_bounds__(kWarp) deflate_nodes(Level<R, kOf> level) {
  await_earlier_kernels();
  const std::int64_t matrix = blockIdx.x / level.live_nodes();
  const int index = blockIdx.x % level.live_nodes(), lane = threadIdx.x;
  const Span span = level.span(index);
  auto& node = level.nodes(matrix, 0, index);
  Entry<R>* const entries = &level.entries(matrix, 0, 0);
  Pole<R>* const poles = &level.poles(matrix, 0, span.begin);
  const auto fetch = [&](int i) { return i < span.end ? entries[i] : Entry<R>{}; };

  Deflation<R, kOf> deflation{fabs(node.tear.coupling), node.tear.tolerance};
  Entry<R> next = fetch(span.begin + lane);
#pragma unroll 1
  for (int start = span.begin; start < span.end; start += kWarp) {
    Entry<R> own = next;
    next = fetch(start + kWarp + lane);
    if (!take_apart(deflation, own, start, poles)) take_in_turn(deflation, own, start, poles);
    sync_warp();  // Another lane may rewrite the last pole.
    if (start + lane < span.end) entries[start + lane] = own;
  }
  if (lane != 0) return;
  node.poles = deflation.count;
  node.total_mass = deflation.total_mass(span.end - span.begin);
}

template <class R, Spectrum kOf, int kLanes>
__global__ void __launch_bounds__(kMergeThreads) find_roots(Level<R, kOf> level) {
  await_earlier_kernels();
  const MergeTask<R, kOf, kLanes> own(level);
  const auto& node = own[level.nodes][own.node];
  const Entry<R> entry = own.entry(level);
  const Root<R> root = own.equation(level).solve(entry, own.index, node.total_mass);
  if (!own.writes) return;
  own[level.places][own.index].root = root;
  own[level.d][own.index] = merged_value<kOf>(entry, own.index, root, node.tear.scale);
  if (!root.converged) atomic_max(own[level.failed], 1);
}

template <class R, Spectrum kOf, int kLanes>
__global__ void __launch_bounds__(kMergeThreads) weigh_sources(Level<R, kOf> level) {
  await_earlier_kernels();
  const MergeTask<R, kOf, kLanes> own(level);
  const int column = own[level.places][own.index].column;
  const R edge = own[column < own.span.middle ? level.first_row : level.last_row][column];
  const Source<R> source = own.equation(level).source(own.entry(level), edge);
  if (own.writes) own[level.sources][column] = source;
}

// Calls add(piece, start, i) for the lane's places start + i in a range. The sum goes by pieces, or
// the squares that follow a large one would be lost.
template <int kLanes, class R, class Add>
JAXLINALG_INLINE void sum_in_pieces(R& sum, int begin, int end, Add add) {
  constexpr int kTogether = 32 * kLanes;
#pragma unroll 1
  for (int start = begin + threadIdx.x % kLanes; start < end; start += kTogether) {
    const int count = smaller(kTogether, end - start);
    R piece = 0;
#pragma unroll 4
    for (int i = 0; i < count; i += kLanes) add(piece, start, i);
    sum += piece;
  }
}

// The new eigenvectors' norms and edges. At the last level, their order instead of their edges.
template <class R, Spectrum kOf, int kLanes>
__global__ void __launch_bounds__(kMergeThreads) finish_columns(Level<R, kOf> level) {
  await_earlier_kernels();
  const MergeTask<R, kOf, kLanes> own(level);
  int column = own.index;
  if (level.last) {
    R largest = 0;
    column = sorted_place_by_packs<kLanes>(own[level.d], own.index, 0, own.span.end, largest);
    if constexpr (kSingular<kOf>) column = level.n - 1 - column;
    if (own.writes) own[level.sorted][column] = own[level.d][own.index];
    if (!level.leaf_vectors.data) return;
  }
  const auto combination =
      Combination<R, kOf>::of(own.entry(level), own.index, own[level.places][own.index].root);
  const Source<R>* const sources = own[level.sources];
  R square = 0, first = 0, last = 0;
  if (combination.own == 0) {
    const auto add = [&](R& edge, int begin, int end) {
      sum_in_pieces<kLanes>(square, begin, end, [&](R& piece, int start, int i) {
        const Source<R> source = (sources + start)[i];
        const R coefficient = combination.secular(source);
        piece = add_square(piece, coefficient);
        edge = fma(source.edge, coefficient, edge);
      });
    };
    add(first, own.span.begin, own.span.middle);
    add(last, own.span.middle, own.span.end);
  } else if (own.present) {
    sum_in_pieces<kLanes>(square, combination.start, own.index + 1,
                          [&](R& piece, int start, int i) {
                            const int old = own[level.places][start + i].column;
                            const R coefficient = combination.coefficient(sources[old], start + i);
                            piece = add_square(piece, coefficient);
                            if (old < own.span.middle)
                              first = fma(sources[old].edge, coefficient, first);
                            if (old >= own.span.middle)
                              last = fma(sources[old].edge, coefficient, last);
                          });
  }
  const R normaliser = inverse_root(lanes_sum<kLanes>(square));
  first = lanes_sum<kLanes>(first) * normaliser;
  last = lanes_sum<kLanes>(last) * normaliser;
  if (!own.writes) return;
  own[level.columns][column] = {combination, normaliser};
  own[level.first_row][column] = first;
  own[level.last_row][column] = last;
}

// The new eigenvectors in the basis of the old ones, for a pass over the packs of `width` columns.
template <class R, Spectrum kOf>
struct WriteCombinations {
  static constexpr int kRows = 32, kPack = Pack<R>::kSize;
  Level<R, kOf> level;
  Matrices<R> target;

  JAXLINALG_INLINE void operator()(const Run<kRows>& run) const {
    constexpr int kTogether = 8;  // rows of one node, whose width is a multiple of that
    const int col = kPack * static_cast<int>(run.col), last = level.n - 1;
    const Source<R>* const sources = &level.sources(run.matrix, 0, 0);
    const int* const place_of = &level.place_of(run.matrix, 0, 0);
    typename Level<R, kOf>::Column own[kPack];
    int left = -level.width;  // the node's first column
#pragma unroll 1
    for (int top = static_cast<int>(run.top); top < run.top + run.rows; top += kTogether) {
      Source<R> source[kTogether];
      int place[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        source[i] = sources[smaller(top + i, last)];
        place[i] = place_of[smaller(top + i, last)];
      }
      if (top >= left + level.width) {
        left = small_quotient(top, level.width) * level.width;
#pragma unroll
        for (int e = 0; e < kPack; ++e)
          own[e] = level.columns(run.matrix, 0, smaller(left + col + e, last));
      }
      R* const rows = &target(run.matrix, top, col);
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        Pack<R> pack;
#pragma unroll
        for (int e = 0; e < kPack; ++e) {
          const R entry = own[e].combination.coefficient(source[i], place[i]) * own[e].normaliser;
          pack.at[e] = top + i <= last && left + col + e <= last ? entry : 0;
        }
        store_pack(rows + i * level.width, pack);
      }
    }
  }
};

}  // namespace jaxlinalg::cuda::tridiagonal
