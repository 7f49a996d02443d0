// y = weight x / sqrt(mean(x²) + eps), for each row.
#pragma once

#include "cuda/nn/arrays.h"

namespace jaxlinalg::cuda::nn {

struct RmsNorm {
  Element input, weight, output;
  std::int64_t rows, n;
  float eps;
  bool round_normalized;  // to bfloat16, before the weight

  struct Buffers {
    const void* x;  // [rows, n]
    Shared weight;  // [n], optional
    void* y;        // [rows, n]
  };
};

Plan plan(const RmsNorm&);
void run(const RmsNorm&, const RmsNorm::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg::cuda::nn
