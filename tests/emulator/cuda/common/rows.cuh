// Stands in for cuda/common/rows.cuh.
#pragma once

#include <numbers>

#include "cuda/common/platform.cuh"

namespace jaxlinalg::cuda {

inline void set_bits(unsigned* word, unsigned bits) { *word |= bits; }

inline void sin_cos_pi(float x, float& sine, float& cosine) {
  sine = std::sin(std::numbers::pi * x);
  cosine = std::cos(std::numbers::pi * x);
}

template <class Sixteen>
void store_at_once(Sixteen* global, const Sixteen& value) {
  *global = value;
}

inline void forget_origin(unsigned&) {}

template <auto kKernel>
int blocks_together(int, std::size_t) {
  return current_device().multiprocessors;
}

}  // namespace jaxlinalg::cuda
