// GELU in its tanh form: of every element, or of half of each row, times the other half.
#pragma once

#include "cuda/nn/arrays.h"

namespace jaxlinalg::cuda::nn {

struct Gelu {
  Element element;
  std::int64_t rows, n;
  bool gated;

  struct Buffers {
    const void* x;  // [rows, n], or [rows, 2 n] if gated
    void* y;        // [rows, n]
  };
};

Plan plan(const Gelu&);
void run(const Gelu&, const Gelu::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg::cuda::nn
