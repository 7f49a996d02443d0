// The options of the rotary position embedding, which two operations apply.
#pragma once

#include "cuda/nn/arrays.h"

namespace jaxlinalg::cuda::nn {

struct Rotation {
  int pairs;         // the first 2 pairs entries of a head turn
  bool interleaved;  // whether pair i is entries (2i, 2i + 1), and not (i, i + pairs)
  // Without a table of frequencies, that of pair i is ratio^i.
  double ratio, log2_ratio;
};

}  // namespace jaxlinalg::cuda::nn
