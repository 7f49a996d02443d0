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

  // Must come before `apply`. Always at full precision, or Q would not be orthogonal.
  void compute_gram(Stream stream) const {
    gemm::Product<T> product = projection(v(), count, gram);
    product.written = Triangle::kLower;
    gemm::multiply(product, stream);
  }

  // Multiplies `c` from the left by the block. `weights` is scratch, of `count` x `cols`.
  void apply(Matrices<T> c, std::int64_t cols, Matrices<T> weights, Stream stream) const {
    project(c, cols, weights, Precision::kFull, stream);
    update(false, c, cols, weights, Precision::kFull, stream);
  }

  // The same with the block's adjoint.
  void reduce(Matrices<T> c, std::int64_t cols, Matrices<T> weights, Precision precision,
              Stream stream) const {
    project(c, cols, weights, precision, stream);
    update(true, c, cols, weights, precision, stream);
  }

  // `compute_gram` and `reduce`, for a `c` that adjoins the vectors on their right. The weights
  // adjoin `gram` likewise, so that one product can give both.
  void reduce_neighbours(Matrices<T> c, std::int64_t cols, Precision precision,
                         Stream stream) const {
    constexpr int kLoosestBoundOfV = 12;  // that costs the Gram matrix no bits
    const bool shares_bound = bound <= kLoosestBoundOfV;
    const Matrices<T> weights = gram.from(0, count);
    // Single products gain less on few columns than a further launch costs.
    if ((precision != Precision::kFull && cols > 2 * count) ||
        (is_bounded() && !shares_bound && sizeof(T) == 4 && cols >= 8 * count)) {
      compute_gram(stream);
      return reduce(c, cols, weights, precision, stream);
    }
    const gemm::Factor<T> both{vectors, false, Triangle::kUnitLower, count,
                               shares_bound ? bound : gemm::kUnbounded};
    gemm::multiply(projection(both, count + cols, gram), stream);
    update(true, c, cols, weights, precision, stream);
  }

  // The two steps of `apply` and `reduce`: V^H C, and then the rest.
  void project(Matrices<T> c, std::int64_t cols, Matrices<T> weights, Precision precision,
               Stream stream) const {
    gemm::Product<T> product = projection(columns(c, bound), cols, weights);
    product.precision = precision;
    gemm::multiply(product, stream);
  }

  void update(bool adjoint, Matrices<T> c, std::int64_t cols, Matrices<T> weights,
              Precision precision, Stream stream) const {
    Substitution<T>{count, cols, adjoint, gram, tau, weights}.run(batch, stream);
    gemm::Product<T> product{batch, rows, cols, count, v(), columns(weights, bound + 1),
                             c,     -1,   true};
    product.precision = precision;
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
