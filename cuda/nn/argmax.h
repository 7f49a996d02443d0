// The lowest index of the largest entry of each row that is not banned. NaN ranks lowest.
#pragma once

#include "cuda/nn/arrays.h"

namespace jaxlinalg::cuda::nn {

struct Argmax {
  Element element;
  std::int64_t rows, n, ids;  // n is below 2³¹

  struct Buffers {
    const void* x;        // [rows, n]
    Shared banned;        // [ids], int32, optional
    Shared count;         // [], int32, optional: how many of the ids apply
    std::int32_t* index;  // [rows]: -1 if every entry is banned
  };
};

Plan plan(const Argmax&);
void run(const Argmax&, const Argmax::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg::cuda::nn
