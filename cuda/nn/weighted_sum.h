// y[r] = Σₑ w[r, e] x[e, r], as after a mixture of experts.
#pragma once

#include "cuda/nn/arrays.h"

namespace jaxlinalg::cuda::nn {

struct WeightedSum {
  Element input, weight;
  std::int64_t batch, terms, rows, n;

  struct Buffers {
    const void* x;  // [batch, terms, rows, n]
    const void* w;  // [batch, rows, terms]
    void* y;        // [batch, rows, n]
  };
};

Plan plan(const WeightedSum&);
void run(const WeightedSum&, const WeightedSum::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg::cuda::nn
