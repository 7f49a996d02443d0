// The softmax of the visible entries of each row. The others become 0.
#pragma once

#include "cuda/nn/arrays.h"

namespace jaxlinalg::cuda::nn {

struct Softmax {
  Element input, output;
  std::int64_t batch, rows, n;

  struct Buffers {
    const void* x;  // [batch, rows, n]
    Shared length;  // [], int32, optional
    Shared offset;  // [], int32, optional: the position of row 0, which makes the mask causal
    Shared span;    // [2], int32, optional: the first and last positions that all see each other
    void* y;        // [batch, rows, n]
  };
};

Plan plan(const Softmax&);
void run(const Softmax&, const Softmax::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg::cuda::nn
