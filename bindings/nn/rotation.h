#pragma once

#include <cmath>

#include "bindings/nn/binding.h"
#include "cuda/nn/rotation.h"

namespace jaxlinalg::bindings {

inline nn::Rotation rotation(const Call& call, std::int64_t head_size) {
  const double rotary_dim = call.optional("rotary_dim").value_or(0);
  const int pairs = static_cast<int>((rotary_dim > 0 ? rotary_dim : head_size) / 2);
  const double log2_ratio = -std::log2(call.option("base")) / pairs;
  return {pairs, call.option("interleaved") != 0, std::exp2(log2_ratio), log2_ratio};
}

}  // namespace jaxlinalg::bindings
