// eigh of tiny matrices: reduction, then the implicit QL iteration, all in registers.
//
// Each lane of a team holds some whole rows of Q and its own copy of the tridiagonal matrix, so the
// iteration needs no exchange.
#pragma once

#include "cuda/eigh/tridiagonal.cuh"

namespace jaxlinalg::cuda {

template <class R, int kSize>
struct QlIteration {
  R d[kSize], e[kSize];

  // Bit i is set while e[i] matters. The relative test keeps the small eigenvalues of a graded
  // matrix. The floor, eps^2 of the largest entry, keeps the squares of e from underflowing.
  JAXLINALG_INLINE unsigned live_couplings(R floor) const {
    unsigned live = 0;
#pragma unroll
    for (int i = 0; i < kSize - 1; ++i) {
      const R negligible = fma(fabs(d[i]) + fabs(d[i + 1]), Limits<R>::kEpsilon / 4, floor);
      if (fabs(e[i]) > negligible) live |= 1u << i;
    }
    return live;
  }

  // The eigenvalue of the 2 x 2 block at `top` that is nearer to d[top].
  JAXLINALG_INLINE R wilkinson_shift(int top) const {
    R first = d[0], second = d[1], coupling = e[0];
#pragma unroll
    for (int i = 1; i < kSize - 1; ++i) {
      first = i == top ? d[i] : first;
      second = i == top ? d[i + 1] : second;
      coupling = i == top ? e[i] : coupling;
    }
    const R half_gap = (second - first) / 2;
    const R radius = copysign(root(fma(half_gap, half_gap, coupling * coupling)), half_gap);
    return fma(-coupling, coupling * quick_reciprocal(half_gap + radius), first);
  }

  // Chases a bulge from `bottom` up to `top`, and calls rotate(i, c, s) for each rotation.
  template <class Rotate>
  JAXLINALG_INLINE void sweep(int top, int bottom, Rotate rotate) {
    const R shift = wilkinson_shift(top);
    R c = 1, s = 1;
#pragma unroll
    for (int i = kSize - 2; i >= 0; --i) {
      if (i < top || i >= bottom) continue;
      const bool starts = i + 1 == bottom;
      const R bulge = s * e[i], kept = c * e[i];
      const R target = starts ? d[i + 1] - shift : e[i + 1];
      const R square = fma(bulge, bulge, target * target);
      const R inverse = inverse_root(square);
      const bool vanished = square < Limits<R>::kSafeSquare;
      c = vanished ? 1 : target * inverse;
      s = vanished ? 0 : bulge * inverse;
      e[i + 1] = starts || vanished ? 0 : square * inverse;
      const R mixed = fma(d[i] - d[i + 1], s, 2 * c * kept);
      d[i + 1] = fma(s, mixed, d[i + 1]);
      d[i] = fma(-s, mixed, d[i]);
      e[i] = fma(c, mixed, -kept);
      rotate(i, c, s);
    }
  }

  // Leaves the eigenvalues in d, in no order. Returns whether it converged.
  template <class Rotate>
  JAXLINALG_INLINE bool run(Rotate rotate) {
    R largest = 0;
#pragma unroll
    for (int i = 0; i < kSize; ++i) largest = larger(largest, larger(fabs(d[i]), fabs(e[i])));
    const R floor = largest * (Limits<R>::kEpsilon * Limits<R>::kEpsilon);

    unsigned live = ~0u;
#pragma unroll 1
    for (int sweeps = 0; sweeps < 30 * kSize; ++sweeps) {
      live &= live_couplings(floor);
      if (live == 0) break;
      const int top = lowest_set_bit(live);
      sweep(top, top + lowest_set_bit(~(live >> top)), rotate);
    }
    return live == 0;
  }

