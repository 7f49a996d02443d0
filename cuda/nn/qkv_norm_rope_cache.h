// Normalizes each head of q, k and v, rotates q and k, and appends k and v to ring caches.
#pragma once

#include "cuda/nn/rotation.h"

namespace jaxlinalg::cuda::nn {

struct QkvNormRopeCache {
  Element input, q_weight, k_weight, cache;
  std::int64_t batch, tokens, capacity, q_heads, kv_heads;
  int head_size;
  float eps;
  Rotation rotation;

  struct Buffers {
    const void* qkv;            // [batch, tokens, q_heads + 2 kv_heads, head_size]
    Shared q_weight, k_weight;  // [head_size], optional
    Shared start;               // [], int32
    Shared frequencies;         // [pairs], float32, optional
    void* q;                    // [batch, tokens, q_heads, head_size]
    void *k_cache, *v_cache;  // [batch, capacity, kv_heads, head_size]; only new slots are written
  };
};

Plan plan(const QkvNormRopeCache&);
void run(const QkvNormRopeCache&, const QkvNormRopeCache::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg::cuda::nn
