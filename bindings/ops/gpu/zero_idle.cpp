#include "core/zero_idle.h"

#include <numeric>

#include "bindings/ops/binding.h"

namespace jaxlinalg::bindings {
namespace {

ZeroIdle::Words words(const Item& item) {
  const Dtype type = dtype(item);
  return {std::accumulate(item.shape.begin(), item.shape.end(),
                          std::int64_t{item.type.dlpack.bits / 32}, std::multiplies()),
          type == Dtype::kFloat64 || type == Dtype::kComplex128};
}

// found, any number of cotangents -> kept
auto zero_idle(const Call& call, const Addresses& at) {
  ZeroIdle problem{call.batch, words(call.operands.at(0))};
  ZeroIdle::Buffers buffers{at.operand(0), {}, at.result(0)};
  for (std::size_t i = 1; i < call.operands.size(); ++i) {
    problem.cotangents.push_back(words(call.operands[i]));
    buffers.cotangents.push_back(at.operand(i));
  }
  return std::pair(problem, buffers);
}

const Registration<zero_idle> kZeroIdle("zero_idle");

}  // namespace
}  // namespace jaxlinalg::bindings
