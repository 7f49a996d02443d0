// Writes the keys and values of new tokens into ring caches.
#pragma once

#include "cuda/nn/arrays.h"

namespace jaxlinalg::cuda::nn {

struct KvAppend {
  Element cache, input;
  std::int64_t batch, capacity, tokens, width;

  struct Buffers {
    const void *k, *v;        // [batch, tokens, width]
    Shared start;             // [], int32
    void *k_cache, *v_cache;  // [batch, capacity, width]; only the new slots are written
  };
};

Plan plan(const KvAppend&);
void run(const KvAppend&, const KvAppend::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg::cuda::nn
