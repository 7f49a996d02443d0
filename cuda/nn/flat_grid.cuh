// Launches whose threads are numbered from one end to the other, and work alone.
#pragma once

#include "cuda/common/scalar.cuh"

namespace jaxlinalg::cuda::nn {

constexpr int kFlatBlock = 256;

inline Grid flat_grid(std::int64_t threads) {
  return {ceil_div(threads, kFlatBlock), kFlatBlock, 0};
}

JAXLINALG_INLINE std::int64_t flat_index() {
  return std::int64_t{blockIdx.x} * kFlatBlock + threadIdx.x;
}

struct Division {
  std::int64_t quotient, remainder;
};

// Of numbers that are not negative. A division in 32 bits takes a fifth of the instructions.
JAXLINALG_INLINE Division divide(std::int64_t a, std::int64_t b) {
  const std::int64_t quotient =
      (a | b) >> 32 ? a / b : static_cast<unsigned>(a) / static_cast<unsigned>(b);
  return {quotient, a - quotient * b};
}

}  // namespace jaxlinalg::cuda::nn
