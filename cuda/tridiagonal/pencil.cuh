// A float32 tridiagonal matrix T as a pencil in double: W (T - x) W = K - x W^2, for the diagonal W
// that makes K's off-diagonal -1. A row of the three-term recurrence then takes two operations:
//
//   y[k + 1] = (K[k] - x W[k]^2) y[k] - y[k - 1]
//
// T is split into unreduced blocks. Each is scaled so that no entry reaches 1, and has no coupling
// below 2^-26. So nothing overflows within a chunk of rows.
#pragma once

#include "cuda/common/scaling.cuh"
#include "cuda/tridiagonal/double_double.cuh"
#include "cuda/tridiagonal/twisted_solver.h"

namespace jaxlinalg::cuda::tridiagonal {

// One matrix's, in shared memory.
struct Pencil {
  int chunks;
  PencilRow* rows;  // Half a chunk beyond them may be read.
  double* weights;
  Joint* joints;

  // With barriers.
  JAXLINALG_INLINE Pencil(const TwistedTask& p, std::int64_t matrix)
      : chunks(ceil_div(p.n, kChunk)),
        rows(reinterpret_cast<PencilRow*>(shared_memory())),
        weights(reinterpret_cast<double*>(rows + chunks * kChunk)),
        joints(reinterpret_cast<Joint*>(weights + chunks * kChunk)) {
    const auto copy = [&]<class T>(T* own, Matrices<T> all, int count) {
      for (int i = threadIdx.x; i < count; i += blockDim.x) copy_async(own + i, &all(matrix, 0, i));
    };
    copy(rows, p.rows, chunks * kChunk);
    copy(weights, p.weights, chunks * kChunk);
    copy(joints, p.joints, chunks);
    wait_for_copies();
    sync_block();
  }

  static std::size_t bytes(int n) {
    return ceil_div(n, kChunk) * (kChunk * (sizeof(PencilRow) + sizeof(double)) + sizeof(Joint));
  }
};

// The unreduced block that has a row.
struct Unreduced {
  int begin, end;

  JAXLINALG_INLINE static Unreduced around(int row, const Joint* joints) {
    int above = row / kChunk, below = above;
    const unsigned earlier = (1u << row % kChunk) - 1;
    unsigned before = joints[above].ends & earlier, after = joints[below].ends & ~earlier;
    while (before == 0 && above > 0) before = joints[--above].ends;
    while (after == 0) after = joints[++below].ends;
    return {above * kChunk + highest_set_bit(before) + 1,
            below * kChunk + lowest_set_bit(after) + 1};
  }

  JAXLINALG_INLINE int size() const { return end - begin; }
};

// Two terms of the recurrence, which reads the same in both directions.
template <class W>
struct alignas(16) Terms {
  W y = {}, before = {};

  JAXLINALG_INLINE void step(W coefficient) { *this = {fma(coefficient, y, -before), y}; }

  // Into the next chunk, but for a factor 2^-link of both.
  JAXLINALG_INLINE void cross(int link) { before = before * Scale<double>{2 * link}.factor(); }

  JAXLINALG_INLINE Scale<double> normaliser() const {
    return Scale<double>::to(0, larger(magnitude(leading(y)), magnitude(leading(before))));
  }

  JAXLINALG_INLINE void rescale(Scale<double> scale) {
    *this = {y * scale.factor(), before * scale.factor()};
  }
};

}  // namespace jaxlinalg::cuda::tridiagonal
