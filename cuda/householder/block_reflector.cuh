// Applies a block of reflectors at once (xLARFB): C -= V T V^H C, or the same with T^H.
#pragma once

#include "cuda/gemm/product.cuh"
#include "cuda/householder/panels.h"

namespace jaxlinalg::cuda::householder {

// H(0) ... H(count - 1), from reflectors in LAPACK's compact form.
template <class T>
struct BlockReflector {
  std::int64_t batch, rows;
  int count;
  Matrices<const T> vectors, tau;
  Matrices<T> gram;     // count x count
  Matrices<T> scratch;  // see Product
  int reserved = 0;     // likewise
  // If a factorization made the reflectors: no column that they multiply is longer than 2^bound.
  int bound = gemm::kUnbounded;

  // Must come before `apply`.
  void compute_gram(Stream stream) const {
    gemm::Product<T> product = projection(v(), count, gram);
    product.written = Triangle::kLower;
    gemm::multiply(product, stream);
  }

  // Multiplies `c` from the left by the block. `weights` is scratch, of `count` x `cols`.
  void apply(Matrices<T> c, std::int64_t cols, Matrices<T> weights, Stream stream) const {
    project(c, cols, weights, stream);
    update(false, c, cols, weights, stream);
  }

  // The same with the block's adjoint.
  void reduce(Matrices<T> c, std::int64_t cols, Matrices<T> weights, Stream stream) const {
    project(c, cols, weights, stream);
    update(true, c, cols, weights, stream);
  }

  // `compute_gram` and `project`, for a `c` that adjoins the vectors on their right. The weights
  // adjoin `gram` likewise, so that one product can give both.
  Matrices<T> project_neighbours(Matrices<T> c, std::int64_t cols, Stream stream) const {
    constexpr int kLoosestBoundOfV = 12;  // that costs the Gram matrix no bits
    const bool shares_bound = bound <= kLoosestBoundOfV;
    const Matrices<T> weights = gram.from(0, count);
    if (is_bounded() && !shares_bound && sizeof(T) == 4 && cols >= 8 * count) {
      compute_gram(stream);
      project(c, cols, weights, stream);
    } else {
      const gemm::Factor<T> both{vectors, false, Triangle::kUnitLower, count,
                                 shares_bound ? bound : gemm::kUnbounded};
      gemm::multiply(projection(both, count + cols, gram), stream);
    }
    return weights;
  }

  void reduce_neighbours(Matrices<T> c, std::int64_t cols, Stream stream) const {
    update(true, c, cols, project_neighbours(c, cols, stream), stream);
  }

  // The two steps of `apply` and `reduce`: V^H C, and then the rest.
  void project(Matrices<T> c, std::int64_t cols, Matrices<T> weights, Stream stream) const {
    gemm::multiply(projection(columns(c, bound), cols, weights), stream);
  }

  void update(bool adjoint, Matrices<T> c, std::int64_t cols, Matrices<T> weights,
              Stream stream) const {
    weigh(adjoint, cols, weights, stream);
    subtract(c, cols, weights, stream);
  }

  // The two steps of `update`: the product with T or its adjoint, and that with V.
  void weigh(bool adjoint, std::int64_t cols, Matrices<T> weights, Stream stream) const {
    Substitution<T>{count, cols, adjoint, gram, tau, weights}.run(batch, stream);
  }

  void subtract(Matrices<T> c, std::int64_t cols, Matrices<T> weights, Stream stream) const {
    gemm::Product<T> product{batch, rows, cols, count, v(), columns(weights, bound + 1),
                             c,     -1,   true};
    product.reserved = reserved;
    gemm::multiply(product, stream);
  }

  bool is_bounded() const { return bound != gemm::kUnbounded; }

  gemm::Factor<T> v() const {
    return gemm::Factor<T>{vectors, false, Triangle::kUnitLower}.within(is_bounded() ? 0 : bound);
  }

  static gemm::Factor<T> columns(Matrices<const T> c, int exponent) {
    return gemm::Factor<T>{c}.within(exponent);
  }

  gemm::Product<T> projection(const gemm::Factor<T>& right, std::int64_t cols,
                              Matrices<T> result) const {
    gemm::Product<T> product{batch, count, cols, rows, v().transposed(), right, result};
    product.scratch = scratch;
    product.reserved = reserved;
    return product;
  }
};

}  // namespace jaxlinalg::cuda::householder
