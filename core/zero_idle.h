// The last step of a reverse derivative, which keeps a zero cotangent zero. Only the GPU has it.
#pragma once

#include <vector>

#include "core/problem.h"

namespace jaxlinalg {

// Copies a batch, with zeros for each item whose cotangents are all zero. NaN is not zero.
struct ZeroIdle {
  // An item's real numbers, as words of 32 bits.
  struct Words {
    std::int64_t count;
    bool paired;  // in double precision
  };

  std::int64_t batch;
  Words found;
  std::vector<Words> cotangents;

  struct Buffers {
    const void* found;
    std::vector<const void*> cotangents;
    void* kept;  // like `found`
  };
};

Plan plan(const ZeroIdle&);
void run(const ZeroIdle&, const ZeroIdle::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg
