// The singular value decomposition, and what follows from it. k = min(rows, cols).
//
// A matrix *fails* if it is not finite, and may if its largest singular value overflows. All its
// floating-point results are then NaN.
#pragma once

#include <cmath>

#include "core/problem.h"

#ifdef __CUDACC__
#define JAXLINALG_HOST_DEVICE __host__ __device__
#else
#define JAXLINALG_HOST_DEVICE
#endif

namespace jaxlinalg {

// A = U S V^H. U and V are orthonormal at any rank, and S never increases.
struct Svd {
  enum class Vectors { kNone, kReduced, kFull };

  Dtype dtype;
  std::int64_t batch, rows, cols;
  Vectors vectors;
  bool column_major;          // whether `u` and `vh` get the transposes, not conjugated
  bool row_major_vh = false;  // whether `vh` is exempt from that

  bool is_vh_transposed() const { return column_major && !row_major_vh; }

  struct Buffers {
    const void* a;       // [batch, rows, cols]; on a GPU, may be a `u` of that shape
    void* u;             // [batch, rows, k], or rows x rows if full; null without vectors
    void* values;        // [batch, k], real
    void* vh;            // [batch, k, cols], or cols x cols; likewise
    std::int32_t* info;  // [batch], optional: 0, or 1 for a matrix that failed
  };
};

// A = U P, where U's columns or rows are orthonormal at any rank, and P is exactly Hermitian.
struct Polar {
  Dtype dtype;
  std::int64_t batch, rows, cols;
  // For real squares: det U = +1, so that P's eigenvalue of least size may be negative.
  bool proper;

  struct Buffers {
    const void* a;  // [batch, rows, cols]
    void* u;        // like `a`
    void* p;        // [batch, cols, cols]
  };
};

// Singular values at or below max(atol, rtol S[0]) count as zero, unless all exceed
// max(atol, full_rtol S[0]).
struct Cutoff {
  double rtol, full_rtol, atol;  // full_rtol is at most rtol

  JAXLINALG_HOST_DEVICE double of_full_rank(double largest) const {
    return std::fmax(atol, full_rtol * largest);
  }

  JAXLINALG_HOST_DEVICE double operator()(double largest, double least) const {
    const double full = of_full_rank(largest);
    return least > full ? full : std::fmax(atol, rtol * largest);
  }

  // For the matrix times `factor`.
  JAXLINALG_HOST_DEVICE Cutoff scaled(double factor) const {
    return {rtol, full_rtol, atol * factor};
  }
};

// X = A^+ B. A column of B that is not finite gives one of NaN.
struct LeastSquares {
  Dtype dtype;
  std::int64_t batch, rows, cols, vectors;
  bool inverts;  // whether B is the identity, and not given
  Cutoff cutoff;

  struct Buffers {
    const void* a;       // [batch, rows, cols]
    const void* b;       // [batch, rows, vectors]
    void* x;             // [batch, cols, vectors]
    std::int32_t* rank;  // [batch], optional; 0 for a matrix that failed
  };
};

Plan plan(const Svd&);
Plan plan(const Polar&);
Plan plan(const LeastSquares&);
void run(const Svd&, const Svd::Buffers&, Workspace, Stream);
void run(const Polar&, const Polar::Buffers&, Workspace, Stream);
void run(const LeastSquares&, const LeastSquares::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg
