// GGML's Q8_1: each 32 values become a float16 step d, the float16 d Σq, and 32 bytes q.
#pragma once

#include "cuda/nn/arrays.h"

namespace jaxlinalg::cuda::nn {

struct QuantizeQ8 {
  static constexpr int kValues = 32, kBytes = 36;  // of a block

  Element element;
  std::int64_t blocks;

  struct Buffers {
    const void* x;    // [blocks, kValues]
    std::uint8_t* y;  // [blocks, kBytes]
  };
};

Plan plan(const QuantizeQ8&);
void run(const QuantizeQ8&, const QuantizeQ8::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg::cuda::nn
