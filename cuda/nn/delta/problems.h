// The frame-wise gated delta network, and the scan inside it. docs/nn.md has the mathematics.
#pragma once

#include "cuda/nn/arrays.h"

namespace jaxlinalg::cuda::nn {

enum class Direction { kForward, kReverse, kBoth };

constexpr int kLargestHead = 128, kMostFrameTokens = 1 << 29;

struct Frames {
  std::int64_t heads;  // of the whole batch
  int frames, tokens;  // tokens in each frame
  int dim;             // even, and at most kLargestHead
  Direction direction;
};

// Both problems' states are absent for kReverse. Otherwise the initial ones are optional.
struct DeltaScan : Frames {
  Element element;
  Precision precision;

  struct Buffers {
    const void *q, *k, *v;  // [head, dim, frame * token]
    const float* beta;      // [head, frame, token]
    const float* decay;     // [head, frame]
    const float* initial;   // [head, dim, dim]
    void* out;              // as q
    float* last;            // as `initial`
  };
};

struct GatedDeltaNet : Frames {
  Element element;
  bool rotated;  // whether there are tables
  Element cos_element, sin_element;
  int item_heads;  // in one item of the batch, which has at most 2^20 channels
  float k_scale, eps;

  struct Buffers {
    const void* qkv;                   // [item, frame * token, 3, item_heads, dim]
    const float *beta, *decay;         // as for DeltaScan
    Shared q_weight, k_weight;         // float32 [item_heads * dim]
    Shared cos, sin;                   // [frame * token, dim], optional
    const float *initial, *initial_z;  // [head, dim, dim] and [head, dim]
    void* out;                         // [item, frame * token, item_heads, dim]
    float *last, *last_z;
  };
};

Plan plan(const DeltaScan&);
Plan plan(const GatedDeltaNet&);
void run(const DeltaScan&, const DeltaScan::Buffers&, Workspace, Stream);
void run(const GatedDeltaNet&, const GatedDeltaNet::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg::cuda::nn
