#include "cuda/nn/quantize_q8_1.h"

#include "cuda/common/lanes.cuh"
#include "cuda/common/mma.cuh"
#include "cuda/nn/elements.cuh"
#include "cuda/nn/flat_grid.cuh"

namespace jaxlinalg::cuda::nn {
namespace {

constexpr int kLanes = 4, kCount = QuantizeQ8::kValues / kLanes;  // of a block, and of a lane

struct Task : QuantizeQ8 {
  Buffers buffers;
};

template <bool kWhole>
JAXLINALG_INLINE void store_word(std::uint8_t* target, unsigned word) {
  if constexpr (kWhole) {
    *reinterpret_cast<unsigned*>(target) = word;
  } else {
    for (int i = 0; i < 4; ++i) target[i] = word >> 8 * i;
  }
}

template <class T, bool kWhole>
__global__ void __launch_bounds__(kFlatBlock) quantize_q8_1_kernel(Task task) {
  const std::int64_t block = flat_index() / kLanes;
  const int lane = threadIdx.x % kLanes;
  const bool exists = block < task.blocks;
  const auto x = load_pack<kCount, kWhole>(
      static_cast<const T*>(task.buffers.x) + flat_index() * kCount, exists ? kCount : 0);
  int largest = 0;  // As integers, magnitudes keep their order, and NaN exceeds them all.
#pragma unroll
  for (int i = 0; i < kCount; ++i) largest = larger(largest, high_word(x[i]) & 0x7fffffff);
  const float step = from_high_word<float>(lanes_max<kLanes>(largest)) / 127;
  const float inverse = 1 / step;
  // A block of zeros, or one with NaN or infinity, gets q = 0.
  const bool usable = 0 < inverse && inverse <= FLT_MAX;

  unsigned words[kCount / 4] = {};
  int sum = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int q = usable ? static_cast<int>(roundf(x[i] * inverse)) : 0;
    words[i / 4] |= (q & 0xffu) << i % 4 * 8;
    sum += q;
  }
  sum = lanes_sum<kLanes>(sum);
  if (!exists) return;
  std::uint8_t* const y = task.buffers.y + block * QuantizeQ8::kBytes;
  float header[] = {step, step * sum};
  if (lane == 0) store_word<kWhole>(y, take_halves(header[0], header[1]));
#pragma unroll
  for (int i = 0; i < kCount / 4; ++i) store_word<kWhole>(y + 4 + lane * kCount + 4 * i, words[i]);
}

}  // namespace

Plan plan(const QuantizeQ8&) { return {"blocks in registers"}; }

void run(const QuantizeQ8& problem, const QuantizeQ8::Buffers& buffers, Workspace, Stream stream) {
  with_packs(problem.element, are_aligned(buffers.x, buffers.y),
             [&]<class T, class Whole>(T, Whole) {
               launch<quantize_q8_1_kernel<T, Whole::value>>(flat_grid(problem.blocks * kLanes),
                                                             stream, Task{problem, buffers});
             });
}

}  // namespace jaxlinalg::cuda::nn
