#include "cuda/nn/gelu.h"

#include "bindings/nn/binding.h"

namespace jaxlinalg::bindings {
namespace {

// x -> y
auto gelu(const Call& call, const Addresses& at) {
  const Item& y = call.results.at(0);
  return std::pair(nn::Gelu{element(y), call.batch, y.shape.at(0), call.option("gated") != 0},
                   nn::Gelu::Buffers{at.operand(0), at.result(0)});
}

const Registration<gelu> kGelu("gelu");

}  // namespace
}  // namespace jaxlinalg::bindings
