// eigh of tiny matrices: reduction, then the implicit QL iteration, all in registers.
//
// Each lane of a team holds some whole rows of Q and its own copy of the tridiagonal matrix, so the
// iteration needs no exchange.
#pragma once

#include "cuda/eigh/register_reduction.cuh"
#include "cuda/tridiagonal/ql_iteration.cuh"

namespace jaxlinalg::cuda::eigh {

template <class T, class Tiling>
struct QlSlot {
  using R = Real<T>;
  using Team = typename Tiling::Team;
  static constexpr int kSize = Tiling::kRows;

  householder::Reflectors<T, Tiling, 1> reflectors;
  Tridiagonal<T, Tiling> tridiagonal;

  // Leaves result(d) on the diagonal in the order of d, and gives each lane all the ranks. For the
  // largest tile the lanes share the comparisons, whose code would crowd the instruction cache.
  template <class Result>
  JAXLINALG_INLINE void sort(const tridiagonal::QlIteration<R, kSize>& ql, int (&ranks)[kSize],
                             Result result) {
    if constexpr (kSize < 16) {
      ql.rank(ranks);
#pragma unroll
      for (int j = 0; j < kSize; ++j) {
        if (Team::member() == 0) tridiagonal.diagonal[ranks[j]] = result(ql.d[j]);
      }
    } else {
      // The reduction's arrays are free by now.
      R* const values = tridiagonal.off_diagonal;
      int* const found = reinterpret_cast<int*>(tridiagonal.product);
#pragma unroll
      for (int j = 0; j < kSize; ++j) {
        if (Team::member() == 0) values[j] = ql.d[j];
      }
      Team::sync();
#pragma unroll 1
      for (int j = Team::member(); j < kSize; j += Team::kThreads) {
        const int rank = found[j] = ql.rank_of(j, values[j]);
        tridiagonal.diagonal[rank] = result(values[j]);
      }
      Team::sync();
#pragma unroll
      for (int j = 0; j < kSize; ++j) ranks[j] = found[j];
    }
  }
};

template <class T, class Tiling, bool kVectors>
__global__ void __launch_bounds__(Tiling::Team::kBlockThreads, Tiling::kBlocks)
    eigh_by_ql(Task<Eigh> task) {
  using R = Real<T>;
  using Team = typename Tiling::Team;
  using Slot = QlSlot<T, Tiling>;
  constexpr int kSize = Tiling::kRows;
  static_assert(Tiling::kColGroups == 1);
  await_earlier_kernels();
  const Chunk<Team, Slot> chunk(task.batch);
  const int n = static_cast<int>(task.n), origin = kSize - n;
  auto& [reflectors, tridiagonal] = chunk.slot();

  load_input<T>(chunk, task, origin);
  const auto [finite, unit] = tridiagonal.reduce(reflectors, origin, task.upper);
  Team::sync();

  RegisterTile<T, Tiling> q;
  if constexpr (kVectors && Team::kThreads >= 4) {
    reflectors.form_product_by_rows(q, origin, kSize - 1);
  } else if constexpr (kVectors) {
    reflectors.form_product(q, origin, kSize - 1);
  }
  tridiagonal::QlIteration<R, kSize> ql;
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
        row[i + 1] = fma(right, c, left * s);
      }
    }
  });
  Team::sync();

  // The padding sorts first, so the results stay in the corner.
  int ranks[kSize];
#pragma unroll
  for (int i = 0; i < kSize; ++i) ql.d[i] = i >= origin ? ql.d[i] : -Limits<R>::kLargest;
  const bool good = finite && converged;
  chunk.slot().sort(ql, ranks, [&](R value) { return good ? value * unit : not_a_number<R>(); });
  if constexpr (kVectors) {
#pragma unroll
    for (int j = 0; j < kSize; ++j) {
#pragma unroll
      for (int i = 0; i < Tiling::kRowSlots; ++i)
        reflectors.vectors(Tiling::row(i), ranks[j]) = select(good, q.at[i][j], not_a_number<T>());
    }
  }
  chunk.report(task.buffers.info, !good);
  sync_block();

  chunk.for_each(
      static_cast<R*>(task.buffers.values), 1, n,
      [&](Slot& slot, int, int i, R& element) { element = slot.tridiagonal.diagonal[origin + i]; });
  if constexpr (kVectors) {
    chunk.store(static_cast<T*>(task.buffers.vectors), n, n, task.column_major,
                [&](Slot& slot, int row, int col) {
                  return slot.reflectors.vectors(origin + row, origin + col);
                });
  }
}

template <class T, int kSize, int kLanes, int kBlocks = 1>
constexpr Route<Eigh> ql_route() {
  return {"implicit QL", kSize, kSize, [](const Task<Eigh>& task, Stream stream) {
            using Tiling = cuda::Tiling<kSize, kSize, kLanes, 1, kBlocks>;
            const Grid grid =
                Chunk<typename Tiling::Team, QlSlot<T, Tiling>>::grid(task.batch, Start::kEarly);
            if (task.vectors) {
              launch<eigh_by_ql<T, Tiling, true>>(grid, stream, task);
            } else {
              launch<eigh_by_ql<T, Tiling, false>>(grid, stream, task);
            }
          }};
}

}  // namespace jaxlinalg::cuda::eigh
