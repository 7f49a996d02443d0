// The eigenproblem of a float32 tridiagonal matrix in O(n^2) operations, on a card with fast
// float64: values by bisection, and each vector by a twisted factorization.
//
// A vector's error is the working precision over its eigenvalue's gap. So in double the vectors are
// orthogonal to float32 accuracy with no regard to each other, and in double-double those of the
// few eigenvalues that are closer still.
#pragma once

#include "cuda/common/matrices.cuh"

namespace jaxlinalg::cuda::tridiagonal {

constexpr int kChunk = 16;  // rows between two rescalings of a recurrence

struct alignas(16) PencilRow {
  double diagonal, mass;

  template <class W>
  JAXLINALG_INLINE W coefficient(W x) const {
    return fma(-x, W{mass}, W{diagonal});
  }
};

// For each chunk: the exponent of its coupling to the next, and a bit for each row that ends a
// block.
struct alignas(8) Joint {
  int link;
  unsigned ends;
};

struct TwistedTask {
  int n;
  Matrices<const float> d, e;
  Matrices<int> failed;
  Matrices<PencilRow> rows;
  Matrices<double> weights;
  Matrices<Joint> joints;
  // Each block's eigenvalues lie at its rows, in order. `roots` is `values` times 2^`exponents`.
  Matrices<int> exponents, column_of, row_of;
  Matrices<double> roots;
  Matrices<float> values, sorted, vectors;
  Matrices<Vector<double, 4>> checkpoints;
  Matrices<int> checkpoint_exponents;
  Matrices<int> skewed;  // whether some vectors of close eigenvalues are not orthogonal
  int values_per_warp;   // in bisection
};

class TwistedSolver {
 public:
  TwistedSolver() = default;

  // `failed` is set for a matrix that does not converge.
  TwistedSolver(std::int64_t batch, int n, bool vectors, Matrices<const float> d,
                Matrices<const float> e, Matrices<int> failed, BumpAllocator& allocator);

  // Whether the current device can run it, and sooner than divide and conquer.
  bool suits() const;

  // After `run`. They increase.
  Matrices<float> eigenvalues() const { return task_.sorted; }

  // `eigenvectors` is n x n, or null.
  void run(Matrices<float> eigenvectors, Stream stream) const;

 private:
  std::int64_t batch_;
  TwistedTask task_;
};

}  // namespace jaxlinalg::cuda::tridiagonal