  // Where each entry of d goes when sorted. Equal entries keep their order.
  JAXLINALG_INLINE void rank(int (&ranks)[kSize]) const {
#pragma unroll
    for (int i = 0; i < kSize; ++i) ranks[i] = i;
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
#pragma unroll
      for (int j = 0; j < kSize; ++j) {
        if (j > i && d[j] < d[i]) {
          ++ranks[i];
          --ranks[j];
        }
      }
    }
  }
};

template <class T, class Tiling>
struct QlSlot {
  Reflectors<T, Tiling, 1> reflectors;
  Tridiagonal<T, Tiling> tridiagonal;
};

template <class T, class Tiling, bool kVectors>
__global__ void __launch_bounds__(Tiling::Team::kBlockThreads, Tiling::kBlocks)
    eigh_by_ql(Task<Eigh> task) {
  using R = Real<T>;
  using Team = typename Tiling::Team;
  using Slot = QlSlot<T, Tiling>;
  constexpr int kSize = Tiling::kRows;
  static_assert(Tiling::kColGroups == 1);
  const Chunk<Team, Slot> chunk(task.batch);
  const int n = static_cast<int>(task.n), origin = kSize - n;
  auto& [reflectors, tridiagonal] = chunk.slot();

  load_triangles<T>(chunk, task, origin);
  const auto [finite, unit] = tridiagonal.reduce(reflectors, origin, task.upper);
  Team::sync();

  RegisterTile<T, Tiling> q;
  if constexpr (kVectors) reflectors.form_product(q, origin, kSize - 1);
  QlIteration<R, kSize> ql;
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    ql.d[i] = i >= origin ? tridiagonal.diagonal[i] : 0;
    ql.e[i] = i >= origin && i < kSize - 1 ? tridiagonal.off_diagonal[i] : 0;
  }
  const bool converged = ql.run([&](int i, R c, R s) {
    if constexpr (kVectors) {
#pragma unroll
      for (auto& row : q.at) {
        const T left = row[i], right = row[i + 1];
        row[i] = fma(left, c, -right * s);
        row[i + 1] = fma(left, s, right * c);
      }
    }
  });
  Team::sync();

  // The padding sorts first, so the results stay in the corner.
  int ranks[kSize];
#pragma unroll
  for (int i = 0; i < kSize; ++i) ql.d[i] = i >= origin ? ql.d[i] : -Limits<R>::kLargest;
  ql.rank(ranks);
  const bool good = finite && converged;
#pragma unroll
  for (int j = 0; j < kSize; ++j) {
    if (Team::member() == 0)
      tridiagonal.diagonal[ranks[j]] = good ? ql.d[j] * unit : not_a_number<R>();
    if constexpr (kVectors) {
#pragma unroll
      for (int i = 0; i < Tiling::kRowSlots; ++i) {
        reflectors.vectors(Tiling::row(i), ranks[j]) = select(good, q.at[i][j], not_a_number<T>());
      }
    }
  }
  chunk.report(task.buffers.info, !good);
  sync_block();

  chunk.for_each(
      static_cast<R*>(task.buffers.values), 1, n,
      [&](Slot& slot, int, int i, R& element) { element = slot.tridiagonal.diagonal[origin + i]; });
  if constexpr (kVectors) {
    chunk.for_each(static_cast<T*>(task.buffers.vectors), n, n,
                   [&](Slot& slot, int row, int col, T& element) {
                     element = slot.reflectors.vectors(origin + row, origin + col);
                   });
  }
}

template <class T, int kSize, int kLanes>
constexpr Route<Eigh> ql_route() {
  return {"implicit QL", kSize, kSize, [](const Task<Eigh>& task, Stream stream) {
            using Tiling = cuda::Tiling<kSize, kSize, kLanes, 1>;
            const Grid grid = Chunk<typename Tiling::Team, QlSlot<T, Tiling>>::grid(task.batch);
            if (task.vectors) {
              launch<eigh_by_ql<T, Tiling, true>>(grid, stream, task);
            } else {
              launch<eigh_by_ql<T, Tiling, false>>(grid, stream, task);
            }
          }};
}

}  // namespace jaxlinalg::cuda
