// The eigenvalues and eigenvectors of Hermitian matrices.
#pragma once

#include "core/problem.h"

namespace jaxlinalg {

struct Eigh {
  Dtype dtype;
  Precision precision;
  std::int64_t batch, n;
  bool upper;
  bool symmetrize;  // as for Cholesky
  bool vectors;
  bool column_major;  // whether the buffer `vectors` gets the transposes, not conjugated

  struct Buffers {
    const void* a;       // [batch, n, n]
    void* values;        // [batch, n], real
    void* vectors;       // [batch, n, n]; null unless `vectors`; on a GPU, may be `a`
    std::int32_t* info;  // [batch], optional: 0, or 1 for a matrix that failed
  };
};

Plan plan(const Eigh&);
void run(const Eigh&, const Eigh::Buffers&, Workspace, Stream);

}  // namespace jaxlinalg
