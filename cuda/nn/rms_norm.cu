// A team reads its row once, into registers. Only what exceeds those is read again, from the cache.
#include "cuda/nn/rms_norm.h"

#include "cuda/nn/row_team.cuh"

namespace jaxlinalg::cuda::nn {
namespace {

struct Task : RmsNorm {
  Buffers buffers;
  RowTeam team;
};

template <class T, bool kWhole>
__global__ void __launch_bounds__(kLargestTeam) rms_norm_kernel(Task task) {
  constexpr int kCount = kPackSize<T>;
  const bool exists = task.team.row() < task.rows;
  const std::int64_t row = exists ? task.team.row() : 0;
  const int first = task.team.member() * kCount, stride = task.team.size * kCount;
  // Positions count from this thread's first.
  const std::int64_t end = exists ? task.n - first : 0;
  const int held_end = places_before(end, 0, kHeldPacks * stride);
  const T* const x = static_cast<const T*>(task.buffers.x) + row * task.n + first;

  Pack<T> held[kHeldPacks];
#pragma unroll
  for (int p = 0; p < kHeldPacks; ++p) {
    held[p] = load_pack<kCount, kWhole>(x + p * stride, held_end - p * stride);
  }
  float squares = 0;
  const auto add_squares = [&](const Pack<T>& pack) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) sum = fmaf(pack[i], pack[i], sum);
    squares += sum;
  };
#pragma unroll
  for (int p = 0; p < kHeldPacks; ++p) {
    if (p * stride < held_end) add_squares(held[p]);
  }
  for (std::int64_t at = kHeldPacks * stride; at < end; at += stride) {
    add_squares(load_pack<kCount, kWhole>(x + at, end - at));
  }
  const float scale = 1 / sqrtf(task.team.sum(squares) / task.n + task.eps);

  const bool weighted = task.buffers.weight.data;
  branch_on(task.weight, [&]<class W>(W) {
    const W* const weight =
        weighted ? item_of<W>(task.buffers.weight, row, task.n) + first : nullptr;
    const auto finish = [&](const Pack<T>& pack, auto at, auto count) {
      const auto weights = load_pack<kCount, kWhole>(weight + at, weighted ? count : 0);
      float values[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = pack[i] * scale;
      if (task.round_normalized) {
#pragma unroll
        for (float& value : values) value = widen(narrow<Bfloat16>(value));
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = weighted ? values[i] * weights[i] : values[i];
      branch_on(task.output, [&]<class Y>(Y) {
        store_pack<kWhole>(static_cast<Y*>(task.buffers.y) + row * task.n + first + at, values,
                           count);
      });
    };
#pragma unroll
    for (int p = 0; p < kHeldPacks; ++p) {
      if (p * stride < held_end) finish(held[p], p * stride, held_end - p * stride);
    }
    for (std::int64_t at = kHeldPacks * stride; at < end; at += stride) {
      finish(load_pack<kCount, kWhole>(x + at, end - at), at, end - at);
    }
  });
}

}  // namespace

Plan plan(const RmsNorm&) { return {"rows in registers"}; }

void run(const RmsNorm& problem, const RmsNorm::Buffers& buffers, Workspace, Stream stream) {
  const int count = pack_size(problem.input);
  const RowTeam team = RowTeam::for_packs(ceil_div(problem.n, count));
  const bool whole =
      problem.n % count == 0 && are_aligned(buffers.x, buffers.weight.data, buffers.y);
  with_packs(problem.input, whole, [&]<class T, class Whole>(T, Whole) {
    launch<rms_norm_kernel<T, Whole::value>>(team.grid(problem.rows), stream,
                                             Task{problem, buffers, team});
  });
}

}  // namespace jaxlinalg::cuda::nn
