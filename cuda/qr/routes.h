#pragma once

#include "core/qr.h"
#include "cuda/common/route.h"

namespace jaxlinalg::cuda::qr {

// What qr, geqrf and householder_product have in common. Absent buffers are null.
struct Householder {
  std::int64_t batch, rows, cols, reflectors, q_cols, r_rows;
  bool column_major;  // of `r` and `q`

  struct Buffers {
    const void* a;          // [batch, rows, cols]: the matrix, or its reflectors if r_rows is 0
    const void* given_tau;  // [batch, reflectors]
    void* tau;              // [batch, reflectors]; with it, `r` gets the reflectors too
    void* r;                // [batch, r_rows, cols]
    void* q;                // [batch, rows, q_cols]
  };
};

template <class T>
std::span<const Route<Householder>> routes();

}  // namespace jaxlinalg::cuda::qr
