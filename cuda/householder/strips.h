// Multiplies by any number of reflectors in one launch, while strips of columns stay on chip.
#pragma once

#include "core/problem.h"
#include "cuda/common/matrices.cuh"

namespace jaxlinalg::cuda::householder {

// The reflectors that are applied together: a cache line of each row.
template <class T>
constexpr int kStripPanel = 128 / sizeof(T);

enum class Applying {
  kQ,
  kAdjoint,
  kQToIdentity,  // of which nothing is read
};

// Q = H(0) ... H(count - 1), from reflectors in LAPACK's compact form. No entry may exceed one, as
// none that a factorization makes does.
template <class T>
struct StripReflectors {
  std::int64_t batch;
  int rows, count;
  Matrices<const T> vectors, tau;
  Matrices<T> triangles;  // aligned: each panel's T (xLARFT), in the panel's own columns

  // Up to this many rows they are faster than products, in any batch.
  static constexpr int kFewRows = 256;

  // The same for a product of many panels with `cols` columns, on the current device.
  static int most_rows(std::int64_t batch, std::int64_t cols);

  void form_triangles(Stream stream) const;

  // Multiplies `c` from the left, after `form_triangles`.
  void apply(Applying what, Matrices<T> c, std::int64_t cols, Stream stream) const;
};

}  // namespace jaxlinalg::cuda::householder
