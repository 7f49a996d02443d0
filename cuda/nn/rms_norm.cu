// A team reads its row once, into registers. Only what exceeds those is read again, from the cache.
#include "cuda/nn/rms_norm.h"

#include "cuda/nn/row_team.cuh"

namespace jaxlinalg::cuda::nn {
namespace {

struct Task : RmsNorm {
  Buffers buffers;
  RowTeam team;
};

template <class T, class Y, bool kWhole>
__global__ void __launch_bounds__(kLargestTeam) rms_norm_kernel(Task task) {
  constexpr int kCount = kPackSize<T>;
  const bool exists = task.team.row() < task.rows;
  const std::int64_t row = exists ? task.team.row() : 0;
  const int first = task.team.member() * kCount;
  const std::int64_t offset = row * task.n + first;
  Share<T, kWhole> share(static_cast<const T*>(task.buffers.x) + offset, task.team,
                         exists ? task.n - first : 0);

  float squares = 0;
  share.visit([&](const Pack<T>& pack, auto, int) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) sum = fmaf(pack[i], pack[i], sum);
    squares += sum;
  });
  const float scale = inverse_root_mean(task.team.sum(squares), task.n, task.eps);

  Y* const y = static_cast<Y*>(task.buffers.y) + offset;
  const bool weighted = task.buffers.weight.data;
  branch_on(task.weight, [&]<class W>(W) {
    const W* const weight = item_of<W>(task.buffers.weight, row, task.n) + first;
    share.visit([&](const Pack<T>& pack, auto at, int count) {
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
      store_pack<kWhole>(y + at, values, count);
    });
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
    with_element(problem.output, [&]<class Y>(Y) {
      launch<rms_norm_kernel<T, Y, Whole::value>>(team.grid(problem.rows), stream,
                                                  Task{problem, buffers, team});
    });
  });
}

}  // namespace jaxlinalg::cuda::nn
