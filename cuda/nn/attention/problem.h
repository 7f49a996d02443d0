// Attention over a ring cache.
#pragma once

#include "cuda/nn/arrays.h"

namespace jaxlinalg::cuda::nn {

// capacity and tokens * heads are below 2^30, and either number of heads is at most 2^15.
struct Attention {
  Element queries, cache;  // `out` is as `q`
  std::int64_t batch;
  int tokens, heads, capacity, kv_heads, depth;
  double scale;
  bool causal;
  int window;  // from 1 to `capacity`, which hides nothing

  struct Buffers {
    const void* q;  // [batch, tokens, heads, depth]
    const void* k;  // [batch, capacity, kv_heads, depth]
    const void* v;  // the same
    Shared length;  // int32, optional
    Shared span;    // int32 [2], optional
    void* out;      // [batch, tokens, heads, depth]
  };
};

Plan plan(const Attention&);
void run(const Attention&, const Attention::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg::cuda::nn
