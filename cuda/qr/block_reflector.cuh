// Applies a block of reflectors at once: C -= V T V^H C, or the same with T^H.
#pragma once

#include "cuda/gemm/product.cuh"
#include "cuda/qr/substitution.cuh"

namespace jaxlinalg::cuda {

// H(0) ... H(count - 1), from reflectors in LAPACK's compact form.
template <class T>
struct BlockReflector {
  std::int64_t batch, rows;
  int count;
  Matrices<const T> vectors, tau;
  Matrices<T> gram;     // count x count
  Matrices<T> scratch;  // see Product
  int spared = 0;       // likewise

  // Must come before `apply`. Always at full precision, or Q would not be orthogonal.
  void compute_gram(Stream stream) const {
    Product<T> product = projection(v(), count, gram);
    product.written = Triangle::kLower;
    multiply(product, stream);
  }

  // Multiplies `c` from the left by the block. `weights` is scratch, of `count` x `cols`.
  void apply(Matrices<T> c, std::int64_t cols, Matrices<T> weights, Stream stream) const {
    multiply(projection({c}, cols, weights), stream);
    subtract({count, cols, false, gram, tau, weights}, c, Precision::kFull, stream);
  }

  // The same with the block's adjoint.
  void reduce(Matrices<T> c, std::int64_t cols, Matrices<T> weights, Precision precision,
              Stream stream) const {
    Product<T> product = projection({c}, cols, weights);
    product.precision = precision;
    multiply(product, stream);
    subtract({count, cols, true, gram, tau, weights}, c, precision, stream);
  }

  // `compute_gram` and `reduce`, for a `c` that adjoins the vectors on their right. The weights
  // adjoin `gram` likewise, so that one product can give both.
  void reduce_neighbours(Matrices<T> c, std::int64_t cols, Precision precision,
                         Stream stream) const {
    const Matrices<T> weights = gram.from(0, count);
    if (precision != Precision::kFull) {
      compute_gram(stream);
      return reduce(c, cols, weights, precision, stream);
    }
    multiply(projection({vectors, false, Triangle::kUnitLower, count}, count + cols, gram), stream);
    subtract({count, cols, true, gram, tau, weights}, c, precision, stream);
  }

  Factor<T> v() const { return {vectors, false, Triangle::kUnitLower}; }

  Product<T> projection(const Factor<T>& right, std::int64_t cols, Matrices<T> result) const {
    Product<T> product{batch, count, cols, rows, v().transposed(), right, result};
    product.scratch = scratch;
    product.spared = spared;
    return product;
  }

  void subtract(const Substitution<T>& s, Matrices<T> c, Precision precision, Stream stream) const {
    launch_substitution(batch, s, stream);
    Product<T> product{batch, rows, s.cols, count, v(), {s.weights}, c, -1, true};
    product.precision = precision;
    product.spared = spared;
    multiply(product, stream);
  }
};

}  // namespace jaxlinalg::cuda
