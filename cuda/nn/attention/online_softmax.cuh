// The softmax of a warp's 16 rows, a tile of keys at a time (Milakov and Gimelshein, 2018).
//
// Scores and outputs are tensor-core results, [group of 8 columns][4]: a lane has two columns of
// each group, in two rows.
#pragma once

#include "cuda/common/lanes.cuh"
#include "cuda/common/mma_bf16.cuh"
#include "cuda/nn/attention/share.cuh"

namespace jaxlinalg::cuda::nn::attention {

constexpr float kMasked = -HUGE_VALF;

// What to subtract from scores, given their largest. It is finite for a row that has seen no key.
JAXLINALG_INLINE float reference_for(float peak) { return peak == kMasked ? 0 : peak; }

class OnlineSoftmax {
 public:
  JAXLINALG_INLINE OnlineSoftmax(const Row& top, const Row& bottom) : rows_{top, bottom} {}

  // Turns scores into 2^(factor * score - peak), for a positive factor.
  template <int kGroups>
  JAXLINALG_INLINE void weigh(float (&scores)[kGroups][4], int first_key, float factor) {
    mask(scores, first_key);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float largest[2] = {scores[0][2 * r], scores[0][2 * r + 1]};
#pragma unroll
      for (int i = 2; i < 2 * kGroups; ++i) {
        largest[i % 2] = fmaxf(largest[i % 2], scores[i / 2][2 * r + i % 2]);
      }
      const float in_tile = lanes_reduce<4>(fmaxf(largest[0], largest[1]),
                                            [](float a, float b) { return fmaxf(a, b); });
      const float peak = fmaxf(masses_[r].peak, in_tile * factor);
      shrink_[r] = estimate_exp2(masses_[r].peak - reference_for(peak));
      masses_[r].peak = peak;
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float reference = reference_for(masses_[r].peak);
      // A peak is rounded and a fused product is not. For huge scores the difference would
      // overflow.
      const bool huge = fabsf(reference) > 1 << 20;
      if (huge) {
#pragma unroll
        for (int i = 0; i < 2 * kGroups; ++i) {
          float& score = scores[i / 2][2 * r + i % 2];
          score = rounded_product(score, factor);
        }
      }
      float sums[2] = {masses_[r].sum * shrink_[r], 0};
#pragma unroll
      for (int i = 0; i < 2 * kGroups; ++i) {
        float& score = scores[i / 2][2 * r + i % 2];
        score = estimate_exp2(fmaf(score, huge ? 1 : factor, -reference));
        sums[i % 2] += score;
      }
      masses_[r].sum = sums[0] + sums[1];
    }
  }

  // Brings sums of earlier weights to the scale of the latest.
  template <int kGroups>
  JAXLINALG_INLINE void rescale(float (&out)[kGroups][4]) const {
#pragma unroll
    for (int i = 0; i < 4 * kGroups; ++i) out[i / 4][i % 4] *= shrink_[i % 4 / 2];
  }

  // Writes the columns from `first_column` on: the result, or this split's part of it.
  template <int kGroups>
  JAXLINALG_INLINE void store(const Job& job, int split, const float (&out)[kGroups][4],
                              int first_column) const {
    const int column = first_column + threadIdx.x % 4 * 2, columns = job.depth - column;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float sum = lanes_sum<4>(masses_[r].sum);
      if (rows_[r].index < 0) continue;
      const std::int64_t index = rows_[r].index * job.splits + split;
      const std::int64_t start = index * job.depth + column;
      const float weight = job.splits > 1 ? 1 : estimate_reciprocal(sum);
      const auto for_pairs = [&](auto write) {
#pragma unroll
        for (int j = 0; j < kGroups; ++j) {
          const float first = sum == 0 ? 0 : weight * out[j][2 * r];
          const float second = sum == 0 ? 0 : weight * out[j][2 * r + 1];
          write(8 * j, first, second);
        }
      };
      if (job.splits > 1 && column == 0) job.masses[index] = {masses_[r].peak, sum};
      if (job.splits > 1 || job.queries == Element::kFloat32) {
        float* const to =
            (job.splits > 1 ? job.sums : static_cast<float*>(job.buffers.out)) + start;
        for_pairs([&](int d, float first, float second) {
          if (d < columns) to[d] = first;
          if (d + 1 < columns) to[d + 1] = second;
        });
        continue;
      }
      Bfloat16* const to = static_cast<Bfloat16*>(job.buffers.out) + start;
      if ((reinterpret_cast<std::uintptr_t>(to) / 2 | job.depth) % 2 == 0) {
        for_pairs([&](int d, float first, float second) {
          const unsigned word = pack_bf16(first, second);
          if (d < columns) *reinterpret_cast<unsigned*>(to + d) = word;
        });
      } else {
        for_pairs([&](int d, float first, float second) {
          if (d < columns) to[d] = narrow<Bfloat16>(first);
          if (d + 1 < columns) to[d + 1] = narrow<Bfloat16>(second);
        });
      }
    }
  }

 private:
  template <int kGroups>
  JAXLINALG_INLINE void mask(float (&scores)[kGroups][4], int first_key) const {
    // The top row's keys end first, and the bottom row's begin last.
    if (first_key >= rows_[1].keys.begin && first_key + 8 * kGroups <= rows_[0].keys.end) return;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const Interval keys = rows_[r].keys;
      const int start = first_key + threadIdx.x % 4 * 2 - keys.begin;
#pragma unroll
      for (int i = 0; i < 2 * kGroups; ++i) {
        if (!within(start + i / 2 * 8 + i % 2, keys.end - keys.begin)) {
          scores[i / 2][2 * r + i % 2] = kMasked;
        }
      }
    }
  }

  Row rows_[2];
  Mass masses_[2] = {{kMasked, 0}, {kMasked, 0}};  // the sums cover the lane's own columns
  float shrink_[2];
};

// Rounds 16 keys' weights to the left operand of a bfloat16 product: two top words, two bottom.
JAXLINALG_INLINE void pack_weights(const float (&first)[4], const float (&second)[4],
                                   unsigned (&words)[4]) {
  words[0] = pack_bf16(first[0], first[1]);
  words[1] = pack_bf16(second[0], second[1]);
  words[2] = pack_bf16(first[2], first[3]);
  words[3] = pack_bf16(second[2], second[3]);
}

}  // namespace jaxlinalg::cuda::nn::attention
