// eigh of a matrix that stays in one block: reduction, divide and conquer, back-transform.
//
// The reflectors wait in the output array while the tridiagonal matrix's eigenvectors take their
// place in shared memory.
#pragma once

#include "cuda/eigh/register_reduction.cuh"
#include "cuda/tridiagonal/resident_solver.cuh"

namespace jaxlinalg::cuda::eigh {

template <class T, class Tiling>
struct ResidentSlot {
  using Solver =
      tridiagonal::ResidentSolver<Real<T>, Tiling::kRows, Tiling::kThreads / Tiling::kRows>;

  union {
    householder::Reflectors<T, Tiling, 1> reflectors;
    typename Solver::Vectors vectors;
  };
  Tridiagonal<T, Tiling> tridiagonal;
  Solver solver;
};

template <class T, class Tiling>
__global__ void __launch_bounds__(Tiling::kThreads, Tiling::kBlocks)
    eigh_resident(Task<Eigh> task) {
  using R = Real<T>;
  using Team = typename Tiling::Team;
  using Slot = ResidentSlot<T, Tiling>;
  using Solver = typename Slot::Solver;
  constexpr int kSize = Tiling::kRows;
  await_earlier_kernels();
  const Chunk<Team, Slot> chunk(task.batch);
  const int n = static_cast<int>(task.n), origin = kSize - n;
  T* const output = static_cast<T*>(task.buffers.vectors);
  Slot& own = chunk.slot();
  auto& reflectors = own.reflectors;

  load_input<T>(chunk, task, origin);
  const auto [finite, unit] = own.tridiagonal.reduce(reflectors, origin, task.upper);
  Team::sync();

  // Row k of the output gets reflector k, with tau in place of its one.
  if (task.vectors) {
    chunk.for_each(output, n, n, [&](Slot&, int k, int i, T& element) {
      if (i > k)
        element = *(i == k + 1 ? &reflectors.tau[origin + k]
                               : &reflectors.vectors(origin + i, origin + k));
    });
    Team::sync();
  }

  R* const values = own.tridiagonal.diagonal + origin;
  const bool converged = own.solver.solve(values, own.tridiagonal.off_diagonal + origin, n,
                                          task.vectors ? &own.vectors : nullptr);
  const bool good = finite && converged;
  const bool present = Solver::index() < n;
  R largest = 0;
  const int place = tridiagonal::sorted_place<Tiling::kThreads / kSize>(values, Solver::index(), 0,
                                                                        present ? n : 0, largest);
  if (present && Solver::lane() == 0) {
    R* const sorted = static_cast<R*>(task.buffers.values) + chunk.first * n;
    sorted[good ? place : Solver::index()] =
        good ? values[Solver::index()] * unit : not_a_number<R>();
    own.solver.place_of[Solver::index()] = place;
  }
  chunk.report(task.buffers.info, !good);
  if (!task.vectors) return;
  if (!good) {
    chunk.for_each(output, n, n, [](Slot&, int, int, T& element) { element = not_a_number<T>(); });
    return;
  }

  RegisterTile<T, Tiling> z;
  z.for_each([&](T& entry, int row, int col) {
    entry = from_real<T>(row >= origin && col < n ? own.vectors.columns[col][row - origin] : 0);
  });
  Team::sync();
  const T* const parked = output + chunk.first * n * n;
#pragma unroll 4
  for (int item = Team::member(); item < (n - 1) * kSize; item += Team::kThreads) {
    const int k = item / kSize, row = item % kSize, i = row - origin;
    T& entry = reflectors.vectors(row, origin + k);
    if (i <= k + 1) entry = from_real<T>(i == k + 1);
    if (i > k) copy_async(i == k + 1 ? &reflectors.tau[origin + k] : &entry, &parked[k * n + i]);
  }
  wait_for_copies();
  Team::sync();

  reflectors.multiply(z, origin, kSize - 1);
  Team::sync();
  z.for_each([&](T& entry, int row, int col) {
    if (col < n) reflectors.vectors(row, own.solver.place_of[col]) = entry;
  });
  Team::sync();
  chunk.store(output, n, n, task.column_major,
              [&](Slot&, int row, int col) { return reflectors.vectors(origin + row, col); });
}

template <class T, int kSize, int kRowLanes, int kColGroups, int kBlocks = 1>
constexpr Route<Eigh> resident_route(const char* name = "divide and conquer") {
  return {name, kSize, kSize,
          [](const Task<Eigh>& task, Stream stream) {
            using Tiling = cuda::Tiling<kSize, kSize, kRowLanes, kColGroups, kBlocks>;
            const Grid grid = Chunk<typename Tiling::Team, ResidentSlot<T, Tiling>>::grid(
                task.batch, Start::kEarly);
            launch<eigh_resident<T, Tiling>>(grid, stream, task);
          },
          [](const Eigh&) {
            return sizeof(ResidentSlot<T, Tiling<kSize, kSize, kRowLanes, kColGroups, kBlocks>>);
          }};
}

}  // namespace jaxlinalg::cuda::eigh
