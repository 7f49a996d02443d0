// Stands in for cuda/common/mma_bf16.cuh.
#pragma once

#include "cuda/common/mma.cuh"

namespace jaxlinalg::cuda {

inline unsigned pack_bf16(float first, float second) {
  const auto round = [](float x) {
    const auto bits = std::bit_cast<unsigned>(x);
    return std::isnan(x) ? 0x7fffu : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return round(first) | round(second) << 16;
}

inline float first_bf16(unsigned word) { return std::bit_cast<float>(word << 16); }
inline float second_bf16(unsigned word) { return std::bit_cast<float>(word & 0xffff0000u); }

inline void mma_bf16(float (&c)[4], const unsigned* top, const unsigned* bottom,
                     const unsigned* right) {
  emulator::mma(c, top, bottom, right, [](const unsigned* words) {
    return std::array<double, 4>{first_bf16(words[0]), second_bf16(words[0]), first_bf16(words[1]),
                                 second_bf16(words[1])};
  });
}

}  // namespace jaxlinalg::cuda
