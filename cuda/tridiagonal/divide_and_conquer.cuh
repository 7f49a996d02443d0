// Cuppen's divide and conquer for large tridiagonal matrices.
//
// The leaves are as wide as makes their number a power of two, or nearly, so all merges of a level
// are alike and their products are one batch. Permutations and deflation are folded into the right
// factor. The work does not depend on how much deflates, so the host never needs to know.
#pragma once

#include "cuda/gemm/product.cuh"
#include "cuda/tridiagonal/merge_kernels.cuh"

namespace jaxlinalg::cuda::tridiagonal {

template <class R, Spectrum kOf>
class DivideAndConquer {
 public:
  // `failed` is set for a matrix that does not converge. `d` is aligned, and overwritten. For
  // singular values it is not read: `e` has the diagonal as a second row.
  DivideAndConquer(std::int64_t batch, int n, bool vectors, Matrices<R> d, Matrices<R> e,
                   Matrices<int> failed, BumpAllocator& allocator)
      : batch_(batch) {
    while (n > kLargestLeaf << depth_) ++depth_;
    const int leaf = round_up(ceil_div(n, 1 << depth_), 4);
    padded_ = leaf << depth_;
    const auto take = [&]<class T>(Matrices<T>& array) { array = allocator.take<T>(1, n); };
    level_ = {n, leaf, false, d, e};
    level_.failed = failed;
    level_.nodes = allocator.take<typename Level<R, kOf>::Node>(1, 1 << depth_);
    take(level_.first_row);
    take(level_.last_row);
    take(level_.sorted);
    take(level_.place_of);
    take(level_.entries);
    take(level_.poles);
    take(level_.clearances);
    take(level_.places);
    take(level_.sources);
    take(level_.columns);
    if (!vectors) return;
    combinations_ = allocator.take<R>(padded_, padded_);
    for (int i = 0; i < 2; ++i) vectors_[i] = allocator.take<R>(padded_, padded_ >> (i + 1)).data;
  }

  // After `run`. Eigenvalues increase, and singular values decrease.
  Matrices<R> eigenvalues() const { return level_.sorted; }
  // Free after `run`, and before its last merge.
  Matrices<R> spare_memory() const { return combinations_; }
  // The first row below the last tear.
  int middle() const { return padded_ / 2; }

  // `eigenvectors` is n x n, or null. If there are any, before_last(lower) may multiply those of
  // the lower half from the left. Its rows count as the matrix's do, and its columns from zero.
  template <class BeforeLast>
  void run(Matrices<R> eigenvectors, Stream stream, BeforeLast before_last) const {
    Level<R, kOf> level = level_;
    if (eigenvectors.data) {
      level.leaf_vectors = vectors(depth_);
      clear_padding(level.leaf_vectors, stream);
    }
    launch<solve_leaves<R, kOf>>(
        {batch_ * level.live_nodes(), 2 * kLargestLeaf, sizeof(LeafStorage<R, kOf>), Start::kEarly},
        stream, level);
    const Device& device = current_device();
    const bool few =
        batch_ * level.n <= device.tuning->tridiagonal.few_values_each * device.multiprocessors;
    for (int depth = depth_ - 1; depth >= 0; --depth) {
      level.width *= 2;
      level.last = depth == 0;
      few ? merge<16>(level, stream) : merge<4>(level, stream);
      if (eigenvectors.data && level.last) before_last(vectors(1));
      if (eigenvectors.data) combine(level, depth, eigenvectors, stream);
    }
  }

 private:
  // The level's eigenvalues, and what makes its eigenvectors, with kLanes lanes for each.
  template <int kLanes>
  void merge(const Level<R, kOf>& level, Stream stream) const {
    const Grid by_value{batch_ * ceil_div(level.n, MergeTask<R, kOf, kLanes>::kPerBlock),
                        kMergeThreads, 0, Start::kEarly};
    launch<sort_halves<R, kOf, kLanes>>(by_value, stream, level);
    launch<deflate_nodes<R, kOf>>({batch_ * level.live_nodes(), kWarp, 0, Start::kEarly}, stream,
                                  level);
    launch<find_roots<R, kOf, kLanes>>(by_value, stream, level);
    if (level.leaf_vectors.data || !level.last)
      launch<weigh_sources<R, kOf, kLanes>>(by_value, stream, level);
    launch<finish_columns<R, kOf, kLanes>>(by_value, stream, level);
  }

  Matrices<R> stacked(R* data, int width) const {
    return {data, width, std::int64_t{padded_} * width};
  }

  // The eigenvectors of the nodes at `depth`. Levels take turns with two buffers.
  Matrices<R> vectors(int depth) const {
    return stacked(vectors_[(depth + 1) % 2], padded_ >> depth);
  }

  void clear_padding(Matrices<R> leaves, Stream stream) const {
    if (padded_ == level_.n) return;
    elementwise(batch_, padded_ - level_.n, level_.width, SetDiagonal<R>{leaves.from(level_.n, 0)},
                stream);
  }

  static gemm::Factor<R> orthogonal(Matrices<R> m) { return gemm::Factor<R>{m}.within(0); }

  // Each half of a node's rows is that half's eigenvectors times its rows of the combinations.
  void combine(const Level<R, kOf>& level, int depth, Matrices<R> eigenvectors,
               Stream stream) const {
    const int width = level.width, half = width / 2;
    const Matrices<R> left = vectors(depth + 1), right = stacked(combinations_.data, width);
    elementwise(batch_, padded_, width / Pack<R>::kSize, WriteCombinations<R, kOf>{level, right},
                stream);
    if (depth > 0) {
      const auto by_halves = [&](Matrices<R> m) {
        return Matrices<R>{m.data, m.stride, half * m.stride};
      };
      return gemm::multiply(
          gemm::Product<R>{batch_ << (depth + 1), half, width, half, orthogonal(by_halves(left)),
                           orthogonal(by_halves(right)), by_halves(vectors(depth))},
          stream);
    }
    for (const int top : {0, half}) {
      const int rows = smaller(half, level.n - top);
      gemm::multiply(gemm::Product<R>{batch_, rows, level.n, rows, orthogonal(left.from(top, 0)),
                                      orthogonal(right.from(top, 0)), eigenvectors.from(top, 0)},
                     stream);
    }
  }

  std::int64_t batch_;
  int depth_ = 1, padded_;
  Level<R, kOf> level_;
  Matrices<R> combinations_;
  R* vectors_[2] = {};
};

}  // namespace jaxlinalg::cuda::tridiagonal
