// Each row's coordinates, their sines and cosines at doubling frequencies, and its other columns.
#pragma once

#include "cuda/nn/arrays.h"

namespace jaxlinalg::cuda::nn {

struct FourierFeatures {
  Element element;
  std::int64_t rows, n, coordinates, frequencies;

  struct Buffers {
    const void* x;  // [rows, n]
    void* y;        // [rows, n + 2 coordinates frequencies]
  };
};

Plan plan(const FourierFeatures&);
void run(const FourierFeatures&, const FourierFeatures::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg::cuda::nn
