// Least squares and the pseudoinverse from the SVD: V S^+ U^H B.
#pragma once

#include "cuda/householder/column_scales.cuh"
#include "cuda/solve/wide_range.cuh"
#include "cuda/svd/decomposition.cuh"
#include "cuda/svd/full_rank.cuh"

namespace jaxlinalg::cuda::svd {

template <class R>
struct Rank {
  View<const R> values;
  Cutoff cutoff;

  JAXLINALG_INLINE std::int32_t operator()(std::int64_t matrix, std::int64_t, std::int64_t) const {
    const double bound = cutoff(values(matrix, 0, 0), values(matrix, 0, values.cols - 1));
    std::int32_t low = 0, high = static_cast<std::int32_t>(values.cols);
    while (low < high) {
      const std::int32_t middle = (low + high) / 2;
      values(matrix, 0, middle) > bound ? low = middle + 1 : high = middle;
    }
    return low;
  }
};

// The tensor cores drop the low parts of tiny entries. For them, each column of B is brought to
// about 1, and the singular values that count to either side of 1, by powers of two.
template <class T>
struct Units {
  using R = Real<T>;
  View<const R> values;
  const std::int32_t* ranks;
  bool scales;
  householder::ColumnSizes<T> sizes;  // null without a B to scale

  JAXLINALG_INLINE Scale<R> of_column(std::int64_t matrix, std::int64_t j) const {
    return sizes.words.data ? Scale<R>::to(0, sizes.size(matrix, j)) : Scale<R>{0};
  }

  JAXLINALG_INLINE Scale<R> of_values(std::int64_t matrix) const {
    if (!scales) return {0};
    const R least = values(matrix, 0, larger(ranks[matrix] - 1, 0));
    return Scale<R>::to(0, magnitude(values(matrix, 0, 0)) / 2 + magnitude(least) / 2);
  }
};

template <class T>
struct ScaledSide {
  View<const T> b;
  Units<T> units;

  JAXLINALG_INLINE T operator()(std::int64_t matrix, std::int64_t i, std::int64_t j) const {
    return b(matrix, i, j) * units.of_column(matrix, j).factor();
  }
};

// S^+ times U^H B, or U^H.
template <class T>
struct Divided {
  Operand<T> projections;
  Units<T> units;

  JAXLINALG_INLINE T operator()(std::int64_t matrix, std::int64_t i, std::int64_t j) const {
    const T entry = projections(matrix, i, j);
    if (!is_finite(entry)) return not_a_number<T>();
    if (i >= units.ranks[matrix]) return T{};
    const Real<T> value = units.values(matrix, 0, i) * units.of_values(matrix).factor();
    if constexpr (RealScalar<T>) {
      return entry / value;
    } else {
      return {entry.re / value, entry.im / value};
    }
  }
};

template <class T>
struct UnscaledSolution {
  View<const T> x;
  Units<T> units;

  JAXLINALG_INLINE T operator()(std::int64_t matrix, std::int64_t i, std::int64_t j) const {
    return solve::shifted(x(matrix, i, j),
                          units.of_values(matrix).exponent - units.of_column(matrix, j).exponent);
  }
};

template <class T>
class LeastSquaresFromSvd {
 public:
  LeastSquaresFromSvd(const LeastSquares& problem, void* workspace)
      : LeastSquaresFromSvd(problem, BumpAllocator(workspace, problem.batch)) {}

  LeastSquaresFromSvd(const LeastSquares& problem, const BumpAllocator& allocator)
      : p_(problem), allocator_(allocator), svd_(p_, allocator_) {
    const std::int64_t k = svd_.values.cols;
    scales_ = !p_.inverts || !is_tiny_product(p_.cols, p_.vectors, k);  // U^H B could overflow.
    ranks_ = take_view<std::int32_t>(allocator_, 1, 1);
    projections_ = take_view<T>(allocator_, k, p_.vectors);
    if (!p_.inverts) {
      sizes_.words = allocator_.take<int>(1, 1 + p_.vectors);
      scaled_b_ = take_view<T>(allocator_, p_.rows, p_.vectors);
    }
    svd_.place_vectors(allocator_);
  }

  std::size_t workspace_per_matrix() const { return allocator_.bytes_per_matrix(); }

  void run(const LeastSquares::Buffers& buffers, Stream stream) const {
    svd_.find(buffers.a, stream);
    const auto ranks = buffers.rank ? View<std::int32_t>::of(buffers.rank, 1, 1) : ranks_;
    fill(p_.batch, ranks, Rank<Real<T>>{svd_.values, p_.cutoff}, stream);
    const Units<T> units{svd_.values, ranks.data, scales_, sizes_};
    Operand<T> projections{svd_.u, true};
    if (!p_.inverts) {
      multiply<T>(p_.batch, projections, sides(buffers.b, units, stream), projections_, stream);
      projections = {projections_};
    }
    fill(p_.batch, projections_, Divided<T>{projections, units}, stream);
    const auto x = View<T>::of(buffers.x, p_.cols, p_.vectors);
    multiply<T>(p_.batch, {svd_.vh, true}, projections_, x, stream);
    if (scales_) fill(p_.batch, x, UnscaledSolution<T>{x, units}, stream);
  }

 private:
  View<const T> sides(const void* given, const Units<T>& units, Stream stream) const {
    const auto b = View<const T>::of(given, p_.rows, p_.vectors);
    elementwise(p_.batch, 1, 1 + p_.vectors, SetDiagonal<int>{sizes_.words}, stream);
    householder::measure_columns<T>(p_.batch, p_.rows, p_.vectors,
                                    Matrices<const T>::compact(given, p_.rows, p_.vectors), {},
                                    sizes_, stream);
    fill(p_.batch, scaled_b_, ScaledSide<T>{b, units}, stream);
    return scaled_b_;
  }

  const LeastSquares p_;
  BumpAllocator allocator_;
  Factors<T> svd_;
  bool scales_;
  View<std::int32_t> ranks_;
  View<T> projections_, scaled_b_;
  householder::ColumnSizes<T> sizes_;
};

}  // namespace jaxlinalg::cuda::svd
