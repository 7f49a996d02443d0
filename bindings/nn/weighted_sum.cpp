#include "cuda/nn/weighted_sum.h"

#include "bindings/nn/binding.h"

namespace jaxlinalg::bindings {
namespace {

// x, w -> y
auto weighted_sum(const Call& call, const Addresses& at) {
  const Item& x = call.operands.at(0);
  return std::pair(nn::WeightedSum{element(x), element(call.operands.at(1)), call.batch,
                                   x.shape.at(0), x.shape.at(1), x.shape.at(2)},
                   nn::WeightedSum::Buffers{at.operand(0), at.operand(1), at.result(0)});
}

const Registration<weighted_sum> kWeightedSum("weighted_sum");

}  // namespace
}  // namespace jaxlinalg::bindings
