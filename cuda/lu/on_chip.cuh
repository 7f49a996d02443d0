// Matrices that one team holds whole. Where a team lies within a warp, the launch that factors also
// solves or inverts.
#pragma once

#include "cuda/common/team.cuh"
#include "cuda/lu/diagonal.cuh"
#include "cuda/lu/elimination.cuh"
#include "cuda/lu/solves.cuh"
#include "cuda/lu/substitution.cuh"

namespace jaxlinalg::cuda::lu {

// Each thread has kSlots rows.
template <class T, int kSize_, int kSlots_ = 1>
struct OnChip {
  using Scalar = T;
  static constexpr int kSize = kSize_, kSlots = kSlots_;
  static constexpr bool kSubstitutes = kSize <= kWarp;
  static constexpr int kThreads = kSubstitutes ? kSize / kSlots : round_up(kSize / kSlots, kWarp);
  static constexpr int kLanes = smaller(kThreads, kWarp);
  static_assert(kSlots == 1 || kThreads <= kWarp);
  using Team = cuda::Team<kThreads, kSubstitutes ? 2 * kWarp : kThreads>;

  struct Slot {
    alignas(16) Home<T, kSize> homes[kThreads * kSlots];
    union {
      Candidate<T> of_warps[Team::kWarps];
      Divisor<T> divisors[kSubstitutes ? kSize : 1];
    };
    short permutation[kSize], pivots[kSize];
  };
  using Chunk = cuda::Chunk<Team, Slot>;

  static bool substitutes(std::int64_t vectors) {
    return kSubstitutes && vectors <= kMostTeamVectors<kSize>;
  }

  // From matrices of `rows` x `cols`, or from their transposes. Ends with a barrier.
  JAXLINALG_INLINE static void load(const Chunk& chunk, const void* matrices, int rows, int cols,
                                    bool transposed) {
    chunk.for_each(static_cast<const T*>(matrices), transposed ? cols : rows,
                   transposed ? rows : cols, [&](Slot& slot, int i, int j, const T& element) {
                     copy_async(&slot.homes[transposed ? j : i][transposed ? i : j], &element);
                   });
    if constexpr (kSubstitutes) {
#pragma unroll 1
      for (int j = cols; j < kSize; ++j) {
#pragma unroll
        for (int i = 0; i < kSize; i += kThreads) chunk.slot().homes[i + Team::member()][j] = T{};
      }
    }
    wait_for_copies();
    sync_block();
  }

