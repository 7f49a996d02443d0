// The norms of each token's query and key. They span all heads, and so come before the phases.
#pragma once

#include "cuda/common/lanes.cuh"
#include "cuda/nn/delta/numbers.cuh"

namespace jaxlinalg::cuda::nn::delta {

constexpr int kNormWarps = 4;

template <class T>
struct TokenNorms {
  const T* qkv;  // [token, 3, channel]
  float* norms;  // [token, 2]
  std::int64_t tokens;
  int channels;
};

// A warp for each norm.
template <class T, bool kAligned>
__global__ void __launch_bounds__(kNormWarps* kWarp) find_token_norms(TokenNorms<T> p) {
  constexpr int kRun = kPackSize<T>, kInFlight = 5;
  constexpr float kEpsilon = 1e-5f;
  const std::int64_t index = std::int64_t{blockIdx.x} * kNormWarps + warp_index();
  if (index >= 2 * p.tokens) return;
  const T* const row = p.qkv + (index / 2 * 3 + index % 2) * p.channels;
  const int lane = threadIdx.x % kWarp;
  float sum = 0;
#pragma unroll 1
  for (int first = lane * kRun; first < p.channels; first += kInFlight * kWarp * kRun) {
    Numbers<T, kRun> runs[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int channel = first + i * kWarp * kRun;
      runs[i] = runs[i].template load<kAligned>(row + channel, p.channels - channel);
    }
#pragma unroll
    for (int i = 0; i < kInFlight * kRun; ++i) sum = add_square(sum, runs[i / kRun][i % kRun]);
  }
  sum = lanes_sum<kWarp>(sum);
  if (lane == 0) p.norms[index] = 1 / std::sqrt(sum / p.channels + kEpsilon);
}

template <bool kAligned, class T>
void token_norms(const TokenNorms<T>& p, Stream stream) {
  launch<find_token_norms<T, kAligned>>({ceil_div(2 * p.tokens, kNormWarps), kNormWarps * kWarp, 0},
                                        stream, p);
}

}  // namespace jaxlinalg::cuda::nn::delta
