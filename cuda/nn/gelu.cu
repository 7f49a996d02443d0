#include "cuda/nn/gelu.h"

#include <utility>

#include "cuda/nn/elements.cuh"
#include "cuda/nn/flat_grid.cuh"

namespace jaxlinalg::cuda::nn {
namespace {

constexpr int kPacks = 2;  // for each thread, a block's width apart

struct Task : Gelu {
  Buffers buffers;
};

// x (1 + tanh u) / 2 = x / (1 + exp(-2u)), which does not cancel for negative x.
JAXLINALG_INLINE float gelu(float x) {
  constexpr float kLinear = -2 * 0.7978845608028654 * 1.4426950408889634;  // -2 √(2/π) log₂e
  constexpr float kCubic = kLinear * 0.044715;
  return x * estimate_reciprocal(1 + estimate_exp2(x * fmaf(x * x, kCubic, kLinear)));
}

template <class T, bool kWhole, bool kGated>
__global__ void __launch_bounds__(kFlatBlock) gelu_kernel(Task task) {
  constexpr int kCount = kPackSize<T>;
  const auto* const x = static_cast<const T*>(task.buffers.x);
  Pack<T> arguments[kPacks], gates[kPacks];
  std::int64_t targets[kPacks];
  int counts[kPacks];
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    const std::int64_t index = (std::int64_t{blockIdx.x} * kPacks + p) * kFlatBlock + threadIdx.x;
    const auto [row, pack] = kGated ? divide(index, ceil_div(task.n, kCount)) : Division{0, index};
    counts[p] = row < task.rows ? places_before(task.n, pack * kCount, kCount) : 0;
    targets[p] = row * task.n + pack * kCount;
    const T* const source = x + targets[p] + row * task.n;
    arguments[p] = load_pack<kCount, kWhole>(source, counts[p]);
    if (kGated) gates[p] = load_pack<kCount, kWhole>(source + task.n, counts[p]);
  }
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    float values[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = gelu(arguments[p][i]) * (kGated ? gates[p][i] : 1);
    store_pack<kWhole>(static_cast<T*>(task.buffers.y) + targets[p], values, counts[p]);
  }
}

}  // namespace

Plan plan(const Gelu&) { return {"elementwise"}; }

void run(const Gelu& problem, const Gelu::Buffers& buffers, Workspace, Stream stream) {
  Task task{problem, buffers};
  if (!task.gated) task.n *= std::exchange(task.rows, 1);
  const int count = pack_size(task.element);
  const Grid grid = flat_grid(ceil_div(task.rows * ceil_div(task.n, count), kPacks));
  const bool whole = task.n % count == 0 && are_aligned(buffers.x, buffers.y);
  with_packs(task.element, whole, [&]<class T, class Whole>(T, Whole) {
    task.gated ? launch<gelu_kernel<T, Whole::value, true>>(grid, stream, task)
               : launch<gelu_kernel<T, Whole::value, false>>(grid, stream, task);
  });
}

}  // namespace jaxlinalg::cuda::nn
