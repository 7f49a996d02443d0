#include "cuda/nn/weighted_sum.h"

#include "cuda/nn/elements.cuh"
#include "cuda/nn/flat_grid.cuh"

namespace jaxlinalg::cuda::nn {
namespace {

constexpr int kTermsInFlight = 4;

struct Task : WeightedSum {
  Buffers buffers;
};

// A thread sums one pack, in the order of the terms.
template <class T, class W, bool kWhole>
__global__ void __launch_bounds__(kFlatBlock) weighted_sum_kernel(Task task) {
  constexpr int kCount = kPackSize<T>;
  const auto [row, pack] = divide(flat_index(), ceil_div(task.n, kCount));
  const auto [item, r] = divide(row, task.rows);
  if (item >= task.batch) return;
  const std::int64_t first = pack * kCount, count = task.n - first, stride = task.rows * task.n;
  const T* const x =
      static_cast<const T*>(task.buffers.x) + item * task.terms * stride + r * task.n + first;
  const W* const w = static_cast<const W*>(task.buffers.w) + row * task.terms;

  float sums[kCount] = {};
  for (std::int64_t term = 0; term < task.terms; term += kTermsInFlight) {
    Pack<T> packs[kTermsInFlight];
    W weights[kTermsInFlight];
#pragma unroll
    for (int e = 0; e < kTermsInFlight; ++e) {
      const bool exists = term + e < task.terms;
      packs[e] = load_pack<kCount, kWhole>(x + (term + e) * stride, exists ? count : 0);
      weights[e] = exists ? w[term + e] : W{};
    }
#pragma unroll
    for (int e = 0; e < kTermsInFlight; ++e) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums[i] = fmaf(widen(weights[e]), packs[e][i], sums[i]);
    }
  }
  store_pack<kWhole>(static_cast<T*>(task.buffers.y) + row * task.n + first, sums, count);
}

}  // namespace

Plan plan(const WeightedSum&) { return {"elementwise"}; }

void run(const WeightedSum& problem, const WeightedSum::Buffers& buffers, Workspace,
         Stream stream) {
  const int count = pack_size(problem.input);
  const Grid grid = flat_grid(problem.batch * problem.rows * ceil_div(problem.n, count));
  const bool whole = problem.n % count == 0 && are_aligned(buffers.x, buffers.y);
  with_packs(problem.input, whole, [&]<class T, class Whole>(T, Whole) {
    with_element(problem.weight, [&]<class W>(W) {
      launch<weighted_sum_kernel<T, W, Whole::value>>(grid, stream, Task{problem, buffers});
    });
  });
}

}  // namespace jaxlinalg::cuda::nn
