#include "cuda/nn/kv_append.h"

#include "cuda/nn/elements.cuh"
#include "cuda/nn/ring.cuh"

namespace jaxlinalg::cuda::nn {
namespace {

struct Task : KvAppend {
  Buffers buffers;
};

// A thread moves one pack of keys and one of values.
template <class T, bool kWhole>
__global__ void __launch_bounds__(kFlatBlock) kv_append_kernel(Task task) {
  constexpr int kCount = kPackSize<T>;
  const auto [token, pack] = divide(flat_index(), ceil_div(task.width, kCount));
  const auto [item, t] = divide(token, task.tokens);
  if (item >= task.batch) return;
  const std::int64_t first = pack * kCount, count = task.width - first;
  const std::int64_t source = token * task.width + first;
  const auto k = load_pack<kCount, kWhole>(static_cast<const T*>(task.buffers.k) + source, count);
  const auto v = load_pack<kCount, kWhole>(static_cast<const T*>(task.buffers.v) + source, count);
  const std::int64_t slot =
      slot_of(*item_of<int>(task.buffers.start, item, 1), t, task.tokens, task.capacity);
  if (slot < 0) return;
  float keys[kCount], values[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) keys[i] = k[i], values[i] = v[i];
  const std::int64_t target = (item * task.capacity + slot) * task.width + first;
  branch_on(task.cache, [&]<class C>(C) {
    store_pack<kWhole>(static_cast<C*>(task.buffers.k_cache) + target, keys, count);
    store_pack<kWhole>(static_cast<C*>(task.buffers.v_cache) + target, values, count);
  });
}

}  // namespace

Plan plan(const KvAppend&) { return {"elementwise"}; }

void run(const KvAppend& problem, const KvAppend::Buffers& buffers, Workspace, Stream stream) {
  const int count = pack_size(problem.input);
  const Grid grid = flat_grid(problem.batch * problem.tokens * ceil_div(problem.width, count));
  const bool whole = problem.width % count == 0 &&
                     are_aligned(buffers.k, buffers.v, buffers.k_cache, buffers.v_cache);
  with_packs(problem.input, whole, [&]<class T, class Whole>(T, Whole) {
    launch<kv_append_kernel<T, Whole::value>>(grid, stream, Task{problem, buffers});
  });
}

}  // namespace jaxlinalg::cuda::nn
