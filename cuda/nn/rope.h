// The rotary position embedding.
#pragma once

#include "cuda/nn/rotation.h"

namespace jaxlinalg::cuda::nn {

struct Rope {
  Element element;
  std::int64_t batch, tokens, heads;
  int head_size;
  Rotation rotation;

  struct Buffers {
    const void* x;       // [batch, tokens, heads, head_size]
    Shared positions;    // [tokens], int32
    Shared frequencies;  // [pairs], float32, optional
    void* y;             // as x
  };
};

Plan plan(const Rope&);
void run(const Rope&, const Rope::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg::cuda::nn