  // row(i) is row i of the factor.
  template <class Row>
  JAXLINALG_INLINE static void substitute(const Chunk& chunk, const Sides<T>& sides, bool regular,
                                          bool adjoint, Row row) {
    Slot& slot = chunk.slot();
#pragma unroll
    for (int first = 0; first < kSize; first += kThreads) {
      const int k = first + Team::member();
      if (k < sides.n) slot.divisors[k] = Divisor<T>::of(row(k)[k]);
    }
    Team::sync();
    if (Team::index() >= chunk.count) return;
    Substitution<T, kSize, kThreads>{
        sides, chunk.first + Team::index(), slot.permutation, slot.divisors, regular, adjoint}
        .run(row);
  }
};

template <class Shape>
__global__ void __launch_bounds__(Shape::Team::kBlockThreads) factor_on_chip(Task<Lu> task) {
  using T = typename Shape::Scalar;
  using Team = typename Shape::Team;
  constexpr int kLanes = Shape::kLanes;
  const typename Shape::Chunk chunk(task.batch);
  const Lu::Buffers& buffers = task.buffers;
  const int rows = static_cast<int>(task.rows), cols = static_cast<int>(task.cols);
  const int steps = smaller(rows, cols), member = Team::member();
  const bool present = Team::index() < chunk.count;
  const std::int64_t matrix = chunk.first + Team::index();
  if (Shape::kSubstitutes && present && buffers.b && member < rows)
    prefetch(static_cast<const T*>(buffers.b) + (matrix * rows + member) * task.vectors);
  Shape::load(chunk, buffers.a, rows, cols, task.transposed_a);

  auto& slot = chunk.slot();
  Elimination<T, Shape::kSize, Shape::kSlots, kLanes> elimination(slot.homes + member, member,
                                                                  rows);
  elimination.run(steps, [&](int, Candidate<T> best, auto write) {
    if constexpr (Team::kWarps > 1) {
      best = best_of_block(best, slot.of_warps);
    } else {
      best = best_of_lanes<kLanes>(best);
    }
    T* const home = slot.homes[best.row()];
    write(best.row(), home);
    Team::sync();
    return PivotRow<T>{best.position(), home};
  });
  elimination.for_each_row([&](int row, int position, int pivot) {
    slot.permutation[position] = static_cast<short>(row);
    slot.pivots[position] = static_cast<short>(pivot);
    if (present && buffers.permutation) buffers.permutation[matrix * rows + position] = row;
    if (present && buffers.pivots && position < steps)
      buffers.pivots[matrix * steps + position] = pivot + task.as_lapack;
  });
  Team::sync();

  const auto row = [&](int i) -> const T* { return slot.homes[slot.permutation[i]]; };
  const auto entry = [&](int i, int j) { return row(i)[j]; };
  const auto diagnosis = Diagnosis::of<kLanes>(steps, cols, entry);
  chunk.report(buffers.info, diagnosis.info(task.as_lapack));
  if (task.goal == Lu::Goal::kDeterminant) {
    const auto determinant = Determinant<T>::template of<kLanes>(
        rows, diagnosis, entry, [&](int k) { return slot.pivots[k] != k; });
    if (present && member == 0) determinant.store(buffers, matrix);
  }
  if constexpr (Shape::kSubstitutes) {
    if (buffers.x)
      Shape::substitute(chunk, Sides<T>::of(task, rows, buffers), diagnosis.is_regular(), false,
                        row);
  }
  if (!buffers.factor) return;

  Team::sync();
  if (diagnosis.has_failed()) {
#pragma unroll 1
    for (int i = member; i < rows; i += Team::kThreads) {
#pragma unroll 1
      for (int j = 0; j < cols; ++j) slot.homes[i][j] = not_a_number<T>();
    }
  }
  sync_block();
  chunk.store(static_cast<T*>(buffers.factor), rows, cols, task.column_major,
              [](auto& own, int i, int j) { return own.homes[own.permutation[i]][j]; });
}

template <class Shape>
__global__ void __launch_bounds__(Shape::Team::kBlockThreads) solve_on_chip(Task<LuSolve> task) {
  using T = typename Shape::Scalar;
  using Team = typename Shape::Team;
  const typename Shape::Chunk chunk(task.batch);
  const int n = static_cast<int>(task.n), member = Team::member();
  const std::int64_t matrix = chunk.first + smaller(Team::index(), chunk.count - 1);
  auto& slot = chunk.slot();
  const int position = SolveFromPivots<T>::swaps(task, task.buffers)
                           .template destination<Shape::kLanes>(matrix, member);
  slot.permutation[position < 0 ? member : position] = static_cast<short>(member);
  Shape::load(chunk, task.buffers.factor, n, n, task.column_major != task.adjoint);

  const auto row = [&](int i) -> const T* { return slot.homes[i]; };
  const auto diagnosis =
      Diagnosis::of<Shape::kLanes>(n, n, [&](int i, int j) { return row(i)[j]; });
  Shape::substitute(chunk, Sides<T>::of(task, n, task.buffers),
                    position >= 0 && diagnosis.is_regular(), task.adjoint, row);
}

template <class Shape>
constexpr Route<Lu> on_chip_route(const char* name = Shape::kSubstitutes ? "registers"
                                                                         : "resident") {
  using T = typename Shape::Scalar;
  return {name,
          Shape::kSize,
          Shape::kSize,
          [](const Task<Lu>& task, Stream stream) {
            const Grid grid = Shape::Chunk::grid(task.batch);
            if (Shape::substitutes(task.vectors))
              return launch<factor_on_chip<Shape>>(grid, stream, task);
            const Intermediates<T> intermediates(task, task.workspace, false);
            launch<factor_on_chip<Shape>>(
                grid, stream, Task<Lu>{task, intermediates.for_factorization(task.buffers)});
            intermediates.solve(task.buffers, stream);
          },
          [](const Lu&) { return Shape::Chunk::grid(1).shared_bytes; },
          [](const Lu& p) -> std::size_t {
            if (Shape::substitutes(p.vectors)) return 0;
            return Intermediates<T>(p, nullptr, false).workspace_per_matrix();
          }};
}

template <class Shape>
constexpr Route<LuSolve> on_chip_solve_route() {
  return {"registers", Shape::kSize, kMostTeamVectors<Shape::kSize>,
          [](const Task<LuSolve>& task, Stream stream) {
            launch<solve_on_chip<Shape>>(Shape::Chunk::grid(task.batch), stream, task);
          }};
}

}  // namespace jaxlinalg::cuda::lu
