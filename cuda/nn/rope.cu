#include "cuda/nn/rope.h"

#include "cuda/nn/flat_grid.cuh"
#include "cuda/nn/rotation.cuh"

namespace jaxlinalg::cuda::nn {
namespace {

// For each thread: 64 bytes, which are on their way while it finds the angles.
template <class T>
constexpr int kHeads = 64 / sizeof(Unit::Packs<T>);

struct Task : Rope {
  Buffers buffers;
  int units;            // of a head
  std::int64_t groups;  // of a token's heads
};

template <class T, bool kWhole, bool kInterleaved>
__global__ void __launch_bounds__(kFlatBlock, 4) rope_kernel(Task task) {
  task.rotation.interleaved = kInterleaved;  // As it is. Now the compiler knows.
  const auto [groups_before, unit_index] = divide(flat_index(), task.units);
  const auto [token, group] = divide(groups_before, task.groups);
  if (token >= task.batch * task.tokens) return;
  const Unit unit(task.rotation, task.head_size, unit_index);
  const int heads = places_before(task.heads, group * kHeads<T>, kHeads<T>);
  const std::int64_t offset = (token * task.heads + group * kHeads<T>)*task.head_size;
  const T* const x = static_cast<const T*>(task.buffers.x) + offset;

  Unit::Packs<T> packs[kHeads<T>];
#pragma unroll
  for (int h = 0; h < kHeads<T>; ++h)
    packs[h] = unit.load<kWhole>(x + h * task.head_size, h < heads);
  const auto [item, t] = divide(token, task.tokens);
  const Turns turns(task.rotation, unit, item_of<int>(task.buffers.positions, item, task.tokens)[t],
                    item_of<float>(task.buffers.frequencies, item, task.rotation.pairs));
#pragma unroll
  for (int h = 0; h < kHeads<T>; ++h) {
    if (h >= heads) break;
    UnitValues values;
    fill(values, packs[h]);
    turns.apply(values);
    unit.store<kWhole>(static_cast<T*>(task.buffers.y) + offset + h * task.head_size, values);
  }
}

}  // namespace

Plan plan(const Rope&) { return {"units of pairs"}; }

void run(const Rope& problem, const Rope::Buffers& buffers, Workspace, Stream stream) {
  const bool whole =
      has_whole_packs(problem.rotation, problem.head_size) && are_aligned(buffers.x, buffers.y);
  with_packs(problem.element, whole, [&]<class T, class Whole>(T, Whole) {
    const Task task{problem, buffers, units_of(problem.rotation, problem.head_size),
                    ceil_div(problem.heads, kHeads<T>)};
    const Grid grid = flat_grid(task.batch * task.tokens * task.groups * task.units);
    task.rotation.interleaved ? launch<rope_kernel<T, Whole::value, true>>(grid, stream, task)
                              : launch<rope_kernel<T, Whole::value, false>>(grid, stream, task);
  });
}

}  // namespace jaxlinalg::cuda::nn
