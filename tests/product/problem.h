// The product layer as a kernel of its own. No wheel has it.
#pragma once

#include <optional>

#include "core/problem.h"

namespace jaxlinalg {

// result = [result +] alpha op(left) op(right), for the product layer's own tests and benchmark.
// Unlike other outputs, `result` is read if `accumulate`, and is left alone outside `written`.
// cuda/gemm/product.cuh explains the fields.
struct MatrixProduct {
  struct Form {
    bool adjoint;
    Triangle triangle;
    std::int64_t triangle_cols;
    std::optional<int> bound;
  };

  Dtype dtype;
  std::int64_t batch, rows, cols, depth;
  Form left, right;
  double alpha;
  bool accumulate;
  Triangle written;
  std::int64_t scratch;  // elements for each matrix

  struct Buffers {
    const void* left;   // [batch, rows, depth], or its adjoint
    const void* right;  // [batch, depth, cols], or its adjoint
    void* result;       // [batch, rows, cols]
  };
};

Plan plan(const MatrixProduct&);
void run(const MatrixProduct&, const MatrixProduct::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg
