// The Cholesky factorization.
#pragma once

#include "core/problem.h"

namespace jaxlinalg {

struct Cholesky {
  Dtype dtype;
  Precision precision;
  std::int64_t batch, n;
  bool upper;
  bool symmetrize;    // whether to read both triangles, and factor (A + A^H) / 2
  bool column_major;  // whether `factor` gets the transposes, not conjugated
  // Whether a matrix that fails gets what LAPACK's potrf leaves, in place of NaN: the true factor
  // of the block before the failed pivot, that pivot (not positive, or NaN) with its row of L, and
  // the input's entries in the rest of the triangle. Needs `info`, and a `factor` that is not `a`.
  bool partial;

  struct Buffers {
    const void* a;       // [batch, n, n]
    void* factor;        // [batch, n, n]; may be `a`
    std::int32_t* info;  // [batch], optional
    // [2, batch], optional: where each matrix of `a` and of `factor` lies, in place of those two.
    // Only on a GPU, from this order, and with neither `column_major` nor `partial`.
    void* const* table = nullptr;
    static constexpr std::int64_t kLeastOrderOfTable = 225;
  };
};

Plan plan(const Cholesky&);
void run(const Cholesky&, const Cholesky::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg
