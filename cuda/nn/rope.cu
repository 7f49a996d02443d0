#include "cuda/nn/rope.h"

#include "cuda/nn/flat_grid.cuh"
#include "cuda/nn/rotation.cuh"

namespace jaxlinalg::cuda::nn {
namespace {

// For each thread: 128 bytes, which are on their way while it finds the angles.
template <class T>
constexpr int kHeads = 128 / sizeof(Unit::Packs<T>);

struct Task : Rope {
  Buffers buffers;
};

template <class T, bool kWhole>
__global__ void __launch_bounds__(kFlatBlock) rope_kernel(Task task) {
  const auto [groups_before, unit_index] =
      divide(flat_index(), units_of(task.rotation, task.head_size));
  const auto [token, group] = divide(groups_before, ceil_div(task.heads, kHeads<T>));
  const auto [item, t] = divide(token, task.tokens);
  if (item >= task.batch) return;
  const int position = item_of<int>(task.buffers.positions, item, task.tokens)[t];
  const Unit unit(task.rotation, task.head_size, unit_index);
  const int heads = places_before(task.heads, group * kHeads<T>, kHeads<T>);
  const std::int64_t offset = (token * task.heads + group * kHeads<T>)*task.head_size;

  Unit::Packs<T> packs[kHeads<T>];
#pragma unroll
  for (int h = 0; h < kHeads<T>; ++h) {
    packs[h] = unit.load<kWhole>(
        static_cast<const T*>(task.buffers.x) + offset + h * task.head_size, h < heads);
  }
  const Turns turns(task.rotation, unit, position,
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
    const std::int64_t groups = problem.batch * problem.tokens * ceil_div(problem.heads, kHeads<T>);
    launch<rope_kernel<T, Whole::value>>(
        flat_grid(groups * units_of(problem.rotation, problem.head_size)), stream,
        Task{problem, buffers});
  });
}

}  // namespace jaxlinalg::cuda::nn
